//! The manager's file, store, certificates and power drivers, with simulated hosts on loopback.

mod common;

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use common::*;
use ebb_pki::{Authority, Credentials, Role, Subject};
use ebb_proto::v1::agent_link_client::AgentLinkClient;
use ebb_proto::{Wire, v1};
use tonic::Code;

struct Site {
    scratch: Scratch,
    address: String,
    manager: Option<Daemon>,
}

impl Site {
    fn new(settings: &str) -> Self {
        let scratch = Scratch::new();
        scratch.run("certs init h-1 h-2", 0);
        scratch.run("certs add reader board", 0);
        scratch.write("fleet.toml", fleet_text(2, ""));
        let mut site = Self { scratch, address: "127.0.0.1:0".into(), manager: None };
        site.restart(settings);
        site
    }

    /// With SIGKILL.
    fn restart(&mut self, settings: &str) {
        self.manager = None;
        self.scratch.write(
            "manager.toml",
            format!(
                "listen = '{}'\ntls = 'certs/manager'\nstore = 'state/ebb.db'\n{settings}",
                self.address
            ),
        );
        let (manager, address) = Daemon::manager(&self.scratch, "--config manager.toml");
        (self.manager, self.address) = (Some(manager), address);
    }

    fn line(&self, who: &str, command: &str) -> String {
        format!("{command} --manager {} --tls {who}", self.address)
    }

    fn admin(&self, command: &str) -> String {
        self.scratch.run(&self.line("certs/operator-admin", command), 0).0
    }

    fn agent(&self, certificate: &str, host: &str) -> Daemon {
        Daemon::start(
            &self.scratch,
            "agent.log",
            &self.line(certificate, &format!("agent --fleet fleet.toml --name {host}")),
        )
    }

    fn await_text(&self, command: &str, phrase: &str) {
        eventually(&format!("`{command}` says `{phrase}`"), || {
            self.admin(command).contains(phrase).then_some(())
        });
    }

    fn await_agent_log(&self, phrase: &str) {
        eventually(phrase, || self.scratch.read("agent.log").contains(phrase).then_some(()));
    }
}

#[test]
fn missing_foreign_expired_removed_and_wrong_role_certificates_are_refused() {
    let site = Site::new("");
    let refused = |who: &str, command: &str, phrase: &str| {
        let errors = site.scratch.run(&site.line(who, command), 1).1;
        assert!(errors.contains(phrase), "{who}: {errors}");
    };
    site.scratch.run(&format!("status --manager {}", site.address), 1);
    site.scratch.run("certs init --dir foreign", 0);
    refused("foreign/operator-admin", "status", "no manager answers");
    // It now trusts our manager, which must still not trust it.
    site.scratch.write("foreign/operator-admin/ca.pem", site.scratch.read("certs/ca.pem"));
    refused("foreign/operator-admin", "status", "no manager answers");
    Authority::open(&site.scratch.path("certs"))
        .unwrap()
        .add(&Subject::new(Role::Operator, "old").unwrap(), -1)
        .unwrap();
    refused("certs/operator-old", "status", "no manager answers");
    refused("certs/manager", "status", "no manager answers");

    refused("certs/agent-h-1", "vms", "agent-h-1 may not do this");
    for command in ["pause", "place web", "stop web", "drain h-1"] {
        refused("certs/agent-h-1", command, "role operator");
        refused("certs/reader-board", command, "role operator");
    }
    site.scratch.run(&site.line("certs/reader-board", "hosts"), 0);
    let _impostor = site.agent("certs/agent-h-1", "h-2");
    site.await_agent_log("agent-h-1 may not speak for `h-2`");
    let _operator = site.agent("certs/operator-admin", "h-2");
    site.await_agent_log("role agent");

    let _agent = site.agent("certs/agent-h-1", "h-1");
    site.await_text("status", "1 awake");
    site.scratch.run("certs renew", 0);
    site.scratch.run("certs remove agent h-1", 0);
    site.await_text("status", "1 unreachable");
    site.await_agent_log("has been removed");
    assert_eq!(
        std::fs::metadata(site.scratch.path("certs/ca.key")).unwrap().permissions().mode() & 0o077,
        0
    );
}

#[test]
fn a_certificate_is_warned_of_two_months_before_it_expires() {
    let site = Site::new("");
    site.scratch.run("certs add agent h-3 --days 30", 0);
    let _agent = Daemon::start(
        &site.scratch,
        "agent.log",
        &site.line("certs/agent-h-3", "agent --name h-3"),
    );
    site.await_text("status", "the certificate of agent-h-3 expires in 29 days");
    site.scratch.refuses("certs add agent ../h-4", &["not a usable name"]);
    site.scratch.refuses("certs init", &["holds an authority already"]);
}

#[test]
#[ignore = "needs root, to be another user"]
fn without_tls_another_user_of_the_machine_is_refused() {
    let scratch = Scratch::new();
    let (_manager, address) = Daemon::manager(&scratch, "--listen 127.0.0.1:0");
    std::fs::copy(env!("CARGO_BIN_EXE_ebb"), scratch.path("ebb")).unwrap();
    std::fs::set_permissions(scratch.path(""), std::fs::Permissions::from_mode(0o755)).unwrap();
    let place = |uid| {
        std::process::Command::new(scratch.path("ebb"))
            .args(["place", "web", "--manager", &address])
            .uid(uid)
            .output()
            .unwrap()
            .status
    };
    assert_eq!(place(65534).code(), Some(1));
    assert!(
        scratch.read("manager.log").contains("another user")
            && scratch.json(&format!("status --manager {address}"))["vms"] == 0
    );
    assert!(place(0).success());
}

#[test]
fn nothing_acknowledged_is_lost_when_the_manager_is_killed() {
    let mut site = Site::new("");
    let agent = site.agent("certs/agent-h-1", "h-1");
    site.await_text("status", "1 awake");
    for command in [
        "place web",
        "place huge --memory 1TiB",
        "place gone --memory 1TiB",
        "stop gone",
        "pin web",
        "cordon h-1",
        "pause",
    ] {
        site.admin(command);
    }
    drop(agent);
    site.restart("");
    let vms = site.admin("vms");
    assert!(
        vms.contains("web   unreachable  h-1")
            && vms.contains("huge  waiting")
            && !vms.contains("gone"),
        "{vms}"
    );
    assert!(site.admin("status").contains("paused") && site.admin("hosts").contains("cordoned"));
    let explanation = site.admin("explain web");
    assert!(
        explanation.contains("it is pinned") && explanation.contains("web has started on h-1"),
        "{explanation}"
    );
    assert!(
        site.scratch
            .run("manager --config manager.toml", 1)
            .1
            .contains("another manager is using the store")
    );
}

#[test]
fn each_setting_of_the_managers_file_has_its_effect_and_a_name_that_matches_nothing_says_so() {
    let tables = "[[hosts]]\nname = 'h-1'\nroles = ['quorum']\n[[hosts]]\nname = 'typo'\n[[groups]]\nkeep = 'apart'\nvms = ['a', 'b']";
    let mut site = Site::new(&format!("guard_simulated = true\npolicy = 'ecocloud'\n{tables}"));
    let _agent = site.agent("certs/agent-h-1", "h-1");
    site.await_text("status", "1 awake");
    site.await_text("explain h-1", "it has the quorum role");
    let status = site.admin("status");
    assert!(
        [
            "observe",
            "ecocloud",
            "host `typo`, which has never joined",
            "VM `a`, which no host runs"
        ]
        .iter()
        .all(|phrase| status.contains(phrase)),
        "{status}"
    );
    assert!(
        site.scratch
            .run(&site.line("certs/operator-admin", "place a"), 1)
            .1
            .contains("observe mode")
    );
    site.scratch.refuses(
        &site.line("certs/operator-admin", "cordon h-*"),
        &["no host named `h-*`, so nothing was done"],
    );

    let never = "time_zone = 'UTC'\n[[windows]]\ndays = []\nfrom = '00:00'\nto = '06:00'";
    site.restart(&format!("guard_simulated = true\nmode = 'migrate'\n{never}\n{tables}"));
    site.await_text("status", "1 awake");
    assert!(
        site.admin("place a").contains("running") && site.admin("place b").contains("kept apart")
    );
    assert!(site.admin("explain a").contains("outside every time window"));
}

#[test]
fn a_wrong_file_is_refused_with_the_cause() {
    let scratch = Scratch::new();
    let redfish = |url| {
        format!(
            "[[hosts]]\nname = 'a'\npower = [{{ driver = 'redfish', url = '{url}', user = 'u', password_file = 'p' }}]"
        )
    };
    let cases = [
        ("mdoe = 'full'".into(), "line 2: unknown field `mdoe`"),
        ("mode = 'auto'".into(), "`observe`, `migrate`, `full`"),
        ("listen = '0.0.0.0:0'".into(), "loopback only"),
        ("[[hosts]]\nname = 'a'\npower = [{ driver = 'script', on = ['true'], off = ['true'] }]".into(), "unknown field `off`"),
        ("[[groups]]\nkeep = 'apart'\nvms = ['a', 'b']\n[[groups]]\nkeep = 'together'\nvms = ['b', 'a']".into(), "both together and apart"),
        (redfish("http://bmc.invalid/redfish/v1/Systems/1"), "in the clear"),
        (redfish("https://bmc.invalid/redfish/v1/Systems/1"), "ca_file"),
    ];
    for (settings, cause) in cases {
        scratch
            .write("manager.toml", format!("store = 'ebb.db'\n{settings}"))
            .refuses("manager --config manager.toml", &[cause]);
    }
    for (settings, cause) in [
        ("poweroff = ['true']", "line 3: unknown field `poweroff`"),
        ("[migration]\npeer_uri = 'qemu+tcp://{host}/system'", "SSH or TLS"),
    ] {
        scratch
            .write("agent.toml", format!("manager = '127.0.0.1:1'\ntls = 'certs'\n{settings}"))
            .refuses("agent --config agent.toml", &[cause]);
    }
    if cfg!(not(feature = "libvirt")) {
        scratch
            .write("agent.toml", "manager = '127.0.0.1:1'\ntls = 'certs'")
            .refuses("agent --config agent.toml", &["--features libvirt"]);
    }
}

#[tokio::test]
async fn the_stream_opens_with_a_version_handshake() {
    let site = Site::new("");
    let credentials = Credentials::load(&site.scratch.path("certs/agent-h-1")).unwrap();
    let mut client = AgentLinkClient::new(
        ebb_agent::endpoints(&site.address, Some(&credentials)).unwrap()[0]
            .connect()
            .await
            .unwrap(),
    );
    let join = v1::AgentBatch {
        join: Some(fleet(1, "").hosts()[0].encode()),
        protocol_version: 999,
        ..Default::default()
    };
    let refusal = client.attach(tokio_stream::once(join)).await.unwrap_err();
    assert!(
        refusal.code() == Code::FailedPrecondition && refusal.message().contains("version 999"),
        "{refusal}"
    );
}

/// A BMC that is on and draws 212 W, or that refuses the password. It gives its address.
fn mock_redfish(accepts: bool) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut connection in listener.incoming().flatten() {
            let request: Vec<String> = BufReader::new(&connection)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            // `admin:hunter2`.
            let known =
                accepts && request.iter().any(|line| line.ends_with("Basic YWRtaW46aHVudGVyMg=="));
            let body = match request[0].split(' ').nth(1).unwrap() {
                "/system" => {
                    r#"{"PowerState": "On", "Links": {"Chassis": [{"@odata.id": "/chassis"}]}}"#
                }
                "/chassis" => r#"{"Power": {"@odata.id": "/power"}}"#,
                _ => r#"{"PowerControl": [{"PowerConsumedWatts": 212}]}"#,
            };
            _ = write!(
                connection,
                "HTTP/1.1 {} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                if known { 200 } else { 401 },
                body.len()
            );
        }
    });
    format!(
        "{{ driver = 'redfish', url = 'http://{address}/system', user = 'admin', password_file = 'password' }}"
    )
}

#[test]
fn wake_all_needs_no_manager_and_falls_back_from_one_driver_to_the_next() {
    let (scratch, nic) = (Scratch::new(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let lan = format!(
        "{{ driver = 'wake-on-lan', mac = '02:00:00:00:00:07', broadcast = '{}' }}",
        nic.local_addr().unwrap()
    );
    let script = "{ driver = 'script', on = ['touch', 'on; echo'], status = ['sh', '-c', 'test -e \"on; echo\" && echo on || echo off'] }";
    let hosts =
        [("a", format!("{}, {lan}, {script}", mock_redfish(false))), ("b", mock_redfish(false))];
    let tables = hosts
        .map(|(name, power)| format!("[[hosts]]\nname = '{name}'\npower = [{power}]\n"))
        .concat();
    scratch
        .write("password", "hunter2\n")
        .write("manager.toml", format!("store = 'ebb.db'\n{tables}"));

    let (out, errors) = scratch.run("wake-all --config manager.toml", 1);
    assert!(
        out.contains("a: switched on by script")
            && out.contains("b: FAILED: redfish: http status: 401"),
        "{out}"
    );
    assert!(!(out + &errors).contains("hunter2"));
    let mut packet = [0; 200];
    assert_eq!(
        (nic.recv(&mut packet).unwrap(), &packet[..12]),
        (102, &[255, 255, 255, 255, 255, 255, 2, 0, 0, 0, 0, 7][..])
    );
}

#[test]
fn watts_from_the_bmc_are_shown_beside_the_modelled_ones() {
    let mut site = Site::new("");
    site.scratch.write("password", "hunter2\n");
    site.restart(&format!("[[hosts]]\nname = 'h-1'\npower = [{}]", mock_redfish(true)));
    let _agent = site.agent("certs/agent-h-1", "h-1");
    site.await_text("hosts", "100  212 (bmc)");
}

#[test]
fn a_store_keeps_its_clocks_speed_and_drops_a_forgotten_host() {
    let (scratch, file) = (Scratch::new(), "listen = '127.0.0.1:0'\nstore = 'ebb.db'\n");
    scratch.write("fast.toml", format!("{file}speed = 10")).write("real.toml", file);
    let (manager, address) = Daemon::manager(&scratch, "--config fast.toml");
    let clock_ms = figure(&scratch.json(&format!("status --manager {address}")), "clock_ms");
    assert_within(clock_ms, ebb_clock::Clock::unix().now().0 as f64, 1e-5);
    scratch.json(&format!("place web --manager {address}"));
    scratch.refuses(&format!("place web --count 2 --manager {address}"), &["exists already"]);
    let agent = Daemon::start(&scratch, "agent", &format!("agent --manager {address} --name old"));
    let await_hosts = |address: &str, key: &str, count: u32| {
        eventually(key, || {
            (scratch.json(&format!("status --manager {address}"))[key] == count).then_some(())
        })
    };
    await_hosts(&address, "hosts_awake", 1);
    drop(agent);
    await_hosts(&address, "hosts_unreachable", 1);
    scratch.json(&format!("forget old --manager {address}"));
    assert!(scratch.run("store copy ebb.db kept.db", 0).0.contains("Hosts: 0"));
    drop(manager);
    assert!(scratch.run("manager --config real.toml", 1).1.contains("speed = 10"));
    scratch.refuses("store copy ebb.db etcd:/host/x", &["neither a file nor"]);
    scratch.refuses("store copy real.toml copy.db", &["not a store"]);
}
