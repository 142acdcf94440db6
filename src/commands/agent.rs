use std::path::PathBuf;
use std::sync::Arc;

use ebb_agent::simulated::{Replay, SimulatedHost};
use ebb_agent::{Config, retry};
use ebb_clock::Clock;
use ebb_core::policy::Registry;
use ebb_core::{HostSpec, Time};
use ebb_proto::v1::GetStatusRequest;
use ebb_proto::v1::cluster_client::ClusterClient;
use ebb_sim::{Fleet, Generator, Placement};

use super::client::Address;
use super::daemon::shutdown_signal;
use crate::args::Reading;
use crate::exit::BadInput;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The host's name. With --fleet, one of that fleet's, such as g5-12
    #[arg(long)]
    name: String,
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
    let manager = args.address.endpoint()?;
    let trace = args.trace.as_ref().map(|path| args.reading.read(path)).transpose()?;
    let (spec, first_vms) = match &args.fleet {
        Some(path) => {
            let fleet = Fleet::read(path)?;
            let unknown = || {
                BadInput(format!(
                    "{} has no host `{}`; its first is `{}`",
                    path.display(),
                    args.name,
                    fleet.hosts()[0].name
                ))
            };
            let host = fleet.find(&args.name).ok_or_else(unknown)?;
            let vms = trace
                .as_ref()
                .map(|trace| Placement::first(trace, &fleet).on_host.swap_remove(host.index()));
            (fleet.host(host).clone(), vms.unwrap_or_default())
        }
        None => {
            let spec = HostSpec {
                name: args.name.as_str().into(),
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

    let host = async {
        // Every simulated host follows the manager's clock, so that all are at one point of the trace.
        let status = retry(&manager, |channel| async {
            ClusterClient::new(channel).get_status(GetStatusRequest {}).await
        });
        let status = status.await.into_inner();
        let speed = if status.clock_speed > 0.0 { status.clock_speed } else { 1.0 };
        let clock = Clock::running(Time(status.clock_ms), speed);
        let config = Config { manager: manager.clone(), clock: clock.clone(), registry };
        SimulatedHost::new(spec, replay, clock, running, None).run(config).await
    };
    shutdown.run_until_cancelled(host).await.map_or(Ok(()), |error| Err(error.into()))
}
