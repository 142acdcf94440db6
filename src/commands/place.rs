use std::path::{Path, PathBuf};
use std::time::Duration;

use ebb_agent::domain::Domain;
use ebb_core::{CacheScore, Class, Label, Mhz, Mib, Name, Tenure, Vm};
use ebb_proto::{Wire, v1};
use ebb_sim::{InputError, quantity};

use super::connection::Connection;
use crate::args::positive;
use crate::exit::BadInput;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The name of a simulated VM or, with --count or --domain, of a job. Placing it again changes nothing
    #[arg(required_unless_present = "domain")]
    name: Option<String>,
    /// The libvirt XML of a real VM, which gives its name and size. Repeat it for each VM of a job
    #[arg(long, conflicts_with_all = ["count", "cores", "memory"], value_name = "FILE")]
    domain: Vec<PathBuf>,
    /// Make it a job of this many VMs, NAME-1 and so on, which start together or not at all
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=10_000), value_name = "N")]
    count: Option<u32>,
    #[arg(long, default_value_t = 1, value_name = "N")]
    cores: u32,
    /// The speed of each core
    #[arg(long, default_value_t = 2000.0, value_parser = positive, value_name = "MHZ")]
    core_mhz: f64,
    #[arg(long, default_value = "1GiB", value_parser = quantity::memory, value_name = "SIZE")]
    memory: Mib,
    /// intense, discrete, concurrent or non-hpc [default: the domain's own, or non-hpc]
    #[arg(long)]
    class: Option<Class>,
    /// 0 to 30 [default: the domain's own, or 0]
    #[arg(long, value_name = "N")]
    cache_score: Option<CacheScore>,
    /// What interference is learned about [default: the job or VM itself]
    #[arg(long, value_name = "NAME")]
    application: Option<Name>,
    /// The tenant whose slots it takes, one for each core
    #[arg(long, value_name = "NAME")]
    tenant: Option<Name>,
    /// Let it borrow slots, and be stopped to run again later
    #[arg(long, requires = "tenant")]
    preemptible: bool,
    /// How long it is expected to run, for the budget and for emls
    #[arg(long, value_parser = quantity::duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    connection: Connection,
}

impl Args {
    fn request(&self, vm: Vm, definition: Option<String>) -> v1::PlaceRequest {
        let own = vm.label.as_deref().cloned().unwrap_or_default();
        let label = Label {
            class: self.class.unwrap_or(own.class),
            score: self.cache_score.unwrap_or(own.score),
            application: self.application.clone().or(own.application),
            job: None,
            duration: self.duration.or(own.duration),
            tenure: self
                .tenant
                .clone()
                .map(|tenant| Tenure { tenant, preemptible: self.preemptible })
                .or(own.tenure),
        };
        v1::PlaceRequest { definition, ..Vm { label: label.shared(), ..vm }.encode() }
    }

    fn real(&self, path: &Path) -> Result<v1::PlaceRequest, InputError> {
        ebb_sim::with_text(path, |xml| {
            let domain = Domain::parse(xml).and_then(|domain| domain.label.clone().map(|_| domain));
            let domain = domain.map_err(|cause| InputError::new(path, cause))?;
            Ok(self.request(domain.submitted(Mhz(self.core_mhz)), Some(xml.into())))
        })
    }

    fn simulated(&self, name: &str) -> v1::PlaceRequest {
        self.request(
            Vm::new(name, self.cores, Mhz(self.core_mhz) * f64::from(self.cores), self.memory),
            None,
        )
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let real: Vec<_> = args.domain.iter().map(|path| args.real(path)).collect::<Result<_, _>>()?;
    match (&args.name, args.count, &real[..]) {
        (Some(name), None, []) => place(&args.connection, args.simulated(name)),
        (None, _, [only]) => place(&args.connection, only.clone()),
        (None, ..) => Err(BadInput("several domains make a job, which needs a name".into()).into()),
        (Some(name), Some(count), _) => submit(
            &args.connection,
            name,
            (1..=count).map(|number| args.simulated(&format!("{name}-{number}"))).collect(),
        ),
        (Some(name), None, _) => submit(&args.connection, name, real),
    }
}

fn place(connection: &Connection, request: v1::PlaceRequest) -> anyhow::Result<()> {
    let vm = connection.call(async |mut client| client.place(request).await)?.into_inner();
    if connection.json { output::print_json(&vm) } else { output::print(fate(&vm.name, &vm)) }
}

fn submit(connection: &Connection, name: &str, vms: Vec<v1::PlaceRequest>) -> anyhow::Result<()> {
    let request = v1::SubmitRequest { name: name.into(), vms };
    let vms = connection.call(async |mut client| client.submit(request).await)?.into_inner().vms;
    match vms.iter().find(|vm| !vm.reason.is_empty()) {
        _ if connection.json => output::print_json(&serde_json::json!({ "job": name, "vms": vms })),
        Some(waiting) => output::print(fate(name, waiting)),
        None => vms.iter().try_for_each(|vm| output::print(fate(&vm.name, vm))),
    }
}

fn fate(name: &str, vm: &v1::VmInfo) -> String {
    match () {
        () if !vm.reason.is_empty() => format!("{name} is waiting: {}", vm.reason),
        () if !vm.host.is_empty() => format!("{name} is {} on {}", vm.state, vm.host),
        () => format!("{name} is {}", vm.state),
    }
}
