//! Damages sound input at random. Whatever is accepted must not panic later either.
//! `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make it a longer and a different search.

mod common;

use std::sync::Arc;
use std::time::Duration;

use common::opennebula::{self, Cloud};
use common::*;
use ebb_core::manager::{self, Manager};
use ebb_core::message::{Bid, Expected, Outcome, Purpose, Request, Snapshot, Step, ToManager};
use ebb_core::policy::Registry;
use ebb_core::{Epoch, Guest, HostId, Job, Label, Name, OpId, Sample, Time, Vm, VmId};
use ebb_proto::{Wire, v1};
use ebb_sim::{Fleet, Scenario, Settings, Trace};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use prost::Message;

const TRACES: [&str; 5] = [
    "time,vm,cpu,memory,network,cores,core_mhz,memory_size_gib,class,cache_score\n2026-03-01 00:00,web,12.5,40,8,4,2600,16,discrete,3\n2026-03-01 00:05,web,14,41,9,4,2600,16,,\n",
    "Timestamp [ms];\tCPU cores;\tCPU capacity provisioned [MHZ];\tCPU usage [MHZ];\tMemory usage [KB]\n1376314846;\t4;\t11703.9;\t10912.1;\t6.7E7\n1376315146;\t0;\t0;\t0;\t0\n",
    "24\n0\n100\n",
    "3.5 40\n1 215\n",
    "; log\n1 0 5 100 4 50 2000 4 -1 -1 1 1 1 1 -1 -1 -1 -1\n2 9 0 900 1 -1 10 1 -1 -1 1 2 1 2 -1 -1 -1 -1 intense 30\n3 9 0 9 2 0 99 1 -1 -1 1 2 1 2 -1 -1 -1 -1\n4 20 0 70 2 0 7 1 -1 -1 1 2 1 2 -1 -1 -1 -1\n",
];
const TOKENS: [&str; 20] = [
    "", "0", "-", "-1", "9", "1e9", "1e-9", "1e308", "NaN", "inf", ",", ";", ".", "\"", "\n", "\r",
    " ", "é", "%", "<",
];

type Damage = Vec<(Index, usize, &'static str)>;

fn damage() -> impl Strategy<Value = Damage> {
    prop::collection::vec((any::<Index>(), 0..4usize, select(&TOKENS[..])), 1..4)
}

fn damaged(sound: &[u8], damage: &Damage) -> Vec<u8> {
    let mut bytes = sound.to_vec();
    for (at, cut, token) in damage {
        let at = at.index(bytes.len() + 1);
        bytes.splice(at..bytes.len().min(at + cut), token.bytes());
    }
    bytes
}

fn config() -> Config {
    let config = Config { failure_persistence: None, max_shrink_iters: 2000, ..Config::default() };
    Config {
        rng_seed: if config.rng_seed == RngSeed::Random {
            RngSeed::Fixed(8)
        } else {
            config.rng_seed
        },
        ..config
    }
}

/// One of four VMs, of which the last two are a gang.
fn member(number: usize) -> Arc<Vm> {
    let job = Name::new("gang").ok().filter(|_| number >= 2).map(|name| Job { name, size: 2 });
    Arc::new(Vm { label: Label { job, ..Label::default() }.shared(), ..vm(number, 4000.0) })
}

/// Anything that an agent could say about a few VMs and operations, true or not.
fn any_message() -> impl Strategy<Value = ToManager> {
    (0..10u8, 0..4usize, 0..14u64, any::<bool>(), 0..3usize).prop_map(
        |(kind, number, sequence, ok, which)| {
            let (op, guest) = (
                OpId { epoch: Epoch(1 + u64::from(sequence > 0)), sequence },
                Guest::new(member(number)),
            );
            let (vm, some) = (guest.id(), ok.then(|| guest.clone()));
            let expected = (which == 0).then(|| Expected {
                op,
                guest: guest.clone(),
                source: format!("h-{}", sequence % 3 + 1).into(),
            });
            match kind {
                0 => ToManager::Hello(Box::new(Snapshot {
                    guests: some.into_iter().collect(),
                    expected: expected.into_iter().collect(),
                    ..Snapshot::default()
                })),
                1 => ToManager::Report(vec![Sample {
                    vm: if ok { vm } else { VmId::HOST },
                    demand: cpu(sequence.pow(4) as f64),
                }]),
                2 => ToManager::Request(Box::new(Request::new(
                    [Purpose::Arrival, Purpose::Relief, Purpose::Consolidation][which],
                    vec![vm; 1 + usize::from(sequence == 0)],
                ))),
                3 => ToManager::Bid { op, bid: ok.then(Bid::default) },
                4..=6 => ToManager::Ack {
                    op,
                    step: [Step::Reserved, Step::Prepared, Step::Settled][which],
                    ok: ok || kind > 4,
                },
                7 => ToManager::Migrated {
                    op,
                    vm,
                    outcome: [Outcome::Moved, Outcome::Failed, Outcome::Unknown][which],
                    guest: some.map(Box::new),
                },
                8 => ToManager::Stopped { vm },
                _ => ToManager::Found(Box::new(guest)),
            }
        },
    )
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn a_damaged_trace_is_refused_or_replays(sound in select(&TRACES[..]), damage in damage()) {
        let scratch = Scratch::new();
        scratch.write("trace", damaged(sound.as_bytes(), &damage));
        if let Ok(trace) = Trace::read(&scratch.path("trace"), &Default::default()) && trace.steps() < 1000 && trace.vm_count() < 1000 {
            let (fleet, policy) = (Fleet::sized_for(&trace), Registry::default().choose("ebb").unwrap());
            if let Ok(scenario) = Scenario::new(&trace, &fleet, &policy, Settings::default()) && fleet.hosts().len() < 1000 {
                prop_assert!(ebb_sim::simulate(&scenario)?.results.energy_kwh.is_finite());
            }
        }
    }

    #[test]
    fn a_damaged_opennebula_document_is_refused_or_planned(damage in damage(), place: bool) {
        let vms = [None, Some(0), Some(1)].map(|host| opennebula::Vm { cores: 1.0, host, ..Default::default() });
        let task = if place { ebb_opennebula::Task::Place } else { ebb_opennebula::Task::Optimize { cluster: None } };
        let input = damaged(Cloud::new(2, 8, vms.into()).xml().as_bytes(), &damage);
        if let Ok(plan) = ebb_opennebula::schedule(task, ebb_core::policy::emls::Goal::Energy, &input[..]) {
            prop_assert!(plan.to_xml()?.starts_with("<PLAN><ID>"));
        }
    }

    /// What the gRPC handlers do: decode, and hand to the manager.
    #[test]
    fn a_manager_outlives_whatever_agents_and_callers_say(
        policy in select(&["ebb", "ecocloud", "eamdobp", "pabfd", "emls"][..]),
        inputs in prop::collection::vec((0..3u32, any_message(), prop::option::weighted(0.2, damage()), 0..16usize), 1..120),
    ) {
        let config = manager::Config { epoch: Epoch(2), seed: 1, limits: Default::default(), admission: true, review_period: STEP, reply_timeout: Duration::from_secs(1), explain: false, invitations_per_second: None };
        let (mut now, mut manager) = (Time::ZERO, Manager::new(Time::ZERO, config, Default::default(), Registry::default().choose(policy)?.build()));
        for spec in fleet(3, "").hosts() {
            let host = manager.register(now, spec.clone());
            manager.handle_message(now, host, ToManager::Hello(Box::default()));
        }
        for (host, message, damage, call) in inputs {
            let sent = |form: Vec<u8>| damaged(&form, &damage.clone().unwrap_or_default());
            match call {
                0 | 1 => _ = v1::PlaceRequest::decode(&sent(member(call).encode().encode_to_vec())[..]).ok().and_then(|form| Wire::decode(form).ok()).map(|vm| manager.place(now, vm, None)),
                2 => _ = manager.submit(now, vec![(member(2), None), (member(3), None)]),
                3 => _ = manager.remove(now, member(host as usize).id),
                4 => manager.handle_disconnect(now, HostId(host)),
                5 => manager.handle_powered_off(now, HostId(host)),
                6 => {
                    now = manager.next_deadline().max(now);
                    manager.handle_timeout(now);
                }
                _ => v1::ToManager::decode(&sent(message.encode().encode_to_vec())[..]).ok().and_then(|form| Wire::decode(form).ok()).into_iter().for_each(|message| manager.handle_message(now, HostId(host), message)),
            }
            while let Some(effect) = manager.poll_effect() {
                if let manager::Effect::Record(record) = effect {
                    prop_assert!(manager.changes(&record).count() <= 2);
                }
            }
            prop_assert_eq!(manager.stored().vms.len(), manager.vms().count());
        }
    }
}
