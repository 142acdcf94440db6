//! The OpenNebula driver, on documents shaped as oned sends them.

mod common;

use base64::Engine;
use common::opennebula::{Cloud, Vm};
use common::*;

/// The VM, operation, host, datastore and networks of each action, and standard error.
fn plan(cloud: &Cloud, task: &str) -> (Vec<String>, String) {
    let (plan, errors) =
        run(&base64::engine::general_purpose::STANDARD.encode(cloud.xml()), task, 0);
    let document = roxmltree::Document::parse(&plan).unwrap();
    let root = document.root_element();
    assert_eq!(
        root.first_child().unwrap().text(),
        Some(if task == "place" { "-1" } else { "100" })
    );
    let words = |action: roxmltree::Node| {
        action
            .descendants()
            .filter(|node| node.is_text())
            .filter_map(|node| node.text())
            .collect::<Vec<_>>()
            .join(" ")
    };
    let mut actions: Vec<String> = root.children().skip(1).map(words).collect();
    actions.sort();
    (actions, errors)
}

fn run(input: &str, task: &str, code: i32) -> (String, String) {
    let scratch = Scratch::new();
    let input = std::fs::File::open(scratch.write("input", input).path("input")).unwrap();
    let output = scratch.command(&format!("opennebula {task}")).stdin(input).output().unwrap();
    let [out, errors] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(code), "{out}{errors}");
    (out, errors)
}

fn pending(cores: f64) -> Vm {
    Vm { cores, ..Vm::default() }
}

fn on(host: usize, cores: f64) -> Vm {
    Vm { host: Some(host), ..pending(cores) }
}

fn role(name: &str, policy: &str, vms: &str) -> String {
    format!("<ROLE><NAME>{name}</NAME>{policy}<VMS>{vms}</VMS></ROLE>")
}

#[test]
fn pending_vms_fill_the_hosts_in_use_that_they_are_allowed_on() {
    let only_the_last = Vm { allowed: Some(vec![2]), ..pending(1.0) };
    let (actions, errors) = plan(
        &Cloud::new(3, 8, vec![on(1, 4.0), pending(4.0), only_the_last, pending(9.0)]),
        "place",
    );
    assert_eq!(actions, ["1 deploy 1 0", "2 deploy 2 0"]);
    assert_eq!(errors, "ERROR: 3 no allowed host has the CPU and memory\n");
}

#[test]
fn datastores_and_leases_are_counted_across_the_plan() {
    let disk = Vm {
        template: "<DISK><SIZE>600</SIZE><CLONE>YES</CLONE><CLONE_TARGET>SYSTEM</CLONE_TARGET></DISK>",
        ..pending(1.0)
    };
    let (actions, errors) = plan(&Cloud::new(2, 8, vec![disk; 4]), "place");
    // The shared datastore holds one, and each host's local one holds one.
    assert_eq!(actions, ["0 deploy 0 0", "1 deploy 0 1", "2 deploy 1 1"]);
    assert!(errors.contains("3 no allowed datastore"));

    let nic = Vm { requirements: "<NIC><ID>0</ID><VNETS><ID>7</ID></VNETS></NIC>", ..pending(1.0) };
    let (actions, errors) = plan(&Cloud::new(1, 8, vec![nic; 2]), "place");
    assert!(
        actions == ["0 deploy 0 0 0 7"] && errors.contains("1 no allowed network"),
        "{actions:?}"
    );
}

#[test]
fn groups_are_kept_together_apart_and_on_their_hosts() {
    let mut cloud = Cloud::new(
        4,
        8,
        vec![on(3, 1.0), pending(1.0), pending(1.0), pending(1.0), pending(1.0), pending(1.0)],
    );
    let roles = [
        role("db", "", "0"),
        role("cache", "", "1"),
        role("web", "<POLICY>ANTI_AFFINED</POLICY>", "2,3"),
        role("edge", "<HOST_AFFINED>2</HOST_AFFINED><POLICY>AFFINED</POLICY>", "4,5"),
    ];
    cloud.groups = format!(
        "<VM_GROUP><ROLES>{}</ROLES><TEMPLATE><AFFINED>db, cache</AFFINED><ANTI_AFFINED>web,db</ANTI_AFFINED></TEMPLATE></VM_GROUP>",
        roles.concat()
    );
    let hosts: Vec<char> =
        plan(&cloud, "place").0.iter().map(|action| action.chars().nth(9).unwrap()).collect();
    assert!(
        matches!(hosts[..], ['3', one, other, '2', '2'] if one != other && one != '3' && other != '3'),
        "{hosts:?}"
    );
}

#[test]
fn optimize_empties_whole_hosts_and_leaves_what_may_not_move() {
    let blocked = Vm { user_template: "<ONEDRS_BLOCKED>YES</ONEDRS_BLOCKED>", ..on(2, 1.0) };
    let mut cloud =
        Cloud::new(5, 8, vec![on(0, 5.0), on(1, 1.0), on(1, 1.0), blocked, on(2, 1.0), on(3, 7.0)]);
    assert_eq!(plan(&cloud, "optimize").0, ["1 migrate 3 0", "2 migrate 0 0"]);
    cloud.drs = "<MIGRATION_THRESHOLD>1</MIGRATION_THRESHOLD>";
    assert_eq!(plan(&cloud, "optimize 100").0, ["0 migrate 1 0"]);
}

#[test]
fn a_vm_that_asks_to_move_leaves_its_host_and_keeps_its_datastore() {
    let cloud = Cloud::new(2, 8, vec![Vm { resched: true, ..on(0, 1.0) }]);
    assert_eq!(plan(&cloud, "place").0, ["0 migrate 1 0"]);
}

#[test]
fn bad_input_gets_a_clear_error_and_no_plan() {
    let sound = Cloud::new(1, 8, vec![pending(1.0)]).xml();
    let cases = [
        (sound[..sound.len() / 2].to_owned(), "malformed"),
        (String::new(), "malformed"),
        ("not base64!".into(), "neither XML nor base64"),
        ("<PLAN/>".into(), "not <SCHEDULER_DRIVER_ACTION>"),
        ("<a>".repeat(1_000_000), "nested more than 64"),
        ("<!DOCTYPE a [<!ENTITY b 'c'>]><a>&b;</a>".into(), "malformed"),
        (sound.replace("<MAX_CPU>800", "<MAX_CPU>many"), "needs a number in MAX_CPU"),
    ];
    for (input, cause) in cases {
        let (out, errors) = run(&input, "place", 2);
        assert!(out.is_empty() && errors.contains(cause), "{errors}");
    }
    assert!(run(&sound, "place --objective carbon", 2).1.contains("EBB_CO2_G_PER_KWH"));
    let endless = ebb_opennebula::schedule(
        ebb_opennebula::Task::Place,
        ebb_core::policy::emls::Goal::Energy,
        std::io::repeat(b' '),
    );
    assert!(endless.unwrap_err().to_string().contains("over the limit"));
}
