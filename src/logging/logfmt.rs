//! The text format: `time=... level=INFO msg="..." key=value`.

use std::fmt;

use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber};
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, FormattedFields};
use tracing_subscriber::registry::LookupSpan;

pub struct Logfmt;

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, Logfmt> for Logfmt {
    fn format_event(&self, context: &FmtContext<'_, S, Logfmt>, mut line: Writer<'_>, event: &Event) -> fmt::Result {
        line.write_str("time=")?;
        SystemTime.format_time(&mut line)?;
        write!(line, " level={}", event.metadata().level())?;
        self.format_fields(line.by_ref(), event)?;
        for span in context.event_scope().into_iter().flatten() {
            line.write_str(span.extensions().get::<FormattedFields<Logfmt>>().map_or("", |fields| fields))?;
        }
        writeln!(line)
    }
}

/// Each pair has a space before it.
impl<'a> FormatFields<'a> for Logfmt {
    fn format_fields<R: RecordFields>(&self, line: Writer<'a>, fields: R) -> fmt::Result {
        let mut pairs = Pairs { line, result: Ok(()) };
        fields.record(&mut pairs);
        pairs.result
    }
}

struct Pairs<'a> {
    line: Writer<'a>,
    result: fmt::Result,
}

impl Visit for Pairs<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        let key = if field.name() == "message" { "msg" } else { field.name() };
        self.result = self.result.and_then(|()| write_pair(&mut self.line, key, value));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

/// Names and messages come from users and drivers, so nothing in a value may end it, end the line or steer a terminal.
/// The escapes are JSON's, which is what logfmt parsers read.
fn write_pair(line: &mut Writer<'_>, key: &str, value: &str) -> fmt::Result {
    if !value.is_empty() && value.chars().all(|c| c.is_ascii_graphic() && !matches!(c, '"' | '=' | '\\')) {
        return write!(line, " {key}={value}");
    }
    write!(line, " {key}=\"")?;
    value.chars().try_for_each(|c| {
        let separates_or_reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match c {
            '"' | '\\' | '\n' | '\r' | '\t' => write!(line, "{}", c.escape_default()),
            _ if c.is_control() || separates_or_reorders => write!(line, "\\u{:04x}", u32::from(c)),
            _ => line.write_char(c),
        }
    })?;
    line.write_char('"')
}
