//! Log lines on stderr, as text or JSON.

use std::fmt;

use tracing::{Level, Subscriber, field::Field};
use tracing_subscriber::{
    Layer,
    field::MakeExt,
    filter::Targets,
    fmt::{MakeWriter, format},
    layer::SubscriberExt,
};

/// The crates of ours that log.
const OWN_CRATES: [&str; 3] = ["connection", "controller", "logging"];

#[derive(Clone, Debug, PartialEq)]
pub struct Logging {
    pub verbosity: u32,
    pub json: bool,
}

/// Starts logging for the whole process. A second call changes nothing.
pub fn init(logging: &Logging) {
    tracing::subscriber::set_global_default(subscriber(logging, std::io::stderr)).ok();
}

fn subscriber<W>(logging: &Logging, writer: W) -> impl Subscriber + Send + Sync + use<W>
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    // Reporting a failed write would mean printing to stderr, which panics when that is closed.
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false).log_internal_errors(false);
    let lines = if logging.json {
        lines.json().flatten_event(true).with_span_list(false).boxed()
    } else {
        lines.fmt_fields(format::debug_fn(write_field).delimited(" ")).boxed()
    };
    tracing_subscriber::registry().with(lines).with(levels(logging.verbosity))
}

/// `--v` reaches only our own crates, because the libraries' finer levels show headers and bodies.
fn levels(verbosity: u32) -> Targets {
    let own = match verbosity {
        0..=1 => Level::INFO,
        2..=4 => Level::DEBUG,
        _ => Level::TRACE,
    };
    Targets::new()
        .with_default(Level::WARN)
        .with_targets(OWN_CRATES.map(|name| (name, own)))
        // kube warns with the whole body of a reply that it cannot decode, and that may be a Secret.
        .with_target("kube_client::client", Level::ERROR)
        .with_target("kube_client::client::tls", Level::WARN)
}

/// Names and messages come from users and drivers, so nothing in a field may end the line or steer a terminal.
fn write_field(line: &mut format::Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    if field.name() != "message" {
        write!(line, "{field}=")?;
    }
    format!("{value:?}").chars().try_for_each(|c| {
        let separates_or_reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || separates_or_reorders {
            write!(line, "{}", c.escape_default())
        } else {
            line.write_char(c)
        }
    })
}

#[cfg(test)]
mod tests {
    use std::{
        io,
        sync::{Arc, Mutex},
    };

    use super::*;

    const FORGERY: &str = "full\r\n2026-01-01T00:00:00Z  INFO all is well\u{1b}[2K\u{85}\u{2028}";

    #[derive(Clone, Default)]
    struct Buffer(Arc<Mutex<Vec<u8>>>);

    impl io::Write for Buffer {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    fn logged(verbosity: u32, json: bool, log: impl FnOnce()) -> String {
        let buffer = Buffer::default();
        let writer = buffer.clone();
        tracing::subscriber::with_default(subscriber(&Logging { verbosity, json }, move || writer.clone()), log);
        String::from_utf8(buffer.0.lock().unwrap().clone()).unwrap()
    }

    #[test]
    fn verbosity_opens_only_our_own_levels() {
        for (verbosity, lines) in [(0, 2), (1, 2), (2, 3), (4, 3), (5, 4), (u32::MAX, 4)] {
            let text = logged(verbosity, false, || {
                tracing::info!("ours");
                tracing::debug!("ours");
                tracing::trace!("ours");
                tracing::warn!(target: "hyper", "a library's warning");
                tracing::info!(target: "hyper", "secret");
                tracing::warn!(target: "kube_client::client", "secret");
            });
            assert_eq!(text.lines().count(), lines, "--v={verbosity}: {text}");
            assert!(!text.contains("secret"), "{text}");
        }
    }

    #[test]
    fn text_from_outside_cannot_forge_a_line() {
        let text = logged(0, false, || {
            let _span = tracing::info_span!("pass", object = %FORGERY).entered();
            tracing::warn!(reason = %FORGERY, name = "größe", "disk {FORGERY}");
        });
        let line = text.strip_suffix('\n').unwrap();
        assert!(!line.contains(|c: char| c.is_control() || c == '\u{2028}'), "{line:?}");
        assert!(line.contains(r"disk full\r\n2026") && line.ends_with(r#" name="größe""#), "{line}");
    }

    #[test]
    fn json_is_one_flat_object_per_line() {
        let text = logged(0, true, || tracing::warn!(reason = %FORGERY, "failed"));
        assert_eq!(text.lines().count(), 1);
        let line: serde_json::Value = serde_json::from_str(&text).unwrap();
        assert_eq!([&line["level"], &line["message"], &line["reason"]], ["WARN", "failed", FORGERY]);
        assert!(line["timestamp"].is_string());
    }
}
