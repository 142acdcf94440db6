//! `ebb advise`, on files, a real Prometheus and a manager that observes.

mod common;

use std::fmt::Write;
use std::process::Command;

use common::*;
use ebb_sim::Trace;
use serde_json::Value;

/// A day of twelve VMs, three on each of four hosts with 16 CPUs and 66 GiB.
fn history(memory_gib: u32, cpu_pct: u32, movable: impl Fn(u32) -> bool) -> String {
    let rows = |vm: u32| {
        [0, 86_100]
            .map(|time| {
                format!(
                    "{time},vm-{vm},kvm-{},{cpu_pct},4,{memory_gib},{},16,66\n",
                    vm / 3,
                    if movable(vm) { "Yes" } else { "no" }
                )
            })
            .concat()
    };
    format!(
        "time,vm,host,cpu,cores,memory_size_gib,movable,host_cores,host_memory_gib\n{}",
        (0..12).map(rows).collect::<String>()
    )
}

fn advise(history: &str, options: &str) -> Value {
    Scratch::new().write("history.csv", history).json(&format!(
        "advise --trace history.csv --step 300s --idle-watts 100 --peak-watts 200 {options}"
    ))
}

#[test]
fn a_quiet_cluster_saves_what_its_sleeping_hosts_would_draw() {
    let advice = advise(&history(4, 10, |_| true), "--price 0.5 --co2 100");
    assert_within(figure(&advice, "baseline_kwh"), 4.0 * 107.5 * 0.024, 1e-6);
    // Two hosts draw 10 W and not 100, and one is kept spare.
    assert_within(figure(&advice, "kwh_saved_per_year"), 2.0 * 0.09 * 8766.0, 0.03);
    assert_within(
        figure(&advice, "money_saved_per_year"),
        figure(&advice, "co2_kg_saved_per_year") * 5.0,
        1e-9,
    );
    assert!(
        advice["limits"][0]["limit"] == "spare capacity"
            && advice["risks"].as_array().unwrap().len() == 3
    );
}

#[test]
fn a_full_cluster_has_nothing_to_save_and_is_told_why() {
    for (history, limit) in [
        (history(20, 10, |_| true), Some("RAM")),
        (history(4, 10, |vm| vm % 3 > 0), Some("immovable VMs")),
        (history(4, 100, |_| true), None),
    ] {
        let advice = advise(&history, "");
        assert!(
            advice["nothing_to_save"] == true && figure(&advice, "saving_pct").abs() < 0.01,
            "{advice}"
        );
        assert!(limit.is_none_or(|limit| advice["limits"][0]["limit"] == limit), "{advice}");
    }
    // The real placement is the start: here the immovable VMs all share one host.
    assert_eq!(advise(&history(4, 10, |_| true), "--pin vm-0,vm-1,vm-2")["nothing_to_save"], false);
}

#[test]
fn what_is_missing_is_estimated_and_said_or_asked_for() {
    let scratch = Scratch::new();
    scratch.write("history.csv", history(4, 10, |_| true));
    assert!(
        scratch
            .run("advise --trace history.csv --step 300s", 0)
            .0
            .contains("estimated from a built-in server")
    );
    assert!(scratch.run("advise --trace generated:vms=50", 0).0.contains("made-up fleet"));
    scratch
        .write("bare.csv", "time,vm,host,cpu\n0,a,kvm,5\n")
        .refuses("advise --trace bare.csv", &["--host-cores and --host-memory"]);
    scratch.refuses("advise --trace history.csv --pin nobody", &["no VM named `nobody`"]);
    scratch.refuses("advise --trace history.csv --days 3", &["cannot be used with"]);
    scratch
        .write("case.csv", history(4, 10, |_| true).replacen("kvm-0", "KVM-0", 1))
        .refuses("advise --trace case.csv", &["in two ways"]);
    scratch.write("typo.csv", history(4, 10, |_| true).replacen(",16,66", ",160,66", 1));
    assert!(scratch.run("advise --trace typo.csv --step 300s", 0).0.contains("more than one size"));
    let [closed] = free_ports();
    let (_, errors) =
        scratch.run(&format!("advise --prometheus http://me:secret@127.0.0.1:{closed}"), 1);
    assert!(errors.contains("cannot query") && !errors.contains("secret"), "{errors}");
}

#[test]
fn a_manager_in_observe_mode_keeps_a_history_to_advise_on() {
    let scratch = Scratch::new();
    scratch
        .write(
            "manager.toml",
            "listen = '127.0.0.1:0'\nstore = 'ebb.db'\nguard_simulated = true\nspeed = 3000\n[[hosts]]\nname = 'h-1'\nroles = ['storage']\n[[hosts]]\nname = 'h-2'\nroles = ['quorum']\n[[hosts]]\nname = 'h-3'\nroles = ['storage']",
        )
        .write("fleet.toml", fleet_text(4, ""));
    scratch.write("trace.csv", "time,vm,cpu\n0,=1+1,5\n0,b,5\n0,c,5\n0,d,5\n");
    let (_manager, address) = Daemon::manager(&scratch, "--config manager.toml");
    scratch.refuses(&format!("advise --manager {address}"), &["no history yet"]);
    let _agents = ["h-1", "h-2", "h-3", "h-4"].map(|name| {
        Daemon::start(
            &scratch,
            name,
            &format!(
                "agent --manager {address} --fleet fleet.toml --trace trace.csv --name {name}"
            ),
        )
    });
    let advice = eventually("a saving shows", || {
        let advice: Value = serde_json::from_slice(
            &scratch
                .command(&format!("advise --manager {address} --json"))
                .output()
                .unwrap()
                .stdout,
        )
        .ok()?;
        (advice["vms"] == 4 && figure(&advice, "saving_pct") > 20.0).then_some(advice)
    });
    assert!(figure(&advice, "mean_hosts_asleep") <= 1.0, "three hosts have roles: {advice}");
    assert!(
        advice["hosts"] == 4
            && scratch.json(&format!("status --manager {address}"))["hosts_awake"] == 4
    );
    assert_eq!(
        &*Trace::read(&scratch.path("ebb.history"), &Default::default()).unwrap().vms()[0].vm.name,
        "'=1+1"
    );
}

const START: usize = 1_600_000_200;

/// A real Prometheus, backfilled with these samples, and the options that reach it.
fn prometheus(scratch: &Scratch, samples: &str, steps: usize) -> (Daemon, String) {
    scratch.write("samples", format!("{samples}# EOF\n")).write("empty.yml", "");
    output(Command::new("promtool").current_dir(scratch.path("")).args(
        "tsdb create-blocks-from openmetrics --max-block-duration=1000h samples data".split(' '),
    ));
    let ([port], mut server) = (free_ports(), Command::new("prometheus"));
    server.current_dir(scratch.path("")).args(format!("--config.file=empty.yml --storage.tsdb.path=data --storage.tsdb.retention.time=100y --web.listen-address=127.0.0.1:{port}").split(' '));
    let daemon = Daemon::spawn(server, scratch, "prometheus.log");
    eventually("Prometheus is ready", || {
        scratch.read("prometheus.log").contains("ready to receive").then_some(())
    });
    (
        daemon,
        format!(
            "--prometheus 127.0.0.1:{port} --start {START} --end {}",
            START + 300 * (steps - 1)
        ),
    )
}

fn series(samples: &mut String, name: &str, values: impl Iterator<Item = (usize, f64)>) {
    values.for_each(|(step, value)| {
        writeln!(samples, "{name} {value} {}", START + 300 * step).unwrap()
    });
}

#[test]
#[ignore = "needs Prometheus and the public traces"]
fn bitbrains_days_give_the_same_advice_from_prometheus_as_from_files() {
    // More steps than one query takes.
    let (scratch, steps) = (Scratch::new(), 4 * 288);
    for file in
        std::fs::read_dir(shared("data/bitbrains")).unwrap().map(|file| file.unwrap().path())
    {
        let first_days = |text: &str| {
            Ok(text
                .lines()
                .filter(|line| {
                    line[..10]
                        .parse()
                        .map_or(true, |time: usize| time < 1_375_308_176 + 300 * steps - 150)
                })
                .map(|line| format!("{line}\n"))
                .collect::<String>())
        };
        let rows = ebb_sim::with_text(&file, first_days).unwrap();
        if rows.lines().count() > 1 {
            scratch.write(&format!("days/{}", file.file_stem().unwrap().display()), rows);
        }
    }
    let (trace, mut samples) =
        (Trace::read(&scratch.path("days"), &Default::default()).unwrap(), String::new());
    for entry in trace.vms() {
        // Each counter starts again every day.
        let seen = || (0..trace.steps()).filter(|&step| entry.runs_in(step));
        let name =
            |metric: &str| format!("libvirt_domain_info_{metric}{{domain=\"{}\"}}", entry.vm.name);
        series(
            &mut samples,
            &name("virtual_cpus"),
            seen().map(|step| (step, entry.vm.cores.into())),
        );
        series(
            &mut samples,
            &name("maximum_memory_bytes"),
            seen().map(|step| (step, entry.vm.memory.0 * 1_048_576.0)),
        );
        let seconds = |step: usize| {
            (step / 288 * 288..=step)
                .filter_map(|step| entry.demand(step))
                .map(|demand| demand.cpu.0 / 3000.0 * 300.0)
                .sum()
        };
        series(
            &mut samples,
            &name("cpu_time_seconds_total"),
            seen().map(|step| (step, seconds(step))),
        );
    }
    let (_server, source) = prometheus(&scratch, &samples, trace.steps());
    let [queried, read] = [source + " --core-mhz 3000", "--trace days".into()].map(|source| {
        scratch.json(&format!("advise {source} --fleet {}", shared("fleets/bitbrains.toml")))
    });
    // A file may describe a VM that never ran.
    let ran = trace
        .vms()
        .iter()
        .filter(|entry| (0..trace.steps()).any(|step| entry.runs_in(step)))
        .count();
    assert!(queried["vms"] == ran && figure(&read, "saving_pct") > 20.0, "{queried}");
    println!("{} and {} kWh", queried["energy_kwh"], read["energy_kwh"]);
    ["baseline_kwh", "energy_kwh"]
        .into_iter()
        .for_each(|key| assert_within(figure(&queried, key), figure(&read, key), 0.01));
}

#[test]
#[ignore = "needs Prometheus"]
fn both_kinds_of_exporter_describe_their_own_hosts() {
    let expected = advise(&history(4, 10, |_| true), "");
    for is_proxmox in [true, false] {
        let (scratch, mut samples) = (Scratch::new(), String::new());
        let mut add = |name: String, value: f64, growth: f64| {
            // Prometheus is down for three hours.
            series(
                &mut samples,
                &name,
                (0..100).chain(136..288).map(|step| (step, value + growth * step as f64)),
            )
        };
        let gib = |count: f64| count * f64::from(1 << 30);
        // The thirteenth VM is shut off.
        for (vm, host, runs) in (0..13).map(|vm| (vm, vm / 3 % 4, vm < 12)) {
            let (id, domain) = (
                format!("id=\"qemu/{vm}\""),
                format!("domain=\"vm-{vm}\",instance=\"kvm-{host}:9177\""),
            );
            if is_proxmox {
                add(format!("pve_guest_info{{{id},node=\"kvm-{host}\"}}"), 1.0, 0.0);
                [
                    ("up", f64::from(runs)),
                    ("cpu_usage_limit", 4.0),
                    ("cpu_usage_ratio", 0.1),
                    ("memory_size_bytes", gib(4.0)),
                ]
                .into_iter()
                .for_each(|(metric, value)| add(format!("pve_{metric}{{{id}}}"), value, 0.0));
            } else {
                let metrics = [
                    ("state", if runs { 1.0 } else { 5.0 }, 0.0),
                    ("virtual_cpus", 4.0, 0.0),
                    ("cpu_time_seconds_total", 0.0, 120.0),
                    ("maximum_memory_bytes", gib(4.0), 0.0),
                ];
                metrics.into_iter().for_each(|(metric, value, growth)| {
                    add(format!("libvirt_domain_info_{metric}{{{domain}}}"), value, growth)
                });
            }
        }
        for host in 0..4 {
            if is_proxmox {
                [("cpu_usage_limit", 16.0), ("memory_size_bytes", gib(66.0))].into_iter().for_each(
                    |(metric, value)| {
                        add(format!("pve_{metric}{{id=\"node/kvm-{host}\"}}"), value, 0.0)
                    },
                );
            } else {
                add(
                    format!("node_memory_MemTotal_bytes{{instance=\"kvm-{host}:9100\"}}"),
                    gib(66.0),
                    0.0,
                );
                (0..16).for_each(|cpu| add(format!("node_cpu_seconds_total{{instance=\"kvm-{host}:9100\",mode=\"idle\",cpu=\"{cpu}\"}}"), 0.0, 1.0));
            }
        }
        // A fifth host has no VM, and a sixth machine is no host.
        let mut wider = samples.clone();
        for name in [
            "libvirt_up{instance=\"kvm-4:9177\"}",
            "node_memory_MemTotal_bytes{instance=\"web:9100\"}",
        ] {
            series(&mut wider, name, (0..288).map(|step| (step, 1.0)));
        }
        if !is_proxmox {
            let other = Scratch::new();
            let (_server, source) = prometheus(&other, &wider, 288);
            let advice =
                other.json(&format!("advise {source} --host-cores 16 --host-memory 66GiB"));
            assert!(
                advice["hosts"] == 5 && advice["notes"].to_string().contains("such as web"),
                "{advice}"
            );
        }
        let (_server, source) = prometheus(&scratch, &samples, 288);
        let advice = scratch.json(&format!("advise {source} --idle-watts 100 --peak-watts 200"));
        assert!(advice["vms"] == 12 && advice["hosts"] == 4, "{advice}");
        assert!(advice["notes"].to_string().contains("has nothing for"), "{advice}");
        ["baseline_kwh", "energy_kwh"]
            .into_iter()
            .for_each(|key| assert_within(figure(&advice, key), figure(&expected, key), 0.01));
        scratch.refuses(&format!("advise {source} --cpu-query rate("), &["Prometheus refused"]);
    }
}
