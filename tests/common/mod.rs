//! Builders and runners that the end-to-end tests share.
#![allow(dead_code, unused_imports, reason = "each test file uses a part")]

mod daemon;
pub mod opennebula;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use ebb_core::policy::Registry;
use ebb_core::{CacheScore, Class, Mhz, Mib, Resources, Time, Vm};
use ebb_sim::trace::{TraceJob, TraceVm, VmType};
use ebb_sim::{Cluster, Fleet, Run, Scenario, Settings, Trace};
use serde_json::Value;
use tempfile::TempDir;

pub use daemon::{Daemon, eventually, free_ports};

pub const STEP: Duration = Duration::from_secs(300);

pub fn hours(hours: f64) -> Time {
    Time((hours * 3_600_000.0) as u64)
}

/// Hosts of 10,000 MHz, 10,000 MiB and 1,000 Mbit/s that draw 100 to 200 W, and 5 W asleep.
pub fn fleet_text(count: usize, limits: &str) -> String {
    format!(
        "[limits]\n{limits}\n[[hosts]]\nname = \"h\"\ncount = {count}\ncores = 4\ncore_mhz = 2500\nmemory = \"10000MiB\"\n\
         network = \"1Gbit/s\"\nwatts = [100, 200]\nsleep_watts = 5\nboot = \"120s\"\n"
    )
}

pub fn fleet(count: usize, limits: &str) -> Fleet {
    Fleet::parse(&fleet_text(count, limits), Path::new("fleet.toml")).unwrap()
}

/// VMs of 2,500 MHz, all there throughout. `demand` is given a VM's number and a step.
pub fn trace(
    vms: usize,
    steps: usize,
    memory_mib: f64,
    demand: impl Fn(usize, usize) -> Resources,
) -> Trace {
    let entry = |number| {
        let samples: Vec<Resources> = (0..steps).map(|step| demand(number, step)).collect();
        TraceVm::recorded(vm(number, memory_mib), 0, &samples)
    };
    Trace::new("test", STEP, (0..vms).map(entry).collect())
}

pub fn vm(number: usize, memory_mib: f64) -> Vm {
    Vm::new(&format!("vm-{number}"), 1, Mhz(2500.0), Mib(memory_mib))
}

/// A job of VMs that have 2,500 MHz and 1,000 MiB, so that a host of [`fleet`] takes four.
pub fn job(submit_s: u64, work_s: u64, size: u32, class: Class, score: u32) -> TraceJob {
    let vm_type = VmType { mhz: Mhz(2500.0), memory_mib: Mib(1000.0) };
    let job = TraceJob::new(0, Time(submit_s * 1000), Duration::from_secs(work_s), size, vm_type);
    TraceJob { class, score: CacheScore::new(score).unwrap(), ..job }
}

/// The jobs are numbered from 1.
pub fn log(jobs: impl IntoIterator<Item = TraceJob>) -> Trace {
    Trace::of_jobs(
        "test",
        STEP,
        jobs.into_iter().zip(1..).map(|(job, number)| TraceJob { number, ..job }).collect(),
    )
}

pub fn cpu(mhz: f64) -> Resources {
    Resources::new(mhz, 0.0, 0.0)
}

pub fn with_events() -> Settings {
    Settings { events: true, ..Settings::default() }
}

pub fn with_cluster<T>(
    trace: &Trace,
    fleet: &Fleet,
    policy: &str,
    settings: Settings,
    test: impl FnOnce(Cluster) -> T,
) -> T {
    let policy = Registry::default().choose(policy).unwrap();
    test(Cluster::new(Scenario::new(trace, fleet, &policy, settings).unwrap()).unwrap())
}

pub fn replay(trace: &Trace, fleet: &Fleet, policy: &str, settings: Settings) -> Run {
    with_cluster(trace, fleet, policy, settings, |cluster| cluster.finish().unwrap())
}

#[track_caller]
pub fn assert_within(got: f64, expected: f64, share: f64) {
    assert!(
        (got - expected).abs() <= share * expected.abs(),
        "{got} is not within {}% of {expected}",
        share * 100.0
    );
}

/// A path under the folder of public data, which is `../shared` unless `EBB_SHARED` names another.
pub fn shared(path: &str) -> String {
    let root = std::env::var_os("EBB_SHARED")
        .map_or_else(|| Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared"), PathBuf::from);
    root.join(path).display().to_string()
}

/// A scratch folder in which the binary runs.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ebb"));
        command
            .args(arguments.split_whitespace())
            .current_dir(self.0.path())
            .env_remove("RUST_LOG")
            .env_remove("EBB_TLS")
            .env_remove("EBB_STORE");
        command
    }

    /// Standard output and standard error of a command that must end with this code.
    #[track_caller]
    pub fn run(&self, arguments: &str, code: i32) -> (String, String) {
        let output = self.command(arguments).output().unwrap();
        let [out, errors] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(code), "ebb {arguments}\n{out}{errors}");
        (out, errors)
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} --json"), 0).0).unwrap()
    }

    /// The command must exit with 2, and say each of these.
    #[track_caller]
    pub fn refuses(&self, arguments: &str, phrases: &[&str]) {
        let (out, errors) = self.run(arguments, 2);
        assert!(
            out.is_empty() && phrases.iter().all(|phrase| errors.contains(phrase)),
            "expected {phrases:?} in: {errors}"
        );
    }
}

#[track_caller]
pub fn figure(results: &Value, key: &str) -> f64 {
    results[key].as_f64().unwrap_or_else(|| panic!("no `{key}` in {results}"))
}

/// What a command prints. It must succeed.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [out, errors] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    assert!(output.status.success(), "{command:?}: {out}{errors}");
    out
}
