//! Child processes that log to a file and never outlive this program.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, Mutex, mpsc};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::wait::until;

/// A command line that can be started, stopped and started again. Dropping it kills it.
pub struct Process {
    program: PathBuf,
    args: Vec<OsString>,
    env: Vec<(String, String)>,
    log: PathBuf,
    child: Mutex<Option<Child>>,
}

impl Process {
    /// Not yet started. It inherits no environment, so it cannot find the developer's own cluster.
    pub fn new(program: PathBuf, args: impl IntoIterator<Item = impl Into<OsString>>, log: PathBuf) -> Self {
        let args = args.into_iter().map(Into::into).collect();
        Self { program, args, env: Vec::new(), log, child: Mutex::new(None) }
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Starts it, after killing it if it runs. The log is appended to.
    pub fn start(&self) -> Result<()> {
        self.start_with_stderr(None)
    }

    /// The same, with stderr going elsewhere than to the log.
    pub fn start_with_stderr(&self, stderr: Option<Stdio>) -> Result<()> {
        self.kill();
        let log = File::options().create(true).append(true).open(&self.log)?;
        let mut command = Command::new(&self.program);
        command.args(&self.args).env_clear().envs(self.env.iter().cloned());
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(stderr.unwrap_or(log.into()));
        let child = spawn(command).with_context(|| format!("cannot start {}", self.program.display()))?;
        *self.child.lock().unwrap() = Some(child);
        Ok(())
    }

    /// The id of the latest start.
    pub fn pid(&self) -> u32 {
        self.child.lock().unwrap().as_ref().expect("the process was started").id()
    }

    pub fn is_running(&self) -> bool {
        self.child.lock().unwrap().as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None)))
    }

    /// SIGKILL. The process is gone on return.
    pub fn kill(&self) {
        if let Some(child) = self.child.lock().unwrap().as_mut() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// SIGTERM, and the wait for its exit.
    pub async fn terminate(&self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.exited().await
    }

    pub fn pause(&self) {
        self.signal(Signal::SIGSTOP);
    }

    pub fn resume(&self) {
        self.signal(Signal::SIGCONT);
    }

    pub fn signal(&self, signal: Signal) {
        // Under the lock, a child that has not been reaped keeps its id.
        if let Some(child) = self.child.lock().unwrap().as_mut()
            && let Ok(None) = child.try_wait()
        {
            let _ = kill(Pid::from_raw(child.id().cast_signed()), signal);
        }
    }

    pub async fn exited(&self) -> ExitStatus {
        until(&format!("{} to exit", self.program.display()), || !self.is_running()).await;
        self.child.lock().unwrap().as_mut().expect("the process was started").wait().expect("it has exited")
    }

    /// All that it wrote to stdout and stderr, over every start.
    pub fn log(&self) -> String {
        read_log(&self.log)
    }

    pub async fn logged(&self, text: &str) {
        until(&format!("{text:?} in {}", self.log.display()), || self.log().contains(text)).await;
    }

    pub fn log_tail(&self) -> String {
        log_tail(&self.log, "")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The last lines of a log that contain `text`, under the log's path.
pub fn log_tail(log: &Path, text: &str) -> String {
    let whole = read_log(log);
    let lines: Vec<_> = whole.lines().filter(|line| line.contains(text)).collect();
    let tail = lines[lines.len().saturating_sub(15)..].iter().map(|line| format!("{line:.400}\n"));
    format!("--- {}\n{}", log.display(), tail.collect::<String>())
}

fn read_log(log: &Path) -> String {
    String::from_utf8_lossy(&fs::read(log).unwrap_or_default()).into_owned()
}

/// Starts `command` so that it dies with this program, even if that is killed.
pub fn spawn(mut command: Command) -> io::Result<Child> {
    type Order = (Command, mpsc::Sender<io::Result<Child>>);
    // The kernel's signal comes when the spawning *thread* ends, so one thread that never does starts them all.
    static SPAWNER: LazyLock<mpsc::Sender<Order>> = LazyLock::new(|| {
        let (sender, orders) = mpsc::channel::<Order>();
        std::thread::spawn(move || {
            for (mut command, reply) in orders {
                let _ = reply.send(command.spawn());
            }
        });
        sender
    });

    die_with_parent(&mut command);
    let (reply, child) = mpsc::channel();
    SPAWNER.send((command, reply)).expect("the spawner never ends");
    child.recv().expect("the spawner always replies")
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn die_with_parent(command: &mut Command) {
    let parent = Pid::this();
    let tie = move || {
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        // The parent may have died before the line above.
        if Pid::parent() == parent { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
    };
    // Ctrl-C then reaches this program alone, which decides how its children end.
    command.process_group(0);
    // SAFETY: between fork and exec the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(tie) };
}

/// Elsewhere, children share the terminal's Ctrl-C.
#[cfg(not(target_os = "linux"))]
fn die_with_parent(_: &mut Command) {}

/// A free loopback port. It lies below those given to outgoing connections, so it stays free across a restart.
pub fn free_port() -> u16 {
    static GIVEN: LazyLock<Mutex<HashSet<u16>>> = LazyLock::new(Mutex::default);
    let mut given = GIVEN.lock().unwrap();
    let mut candidates = std::iter::repeat_with(|| fastrand::u16(10_000..32_000)).take(10_000);
    let is_free = |port| TcpListener::bind(("127.0.0.1", port)).is_ok();
    candidates.find(|port| given.insert(*port) && is_free(*port)).expect("a free port")
}
