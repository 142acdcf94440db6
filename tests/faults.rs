//! Lost links, failed migrations and a restarted manager, at times that a seed chooses.

mod common;

use std::time::Duration;

use common::*;
use ebb_core::manager::VmState;
use ebb_core::policy::Registry;
use ebb_core::{HostId, Time};

use ebb_sim::{Cluster, Link, Settings, Violation};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const HOSTS: u32 = 12;
const VMS: usize = 36;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Link(u32, Link),
    AbortMigration,
    RestartManager { has_store: bool },
}

fn fault() -> impl Strategy<Value = Fault> {
    let link = prop_oneof![Just(Link::Up), Just(Link::Up), Just(Link::Down), Just(Link::Silent)];
    prop_oneof![8 => (0..HOSTS, link).prop_map(|(host, link)| Fault::Link(host, link)), 2 => Just(Fault::AbortMigration), 1 => any::<bool>().prop_map(|has_store| Fault::RestartManager { has_store })]
}

fn inject(cluster: &mut Cluster, fault: Fault) -> Result<(), Violation> {
    match fault {
        Fault::Link(host, link) => cluster.set_link(HostId(host), link),
        Fault::RestartManager { has_store } => cluster.restart_manager(has_store),
        Fault::AbortMigration => {
            let migrating = cluster
                .manager()
                .vms()
                .find(|(_, state)| matches!(state, VmState::Migrating { .. }));
            migrating.map(|(vm, _)| vm.id).map_or(Ok(()), |vm| cluster.abort_migration(vm))
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_vm_is_lost_and_everyone_agrees_after_the_faults_heal(
        seed: u64,
        limits: bool,
        policy in prop::sample::select(Registry::default().definitions().to_vec()),
        faults in prop::collection::vec((0..90_000_u64, fault()), 1..80),
    ) {
        // Load swings for two hours, so that there are always moves to interrupt, and is then flat.
        let swinging = trace(VMS, 96, 1500.0, |vm, step| cpu(if step < 24 && (step / 3 + vm / 24) % 2 == 1 { 2400.0 } else { 900.0 }));
        let settings = Settings { seed, limits: Some(limits), ..Settings::default() };
        with_cluster(&swinging, &fleet(HOSTS as usize, ""), policy.name, settings, |mut cluster| {
            cluster.run_until(Time(295_000))?;
            for (pause_ms, fault) in faults {
                cluster.run_until(cluster.now() + Duration::from_millis(pause_ms))?;
                inject(&mut cluster, fault)?;
            }
            (0..HOSTS).try_for_each(|host| cluster.set_link(HostId(host), Link::Up))?;
            cluster.run_until(hours(6.0))?;
            while cluster.manager().migrations_in_flight() > 0 && cluster.now() < hours(8.0) {
                cluster.run_until(cluster.now() + Duration::from_secs(7))?;
            }
            cluster.check_agreement()
        })?;
    }
}
