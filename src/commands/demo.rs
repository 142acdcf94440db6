use std::io::{IsTerminal, stderr};
use std::path::PathBuf;

use ebb_core::HostId;
use ebb_core::policy::Registry;
use ebb_demo::Progress;
use ebb_sim::world::Power;
use ebb_sim::{Case, Contender, Fleet, Generator, Model, Scenario};
use indicatif::{ProgressBar, ProgressStyle};

use crate::args::{Reading, Replay, positive};
use crate::output;
use crate::summary::Summary;

const DEFAULT_HOSTS: usize = 200;
const HOSTS_PER_LINE: usize = 50;
const MAP_LINES_MAX: usize = 16;
const LOAD_BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

#[derive(clap::Args)]
pub struct Args {
    /// A file, a folder with a file per VM, or generated[:vms=N,hours=N,hpc=SHARE,seed=N] [default: a generated day on 200 hosts]
    #[arg(long, value_name = "PATH")]
    trace: Option<PathBuf>,
    /// NAME[:key=value,...]
    #[arg(long, default_value = Registry::DEFAULT_POLICY, value_name = "SPEC")]
    policy: String,
    /// The clock runs at most this many times faster than real time [default: the trace in 20 s]
    #[arg(long, value_parser = positive, value_name = "N")]
    speed: Option<f64>,
    #[command(flatten)]
    replay: Replay,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(args: &Args, registry: &Registry) -> anyhow::Result<()> {
    output::start_logging("warn");
    let policy = registry.choose(&args.policy)?;
    let trace = args
        .trace
        .as_ref()
        .map_or_else(|| Ok(Generator::default().generate()), |path| args.reading.read(path))?;

    let fleet = match (&args.trace, &args.replay.fleet) {
        (None, None) => Fleet::of_default_servers(DEFAULT_HOSTS),
        _ => args.replay.fleet(&trace, Model::Ebb)?,
    };
    let scenario = Scenario::new(&trace, &fleet, &policy, args.replay.settings())?;
    let speed = args.speed.unwrap_or(trace.end().as_secs() / 20.0);

    let screen = ProgressBar::no_length().with_style(ProgressStyle::with_template("{msg}")?);
    let show = |progress: Progress| show(&scenario, &screen, &progress);
    let run = ebb_demo::run(scenario, registry, speed, show);
    screen.finish_and_clear();
    let case = Case {
        trace: &trace,
        fleet: &fleet,
        contender: &Contender::Ebb(policy.clone()),
        settings: scenario.settings,
    };
    Summary::new(&case, run?, case.baseline()?).print(args.replay.json)
}

/// A line for each twenty-fourth of the trace and, on a terminal, a live map of the hosts.
fn show(scenario: &Scenario, screen: &ProgressBar, progress: &Progress) {
    let (trace, hosts) = (scenario.trace, scenario.fleet.hosts().len());
    let say = |line: String| screen.suspend(|| output::note(line));
    if progress.step == 1 {
        say(format!(
            "A manager and {hosts} agents are talking gRPC on {0}. Their hosts are simulated.\nWatch them at http://{0}/ while this runs; --speed 200 makes it last.\n",
            progress.manager
        ));
    }
    let timeline = progress.world.timeline();
    let (awake, watts) =
        (timeline.awake_hosts[progress.step - 1] as usize, timeline.watts[progress.step - 1]);
    let minutes = trace.time_of(progress.step).0 / 60_000;
    let filled = (30 * awake).div_ceil(hosts);
    let line = format!(
        "{:02}:{:02}  {}{}  {awake:>4} awake  {:>4} asleep  {:>6.1} kW",
        minutes / 60,
        minutes % 60,
        "█".repeat(filled),
        "·".repeat(30 - filled),
        hosts - awake,
        watts / 1000.0
    );
    if stderr().is_terminal() {
        screen.set_message(format!(
            "\n{line}\n{}\nOne mark per host: ▁ to █ CPU load, ^ booting, · asleep",
            map(scenario, progress)
        ));
    }
    if progress.step == 1 || progress.step.is_multiple_of(trace.steps().div_ceil(24)) {
        say(line);
    }
}

fn map(scenario: &Scenario, progress: &Progress) -> String {
    let mark = |host: HostId| match progress.world.power(host) {
        Power::Asleep => '·',
        Power::Booting => '^',
        Power::Awake => LOAD_BARS[((progress.world.cpu_utilisation(host) * 8.0) as usize).min(7)],
    };
    let marks: Vec<char> = scenario.fleet.ids().map(mark).collect();
    marks
        .chunks(HOSTS_PER_LINE)
        .take(MAP_LINES_MAX)
        .map(String::from_iter)
        .collect::<Vec<_>>()
        .join("\n")
}
