//! The settings that only a real libvirtd or BMC can show to have an effect.

use crate::bed::{Bed, Bmc, HOSTS};
use crate::common::eventually;

/// libvirt's `VIR_MIGRATE_TLS`.
const TLS_FLAG: u32 = 1 << 16;

#[test]
#[ignore = "needs root and the test bed"]
fn each_setting_of_the_agents_file_has_its_effect() {
    let mut bed = Bed::new(Bmc::Ipmi);
    let disk = bed.scratch.write("disks/shared.img", [0; 4096]).path("disks/shared.img");
    let device = format!(
        "<disk type='file'><source file='{}'/><target dev='vda' bus='virtio'/><readonly/></disk>",
        disk.display()
    );
    let boot_id = bed.boot_guest(1, 2, &device);
    bed.start_agents_with(
        &format!("shared_storage = ['{}']", bed.scratch.path("disks").display()),
        "memory_reserve = '1GiB'\nvm_overhead = '40MiB'\nnetwork = '800Mbit/s'",
        "network_uri = 'tcp://{host}'\nnetwork_tls = true\ndowntime = '123ms'",
    );
    bed.start_manager("mode = 'migrate'\npolicy = 'none'");
    HOSTS.into_iter().for_each(|host| bed.await_host(host, "awake"));
    assert_eq!(bed.field("hosts", "h2", "memory_mib").unwrap(), 3072.0);
    assert_eq!(bed.field("vms", "vm1", "memory_mib").unwrap(), 200.0);

    ["cordon h3", "drain h2"].into_iter().for_each(|order| _ = bed.ebb(order).unwrap());
    eventually("the guest moves", || (bed.hosts_with(1, "state-running") == [1]).then_some(()));
    assert_eq!(bed.await_sole_home(1, &boot_id), 1);
    let calls = bed.scratch.read("h2/api.log");
    // Half of the link, in MiB/s.
    assert!(calls.contains("downtime=123") && calls.contains(r#""bandwidth"]=(ullong)48"#));
    let migration = calls.lines().find(|call| call.contains("MigratePerform")).unwrap();
    let flags = u32::from_str_radix(migration.rsplit("flags=0x").next().unwrap(), 16).unwrap();
    assert_eq!(flags & TLS_FLAG, TLS_FLAG, "{migration}");
}

#[test]
#[ignore = "needs root and the test bed"]
fn a_bmc_is_trusted_only_if_its_authority_is_given_or_the_check_is_waived() {
    let bed = Bed::new(Bmc::Redfish);
    let _bmc = bed.start_sushy("-p 8443 --ssl-certificate libvirt.pem --ssl-key libvirt.key");
    let check = |trust: &str| {
        let url = "https://127.0.0.1:8443/redfish/v1/Systems/00000000-0000-4000-8000-000000000001";
        let driver = format!(
            "driver = 'redfish', url = '{url}', user = 'admin', password_file = 'password', {trust}"
        );
        let file = format!(
            "store = 'ebb.db'\ntls = 'certs/manager'\n[[hosts]]\nname = 'h1'\npower = [{{ {driver} }}]"
        );
        bed.scratch.write("https.toml", file);
        bed.ebb("doctor manager https.toml")
    };
    eventually("the BMC answers", || check("insecure = true").ok());
    assert!(check("ca_file = 'libvirt-ca.pem'").unwrap().contains("the power is on"));
    assert!(check("ca_file = 'certs/ca.pem'").unwrap_err().contains("invalid peer certificate"));
}
