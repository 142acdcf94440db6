use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ebb_advise::{Advice, Hardware, Prometheus, Queries, Tariff, Window};
use ebb_core::{HostSpec, Mhz, Mib};
use ebb_proto::{Wire, v1};
use ebb_sim::{Fleet, LimitsTable, Trace, quantity};

use super::connection::Address;
use crate::args::{Reading, positive};
use crate::exit::BadInput;
use crate::output::{self, Progress};

const STEPS_MAX: i64 = 1_000_000;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("history").required(true).args(["trace", "prometheus", "manager"]))]
pub struct Args {
    /// A file or a folder of files, as for `ebb sim`
    #[arg(long, value_name = "PATH")]
    trace: Option<PathBuf>,
    /// A Prometheus that has a libvirt or Proxmox exporter's metrics
    #[arg(long, value_name = "URL")]
    prometheus: Option<String>,
    /// A manager that has been in observe mode
    #[arg(long, value_name = "ADDRESS")]
    manager: Option<String>,
    /// Your folder from `ebb certs`, for --manager
    #[arg(long, env = "EBB_TLS", value_name = "FOLDER")]
    tls: Option<PathBuf>,
    /// Write a report to this HTML file
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Of a kWh, in any currency
    #[arg(long, default_value_t = 0.2, value_parser = positive)]
    price: f64,
    /// Grams of CO2 in a kWh
    #[arg(long, default_value_t = 350, value_parser = clap::value_parser!(u32), value_name = "GRAMS")]
    co2: u32,
    /// VMs that cannot migrate
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    pin: Vec<String>,
    /// Seeds every random draw
    #[arg(long, default_value_t = 1, value_name = "N")]
    seed: u64,
    #[command(flatten)]
    hosts: Hosts,
    #[command(flatten)]
    metrics: Metrics,
    #[command(flatten)]
    reading: Reading,
}

#[derive(clap::Args)]
#[command(next_help_heading = "The hosts")]
struct Hosts {
    /// A TOML file of hosts [default: those of the history]
    #[arg(long, conflicts_with_all = ["host_cores", "host_memory", "idle_watts"], value_name = "FILE")]
    fleet: Option<PathBuf>,
    /// The logical CPUs of each
    #[arg(long, conflicts_with = "manager", value_parser = clap::value_parser!(u32).range(1..), value_name = "N")]
    host_cores: Option<u32>,
    #[arg(long, conflicts_with = "manager", value_parser = quantity::memory, value_name = "SIZE")]
    host_memory: Option<Mib>,
    /// The speed of a core [default: the mean of the fleet's, or of the trace's VMs]
    #[arg(long, value_parser = positive, value_name = "MHZ")]
    core_mhz: Option<f64>,
    #[arg(long, requires = "peak_watts", conflicts_with = "manager", value_parser = positive, value_name = "WATTS")]
    idle_watts: Option<f64>,
    #[arg(long, requires = "idle_watts", value_parser = positive, value_name = "WATTS")]
    peak_watts: Option<f64>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Reading Prometheus ($step in a query is the time between samples)")]
#[group(conflicts_with_all = ["trace", "manager"])]
struct Metrics {
    /// When the history ends, such as 2026-03-31 [default: now]
    #[arg(long,  value_parser = instant, value_name = "TIME")]
    end: Option<i64>,
    /// When it begins, in place of --days
    #[arg(long,  conflicts_with = "days", value_parser = instant, value_name = "TIME")]
    start: Option<i64>,
    /// How far back to read
    #[arg(long, default_value_t = 30.0, value_parser = positive, value_name = "N")]
    days: f64,
    /// A file with a bearer token
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The vCPUs of each VM that runs, labelled with its host too
    #[arg(long, value_name = "PROMQL")]
    cores_query: Option<String>,
    /// How many cores each VM keeps busy
    #[arg(long, value_name = "PROMQL")]
    cpu_query: Option<String>,
    /// The bytes of memory that each VM is allocated
    #[arg(long, value_name = "PROMQL")]
    memory_query: Option<String>,
    /// The bytes a second that each VM sends or receives
    #[arg(long, value_name = "PROMQL")]
    network_query: Option<String>,
    /// The logical CPUs of each host
    #[arg(long, value_name = "PROMQL")]
    host_cores_query: Option<String>,
    /// The bytes of memory of each host
    #[arg(long, value_name = "PROMQL")]
    host_memory_query: Option<String>,
    /// The label that names a VM [default: domain, or id]
    #[arg(long, value_name = "LABEL")]
    vm_label: Option<String>,
    /// The label that names a host [default: instance, or node]
    #[arg(long, value_name = "LABEL")]
    host_label: Option<String>,
}

fn instant(text: &str) -> Result<i64, &'static str> {
    ebb_sim::trace::instant(text)
        .map(|ms| ms / 1000)
        .ok_or("expected a time such as 2026-03-31 or 2026-03-31T18:00Z")
}

impl Metrics {
    fn read(&self, url: &str, step: Duration, core: Mhz) -> anyhow::Result<Trace> {
        let (end, step_s) = (
            self.end.unwrap_or(ebb_clock::Clock::unix().now().0 as i64 / 1000),
            step.as_secs().max(1) as i64,
        );
        let start_s = self.start.unwrap_or(end - (self.days * 86_400.0) as i64);
        let steps = Some((end - start_s) / step_s).filter(|steps| (1..=STEPS_MAX).contains(steps));
        let steps = steps.ok_or_else(|| {
            BadInput(format!(
                "the history must begin before it ends, and be at most {STEPS_MAX} steps long"
            ))
        })? as usize
            + 1;
        let token = self
            .token_file
            .as_deref()
            .map(|path| ebb_sim::with_text(path, |text| Ok(text.trim().to_owned())))
            .transpose()?;
        let given = |query: &Option<String>| query.clone().unwrap_or_default();
        let queries = Queries {
            cores: given(&self.cores_query),
            cpu: given(&self.cpu_query),
            memory: given(&self.memory_query),
            network: given(&self.network_query),
            host_cores: given(&self.host_cores_query),
            host_memory: given(&self.host_memory_query),
            vm_label: given(&self.vm_label),
            host_label: given(&self.host_label),
            ..Queries::default()
        };
        Ok(ebb_advise::read_history(
            &Prometheus::new(url, token),
            &queries,
            Window { start_s, step_s, steps },
            core,
        )?)
    }
}

/// The manager's own record, and its hosts.
fn observed(
    address: Address,
    reading: &Reading,
    notes: &mut Vec<String>,
) -> anyhow::Result<(Trace, Fleet)> {
    let folder = tempfile::tempdir()?;
    let (mut specs, mut terms) = (Vec::new(), v1::HistoryPart::default());
    address.call(async |mut client| {
        let mut parts = client.get_history(v1::GetHistoryRequest {}).await?.into_inner();
        while let Some(part) = parts.message().await? {
            if !part.limits_json.is_empty() {
                terms = part;
                continue;
            }
            specs.extend(part.hosts);
            if !part.data.is_empty() {
                std::fs::File::options()
                    .create(true)
                    .append(true)
                    .open(folder.path().join(part.day.to_string()))?
                    .write_all(&part.data)?;
            }
        }
        Ok(())
    })?;
    let specs: Vec<HostSpec> = Wire::decode(specs)?;
    notes.extend(specs.iter().find(|spec| spec.real.as_ref().is_some_and(|real| real.default_curve)).map(|spec| format!("The power of some hosts, such as {}, is only estimated. Give `idle_watts` and `peak_watts` in their agents' files.", spec.name)));
    let limits =
        serde_json::from_str::<LimitsTable>(&terms.limits_json)?.limits().map_err(BadInput)?;
    let mut trace = reading.read_quietly(folder.path())?;
    trace.name = "The manager's history".into();
    notes.extend(terms.has_groups.then(|| {
        "The replay leaves out the manager's groups, which may lessen the saving.".into()
    }));
    let mut fleet = Fleet::of_hosts(&specs, limits).map_err(BadInput)?;
    fleet.duties = serde_json::from_str(&terms.roles_json)?;
    Ok((trace, fleet))
}

fn mean_speed(sizes: impl Iterator<Item = (Mhz, u32)>) -> Mhz {
    let (cpu, cores) =
        sizes.fold((0.0, 0.0), |(cpu, cores), size| (cpu + size.0.0, cores + f64::from(size.1)));
    Mhz(if cpu > 0.0 { cpu / cores } else { 2500.0 })
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (hosts, mut notes) = (&args.hosts, Vec::new());
    let given = hosts.fleet.as_deref().map(Fleet::read).transpose()?;
    let (mut trace, known) = match (&args.trace, &args.prometheus, &args.manager) {
        (Some(path), ..) => (args.reading.read_quietly(path)?, None),
        (_, Some(url), _) => {
            let core = hosts.core_mhz.map_or_else(
                || {
                    mean_speed(
                        given.iter().flat_map(Fleet::hosts).map(|spec| (spec.cpu(), spec.cores)),
                    )
                },
                Mhz,
            );
            (
                args.metrics.read(
                    url,
                    args.reading.step.unwrap_or(Duration::from_secs(300)),
                    core,
                )?,
                None,
            )
        }
        (.., manager) => {
            let (trace, fleet) = observed(
                Address { manager: manager.clone().unwrap_or_default(), tls: args.tls.clone() },
                &args.reading,
                &mut notes,
            )?;
            (trace, Some(fleet))
        }
    };
    if !trace.jobs().is_empty() {
        return Err(
            BadInput("a job log is not a history of VMs; replay it with `ebb sim`".into()).into()
        );
    }
    if let Some(name) = args.pin.iter().find(|name| !trace.pin(name)) {
        return Err(BadInput(format!("--pin: the history has no VM named `{name}`")).into());
    }
    let core = hosts.core_mhz.map_or_else(
        || mean_speed(trace.vms().iter().map(|entry| (entry.vm.cpu, entry.vm.cores))),
        Mhz,
    );
    let hardware = Hardware {
        cores: hosts.host_cores,
        memory: hosts.host_memory,
        core,
        watts: hosts.idle_watts.zip(hosts.peak_watts).map(Into::into),
    };
    let mut fleet = given
        .or(known)
        .map_or_else(|| ebb_advise::fleet_for(&trace, hardware, &mut notes), Ok)
        .map_err(BadInput)?;
    ebb_advise::match_names(&trace, &mut fleet, &mut notes).map_err(BadInput)?;
    notes.extend(trace.notes.iter().cloned());

    let inputs = [&args.trace, &hosts.fleet]
        .into_iter()
        .flatten()
        .map(PathBuf::as_path)
        .collect::<Vec<&Path>>();
    let file = args.report.as_ref().map(|path| output::create(path, inputs)).transpose()?;
    let progress = Progress::new(trace.steps() * ebb_advise::replays_max(&fleet));
    let tariff = Tariff { price_per_kwh: args.price, co2_g_per_kwh: args.co2.into() };
    let advice =
        ebb_advise::backtest(&trace, &fleet, tariff, args.seed, notes, move || progress.advance())?;
    if let Some(mut file) = file {
        file.write_all(advice.html()?.as_bytes()).and_then(|()| file.flush())?;
    }
    if args.json {
        return output::print_json(&advice);
    }
    let list =
        |items: Vec<String>| items.iter().map(|item| format!("\n- {item}")).collect::<String>();
    output::print(format_args!(
        "{}\n{}\n\n{}\n{}\n\nWhat limits the saving:{}\n\nEnergy is modelled, not metered. What was assumed:{}",
        advice.scope(),
        advice.verdict(),
        output::table(&Advice::HEADINGS, advice.rows(), 1),
        advice.risk_explained(),
        list(advice.limits_explained().collect()),
        list(advice.notes.clone()),
    ))
}
