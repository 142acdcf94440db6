//! The dashboard, the reports, the metrics and the savings.

mod common;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use common::*;
use serde_json::Value;

const HOSTILE: [&str; 2] = ["<script>", "=1+1"];

fn browse(url: &str) -> Value {
    let python =
        format!("{}/browser/bin/python", std::env::var("EBB_BED").unwrap_or("/tmp/ebb-bed".into()));
    let seen: Value =
        serde_json::from_str(&output(Command::new(python).args(["tests/browse.py", url]))).unwrap();
    assert_eq!(seen["errors"], serde_json::json!([]));
    assert!(
        seen["requests"]
            .as_array()
            .unwrap()
            .iter()
            .all(|request| request.as_str().unwrap().starts_with(url)),
        "{seen}"
    );
    seen
}

/// The whole answer to a plain HTTP request.
fn http(address: &str, request: &str, host: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    write!(stream, "{request} HTTP/1.0\r\nHost: {host}\r\nContent-Type: text/plain\r\nContent-Length: 0\r\n\r\n").unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

/// A manager with three hosts, of which one has the hostile VMs and the others sleep.
fn cluster(scratch: &Scratch) -> (String, Vec<Daemon>) {
    scratch.write("fleet.toml", fleet_text(3, "spare_hosts = 0"));
    let (manager, address) =
        Daemon::manager(scratch, "--listen 127.0.0.1:0 --fleet fleet.toml --speed 600");
    let agents = ["h-1", "h-2", "h-3"].map(|name| {
        Daemon::start(
            scratch,
            name,
            &format!("agent --manager {address} --fleet fleet.toml --name {name}"),
        )
    });
    let await_asleep = |count| {
        eventually("hosts sleep", || {
            (scratch.json(&format!("status --manager {address}"))["hosts_asleep"] == count)
                .then_some(())
        })
    };
    await_asleep(3);
    HOSTILE.iter().for_each(|name| _ = scratch.json(&format!("place {name} --manager {address}")));
    await_asleep(2);
    (address, agents.into_iter().chain([manager]).collect())
}

#[test]
fn savings_are_those_of_the_sleeping_hosts_net_of_a_boot() {
    let scratch = Scratch::new();
    let (address, _daemons) = cluster(&scratch);
    let total = || scratch.json(&format!("savings --manager {address}"))["total"].take();
    let before = eventually("the boot has ended", || {
        Some(total()).filter(|total| figure(total, "hours_with_vms") > 0.0)
    });
    let after = eventually("time has passed", || {
        Some(total()).filter(|total| figure(total, "hours") > figure(&before, "hours") + 0.1)
    });
    // Each of two hosts draws 5 W and not 100, and the curve is straight.
    assert_within(
        (figure(&after, "saved_kwh") - figure(&before, "saved_kwh"))
            / (figure(&after, "hours") - figure(&before, "hours")),
        0.19,
        1e-6,
    );
    assert!(figure(&after, "boot_kwh") >= 0.2 * 110.0 / 3600.0 && after["metered_kwh"] == 0.0);
    assert!(
        scratch.run(&format!("savings --manager {address}"), 0).0.contains("nothing is metered")
    );
}

#[test]
fn another_sites_page_can_neither_read_the_dashboard_nor_call_the_api() {
    let scratch = Scratch::new();
    let (_manager, address) = Daemon::manager(&scratch, "--listen 127.0.0.1:0");
    assert!(http(&address, "GET /overview", &address).starts_with("HTTP/1.0 200"));
    assert!(http(&address, "GET /overview", "rebound.example").starts_with("HTTP/1.0 403"));
    assert!(http(&address, "POST /ebb.v1.Cluster/Order", &address).starts_with("HTTP/1.0 403"));
}

#[test]
#[ignore = "needs curl"]
fn over_tls_the_pages_take_a_readers_certificate_and_the_relay_lends_one() {
    let scratch = Scratch::new();
    scratch.run("certs init host", 0);
    scratch
        .write("manager.toml", "listen = '127.0.0.1:0'\ntls = 'certs/manager'\nstore = 'ebb.db'");
    let (_manager, address) = Daemon::manager(&scratch, "--config manager.toml");
    let status = |folder: Option<&str>| {
        let identity = folder
            .map(|folder| format!("--cert certs/{folder}/cert.pem --key certs/{folder}/key.pem"))
            .unwrap_or_default();
        let arguments = format!(
            "--insecure --silent --noproxy * --output /dev/null --write-out %{{http_code}} {identity} https://{address}/metrics"
        );
        String::from_utf8(
            Command::new("curl")
                .current_dir(scratch.path(""))
                .args(arguments.split_whitespace())
                .output()
                .unwrap()
                .stdout,
        )
        .unwrap()
    };
    assert_eq!(
        [Some("operator-admin"), Some("agent-host"), None].map(status),
        ["200", "403", "000"]
    );

    let [port] = free_ports();
    let _relay = Daemon::start(
        &scratch,
        "relay",
        &format!(
            "dashboard --listen 127.0.0.1:{port} --manager {address} --tls certs/operator-admin"
        ),
    );
    eventually("the relay listens", || scratch.read("relay").contains("http://").then_some(()));
    assert!(
        http(&format!("127.0.0.1:{port}"), "GET /overview", "localhost").contains("Hosts awake")
    );
}

#[test]
#[ignore = "needs Chromium, Playwright and promtool"]
fn the_dashboard_is_live_and_promtool_accepts_the_metrics_and_rules() {
    let scratch = Scratch::new();
    let (address, _daemons) = cluster(&scratch);
    let seen = browse(&format!("http://{address}/"));
    assert!(
        seen["changed"] == true
            && seen["scripts"] == 1
            && HOSTILE.iter().all(|name| seen["text"].as_str().unwrap().contains(name)),
        "{seen}"
    );

    let answer = http(&address, "GET /metrics", &address);
    let (metrics, rules) = (
        answer.split_once("\r\n\r\n").unwrap().1,
        std::fs::read_to_string("packaging/alerts.yml").unwrap(),
    );
    output(
        Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(std::fs::File::open(scratch.write("metrics", metrics).path("metrics")).unwrap()),
    );
    output(Command::new("promtool").args(["check", "rules", "packaging/alerts.yml"]));
    let named = rules
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("ebb_"));
    assert!(
        metrics.contains("ebb_hosts{state=\"asleep\"} 2")
            && named.into_iter().all(|name| metrics.contains(&format!("# TYPE {name} ")))
    );
}

#[test]
#[ignore = "needs Chromium and Playwright"]
fn both_reports_load_alone_and_keep_names_as_text() {
    let scratch = Scratch::new();
    let rows = HOSTILE
        .map(|name| format!("0,{name},{name},10,no,16,64\n86400,{name},{name},20,no,16,64\n"))
        .concat();
    scratch.write(
        "<script>.csv",
        format!("time,vm,host,cpu,movable,host_cores,host_memory_gib\n{rows}"),
    );
    scratch.run("advise --trace <script>.csv --step 300s --report advice.html", 0);
    scratch.run(
        "compare --trace <script>.csv --step 300s --policy ebb pabfd --report compare.html",
        0,
    );
    for (report, names) in [("advice.html", &HOSTILE[..]), ("compare.html", &HOSTILE[..1])] {
        let seen = browse(&format!("file://{}", scratch.path(report).display()));
        assert!(
            seen["scripts"] == 0
                && names.iter().all(|name| seen["text"].as_str().unwrap().contains(name)),
            "{seen}"
        );
    }
}

#[test]
fn logs_can_be_json() {
    let scratch = Scratch::new();
    let mut command = scratch.command("manager --listen 127.0.0.1:0");
    command.env("EBB_LOG", "json");
    let _manager = Daemon::spawn(command, &scratch, "log");
    let line: Value =
        eventually("it logs", || serde_json::from_str(scratch.read("log").lines().next()?).ok());
    assert!(line["level"] == "INFO" && line["policy"] == "ebb");
}
