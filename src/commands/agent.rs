use std::path::PathBuf;
use std::sync::Arc;

use ebb_agent::settings::Settings;
use ebb_agent::simulated::{Replay, SimulatedHost};
use ebb_agent::{Config, retry};
use ebb_clock::Clock;
use ebb_core::policy::Registry;
use ebb_core::{HostSpec, Time};
use ebb_pki::{Credentials, Role};
use ebb_proto::v1::Empty;
use ebb_proto::v1::agent_link_client::AgentLinkClient;
use ebb_sim::{Fleet, Generator, Placement};

use super::connection::Address;
use super::daemon::shutdown_signal;
use crate::args::Reading;
use crate::exit::BadInput;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The agent's file, for a real KVM host. Without it, the host is simulated
    #[arg(long, conflicts_with_all = ["name", "fleet", "trace"], value_name = "FILE")]
    config: Option<PathBuf>,
    /// A simulated host's name. With --fleet, one of that fleet's, such as g5-12
    #[arg(long, required_unless_present = "config")]
    name: Option<String>,
    /// Take the host's hardware from this fleet file [default: 64 cores and 512 GiB]
    #[arg(long, value_name = "FILE")]
    fleet: Option<PathBuf>,
    /// Begin with this host's share of the trace's VMs, and replay their demand [default: begin empty]
    #[arg(long, requires = "fleet", value_name = "PATH")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    address: Address,
    #[command(flatten)]
    reading: Reading,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: &Args, registry: Registry) -> anyhow::Result<()> {
    output::start_logging("info");
    let shutdown = shutdown_signal()?;
    let host = async {
        match &args.config {
            Some(path) => real(&Settings::read(path)?, registry).await,
            None => simulated(args, args.name.as_deref().unwrap_or_default(), registry).await,
        }
    };
    shutdown.run_until_cancelled(host).await.unwrap_or(Ok(()))
}

/// The host's credentials, which also give its name.
pub fn credentials(settings: &Settings) -> anyhow::Result<Credentials> {
    let credentials = Credentials::load(&settings.tls)?;
    if credentials.holder.subject.role != Role::Agent {
        return Err(BadInput(format!(
            "`tls` must be an agent's folder, but is that of {}",
            credentials.holder.subject
        ))
        .into());
    }
    Ok(credentials)
}

#[cfg(feature = "libvirt")]
async fn real(settings: &Settings, registry: Registry) -> anyhow::Result<()> {
    let (credentials, clock) = (credentials(settings)?, Clock::unix());
    credentials.holder.warning().into_iter().for_each(|warning| tracing::warn!("{warning}"));
    let config = Config {
        managers: ebb_agent::endpoints(&settings.manager, Some(&credentials))?,
        clock: clock.clone(),
        registry,
    };
    // On a thread of its own, so that a signal is heeded while libvirt is slow.
    let (settings, (opened, host)) = (settings.clone(), tokio::sync::oneshot::channel());
    std::thread::spawn(move || {
        opened
            .send(ebb_agent::libvirt::LibvirtHost::open(
                &credentials.holder.subject.name,
                settings,
                clock,
            ))
            .is_ok()
    });
    Err(host.await??.run(config).await.into())
}

#[cfg(not(feature = "libvirt"))]
async fn real(_: &Settings, _: Registry) -> anyhow::Result<()> {
    Err(without_libvirt().into())
}

#[cfg(not(feature = "libvirt"))]
pub fn without_libvirt() -> BadInput {
    BadInput("this build cannot run real hosts; install libvirt-dev and pkg-config, then `cargo install --path . --features libvirt`".into())
}

async fn simulated(args: &Args, name: &str, registry: Registry) -> anyhow::Result<()> {
    let managers = args.address.endpoints()?;
    let trace = args.trace.as_ref().map(|path| args.reading.read(path)).transpose()?;
    let (spec, first_vms) = match &args.fleet {
        Some(path) => {
            let fleet = Fleet::read(path)?;
            let unknown = || {
                BadInput(format!(
                    "{} has no host `{}`; its first is `{}`",
                    path.display(),
                    name,
                    fleet.hosts()[0].name
                ))
            };
            let host = fleet.find(name).ok_or_else(unknown)?;
            let vms = trace
                .as_ref()
                .map(|trace| Placement::first(trace, &fleet).on_host.swap_remove(host.index()));
            (fleet.host(host).clone(), vms.unwrap_or_default())
        }
        None => {
            let spec = HostSpec {
                name: name.into(),
                ..HostSpec::clone(&Fleet::of_default_servers(1).hosts()[0])
            };
            spec.validate().map_err(|error| BadInput(format!("--name: {error}")))?;
            (Arc::new(spec), Vec::new())
        }
    };
    let replay = Replay::new(Arc::new(
        trace.unwrap_or_else(|| Generator { vms: 0, ..Generator::default() }.generate()),
    ));
    let running = first_vms.into_iter().map(|vm| replay.live(vm)).collect();

    // Every simulated host follows the manager's clock, so that all are at one point of the trace.
    let time = retry(&managers, |channel| async {
        AgentLinkClient::new(channel).read_clock(Empty {}).await
    });
    let time = time.await.1.into_inner();
    let clock = Clock::running(Time(time.now_ms), if time.speed > 0.0 { time.speed } else { 1.0 });
    let config = Config { managers, clock: clock.clone(), registry };
    Err(SimulatedHost::new(spec, replay, clock, running, None).run(config).await.into())
}
