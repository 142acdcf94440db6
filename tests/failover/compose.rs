//! The cluster of docker-compose.yml, with its failover profile.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::common::*;

/// Removed when dropped.
struct Compose {
    scratch: Scratch,
    project: String,
    ports: [u16; 2],
}

fn docker(arguments: &str) -> String {
    output(Command::new("docker").args(arguments.split(' ')))
}

impl Compose {
    fn up() -> Self {
        let compose = Self {
            scratch: Scratch::new(),
            project: format!("ebbtest{}", std::process::id()),
            ports: free_ports(),
        };
        output(
            Command::new("tests/failover/base-image.sh")
                .args([&compose.project, env!("CARGO_BIN_EXE_ebb")]),
        );
        output(compose.command().args(["build", "certs", "etcd"]));
        output(compose.command().args(["up", "--detach"]));
        docker(&format!(
            "cp {}:/var/lib/ebb-operator {}",
            compose.containers("manager")[0],
            compose.scratch.path("tls").display()
        ));
        compose
    }

    fn command(&self) -> Command {
        let mut command = Command::new("docker-compose");
        command.args(["--project-name", &self.project, "--env-file", "docker/failover.env"]);
        command.envs([
            ("BUILD_IMAGE", &self.project),
            ("BASE_IMAGE", &self.project),
            ("EBB_PORT", &self.ports[0].to_string()),
            ("EBB_STANDBY_PORT", &self.ports[1].to_string()),
        ]);
        command
    }

    fn containers(&self, service: &str) -> Vec<String> {
        output(self.command().args(["ps", "-q", service])).lines().map(String::from).collect()
    }

    fn ask_at(&self, ports: &[u16], command: &str) -> Option<Value> {
        let managers: Vec<String> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
        let output = self
            .scratch
            .command(&format!("{command} --json --tls tls --manager {}", managers.join(",")))
            .output()
            .unwrap();
        serde_json::from_slice(&output.stdout).ok()
    }

    fn ask(&self, command: &str) -> Value {
        eventually(command, || self.ask_at(&self.ports, command))
    }

    fn await_status(&self, what: &str, holds: impl Fn(&Value) -> bool) {
        eventually(what, || holds(&self.ask("status")).then_some(()));
    }
}

impl Drop for Compose {
    fn drop(&mut self) {
        if std::thread::panicking() {
            _ = self.command().args(["logs", "--tail", "15"]).status();
        }
        _ = self.command().args(["down", "--volumes", "--rmi", "local", "--timeout", "1"]).output();
        _ = Command::new("docker").args(["rmi", &self.project]).output();
    }
}

#[test]
#[ignore = "needs Docker, docker-compose and etcd"]
fn the_cluster_consolidates_and_outlives_its_leader_and_a_partition() {
    let cluster = Compose::up();
    cluster.await_status("36 VMs have gathered", |status| {
        status["vms"] == 36
            && status["vms_waiting"] == 0
            && status["hosts"] == 6
            && status["hosts_asleep"].as_u64() >= Some(2)
    });

    let leads = usize::from(cluster.ask_at(&cluster.ports[..1], "status").is_none());
    let leader = cluster.containers(["manager", "standby"][leads]).remove(0);
    let hosts = cluster.ask("hosts")["hosts"].take();
    let fullest = hosts.as_array().unwrap().iter().max_by_key(|host| host["vms"].as_u64()).unwrap()
        ["name"]
        .as_str()
        .unwrap();
    assert_eq!(cluster.ask("place acknowledged")["name"], "acknowledged");
    cluster.ask(&format!("drain {fullest}"));
    cluster.await_status("VMs are migrating", |status| status["migrations_in_flight"] != 0);
    docker(&format!("kill {leader}"));
    let killed = Instant::now();
    eventually("a placement is made", || {
        (cluster.ask("place afterwards")["state"] == "running").then_some(())
    });
    assert!(
        killed.elapsed() < Duration::from_secs(5),
        "placements resumed after {:?}",
        killed.elapsed()
    );

    let (agents, network) = (cluster.containers("agent"), format!("{}_default", cluster.project));
    agents.iter().for_each(|agent| _ = docker(&format!("network disconnect {network} {agent}")));
    cluster.await_status("hosts are unreachable", |status| {
        status["hosts_unreachable"].as_u64() >= Some(2)
    });
    agents.iter().for_each(|agent| _ = docker(&format!("network connect {network} {agent}")));

    eventually("the drain is done, and each VM runs once", || {
        let (hosts, vms) = (cluster.ask("hosts")["hosts"].take(), cluster.ask("vms")["vms"].take());
        let (hosts, vms) = (hosts.as_array()?, vms.as_array()?);
        let on_hosts: u64 = hosts.iter().filter_map(|host| host["vms"].as_u64()).sum();
        let all_run = vms.iter().all(|vm| vm["state"] == "running" && vm["host"] != fullest);
        (all_run
            && (vms.len(), on_hosts) == (38, 38)
            && hosts.iter().all(|host| host["state"] != "unreachable"))
        .then_some(())
    });
    assert!(!output(cluster.command().arg("logs")).contains("on another host too"));
}
