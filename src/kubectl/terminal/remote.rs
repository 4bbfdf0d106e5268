//! Our standard streams, lent to a command in a pod. Its bytes pass as they are, as with `kubectl exec`.

use std::io::{self, Read, Write};

use anyhow::{Context, Result};
use futures::{Stream, stream};

use operations::cluster::exec::{Input, Output};

const CHUNK: usize = 32 << 10;

/// Stdin, up to its end. A thread reads it, which nothing waits for at our exit.
pub fn stdin() -> impl Stream<Item = Result<Input>> {
    let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
    std::thread::spawn(move || {
        let mut chunk = [0; CHUNK];
        let last = loop {
            match io::stdin().read(&mut chunk) {
                Ok(0) => break Ok(Input::End),
                Ok(length) if sender.blocking_send(Ok(Input::Data(chunk[..length].into()))).is_err() => return,
                Err(error) if error.kind() != io::ErrorKind::Interrupted => {
                    break Err(error).context("cannot read stdin");
                }
                _ => {}
            }
        };
        sender.blocking_send(last).ok();
    });
    stream::poll_fn(move |context| receiver.poll_recv(context))
}

/// Off this thread, so that input goes on while the reader is slow.
pub async fn write(output: Output) -> io::Result<()> {
    let write = move || match output {
        Output::Stdout(data) => io::stdout().write_all(&data).and_then(|()| io::stdout().flush()),
        Output::Stderr(data) => io::stderr().write_all(&data),
    };
    tokio::task::spawn_blocking(write).await?
}

#[cfg(unix)]
pub use self::unix::RawMode;

#[cfg(not(unix))]
pub enum RawMode {}

#[cfg(not(unix))]
impl RawMode {
    pub fn enter() -> Result<RawMode> {
        anyhow::bail!("--tty works only on Linux and macOS")
    }

    pub fn sizes(&self) -> Result<stream::Empty<Result<Input>>> {
        match *self {}
    }
}

#[cfg(unix)]
mod unix {
    use futures::StreamExt;
    use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
    use tokio::signal::unix::{SignalKind, signal};

    use super::*;

    /// While it lives, each key goes to the command, Ctrl-C too.
    pub struct RawMode(Termios);

    impl RawMode {
        pub fn enter() -> Result<RawMode> {
            let before = tcgetattr(io::stdin())?;
            let mut raw = before.clone();
            raw.make_raw();
            tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
            Ok(RawMode(before))
        }

        /// The window's size, now and after each change.
        pub fn sizes(&self) -> Result<impl Stream<Item = Result<Input>> + use<>> {
            let mut changes = signal(SignalKind::window_change())?;
            let changes = stream::iter([()]).chain(stream::poll_fn(move |context| changes.poll_recv(context)));
            let size =
                |()| tcgetwinsize(io::stdin()).map(|size| Input::Resize { width: size.ws_col, height: size.ws_row });
            Ok(changes.map(move |()| Ok(size(())?)))
        }
    }

    impl Drop for RawMode {
        fn drop(&mut self) {
            tcsetattr(io::stdin(), OptionalActions::Now, &self.0).ok();
        }
    }
}
