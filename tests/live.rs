//! `ebb manager` and `ebb agent` as real processes on loopback.

mod common;

use common::*;
use serde_json::Value;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_request::MessageRequest,
};

struct Live {
    scratch: Scratch,
    address: String,
    policy: &'static str,
}

impl Live {
    fn new() -> Self {
        let scratch = Scratch::new();
        scratch.write("fleet.toml", fleet_text(3, "spare_hosts = 0\nvm_rest = \"0s\""));
        Self { scratch, address: "127.0.0.1:0".into(), policy: "ecocloud" }
    }

    /// The first takes a free port, and later ones the same.
    fn manager(&mut self) -> Daemon {
        let arguments = format!(
            "--listen {} --fleet fleet.toml --policy {} --speed 600",
            self.address, self.policy
        );
        let daemon;
        (daemon, self.address) = Daemon::manager(&self.scratch, &arguments);
        daemon
    }

    fn agent(&self, name: &str, arguments: &str) -> Daemon {
        Daemon::start(
            &self.scratch,
            name,
            &format!(
                "agent --manager {} --fleet fleet.toml --name {name} {arguments}",
                self.address
            ),
        )
    }

    fn ask(&self, command: &str) -> Value {
        self.scratch.json(&format!("{command} --manager {}", self.address))
    }

    fn await_status(&self, expected: &[(&str, u64)]) {
        let holds = |status: Value| expected.iter().all(|&(key, value)| status[key] == value);
        eventually(&format!("the status has {expected:?}"), || {
            holds(self.ask("status")).then_some(())
        });
    }
}

#[test]
fn a_gang_starts_whole_and_a_refusal_names_its_rule() {
    let mut live = Live { policy: "ebb", ..Live::new() };
    let _manager = live.manager();
    let _agents = ["h-1", "h-2", "h-3"].map(|name| live.agent(name, ""));
    live.await_status(&[("hosts", 3), ("hosts_unreachable", 0)]);
    let explain = |name: &str| live.ask(&format!("explain {name}"))["now"].to_string();

    assert_eq!(
        live.ask("place solver --count 6 --class intense")["vms"].as_array().unwrap().len(),
        6
    );
    live.ask("place mesh --class discrete --cache-score 30");
    eventually("all seven run", || {
        live.ask("vms")["vms"]
            .as_array()
            .unwrap()
            .iter()
            .all(|vm| vm["state"] == "running")
            .then_some(())
    });
    assert!(live.ask("place noisy --cache-score 11")["reason"].as_str().unwrap().contains("beta"));
    assert!(
        ["dedicated to an IntenseHPC job", "the threshold beta"]
            .iter()
            .all(|rule| explain("noisy").contains(rule))
    );
    assert!(explain("solver").contains("keeps its dedicated host"));

    let second = live.ask("place second --count 9");
    assert!(
        second["vms"]
            .as_array()
            .unwrap()
            .iter()
            .all(|vm| vm["reason"].as_str().unwrap().contains("whole or not at all"))
    );
    assert_eq!(live.ask("place third --count 1")["vms"][0]["reason"], "earlier jobs go first");
    live.scratch.refuses(
        &format!("place second --count 2 --manager {}", live.address),
        &["exists already"],
    );
    live.ask("stop solver");
    live.await_status(&[("vms", 12), ("vms_waiting", 0)]);
}

#[test]
fn a_cluster_gathers_sleeps_wakes_and_outlives_its_manager() {
    let mut live = Live::new();
    let rows = "time,vm,cpu_mhz,cpu_size_mhz,memory_size_mib\n0,a,2000,2500,1000\n0,b,2000,2500,1000\n0,c,2000,2500,1000\n";
    live.scratch.write("trace.csv", rows);
    let manager = live.manager();
    let agents = ["h-1", "h-2", "h-3"].map(|name| live.agent(name, "--trace trace.csv"));
    live.await_status(&[("vms", 3), ("hosts_awake", 1), ("hosts_asleep", 2)]);

    assert_eq!(live.ask("place big --memory 8000MiB")["state"], "starting");
    assert_eq!(
        live.ask("place huge --memory 1TiB")["reason"],
        "no available host has enough free RAM"
    );
    live.scratch.refuses(
        &format!("place big --memory 1GiB --manager {}", live.address),
        &["exists already"],
    );
    live.ask("stop huge");
    eventually("the new VM runs", || {
        (live.ask("place big --memory 8000MiB")["state"] == "running").then_some(())
    });
    let hosts = live.scratch.run(&format!("hosts --manager {}", live.address), 0).0;
    assert_eq!(
        (hosts.matches("awake").count(), hosts.matches("asleep").count()),
        (2, 1),
        "{hosts}"
    );

    let places = |live: &Live| {
        live.ask("vms")["vms"]
            .as_array()
            .unwrap()
            .iter()
            .map(|vm| format!("{} {}", vm["name"], vm["host"]))
            .collect::<Vec<_>>()
    };
    let before = places(&live);
    drop(manager);
    let manager = live.manager();
    live.await_status(&[("vms", 4), ("hosts_awake", 2), ("hosts_asleep", 1)]);
    assert_eq!(places(&live), before);

    live.ask("stop big");
    live.await_status(&[("vms", 3), ("hosts_asleep", 2)]);
    assert!(manager.exits_cleanly_on_sigterm());
    assert!(agents.into_iter().all(Daemon::exits_cleanly_on_sigterm));
}

#[test]
fn a_lost_hosts_vm_is_never_started_elsewhere() {
    let mut live = Live::new();
    let _manager = live.manager();
    assert_eq!(live.ask("place web")["reason"], "no host is available");
    let agent = live.agent("h-1", "");
    live.await_status(&[("vms", 1), ("vms_waiting", 0)]);
    eventually("the VM runs", || (live.ask("place web")["state"] == "running").then_some(()));
    drop(agent);
    let _other = live.agent("h-2", "");
    live.await_status(&[("hosts_unreachable", 1), ("hosts_asleep", 1)]);
    let vm = live.ask("place web");
    assert_eq!((vm["state"].as_str(), vm["host"].as_str()), (Some("unreachable"), Some("h-1")));
}

#[tokio::test]
async fn a_simulated_host_that_missed_its_wake_gets_another() {
    use ebb_proto::{Wire, v1::agent_link_client::AgentLinkClient};
    let scratch = Scratch::new();
    let (_manager, address) = Daemon::manager(&scratch, "--listen 127.0.0.1:0");
    let mut link = AgentLinkClient::connect(format!("http://{address}")).await.unwrap();
    scratch.json(&format!("place waiting --cores 1 --memory 1GiB --manager {address}"));
    for _ in ["the wake that is lost", "the one that follows"] {
        let pressed = link.await_power_on(fleet(1, "").hosts()[0].encode());
        tokio::time::timeout(std::time::Duration::from_secs(60), pressed).await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn the_manager_serves_health_and_reflection() {
    let mut live = Live::new();
    let _manager = live.manager();
    let channel = ebb_agent::endpoints(&live.address, None).unwrap()[0].connect().await.unwrap();
    let health = HealthClient::new(channel.clone())
        .check(HealthCheckRequest { service: "ebb.v1.Cluster".into() })
        .await;
    assert_eq!(health.unwrap().into_inner().status(), ServingStatus::Serving);

    let request = ServerReflectionRequest {
        host: String::new(),
        message_request: Some(MessageRequest::ListServices(String::new())),
    };
    let replies = ServerReflectionClient::new(channel)
        .server_reflection_info(tokio_stream::once(request))
        .await;
    let services = format!("{:?}", replies.unwrap().into_inner().message().await.unwrap());
    assert!(
        services.contains("ebb.v1.Cluster") && services.contains("ebb.v1.AgentLink"),
        "{services}"
    );
}

#[tokio::test]
async fn thousands_of_calls_at_once_on_one_connection_are_all_answered() {
    use ebb_proto::v1::{ExplainRequest, cluster_client::ClusterClient};
    let mut live = Live::new();
    let _manager = live.manager();
    let client = ClusterClient::connect(format!("http://{}", live.address)).await.unwrap();
    let mut calls = tokio::task::JoinSet::new();
    for mut client in std::iter::repeat_n(client, 6000) {
        calls.spawn(async move { client.explain(ExplainRequest { name: "x".into() }).await });
    }
    assert!(
        calls
            .join_all()
            .await
            .into_iter()
            .all(|answer| answer.unwrap_err().code() == tonic::Code::NotFound)
    );
}

#[test]
fn a_gang_that_cache_scores_hold_back_is_told_so() {
    let mut live = Live { policy: "ebb", ..Live::new() };
    let _daemons = (live.manager(), live.agent("h-1", ""));
    live.await_status(&[("hosts", 1)]);
    live.ask("place solver --count 4 --cores 1 --memory 1GiB --class discrete --cache-score 12");
    eventually("beta is named", || {
        live.ask("explain solver").to_string().contains("beta allows only 3").then_some(())
    });
}

#[test]
fn the_manager_listens_on_loopback_only() {
    Scratch::new().refuses("manager --listen 0.0.0.0:0", &["loopback only"]);
}
