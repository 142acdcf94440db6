use std::path::PathBuf;

use ebb_core::policy::Registry;
use ebb_sim::{Cluster, Run, Scenario, Settings, Violation, write_events};

use crate::args::{Reading, Replay};
use crate::output::{self, Progress};
use crate::summary::Summary;

#[derive(clap::Args)]
pub struct Args {
    /// A file, a folder with a file per VM, or generated[:vms=N,hours=N,seed=N]
    #[arg(long, value_name = "PATH")]
    trace: PathBuf,
    /// NAME[:key=value,...]
    #[arg(long, default_value = Registry::DEFAULT_POLICY, value_name = "SPEC")]
    policy: String,
    /// Write every start, stop, migration, wake and sleep to this CSV file
    #[arg(long, value_name = "FILE")]
    events: Option<PathBuf>,
    #[command(flatten)]
    replay: Replay,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(args: &Args, registry: &Registry) -> anyhow::Result<()> {
    let policy = registry.choose(&args.policy)?;
    let trace = args.reading.read(&args.trace)?;
    trace.notes.iter().for_each(output::note);
    let fleet = args.replay.fleet(&trace)?;
    let settings = Settings { events: args.events.is_some(), ..args.replay.settings() };
    let scenario = Scenario::new(&trace, &fleet, &policy, settings)?;
    let inputs = [Some(&*args.trace), args.replay.fleet.as_deref()].into_iter().flatten();
    let events_file = args.events.as_ref().map(|path| output::create(path, inputs)).transpose()?;

    let (run, baseline) = scenario.beside_baseline(|| with_progress(scenario));
    let run = run?;
    if let Some(file) = events_file {
        write_events(&run.events, &trace, &fleet, file)?;
    }
    Summary::new(&scenario, &run, &baseline?).print(args.replay.json)
}

fn with_progress(scenario: Scenario) -> Result<Run, Violation> {
    let progress = Progress::new(scenario.trace.steps());
    let mut cluster = Cluster::new(scenario)?;
    for step in 1..=scenario.trace.steps() {
        cluster.run_until(scenario.trace.time_of(step))?;
        progress.advance();
    }
    cluster.finish()
}
