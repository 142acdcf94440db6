//! Seeded faults, and proof that the checker notices a missing guard.

mod common;

use common::*;
use ebb_core::policy::Registry;

#[test]
fn a_thousand_seeds_break_nothing_and_cover_every_fault_and_policy() {
    let report = Scratch::new().json("chaos --seeds 0..1000");
    assert!(
        report["seeds"] == 1000
            && report["violations"] == 0
            && figure(&report, "migrations") > 10_000.0
    );
    assert!(
        report["faults"].as_object().unwrap().values().all(|count| count.as_u64() > Some(100)),
        "{report}"
    );
    assert_eq!(
        report["policies"].as_object().unwrap().len(),
        Registry::default().definitions().len()
    );
}

#[test]
fn seeds_that_have_found_a_fault_stay_sound() {
    for seed in [3857, 3993, 4966, 9450, 13_190, 77_512] {
        assert_eq!(Scratch::new().json(&format!("chaos --seeds {seed}"))["violations"], 0);
    }
}

#[test]
fn one_seed_always_does_the_same() {
    let scratch = Scratch::new();
    assert_eq!(scratch.json("chaos --seeds 41"), scratch.json("chaos --seeds 41..42"));
    assert_ne!(scratch.json("chaos --seeds 41"), scratch.json("chaos --seeds 42"));
    scratch.refuses("chaos --seeds 5..5", &["such as 0..1000"]);
}

#[test]
#[cfg(debug_assertions)]
fn without_its_guard_each_invariant_is_seen_to_break() {
    use ebb_core::guard::Guard;
    let cases = [
        (Guard::OneStart, "a VM runs twice"),
        (Guard::StopAsked, "stopped unasked"),
        (Guard::SleepEmpty, "a host slept with"),
        (Guard::Memory, "without the RAM"),
        (Guard::Admission, "cache scores are over"),
        (Guard::Admission, "a dedicated host is shared"),
        (Guard::Site, "left its site"),
        (Guard::MigrationCaps, "cap on migrations"),
        (Guard::WholeGang, "no agreement"),
        (Guard::Epoch, "a stale epoch was obeyed"),
        (Guard::Sequence, ""),
    ];
    let is_unnoticed = |&(guard, broken): &(Guard, &str)| {
        let mut failures = (0..1000).flat_map(|seed| {
            guard.without(|| ebb_sim::chaos::run_seed(&Registry::default(), seed)).failures
        });
        !failures.any(|failure| failure.cause.contains(broken))
    };
    assert_eq!(cases.into_iter().filter(is_unnoticed).collect::<Vec<_>>(), []);
}
