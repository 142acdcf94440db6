//! What an agent costs its host, with 100 QEMU guests and the default settings. As root, on the
//! libvirt test bed: `cargo bench --features libvirt --bench agent`.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/libvirt/bed.rs"]
mod bed;
#[path = "../tests/common/mod.rs"]
mod common;

use std::time::Duration;

use bed::{Bed, Bmc};
use common::{Daemon, eventually};

const GUESTS: usize = 100;
/// One whole sample period.
const WATCHED: Duration = Duration::from_secs(300);

fn main() {
    let bed = Bed::new(Bmc::Ipmi);
    let scratch = &bed.scratch;
    for guest in 0..GUESTS {
        // Paused, since a hundred emulated guests would starve the agent.
        scratch.write("guest.xml", format!("<domain type='qemu'><name>vm{guest}</name><memory unit='MiB'>32</memory><os><type arch='x86_64' machine='pc'>hvm</type></os>\
             <devices><interface type='bridge'><source bridge='br0'/><model type='virtio'/><driver name='qemu'/></interface></devices></domain>"));
        bed.virsh(1, "create guest.xml --paused").unwrap();
    }
    scratch
        .write("watcher.toml", "listen = '127.0.0.1:0'\ntls = 'certs/manager'\nstore = 'ebb.db'");
    let (_manager, address) = Daemon::manager(scratch, "--config watcher.toml");
    scratch.write(
        "agent.toml",
        format!(
            "manager = '{address}'\ntls = 'certs/agent-h1'\nlibvirt = '{}'",
            bed.libvirt_uri(1)
        ),
    );
    let agent = Daemon::start(scratch, "agent.log", "agent --config agent.toml");
    let status = format!("status --manager {address} --tls certs/operator-admin");
    eventually("the guests are adopted", || (scratch.json(&status)["vms"] == GUESTS).then_some(()));
    let (megabytes, core_pct) = agent.usage_over(WATCHED);
    let status = procfs::process::Process::new(agent.id() as i32).unwrap().status().unwrap();
    let own = status.rssanon.unwrap() as f64 * 1024.0 / 1e6;
    println!(
        "An agent with {GUESTS} VMs: {megabytes:.0} MB resident, of which {own:.0} MB is not mapped from files; {core_pct:.2}% of a core"
    );
}
