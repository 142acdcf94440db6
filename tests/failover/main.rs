//! Several managers on a real etcd.

#[path = "../common/mod.rs"]
mod common;
mod compose;

use std::process::Command;

use common::*;

/// Two managers, `a` and `b`, and their etcd.
struct Pair {
    scratch: Scratch,
    store: String,
    addresses: [String; 2],
    _etcd: Daemon,
}

impl Pair {
    fn new() -> Self {
        let (scratch, [clients, peers, a, b]) =
            (Scratch::new(), free_ports().map(|port| format!("127.0.0.1:{port}")));
        let mut etcd = Command::new("etcd");
        etcd.current_dir(scratch.path("")).args(format!("--listen-client-urls http://{clients} --advertise-client-urls http://{clients} --listen-peer-urls http://{peers}").split(' '));
        let store = format!("etcd://{clients}/ebb");
        for (name, address) in [("a", &a), ("b", &b)] {
            scratch.write(
                &format!("{name}.toml"),
                format!("listen = '{address}'\nstore = '{store}'\nmode = 'full'\npolicy = 'none'"),
            );
        }
        Self { _etcd: Daemon::spawn(etcd, &scratch, "etcd.log"), scratch, store, addresses: [a, b] }
    }

    fn start(&self, name: &str, until: &str) -> Daemon {
        let daemon = Daemon::start(&self.scratch, name, &format!("manager --config {name}.toml"));
        self.await_log(name, until);
        daemon
    }

    fn await_log(&self, name: &str, phrase: &str) {
        eventually(&format!("{name} logs `{phrase}`"), || {
            self.scratch.read(name).contains(phrase).then_some(())
        });
    }

    fn ask(&self, command: &str) -> serde_json::Value {
        self.scratch.json(&format!("{command} --manager {}", self.addresses.join(",")))
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_leader_that_was_frozen_finds_itself_deposed_and_has_changed_nothing() {
    let pair = Pair::new();
    let (a, _b) = (pair.start("a", "listening on"), pair.start("b", "standing for election"));
    let _agent = Daemon::start(
        &pair.scratch,
        "agent",
        &format!("agent --name host --manager {}", pair.addresses.join(",")),
    );
    pair.await_log("agent", "joined the manager");
    assert_eq!(pair.ask("place first")["state"], "running");

    a.signal("STOP");
    let mut stale = pair
        .scratch
        .command(&format!("stop first --manager {}", pair.addresses[0]))
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    pair.await_log("b", "host is awake");
    assert_eq!(
        pair.scratch.json(&format!("place second --manager {}", pair.addresses[1]))["state"],
        "running"
    );
    a.signal("CONT");
    assert!(!stale.wait().unwrap().success());
    pair.await_log("a", "not leading");
    let vms = pair.ask("vms")["vms"].take();
    assert!(
        vms.as_array().unwrap().iter().map(|vm| &vm["state"]).eq(["running"; 2].iter()),
        "{vms}"
    );
}

#[test]
#[ignore = "needs etcd"]
fn a_store_moves_from_sqlite_to_etcd_and_back_while_in_use() {
    let pair = Pair::new();
    let on_sqlite =
        |file: &str| Daemon::manager(&pair.scratch, &format!("--config a.toml --store {file}")).0;
    let manager = on_sqlite("first.db");
    // Far more than one of etcd's transactions holds.
    ["place gang --count 700", "pause"].into_iter().for_each(|command| _ = pair.ask(command));
    let state = || {
        (
            pair.ask("vms")["vms"]
                .as_array()
                .unwrap()
                .iter()
                .map(|vm| ["name", "job", "state", "memory_mib"].map(|key| vm[key].clone()))
                .collect::<Vec<_>>(),
            pair.ask("status")["paused"].take(),
            pair.ask("explain gang")["history"][0].take(),
        )
    };
    let before = state();

    let copy = |from: &str, to: &str| format!("store copy {from} {to}");
    eventually("etcd is up", || {
        pair.scratch
            .command(&copy("first.db", &pair.store))
            .output()
            .unwrap()
            .status
            .success()
            .then_some(())
    });
    drop(manager);
    let manager = pair.start("b", "listening on");
    assert_eq!(state(), before);
    pair.scratch.refuses(&copy("first.db", &pair.store), &["holds a store already"]);
    pair.scratch.refuses(&copy("missing.db", "other.db"), &["no store to copy"]);

    assert!(pair.scratch.run(&copy(&pair.store, "backup.db"), 0).0.contains("VMs: 700"));
    drop(manager);
    let _manager = on_sqlite("backup.db");
    assert_eq!(state(), before);
}
