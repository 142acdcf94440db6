use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use ebb_clock::Clock;
use ebb_core::policy::Registry;
use ebb_core::{Limits, Mode, Rules, Time, manager};
use ebb_manager::{Access, Config, Server, Site};
use ebb_sim::{Fleet, quantity};

use super::daemon::shutdown_signal;
use crate::args::positive;
use crate::exit::BadInput;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The manager's file, for a real cluster. Without it, hosts are simulated and nothing is stored
    #[arg(long, conflicts_with_all = ["listen", "policy", "fleet", "seed", "period", "speed"], value_name = "FILE")]
    config: Option<PathBuf>,
    /// Takes the place of the file's `store`
    #[arg(long, env = "EBB_STORE", value_name = "STORE")]
    store: Option<String>,
    /// A loopback address. Port 0 picks a free one
    #[arg(long, default_value = ebb_proto::DEFAULT_ADDRESS, value_name = "ADDRESS")]
    listen: SocketAddr,
    /// NAME[:key=value,...]
    #[arg(long, default_value = Registry::DEFAULT_POLICY, value_name = "SPEC")]
    policy: String,
    /// Take the limits, sites and tenants from this fleet file. Hosts join by themselves
    #[arg(long, value_name = "FILE")]
    fleet: Option<PathBuf>,
    /// Seeds every random draw, the agents' too
    #[arg(long, default_value_t = 1, value_name = "N")]
    seed: u64,
    /// The agents' sample period: how often the whole cluster is reviewed
    #[arg(long, default_value = "300s", value_parser = quantity::duration, value_name = "DURATION")]
    period: Duration,
    /// Run this many times faster than real time. Simulated hosts follow
    #[arg(long, default_value_t = 1.0, value_parser = positive, value_name = "N")]
    speed: f64,
}

#[tokio::main]
pub async fn run(args: &Args, registry: &Registry) -> anyhow::Result<()> {
    output::start_logging("info");
    let shutdown = shutdown_signal()?;
    let Some(path) = &args.config else {
        return Ok(Server::bind(for_simulated_hosts(args, registry)?)
            .await?
            .serve(shutdown)
            .await?);
    };
    let store = args.store.as_deref().filter(|store| !store.is_empty());
    Ok(ebb_manager::run(|| Config::read(path, store, registry), shutdown).await?)
}

fn for_simulated_hosts(args: &Args, registry: &Registry) -> anyhow::Result<Config> {
    if args.period < Duration::from_secs(1) {
        return Err(BadInput("--period must be at least 1s".into()).into());
    }
    let mut site = Site::default();
    let fleet = args.fleet.as_deref().map(Fleet::read).transpose()?;
    site.rules = Rules { mode: Mode::Full, ..fleet.as_ref().map(Fleet::rules).unwrap_or_default() };
    Ok(Config {
        listen: args.listen,
        policy: registry.choose(&args.policy)?,
        seed: args.seed,
        limits: fleet.map_or_else(Limits::default, |fleet| fleet.limits),
        review_period: args.period,
        reply_timeout: manager::Config::REPLY_TIMEOUT.mul_f64(args.speed),
        clock: Clock::running(Time::ZERO, args.speed),
        access: Access::SameUser,
        explain: true,
        site,
    })
}
