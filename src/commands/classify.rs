use std::collections::BTreeMap;
use std::path::PathBuf;

use ebb_core::{CacheScore, Class};
use ebb_sim::InputError;
use ebb_sim::trace::{Classification, Cluster, TraceJob};
use serde::Serialize;

use crate::args::Reading;
use crate::output;

const APPLICATIONS_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// A job log in the Standard Workload Format
    #[arg(value_name = "LOG")]
    log: PathBuf,
    /// Print one JSON object, with every application
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    cluster: &'a Cluster,
    jobs: usize,
    vms: u64,
    mean_cache_score: Option<f64>,
}

#[derive(Serialize)]
struct Application<'a> {
    name: &'a str,
    cache_score: CacheScore,
    jobs: usize,
}

fn row<'a>(cluster: &'a Cluster, class: Class, all: &[TraceJob]) -> Row<'a> {
    let members = || all.iter().filter(|job| job.class == class);
    let (jobs, scores) =
        (members().count(), members().map(|job| f64::from(job.score.get())).sum::<f64>());
    Row {
        cluster,
        jobs,
        vms: members().map(|job| u64::from(job.size)).sum(),
        mean_cache_score: (jobs > 0).then(|| scores / jobs as f64),
    }
}

/// Those with the most jobs first.
fn applications(jobs: &[TraceJob]) -> Vec<Application<'_>> {
    let mut counts = BTreeMap::new();
    for job in jobs {
        job.application
            .iter()
            .for_each(|name| *counts.entry((name.as_str(), job.score)).or_default() += 1);
    }
    let mut all: Vec<_> = counts
        .into_iter()
        .map(|((name, cache_score), jobs)| Application { name, cache_score, jobs })
        .collect();
    all.sort_by_key(|application| std::cmp::Reverse(application.jobs));
    all
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let trace = args.reading.read(&args.log)?;
    let not_a_log = || {
        InputError::new(
            &args.log,
            "is a trace of VMs, and not a job log in the Standard Workload Format",
        )
    };
    let Classification { trained_on, uses_memory, silhouette, clusters } =
        trace.classification.as_ref().ok_or_else(not_a_log)?;
    let rows: Vec<Row> = clusters
        .iter()
        .zip(Class::ALL)
        .map(|(cluster, class)| row(cluster, class, trace.jobs()))
        .collect();
    let (jobs, applications) = (trace.jobs().len(), applications(trace.jobs()));
    if args.json {
        return output::print_json(&serde_json::json!({
            "trace": trace.name, "jobs": jobs, "jobs_skipped": trace.skipped, "trained_on": trained_on, "uses_memory": uses_memory,
            "silhouette": silhouette, "clusters": rows, "applications": applications,
        }));
    }

    let method = match silhouette {
        Some(silhouette) => format!(
            "k-means on the {} of the first {trained_on}; mean silhouette {silhouette:.3}",
            if *uses_memory { "memory and length" } else { "length" }
        ),
        None => "under four distinct ones, so none is HPC unless the log says so".into(),
    };
    output::print(format_args!("{}: {jobs} jobs; {method}\n", trace.name))?;
    let figure = |value: Option<f64>, decimals: usize| {
        value.map_or("-".into(), |value| format!("{value:.decimals$}"))
    };
    let cells = |Row { cluster, jobs, vms, mean_cache_score }: Row| {
        let types: Vec<String> = cluster
            .vm_types
            .iter()
            .map(|kind| format!("{}, {}", kind.mhz, kind.memory_mib))
            .collect();
        vec![
            cluster.class.clone(),
            format!("{} ({})", cluster.vm_group, types.join("; ")),
            cluster.training_jobs.to_string(),
            figure(cluster.mean_memory_mib, 0),
            figure(cluster.mean_length_s, 0),
            jobs.to_string(),
            vms.to_string(),
            figure(mean_cache_score, 1),
        ]
    };
    let headings =
        ["Class", "VM group", "Trained on", "Mean MiB", "Mean s", "All jobs", "VMs", "Mean score"];
    output::print(output::table(&headings, rows.into_iter().map(cells), 2))?;
    if !applications.is_empty() {
        let shown = applications
            .iter()
            .take(APPLICATIONS_SHOWN)
            .map(|app| vec![app.name.into(), app.jobs.to_string(), app.cache_score.to_string()]);
        output::print(format_args!(
            "\n{}",
            output::table(&["Application", "Jobs", "Cache score"], shown, 1)
        ))?;
    }
    output::print(format_args!(
        "\nApplications: {}. Unless the log gives them, cache scores are drawn, not measured (see --score-seed).",
        applications.len()
    ))
}
