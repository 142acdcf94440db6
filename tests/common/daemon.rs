use std::fs::File;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use super::Scratch;

/// Killed when dropped.
pub struct Daemon(Child);

impl Daemon {
    pub fn start(scratch: &Scratch, log: &str, arguments: &str) -> Self {
        Self::spawn(scratch.command(arguments), scratch, log)
    }

    pub fn spawn(mut command: Command, scratch: &Scratch, log: &str) -> Self {
        let log = File::create(scratch.path(log)).unwrap();
        Self(
            command
                .stdin(Stdio::null())
                .stdout(log.try_clone().unwrap())
                .stderr(log)
                .spawn()
                .unwrap(),
        )
    }

    /// A manager, and the address that it has logged.
    pub fn manager(scratch: &Scratch, arguments: &str) -> (Self, String) {
        let daemon = Self::start(scratch, "manager.log", &format!("manager {arguments}"));
        let address = || {
            Some(
                scratch
                    .read("manager.log")
                    .split_once("listening on ")?
                    .1
                    .split_once(' ')?
                    .0
                    .to_owned(),
            )
        };
        (daemon, eventually("the manager listens", address))
    }

    /// Waits, and gives its resident megabytes and the percent of a core that it used meanwhile.
    #[cfg(target_os = "linux")]
    pub fn usage_over(&self, span: Duration) -> (f64, f64) {
        let stat = || procfs::process::Process::new(self.id() as i32).unwrap().stat().unwrap();
        let before = stat();
        std::thread::sleep(span);
        let after = stat();
        let ticks = after.utime + after.stime - before.utime - before.stime;
        let seconds = ticks as f64 / procfs::ticks_per_second() as f64;
        ((after.rss * procfs::page_size()) as f64 / 1e6, 100.0 * seconds / span.as_secs_f64())
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn signal(&self, name: &str) {
        Command::new("sh").args(["-c", &format!("kill -{name} {}", self.id())]).status().unwrap();
    }

    pub fn exits_cleanly_on_sigterm(mut self) -> bool {
        self.signal("TERM");
        eventually("the daemon exits", || self.0.try_wait().unwrap()).success()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        match check() {
            Some(value) => return value,
            None if Instant::now() > deadline => panic!("gave up waiting until {what}"),
            None => std::thread::sleep(Duration::from_millis(50)),
        }
    }
}

pub fn free_ports<const N: usize>() -> [u16; N] {
    let listeners: [_; N] =
        std::array::from_fn(|_| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    listeners.map(|listener| listener.local_addr().unwrap().port())
}
