//! One agent, driven by hand.

use std::sync::Arc;
use std::time::Duration;

use ebb_core::agent::{Agent, Command, Effect, HostEvent};
use ebb_core::message::{Expected, Offer, Outcome, Peer, Purpose, Step, Terms, ToAgent, ToManager};
use ebb_core::policy::ecocloud::{assignment_function, low_migration_function};
use ebb_core::policy::{Local, Registry};
use ebb_core::{
    Capacity, Epoch, Guest, HostSpec, Mbps, Mhz, Mib, OpId, PowerCurve, Resources, Sample, Time,
    Vm, VmId, Watts,
};

const EPOCH: Epoch = Epoch(5);
const PERIOD: Duration = Duration::from_secs(300);
const TERMS: Terms = Terms {
    admission: None,
    seed: 1,
    memory_overcommit: 1.0,
    vm_rest: Duration::ZERO,
    explain: false,
};
const RESIDENT: VmId = VmId(0);

fn vm(id: u64, cpu: f64, memory: f64) -> Arc<Vm> {
    Arc::new(Vm {
        label: None,
        id: VmId(id),
        name: format!("vm-{id}").into(),
        cores: 1,
        cpu: Mhz(cpu),
        memory: Mib(memory),
        real: None,
    })
}

fn op(sequence: u64) -> OpId {
    OpId { epoch: EPOCH, sequence }
}

fn offer(vm: Arc<Vm>) -> Offer {
    Offer::new(Guest::new(vm), Purpose::Arrival)
}

/// A host with 1000 of each resource.
struct Host {
    agent: Agent,
    spec: HostSpec,
    capacity: Capacity,
    now: Time,
}

impl Host {
    fn new(policy: &str, running: Vec<Arc<Vm>>) -> Self {
        let spec = HostSpec {
            location: Default::default(),
            name: "host".into(),
            cores: 1,
            core_mhz: Mhz(1000.0),
            memory: Mib(1000.0),
            network: Mbps(1000.0),
            power: PowerCurve::new(&[100.0, 200.0]).unwrap(),
            sleep_power: Watts(0.0),
            boot: Duration::ZERO,
            real: None,
        };
        let mut agent = Agent::new(Time::ZERO, Arc::new(spec.clone()), PERIOD, running);
        let policy = Registry::default().choose(policy).unwrap().build().agent;
        assert!(agent.connect(Time::ZERO, EPOCH, TERMS, policy, &mut Vec::new()));
        Self { agent, capacity: Capacity::new(&spec, 1.0), spec, now: Time::ZERO }
    }

    fn at_load(policy: &str, demand: Resources) -> Self {
        let mut host = Self::new(policy, vec![vm(RESIDENT.0, 1000.0, demand.memory.0)]);
        host.event(HostEvent::Sampled(vec![Sample { vm: RESIDENT, demand }]));
        host
    }

    fn tell(&mut self, message: ToAgent) -> Vec<Effect> {
        let mut out = Vec::new();
        self.agent.handle_message(self.now, EPOCH, &message, &mut out);
        out
    }

    fn event(&mut self, event: HostEvent) -> Vec<Effect> {
        let mut out = Vec::new();
        self.agent.handle_host_event(self.now, event, &mut out);
        out
    }

    /// Whether the sample led to a request, which is then refused.
    fn sample(&mut self, cpu: f64) -> bool {
        let effects = self.event(HostEvent::Sampled(vec![Sample {
            vm: RESIDENT,
            demand: Resources::new(cpu, 0.0, 0.0),
        }]));
        self.tell(ToAgent::Answer { granted: Vec::new() });
        effects.iter().any(|effect| matches!(effect, Effect::Send(ToManager::Request(_))))
    }

    fn local(&self) -> Local<'_> {
        Local {
            now: self.now,
            spec: &self.spec,
            capacity: &self.capacity,
            roster: self.agent.roster(),
            woken_at: None,
            advice: None,
        }
    }

    fn reserves(&mut self, sequence: u64, vm: Arc<Vm>, forced: bool) -> bool {
        let accepted =
            Effect::Send(ToManager::Ack { op: op(sequence), step: Step::Reserved, ok: true });
        self.tell(ToAgent::Reserve { op: op(sequence), offer: offer(vm), forced }) == [accepted]
    }

    fn bid_rate(&mut self, vm: &Arc<Vm>) -> f64 {
        let mut bids = || self.tell(ToAgent::Invite { op: op(1), offer: offer(vm.clone()) });
        let won = (0..20_000)
            .filter(|_| matches!(bids()[..], [Effect::Send(ToManager::Bid { bid: Some(_), .. })]));
        won.count() as f64 / 20_000.0
    }
}

#[track_caller]
fn assert_rate(measured: f64, expected: f64) {
    assert!((measured - expected).abs() < 0.012, "measured {measured}, expected {expected}");
}

#[test]
fn measured_acceptance_rates_match_the_assignment_function_on_each_resource() {
    for utilisation in [0.1, 0.3, 0.5, 0.675, 0.8, 0.89] {
        let amount = utilisation * 1000.0;
        for demand in [
            Resources::new(amount, 1.0, 0.0),
            Resources::new(1.0, amount, 0.0),
            Resources::new(1.0, 1.0, amount),
        ] {
            let measured = Host::at_load("ecocloud", demand).bid_rate(&vm(1, 1.0, 1.0));
            assert_rate(measured, assignment_function(utilisation, 0.9, 3.0));
        }
    }
}

#[test]
fn the_shape_the_threshold_and_the_mode_each_change_the_odds() {
    let rate = |policy| {
        Host::at_load(policy, Resources::new(500.0, 300.0, 0.0)).bid_rate(&vm(1, 1.0, 1.0))
    };
    assert_rate(rate("ecocloud:p=5"), assignment_function(0.5, 0.9, 5.0));
    assert_rate(rate("ecocloud:ta=0.7"), assignment_function(0.5, 0.7, 3.0));
    assert_rate(rate("ecocloud:mode=product"), 0.722564 * 0.234111);
}

#[test]
fn measured_migration_rates_match_the_low_migration_function() {
    let demand = Resources::new(450.0, 1.0, 0.0);
    let (mut host, mut requests) = (Host::at_load("ecocloud", demand), 0);
    for _ in 0..20_000 {
        host.now = host.agent.next_deadline().unwrap();
        host.event(HostEvent::Sampled(vec![Sample { vm: RESIDENT, demand }]));
        let mut out = Vec::new();
        host.agent.handle_timeout(host.now, &mut out);
        requests += out.len();
        host.tell(ToAgent::Answer { granted: Vec::new() });
    }
    assert_rate(requests as f64 / 20_000.0, low_migration_function(0.45, 0.5, 0.25));
}

/// Under the default policy, after 48 samples of a load that swings by `swing` about `mean`.
fn forecasting(mean: f64, swing: f64) -> Host {
    let mut host = Host::new("ebb", vec![vm(RESIDENT.0, 1000.0, 1.0)]);
    for step in 0..48 {
        host.sample(mean + if step % 2 == 0 { swing } else { -swing });
    }
    host
}

#[test]
fn the_default_policy_bids_and_migrates_with_the_probabilities_that_its_own_state_gives() {
    let (policy, small) =
        (Registry::default().choose("ebb").unwrap().build().agent.unwrap(), vm(1, 1.0, 1.0));
    let (mut bid_odds, mut migration_odds) = (Vec::new(), Vec::new());
    for mean in [100.0, 500.0, 880.0, 900.0, 910.0, 920.0, 925.0, 930.0, 935.0, 940.0, 990.0] {
        let mut host = forecasting(mean, 10.0);
        let expected = policy
            .assignment(&host.local(), &offer(small.clone()))
            .map_or(0.0, |chance| chance.probability);
        assert_rate(host.bid_rate(&small), expected);
        bid_odds.push(expected);

        let (mut requests, mut expected) = (0.0, 0.0);
        for step in 0..20_000 {
            requests += f64::from(host.sample(mean + if step % 2 == 0 { 10.0 } else { -10.0 }));
            expected += policy.migration_probability(&host.local());
        }
        assert_rate(requests / 20_000.0, expected / 20_000.0);
        migration_odds.push(expected / 20_000.0);
    }
    for odds in [bid_odds, migration_odds] {
        assert!(
            odds.contains(&0.0)
                && odds.contains(&1.0)
                && odds.iter().any(|odds| (0.05..0.95).contains(odds)),
            "{odds:?}"
        );
    }
}

#[test]
fn of_two_hosts_with_one_mean_only_the_steadier_bids() {
    let rates = [5.0, 280.0].map(|swing| forecasting(700.0, swing).bid_rate(&vm(1, 10.0, 1.0)));
    assert_eq!(rates, [1.0, 0.0]);
}

#[test]
fn a_forecast_follows_a_smooth_load_and_averages_a_noisy_one_and_travels_with_its_vm() {
    let mut smooth = Host::new("ebb", vec![vm(RESIDENT.0, 1000.0, 1.0)]);
    (0..100).for_each(|step| _ = smooth.sample(f64::from(step) * 5.0));
    let next = |host: &Host| host.agent.roster().get(RESIDENT).unwrap().guest.cpu.next;
    let mut noisy = forecasting(500.0, 200.0);
    assert!(
        next(&smooth) > 490.0 && (470.0..530.0).contains(&next(&noisy)),
        "{} {}",
        next(&smooth),
        next(&noisy)
    );

    let before = noisy.agent.roster().get(RESIDENT).unwrap().guest.clone();
    noisy.tell(ToAgent::Migrate {
        op: op(1),
        vm: RESIDENT,
        target: Peer { name: "other".into(), network: Mbps(1.0) },
    });
    let report = noisy.event(HostEvent::Migrated { vm: RESIDENT, outcome: Outcome::Moved });
    assert!(
        matches!(&report[..], [Effect::Send(ToManager::Migrated { guest: Some(guest), .. })] if **guest == before)
    );
}

#[test]
fn a_host_refuses_a_vm_that_would_take_it_past_the_threshold() {
    let mut host = Host::at_load("ecocloud", Resources::new(700.0, 1.0, 0.0));
    assert_eq!(host.bid_rate(&vm(1, 250.0, 1.0)), 0.0);
    assert!(!host.reserves(1, vm(1, 250.0, 1.0), false));
    assert!(host.reserves(2, vm(2, 150.0, 1.0), false));
    assert!(!host.reserves(3, vm(3, 150.0, 1.0), false), "the first reservation counts");
}

#[test]
fn a_woken_host_accepts_without_a_trial_until_its_grace_ends() {
    let mut host = Host::new("ecocloud:grace=10min", Vec::new());
    assert_eq!(host.bid_rate(&vm(1, 1.0, 1.0)), 0.0);
    host.tell(ToAgent::Woken);
    assert_eq!(host.bid_rate(&vm(1, 1.0, 1.0)), 1.0);
    host.now = Time(600_000);
    assert_eq!(host.bid_rate(&vm(1, 1.0, 1.0)), 0.0);
}

#[test]
fn simultaneous_reservations_never_exceed_the_ram() {
    let mut host = Host::new("ecocloud", Vec::new());
    assert_eq!((1..=50).filter(|&id| host.reserves(id, vm(id, 1.0, 300.0), true)).count(), 3);
}

#[test]
fn an_unused_reservation_expires_but_one_for_a_transfer_does_not() {
    let mut host = Host::new("ecocloud", Vec::new());
    assert!(host.reserves(1, vm(1, 1.0, 300.0), true));
    host.tell(ToAgent::Prepare(Expected {
        op: op(2),
        guest: Guest::new(vm(2, 1.0, 200.0)),
        source: "other".into(),
    }));
    assert_eq!(host.tell(ToAgent::Sleep), [Effect::Send(ToManager::StayingAwake)]);
    host.now = Time(86_400_000);
    host.event(HostEvent::Sampled(Vec::new()));
    assert_eq!(host.agent.roster().held().memory, Mib(200.0));
}

#[test]
fn a_new_vm_counts_in_full_until_a_sample_includes_it() {
    let mut host = Host::new("ecocloud", Vec::new());
    host.tell(ToAgent::Start { op: op(1), guest: Guest::new(vm(1, 600.0, 1.0)), definition: None });
    host.event(HostEvent::Arrived { vm: VmId(1), running: true });
    host.event(HostEvent::Sampled(Vec::new()));
    assert_eq!(host.agent.roster().load().demand.cpu, Mhz(600.0));
    host.event(HostEvent::Sampled(vec![Sample {
        vm: VmId(1),
        demand: Resources::new(50.0, 1.0, 0.0),
    }]));
    assert_eq!(host.agent.roster().load().demand.cpu, Mhz(50.0));
}

#[test]
fn a_host_with_stale_samples_neither_accepts_nor_sleeps() {
    let (mut busy, mut empty) = (
        Host::at_load("ecocloud", Resources::new(675.0, 1.0, 0.0)),
        Host::new("ecocloud", Vec::new()),
    );
    (busy.now, empty.now) = (Time::ZERO + PERIOD * 4, Time::ZERO + PERIOD * 4);
    assert_eq!(busy.bid_rate(&vm(1, 1.0, 1.0)), 0.0);
    assert_eq!(empty.tell(ToAgent::Sleep), [Effect::Send(ToManager::StayingAwake)]);
}

#[test]
fn a_vm_that_was_reported_moved_but_still_runs_is_found_again_and_keeps_its_host_awake() {
    let mut host = Host::new("ebb", vec![vm(RESIDENT.0, 1.0, 1.0)]);
    host.tell(ToAgent::Migrate {
        op: op(1),
        vm: RESIDENT,
        target: Peer { name: "other".into(), network: Mbps(1.0) },
    });
    host.event(HostEvent::Migrated { vm: RESIDENT, outcome: Outcome::Moved });
    let effects = host.event(HostEvent::Inventory(vec![vm(RESIDENT.0, 1.0, 1.0)]));
    assert!(matches!(effects[..], [Effect::Send(ToManager::Found(_))]));
    assert_eq!(host.tell(ToAgent::Sleep), [Effect::Send(ToManager::StayingAwake)]);
}

#[test]
fn the_hosts_own_load_counts_in_its_trials() {
    let mut host = Host::at_load("ecocloud", Resources::new(200.0, 1.0, 0.0));
    host.event(HostEvent::Sampled(vec![Sample {
        vm: VmId::HOST,
        demand: Resources::new(300.0, 0.0, 0.0),
    }]));
    assert_rate(host.bid_rate(&vm(1, 1.0, 1.0)), assignment_function(0.5, 0.9, 3.0));
}

#[test]
fn a_stale_epoch_is_refused() {
    let (mut host, mut out) = (Host::new("ecocloud", Vec::new()), Vec::new());
    host.agent.handle_message(Time::ZERO, Epoch(4), &ToAgent::Sleep, &mut out);
    assert!(!host.agent.connect(Time::ZERO, Epoch(4), TERMS, None, &mut out));
    assert_eq!(out, []);
    assert_eq!(host.tell(ToAgent::Sleep), [Effect::Host(Command::PowerOff)]);
}

#[test]
fn repeated_commands_act_once() {
    let mut host = Host::at_load("ecocloud", Resources::new(600.0, 1.0, 0.0));
    let start = ToAgent::Start { op: op(1), guest: Guest::new(vm(1, 1.0, 1.0)), definition: None };
    assert_eq!((host.tell(start.clone()).len(), host.tell(start).len()), (1, 0));

    let migrate = ToAgent::Migrate {
        op: op(2),
        vm: RESIDENT,
        target: Peer { name: "other".into(), network: Mbps(1.0) },
    };
    assert_eq!((host.tell(migrate.clone()).len(), host.tell(migrate.clone()).len()), (1, 0));
    host.event(HostEvent::Migrated { vm: RESIDENT, outcome: Outcome::Failed });
    let verdict =
        ToManager::Migrated { op: op(2), vm: RESIDENT, outcome: Outcome::Failed, guest: None };
    assert_eq!(host.tell(migrate), [Effect::Send(verdict)]);
}
