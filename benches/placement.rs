//! Times a live manager: `cargo bench --bench placement`. It runs as its own process, with the default
//! policy, TLS and a store that is synced to disk. Its agents and its callers share this one.
//!
//! `-- --soak MINUTES` adds a long run that watches its memory, and `-- --rest AGENTS` a quiet one.

#[path = "../tests/common/mod.rs"]
mod common;

use std::sync::Arc;
use std::time::{Duration, Instant};

use common::{Daemon, Scratch};
use ebb_agent::simulated::{Replay, SimulatedHost};
use ebb_core::message::ToManager;
use ebb_core::{HostSpec, Mhz, Mib, Sample, Vm, VmId};
use ebb_pki::Credentials;
use ebb_proto::v1::agent_link_client::AgentLinkClient;
use ebb_proto::v1::cluster_client::ClusterClient;
use ebb_proto::{Wire, v1};
use ebb_sim::{Fleet, Generator};
use tokio::task::JoinSet;
use tokio_stream::StreamExt;
use tonic::transport::{Channel, Endpoint};

// As in a real agent.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const AGENTS: usize = 500;
const PACED_PER_SECOND: u32 = 400;
const CALLERS: usize = 512;

struct Site {
    scratch: Scratch,
    manager: Daemon,
    address: String,
    client: ClusterClient<Channel>,
    agents: JoinSet<()>,
}

fn spec(name: &str) -> HostSpec {
    HostSpec { name: name.into(), ..HostSpec::clone(&Fleet::of_default_servers(1).hosts()[0]) }
}

fn endpoints(scratch: &Scratch, address: &str, holder: &str) -> Vec<Endpoint> {
    ebb_agent::endpoints(
        address,
        Some(&Credentials::load(&scratch.path(&format!("certs/{holder}"))).unwrap()),
    )
    .unwrap()
}

/// From the call to the answer, which comes once the VM runs and that is on disk.
async fn place(mut client: ClusterClient<Channel>, name: String, since: Instant) -> Duration {
    let vm = client
        .place(Vm::new(&name, 1, Mhz(500.0), Mib(1024.0)).encode())
        .await
        .unwrap()
        .into_inner();
    assert!(vm.reason.is_empty() && !vm.host.is_empty(), "{vm:?}");
    since.elapsed()
}

impl Site {
    /// No host sleeps, so that every agent stays connected.
    async fn new(agents: usize) -> Self {
        let (scratch, names) = (
            Scratch::new(),
            (0..agents).map(|number| format!("host-{number}")).collect::<Vec<_>>(),
        );
        scratch.run(&format!("certs init deaf loud {}", names.join(" ")), 0);
        scratch.write("manager.toml", format!("listen = '127.0.0.1:0'\ntls = 'certs/manager'\nstore = 'ebb.db'\n[limits]\nspare_hosts = {}", agents + 2));
        let (manager, address) = Daemon::manager(&scratch, "--config manager.toml");
        let (replay, clock, mut tasks) = (
            Replay::new(Arc::new(Generator { vms: 0, ..Generator::default() }.generate())),
            ebb_clock::Clock::unix(),
            JoinSet::new(),
        );
        for name in &names {
            let config = ebb_agent::Config {
                managers: endpoints(&scratch, &address, &format!("agent-{name}")),
                clock: clock.clone(),
                registry: Default::default(),
            };
            let host = SimulatedHost::new(
                Arc::new(spec(name)),
                replay.clone(),
                clock.clone(),
                Vec::new(),
                None,
            );
            tasks.spawn(async { panic!("{}", host.run(config).await) });
        }
        let mut client = ClusterClient::new(
            endpoints(&scratch, &address, "operator-admin")[0].connect().await.unwrap(),
        );
        while (client.get_status(v1::GetStatusRequest {}).await.unwrap().into_inner().hosts_awake
            as usize)
            < agents
        {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        Self { scratch, manager, address, client, agents: tasks }
    }

    /// An agent that reads nothing and, if it is `loud`, sends as fast as it can.
    async fn misbehave(&mut self, name: &str) {
        let join = v1::AgentBatch {
            join: Some(spec(name).encode()),
            protocol_version: *ebb_proto::PROTOCOL_VERSIONS.end(),
            ..Default::default()
        };
        let batch = |number: u64| {
            let report =
                ToManager::Report(vec![Sample { vm: VmId::HOST, demand: Default::default() }]);
            let messages = if number == 1 {
                vec![ToManager::Hello(Box::default())]
            } else {
                vec![report; 100]
            };
            v1::AgentBatch { number, messages: messages.encode(), ..Default::default() }
        };
        let batches = tokio_stream::iter((1..if name == "loud" { u64::MAX } else { 2 }).map(batch));
        let channel = endpoints(&self.scratch, &self.address, &format!("agent-{name}"))[0]
            .connect()
            .await
            .unwrap();
        let unread = AgentLinkClient::new(channel)
            .attach(tokio_stream::once(join).chain(batches).chain(tokio_stream::pending()))
            .await
            .unwrap();
        self.agents.spawn(async move {
            let _unread = unread;
            std::future::pending().await
        });
    }

    /// The median and the 99th percentile, in ms. Calls leave on time, however slow the answers.
    async fn paced(&self, prefix: &str, per_second: u32, seconds: u32) -> [f64; 2] {
        let (mut calls, mut ticks) =
            (JoinSet::new(), tokio::time::interval(Duration::from_secs(1) / per_second));
        for number in 0..per_second * seconds {
            calls.spawn(place(
                self.client.clone(),
                format!("{prefix}-{number}"),
                ticks.tick().await.into_std(),
            ));
        }
        let mut times = calls.join_all().await;
        times.sort();
        [50, 99].map(|percent| times[times.len() * percent / 100].as_secs_f64() * 1000.0)
    }

    async fn flat_out(&self, each: usize) -> f64 {
        let (mut callers, started) = (JoinSet::new(), Instant::now());
        for (caller, client) in std::iter::repeat_n(self.client.clone(), CALLERS).enumerate() {
            callers.spawn(async move {
                for number in 0..each {
                    place(client.clone(), format!("rush-{caller}-{number}"), Instant::now()).await;
                }
            });
        }
        callers.join_all().await;
        (CALLERS * each) as f64 / started.elapsed().as_secs_f64()
    }
}

async fn soak(minutes: usize) {
    let mut site = Site::new(AGENTS).await;
    site.misbehave("deaf").await;
    site.misbehave("loud").await;
    for minute in 1..=minutes {
        let prefix = format!("minute-{minute}");
        let [_, p99] = site.paced(&prefix, 100, 55).await;
        let mut stops = JoinSet::new();
        for (number, mut client) in std::iter::repeat_n(site.client.clone(), 5500).enumerate() {
            let name = format!("{prefix}-{number}");
            stops.spawn(async move { client.stop(v1::StopRequest { name }).await.unwrap() });
        }
        stops.join_all().await;
        tokio::time::sleep(Duration::from_secs(4)).await;
        println!(
            "  minute {minute:>2}: {:.0} MB, p99 {p99:.1} ms",
            site.manager.usage_over(Duration::ZERO).0
        );
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let option = |name: &str| {
        std::env::args()
            .skip_while(|argument| argument != name)
            .nth(1)
            .map(|count| count.parse::<usize>().unwrap())
    };
    if let Some(minutes) = option("--soak") {
        return soak(minutes).await;
    }
    if let Some(agents) = option("--rest") {
        let Site { manager, agents: _agents, scratch: _scratch, .. } = Site::new(agents).await;
        // One whole sample period.
        let usage =
            tokio::task::spawn_blocking(move || manager.usage_over(Duration::from_secs(300)));
        let (megabytes, core_pct) = usage.await.unwrap();
        return println!("{agents} agents at rest: {megabytes:.0} MB, {core_pct:.1}% of a core");
    }
    let mut site = Site::new(AGENTS).await;
    site.paced("warm", PACED_PER_SECOND, 2).await;
    let [median, p99] = site.paced("calm", PACED_PER_SECOND, 10).await;
    println!(
        "{AGENTS} agents, {PACED_PER_SECOND} placements a second: median {median:.1} ms, p99 {p99:.1} ms"
    );
    site.misbehave("deaf").await;
    site.misbehave("loud").await;
    site.paced("onset", PACED_PER_SECOND, 2).await;
    let beset = site.paced("beset", PACED_PER_SECOND, 10).await;
    println!(
        "  beside one that never reads and one that floods: median {:.1} ms, p99 {:.1} ms",
        beset[0], beset[1]
    );
    drop(site);
    let placements_per_s = Site::new(AGENTS).await.flat_out(40).await;
    println!(
        "{}",
        serde_json::json!({ "placements_per_s": placements_per_s, "p99_ms": p99, "p99_beset_ms": beset[1] })
    );
}
