//! Real libvirtd hosts, QEMU guests and emulated BMCs on this machine.
//! As root, after `tests/libvirt/install.sh /tmp/ebb-bed`:
//! `cargo test --features libvirt --test libvirt -- --include-ignored`

mod bed;
#[path = "../common/mod.rs"]
mod common;

mod settings;

use bed::{Bed, Bmc, HOSTS, PASSWORD};
use common::eventually;

fn gather_sleep_and_wake(bmc: Bmc, migration: &str) {
    let mut bed = Bed::new(bmc);
    bed.start_agents(migration);
    bed.start_manager("mode = 'migrate'");
    HOSTS.into_iter().for_each(|host| bed.await_host(host, "awake"));
    assert!(bed.ebb("drill h1").unwrap_err().contains("storage role"));
    eventually("every BMC has started", || bed.ebb("doctor manager manager.toml").ok());
    ["drill h2", "drill h3"].into_iter().for_each(|drill| _ = bed.ebb(drill).unwrap());

    bed.ebb("pause").unwrap();
    let boot_ids = HOSTS.map(|number| bed.boot_guest(number, number, ""));
    // New agents have not seen the guests boot, which would make them look bursty for a while.
    bed.start_agents(migration);
    bed.start_manager("mode = 'full'");
    bed.ebb("resume").unwrap();

    [2, 3].into_iter().for_each(|host| bed.await_host(host, "asleep"));
    assert_eq!(HOSTS.map(|host| bed.is_on(host)), [true, false, false]);
    let asleep = |field| bed.field("hosts", "h2", field).unwrap();
    assert_eq!(["modelled_watts", "cpu_pct"].map(asleep), [7.0, 0.0]);
    assert_eq!(
        HOSTS.map(|guest| bed.await_sole_home(guest, &boot_ids[guest as usize - 1])),
        [1; 3]
    );

    // A new manager must tell these hosts from dead ones, or it could not wake them.
    bed.start_manager("mode = 'full'");
    [2, 3].into_iter().for_each(|host| bed.await_host(host, "asleep"));
    for guest in [1, 2] {
        bed.in_guest(guest, "setsid sh -c 'while :; do :; done' </dev/null >/dev/null 2>&1 & true")
            .unwrap();
    }
    eventually("a woken host takes a guest", || {
        HOSTS
            .into_iter()
            .find(|&guest| matches!(bed.hosts_with(guest, "state-running")[..], [2 | 3]))
    });
    bed.ebb("pause").unwrap();
    assert_ne!(
        HOSTS.map(|guest| bed.await_sole_home(guest, &boot_ids[guest as usize - 1])),
        [1; 3]
    );
    assert!(!bed.scratch.read("manager.log").contains(PASSWORD));

    bed.kill_manager();
    bed.ebb("wake-all --config manager.toml").unwrap();
    eventually("every host is on", || HOSTS.into_iter().all(|host| bed.is_on(host)).then_some(()));
}

#[test]
#[ignore = "needs root and the test bed"]
fn guests_gather_hosts_sleep_and_rising_load_wakes_one_by_ipmi() {
    gather_sleep_and_wake(Bmc::Ipmi, "");
}

#[test]
#[ignore = "needs root and the test bed"]
fn guests_gather_hosts_sleep_and_rising_load_wakes_one_by_redfish() {
    gather_sleep_and_wake(Bmc::Redfish, "network_uri = 'tcp://{host}'");
}

#[test]
#[ignore = "needs root and the test bed"]
fn a_real_gang_keeps_its_label_in_libvirt_and_leaves_nothing_behind() {
    let mut bed = Bed::new(Bmc::Ipmi);
    bed.start_agents("");
    bed.start_manager("mode = 'migrate'\npolicy = 'none:admission=on'");
    HOSTS.into_iter().for_each(|host| bed.await_host(host, "awake"));
    [1, 2].into_iter().for_each(|guest| _ = bed.describe_guest(guest, ""));
    bed.ebb("place solver --class discrete --cache-score 25 --core-mhz 100 --domain vm1.xml --domain vm2.xml").unwrap();
    let homes =
        [1, 2].map(|guest| eventually("it runs", || bed.hosts_with(guest, "state-running").pop()));
    assert_ne!(homes[0], homes[1], "two scores of 25 are over beta");

    // New agents have only the domains' metadata to say what they are.
    bed.kill_manager();
    HOSTS.into_iter().for_each(|host| bed.kill_agent(host));
    bed.start_agents("");
    bed.start_manager("mode = 'migrate'\npolicy = 'none'");
    bed.await_explanation("vm1", "DiscreteHPC with a cache score of 25, in the job solver");
    assert!(
        bed.virsh(homes[0], "metadata vm1 urn:ebb:vm:1").unwrap().contains("cache-score=\"25\"")
    );
    bed.virsh(homes[0], "destroy vm1").unwrap();
    assert_eq!(bed.hosts_with(1, "all"), [0; 0]);
}

/// A guest on h2 that is on its way to h1, and its boot id.
fn migrating(migration: &str) -> (Bed, String) {
    let mut bed = Bed::new(Bmc::Ipmi);
    let boot_id = bed.boot_guest(1, 2, "");
    bed.start_agents(migration);
    bed.start_manager("mode = 'migrate'\npolicy = 'none'");
    HOSTS.into_iter().for_each(|host| bed.await_host(host, "awake"));
    ["cordon h3", "drain h2"].into_iter().for_each(|order| _ = bed.ebb(order).unwrap());
    eventually("RAM is on its way", || (bed.hosts_with(1, "state-paused") == [1]).then_some(()));
    (bed, boot_id)
}

/// About ten seconds for a guest.
const SLOW: &str = "bandwidth = '80Mbit/s'";

#[test]
#[ignore = "needs root and the test bed"]
fn a_migration_that_never_converges_is_aborted_on_time_and_not_retried() {
    let (bed, boot_id) = migrating("bandwidth = '8Mbit/s'\ndeadline = '6s'");
    bed.in_guest(1, "setsid sh -c 'while :; do dd if=/dev/urandom of=/dirt bs=1M count=20; done' </dev/null >/dev/null 2>&1 & true").unwrap();
    bed.await_explanation("vm1", "did not converge within 6 s");
    assert_eq!(bed.await_sole_home(1, &boot_id), 2);
    bed.await_explanation("vm1", "h1: left alone after it failed there");
}

#[test]
#[ignore = "needs root and the test bed"]
fn a_guest_survives_its_destination_dying_midway() {
    let (bed, boot_id) = migrating(SLOW);
    bed.hosts("cut-power 1").unwrap();
    assert_eq!(bed.await_sole_home(1, &boot_id), 2);
    bed.await_host(1, "unreachable");
    bed.hosts("on 1").unwrap();
    bed.await_host(1, "awake");
    assert_eq!(bed.await_sole_home(1, &boot_id), 2);
}

#[test]
#[ignore = "needs root and the test bed"]
fn a_migration_is_finished_by_the_manager_that_follows_one_killed_midway() {
    let (mut bed, boot_id) = migrating(SLOW);
    bed.start_manager("mode = 'migrate'\npolicy = 'none'");
    assert_eq!(bed.await_sole_home(1, &boot_id), 1);
    bed.await_explanation("vm1", "vm1 has arrived on h1");
}

#[test]
#[ignore = "needs root and the test bed"]
fn a_guest_runs_once_after_the_agent_at_either_end_is_killed_midway() {
    for end in [2, 1] {
        let (bed, boot_id) = migrating(SLOW);
        bed.kill_agent(end);
        eventually("the migration ends", || {
            bed.hosts_with(1, "state-paused").is_empty().then_some(())
        });
        bed.await_sole_home(1, &boot_id);
    }
}

#[test]
#[ignore = "needs root and the test bed"]
fn observe_mode_recommends_and_touches_nothing_until_an_operator_approves() {
    let mut bed = Bed::new(Bmc::Ipmi);
    let boot_ids = [1, 2].map(|number| bed.boot_guest(number, number, ""));
    let api_logs = |bed: &Bed| HOSTS.map(|host| bed.scratch.read(&format!("h{host}/api.log")));
    let before = api_logs(&bed).map(|log| log.len());
    // Every libvirt call since then that does more than look.
    let changes = |bed: &Bed| {
        let calls = api_logs(bed)
            .iter()
            .zip(before)
            .map(|(log, start)| log[start..].to_owned())
            .collect::<String>();
        let looks = ["Get", "List", "Lookup", "Is", "Free", "Ref", "InterfaceStats", "MemoryStats"];
        let names = calls.split(" virDomain").skip(1).filter_map(|call| call.split(':').next());
        let names: Vec<String> = names.map(String::from).collect();
        assert!(!names.is_empty(), "libvirtd logs no calls");
        names
            .into_iter()
            .filter(|name| !looks.iter().any(|look| name.starts_with(look)))
            .collect::<Vec<_>>()
    };
    bed.start_agents("");
    bed.start_manager("");
    let advice = eventually("a move is recommended", || {
        bed.ebb("recommendations")
            .ok()?
            .lines()
            .find(|line| line.contains("move vm2 to h1"))
            .map(String::from)
    });
    bed.describe_guest(3, "");
    for order in ["drain h2", "drill h3", "wake h3", "stop vm1", "place --domain vm3.xml"] {
        assert!(bed.ebb(order).unwrap_err().contains("observe mode"), "{order}");
    }
    bed.await_explanation("vm2", "drew 0.");
    assert_eq!(changes(&bed), [""; 0]);
    assert!(bed.scratch.read("bmc.log").lines().all(|call| call.contains("get")));

    bed.ebb(&format!("approve {}", advice.split(' ').next().unwrap())).unwrap();
    eventually("the guest moves", || (bed.hosts_with(2, "state-running") == [1]).then_some(()));
    assert_eq!(bed.await_sole_home(2, &boot_ids[1]), 1);
    assert!(changes(&bed).iter().any(|call| call.starts_with("Migrate")));
}

#[test]
#[ignore = "needs root and the test bed"]
fn what_others_do_is_adopted_and_what_cannot_move_keeps_its_host_awake() {
    let mut bed = Bed::new(Bmc::Ipmi);
    bed.start_agents("");
    bed.start_manager("mode = 'migrate'\npolicy = 'none'");
    HOSTS.into_iter().for_each(|host| bed.await_host(host, "awake"));

    let disk = bed.scratch.write("local.img", [0; 4096]).path("local.img");
    bed.boot_guest(
        2,
        2,
        &format!(
            "<disk type='file'><source file='{}'/><target dev='vda' bus='virtio'/></disk>",
            disk.display()
        ),
    );
    bed.await_explanation("h2", "the VM `vm2` cannot move: its disk");
    bed.ebb("drain h2").unwrap();
    bed.virsh(2, "destroy vm2").unwrap();
    bed.await_explanation("h2", "the domain `vm2` is shut off here");
    assert!(
        bed.ebb("drill h2").unwrap_err().contains("shut off")
            && !bed.ebb("explain vm2").unwrap().contains("is migrating")
    );
    bed.virsh(2, "domrename vm2 template").unwrap();
    bed.await_explanation("h2", "it is cordoned");

    let xml = bed.describe_guest(1, "");
    bed.ebb("cordon h3").unwrap();
    assert_eq!(bed.ebb("place --domain vm1.xml").unwrap(), "vm1 is running on h1");
    let boot_id = bed.boot_id(1);
    bed.virsh(1, "autostart vm1").unwrap();
    bed.virsh(1, "migrate --live --p2p --persistent --undefinesource vm1 qemu+tls://h3/system")
        .unwrap();
    bed.virsh(3, "autostart vm1").unwrap();
    assert_eq!(bed.await_sole_home(1, &boot_id), 3);

    bed.scratch.write("vm4.xml", xml.replace("vm1", "vm4").replace("br0", "br9"));
    assert!(
        bed.ebb("place --domain vm4.xml")
            .unwrap()
            .contains("is waiting: no available host is of its kind, with its networks")
    );

    let exotic =
        xml.replace("</model></cpu>", "</model><feature policy='require' name='avx512f'/></cpu>");
    let refusal = ebb_agent::libvirt::check_destination(&bed.libvirt_uri(1), &exotic)
        .unwrap_err()
        .to_string();
    assert!(refusal.contains("CPU is not compatible") && refusal.contains("avx512f"), "{refusal}");

    let report = bed.hosts("on-host 3 ./ebb doctor agent h3.toml --peers h1 h9").unwrap_err();
    let verdict = |check: &str| {
        report.lines().find(|line| line.contains(check)).map(|line| line.starts_with("ok"))
    };
    assert_eq!(
        ["manager", "VM vm1", "path to h1", "path to h9"].map(verdict),
        [true, true, true, false].map(Some),
        "{report}"
    );
}
