use std::path::PathBuf;

use ebb_core::policy::Registry;
use ebb_sim::{Case, Contender, Model, Settings, write_events};

use crate::args::{ModelChoice, Reading, Replay};
use crate::output::{self, Progress};
use crate::summary::Summary;

#[derive(clap::Args)]
pub struct Args {
    /// A file, a folder with a file per VM, or generated[:vms=N,hours=N,hpc=SHARE,seed=N]
    #[arg(long, value_name = "PATH")]
    trace: PathBuf,
    /// NAME[:key=value,...]; see `ebb policies` [default: ebb, or pabfd in the CloudSim model]
    #[arg(long, value_name = "SPEC")]
    policy: Option<String>,
    /// Write every start, stop, migration, wake and sleep to this CSV file
    #[arg(long, value_name = "FILE")]
    events: Option<PathBuf>,
    #[command(flatten)]
    model: ModelChoice,
    #[command(flatten)]
    replay: Replay,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(args: &Args, registry: &Registry) -> anyhow::Result<()> {
    let model = args.model.checked(&args.replay, args.events.is_some())?;
    let default = if model == Model::CloudSim { "pabfd" } else { Registry::DEFAULT_POLICY };
    let contender = Contender::choose(registry, model, args.policy.as_deref().unwrap_or(default))?;
    let trace = args.reading.read(&args.trace)?;
    let fleet = args.replay.fleet(&trace, model)?;
    let settings = Settings { events: args.events.is_some(), ..args.replay.settings() };
    let case = Case { trace: &trace, fleet: &fleet, contender: &contender, settings };
    case.check()?;
    let inputs = [Some(&*args.trace), args.replay.fleet.as_deref()].into_iter().flatten();
    let events_file = args.events.as_ref().map(|path| output::create(path, inputs)).transpose()?;

    let progress = Progress::new(trace.steps());
    let (run, baseline) = case.run_beside_baseline(move || progress.advance())?;
    if let Some(file) = events_file {
        write_events(&run.events, &trace, &fleet, file)?;
    }
    Summary::new(&case, run, baseline).print(args.replay.json)
}
