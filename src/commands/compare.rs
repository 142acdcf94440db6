use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use ebb_core::policy::Registry;
use ebb_sim::compare::{Matrix, Summary, expand};
use ebb_sim::{Case, Contender, Model, Run, Settings, write_events};

use crate::args::{ModelChoice, Reading, Replay};
use crate::exit::BadInput;
use crate::output::{self, Progress};

const RUNS_MAX: usize = 1_000_000;

#[derive(clap::Args)]
pub struct Args {
    /// Files, folders with a file per VM, or generated[:vms=N,hours=N,hpc=SHARE,seed=N]
    #[arg(long, required = true, num_args = 1.., value_name = "PATH")]
    trace: Vec<PathBuf>,
    /// NAME[:key=value,...]. A value may be a list, mmt/mc, or a range, 0.5..0.9+0.1 [default: every policy]
    #[arg(long, num_args = 1.., value_name = "SPEC")]
    policy: Vec<String>,
    /// Run each policy with this many seeds, counted up from --seed
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=10_000), value_name = "N")]
    seeds: u64,
    /// Write a self-contained HTML report with charts
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Write the chart of energy against overload as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Write a row for each run
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Write each run's events into this folder, as run-1.csv and so on, in the order of --csv
    #[arg(long, value_name = "FOLDER")]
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
    let contenders = contenders(&args.policy, registry, model)?;
    if contenders.len() * args.trace.len() * args.seeds as usize > RUNS_MAX {
        return Err(BadInput(format!(
            "policies × traces × seeds is over the limit of {RUNS_MAX} runs"
        ))
        .into());
    }
    let traces = args.reading.read_all(&args.trace)?;
    let traces = traces
        .into_iter()
        .map(|trace| args.replay.fleet(&trace, model).map(|fleet| (trace, fleet)));
    let traces = traces.collect::<Result<Vec<_>, _>>()?;
    let settings = Settings {
        events: args.events.is_some(),
        host_loads: args.report.is_some(),
        ..args.replay.settings()
    };
    let matrix = Matrix { traces: &traces, contenders: &contenders, seeds: args.seeds, settings };
    matrix.check()?;

    let create = |path: &Path| {
        output::create(path, args.trace.iter().chain(&args.replay.fleet).map(PathBuf::as_path))
    };
    let outputs = [&args.report, &args.chart, &args.csv];
    if outputs.into_iter().flatten().collect::<BTreeSet<_>>().len()
        < outputs.into_iter().flatten().count()
    {
        return Err(BadInput("--report, --chart and --csv must name different files".into()).into());
    }
    let [report, chart, csv] = outputs.map(|path| path.as_deref().map(create).transpose());
    let (report, chart, csv) = (report?, chart?, csv?);
    if let Some(folder) = &args.events {
        std::fs::create_dir_all(folder)
            .map_err(|error| BadInput(format!("{}: cannot be made: {error}", folder.display())))?;
    }
    let save_events = |position: usize, case: &Case, run: &Run| -> anyhow::Result<()> {
        let Some(folder) = &args.events else { return Ok(()) };
        Ok(write_events(
            &run.events,
            case.trace,
            case.fleet,
            create(&folder.join(format!("run-{}.csv", position + 1)))?,
        )?)
    };
    let progress = Progress::new(matrix.steps());
    let comparison = matrix.run(|| progress.advance(), save_events)?;
    drop(progress);

    csv.map_or(Ok(()), |file| comparison.write_csv(file))?;
    let save =
        |mut file: BufWriter<File>, text: String| file.write_all(text.as_bytes()).and(file.flush());
    report.map_or(Ok(()), |file| save(file, comparison.html()?))?;
    chart.map_or(Ok(()), |file| save(file, comparison.chart()?))?;
    if args.replay.json {
        return output::print_json(&comparison);
    }
    let header: Vec<&str> = ["Policy", "Limits"]
        .into_iter()
        .chain(comparison.summary.iter().take(1).flat_map(Summary::headings))
        .collect();
    let rows = comparison.summary.iter().map(|summary| {
        [summary.policy.clone(), summary.limits.into()].into_iter().chain(summary.cells()).collect()
    });
    output::print(format_args!(
        "{}\n\n{} Energy is modelled, not metered.",
        output::table(&header, rows, 2),
        comparison.method()
    ))?;
    let deleted = comparison
        .runs
        .iter()
        .filter_map(|run| run.results.cloudsim)
        .map(|extras| extras.vms_deleted);
    match (deleted.clone().min(), deleted.max()) {
        (Some(least), Some(most)) => output::print(format_args!(
            "The CloudSim model deleted {least} to {most} idle VMs in each run (see docs/cloudsim.md)."
        )),
        _ => Ok(()),
    }
}

fn contenders(
    specs: &[String],
    registry: &Registry,
    model: Model,
) -> anyhow::Result<Vec<Contender>> {
    if specs.is_empty() {
        return Ok(registry
            .definitions()
            .iter()
            .filter_map(|known| Contender::choose(registry, model, known.name).ok())
            .collect());
    }
    let mut contenders = Vec::new();
    for spec in specs {
        for spec in expand(spec)? {
            contenders.push(Contender::choose(registry, model, &spec)?);
        }
    }
    Ok(contenders)
}
