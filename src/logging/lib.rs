//! Log lines on stderr, as logfmt or JSON. Logging never blocks: what stderr does not take in time is dropped.

mod logfmt;
mod queue;

use std::sync::LazyLock;
use std::time::Duration;

use tracing::level_filters::LevelFilter;
use tracing::{Level, Subscriber};
use tracing_subscriber::{Layer, filter::Targets, fmt::MakeWriter, layer::SubscriberExt};

use self::logfmt::Logfmt;
use self::queue::Queue;

static QUEUE: LazyLock<Queue> = LazyLock::new(Queue::default);

/// The crates of ours that log.
const OWN_CRATES: [&str; 4] = ["connection", "controller", "logging", "scheduler"];

#[derive(Clone, Debug, PartialEq)]
pub struct Logging {
    pub verbosity: u32,
    pub json: bool,
}

/// Dropping it gives the lines that still wait a second to get out.
#[must_use = "keep it until the process exits, or the last lines are lost"]
pub struct Flush(());

/// Starts logging for the whole process. A second call changes nothing.
pub fn init(logging: &Logging) -> Flush {
    if tracing::subscriber::set_global_default(subscriber(logging, || &*QUEUE)).is_ok() {
        std::thread::spawn(|| QUEUE.write_out(std::io::stderr()));
    }
    Flush(())
}

/// How many lines stderr has not taken so far.
pub fn dropped_lines() -> u64 {
    QUEUE.dropped()
}

impl Drop for Flush {
    fn drop(&mut self) {
        QUEUE.wait_until_empty(Duration::from_secs(1));
    }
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
        lines.fmt_fields(Logfmt).event_format(Logfmt).boxed()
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
    // kube warns with the whole body of a reply that it cannot decode, which may be a secret.
    let libraries = Targets::new().with_default(Level::WARN).with_target("kube", LevelFilter::OFF);
    libraries.with_targets(OWN_CRATES.map(|name| (name, own)))
}

#[cfg(test)]
mod tests {
    use std::{
        io,
        sync::{Arc, Mutex},
    };

    use super::*;

    const FORGERY: &str = "full\r\nlevel=INFO \"all\" is\\well\u{1b}[2K\u{85}\u{2028}";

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
    fn text_is_logfmt_in_which_nothing_can_forge_a_line_or_a_key() {
        let text = logged(0, false, || {
            let _span = tracing::info_span!("pass", object = %FORGERY).entered();
            tracing::warn!(kind = "a/b", name = "größe", none = "", pair = %"a=b", count = 3, "disk {FORGERY}");
        });
        let escaped = r#"full\r\nlevel=INFO \"all\" is\\well\u001b[2K\u0085\u2028"#;
        assert_eq!(serde_json::from_str::<String>(&format!("\"{escaped}\"")).unwrap(), FORGERY);
        let (time, rest) = text.split_once(' ').unwrap();
        assert!(time.starts_with("time=2") && time.ends_with('Z'), "{time}");
        let fields = r#"kind=a/b name="größe" none="" pair="a=b" count=3"#;
        assert_eq!(rest, format!("level=WARN msg=\"disk {escaped}\" {fields} object=\"{escaped}\"\n"));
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
