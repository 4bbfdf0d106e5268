//! Lines on their way to stderr. A write to a pipe that nobody reads never returns, so a thread of its own does it.

use std::io::{self, Write};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// In bytes, of the lines that wait. Further ones are dropped.
const CAPACITY: usize = 1 << 20;
/// After a write, further lines gather for this long. To wake this thread for each would cost more than to write it.
const PAUSE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    lines: Vec<u8>,
    is_writing: bool,
    dropped: u64,
}

impl Queue {
    pub fn write_out(&self, mut output: impl Write) -> ! {
        loop {
            let waiting = self.changed.wait_while(self.state(), |state| state.lines.is_empty());
            let mut state = waiting.unwrap_or_else(PoisonError::into_inner);
            let lines = std::mem::take(&mut state.lines);
            state.is_writing = true;
            drop(state);
            let lost = output.write_all(&lines).map_or_else(|_| lines.iter().filter(|b| **b == b'\n').count(), |()| 0);
            let mut state = self.state();
            state.is_writing = false;
            state.dropped += lost as u64;
            self.changed.notify_all();
            drop(state);
            std::thread::sleep(PAUSE);
        }
    }

    pub fn wait_until_empty(&self, limit: Duration) {
        drop(self.changed.wait_timeout_while(self.state(), limit, |state| state.is_writing || !state.lines.is_empty()));
    }

    pub fn dropped(&self) -> u64 {
        self.state().dropped
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Each write is one whole line.
impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut state = self.state();
        if state.lines.len() + line.len() > CAPACITY {
            state.dropped += 1;
        } else {
            if state.lines.is_empty() {
                self.changed.notify_all();
            }
            state.lines.extend_from_slice(line);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::sync::Arc;

    use super::*;

    #[test]
    fn each_line_is_written_whole_or_counted() {
        let (queue, (unread, pipe)) = (Arc::new(Queue::default()), io::pipe().unwrap());
        std::thread::spawn({
            let queue = queue.clone();
            move || queue.write_out(pipe)
        });
        let (line, sent) = (format!("{}\n", "x".repeat(999)), 4 * CAPACITY / 1000);
        (0..sent).for_each(|_| (&*queue).write_all(line.as_bytes()).unwrap());

        let dropped = queue.dropped() as usize;
        assert!(dropped > 0 && dropped < sent, "{dropped} of {sent}");
        let mut lines = BufReader::new(unread).lines().map(Result::unwrap);
        assert!(lines.by_ref().take(sent - dropped).all(|read| read == line.trim_end()));
        (&*queue).write_all(b"later\n").unwrap();
        assert_eq!(lines.next().unwrap(), "later");
    }
}
