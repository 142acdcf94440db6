//! Accounts the cluster's energy against keeping every host awake.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use ebb_clock::Clock;
use ebb_core::manager::{HostState, Manager};
use ebb_core::{DAY, MIGRATION_LOAD, Mhz, Objective, Time, Watts};
use ebb_proto::v1;
use serde::{Deserialize, Serialize};

pub(crate) const DOCUMENT: &str = "savings";
const DAYS_KEPT: usize = 400;
/// Two days, at the usual period.
const POINTS_KEPT: usize = 576;
/// A look at every host is taken no more often.
const LOOK_PAUSE: Duration = Duration::from_secs(1);

/// Each figure for an hour, as the cluster stands; or summed over time.
#[derive(
    Clone, Copy, Debug, Default, Serialize, Deserialize, derive_more::AddAssign, derive_more::Mul,
)]
#[serde(default)]
pub(crate) struct Amounts {
    pub hours: f64,
    pub baseline_kwh: f64,
    pub modelled_kwh: f64,
    boot_kwh: f64,
    migration_kwh: f64,
    pub metered_kwh: f64,
    modelled_where_metered_kwh: f64,
    money_saved: f64,
    co2_kg_saved: f64,
    pub hours_with_vms: f64,
    pub overloaded_hours: f64,
}

impl Amounts {
    fn of(manager: &Manager, metered: &BTreeMap<String, Option<Watts>>) -> Self {
        let (cluster, mut now) = (manager.cluster(), Self { hours: 1.0, ..Self::default() });
        let reachable = cluster.hosts().iter().filter(|host| host.state != HostState::Unreachable);
        let loads: Vec<_> = reachable
            .map(|host| {
                (
                    host,
                    if host.state == HostState::Awake {
                        host.measured_load()
                    } else {
                        Default::default()
                    },
                )
            })
            .collect();
        let (mut inbound, mut zones) = (
            vec![Mhz(0.0); cluster.hosts().len()],
            vec![(Mhz(0.0), Mhz(0.0)); cluster.sites().len()],
        );
        manager
            .migrations()
            .for_each(|(guest, _, to)| inbound[to.index()] += guest.demand.cpu * MIGRATION_LOAD);
        for (host, load) in &loads {
            let (demand, capacity) = &mut zones[host.zone.index()];
            (*demand, *capacity) = (*demand + load.cpu, *capacity + host.spec.cpu());
        }
        // Until a host sleeps there is no saving to claim, however unevenly the load lies.
        let saving_zones: BTreeSet<_> = loads
            .iter()
            .filter(|(host, _)| host.state != HostState::Awake)
            .map(|(host, _)| host.zone)
            .collect();
        for (host, load) in loads {
            let (own, (demand, capacity)) =
                (host.spec.power_at(load.cpu), zones[host.zone.index()]);
            let baseline = if saving_zones.contains(&host.zone) {
                host.spec.power.at(demand / capacity)
            } else {
                own
            }
            .0 / 1000.0;
            let modelled = match host.state {
                HostState::Asleep => host.spec.sleep_power,
                HostState::Booting => host.spec.power.peak(),
                _ => host.spec.power_at(load.cpu + inbound[host.id.index()]),
            }
            .0 / 1000.0;
            (now.baseline_kwh, now.modelled_kwh) =
                (now.baseline_kwh + baseline, now.modelled_kwh + modelled);
            match host.state {
                HostState::Booting => now.boot_kwh += modelled,
                HostState::Awake => now.migration_kwh += modelled - own.0 / 1000.0,
                _ => {}
            }
            if let Some(Some(watts)) = metered.get(&*host.spec.name) {
                (now.metered_kwh, now.modelled_where_metered_kwh) =
                    (now.metered_kwh + watts.0 / 1000.0, now.modelled_where_metered_kwh + modelled);
            }
            let rate = |objective| {
                cluster
                    .site(host.site)
                    .and_then(|site| site.rate(objective))
                    .map_or(0.0, |rate| rate.mean(cluster.now(), LOOK_PAUSE))
            };
            now.money_saved += (baseline - modelled) * rate(Objective::Cost);
            now.co2_kg_saved += (baseline - modelled) * rate(Objective::Carbon);
            if host.state == HostState::Awake && host.roster.running().next().is_some() {
                now.hours_with_vms += 1.0;
                now.overloaded_hours +=
                    f64::from(load.cpu > host.spec.cpu() || load.network > host.spec.network);
            }
        }
        now
    }

    pub fn saved_kwh(&self) -> f64 {
        self.baseline_kwh - self.modelled_kwh
    }

    pub fn overload_pct(&self) -> f64 {
        100.0 * self.overloaded_hours / self.hours_with_vms.max(1e-9)
    }

    fn named(self, day: String) -> v1::Energy {
        let Self {
            hours,
            baseline_kwh,
            modelled_kwh,
            boot_kwh,
            migration_kwh,
            metered_kwh,
            modelled_where_metered_kwh,
            money_saved,
            co2_kg_saved,
            hours_with_vms,
            overloaded_hours,
        } = self;
        v1::Energy {
            day,
            hours,
            baseline_kwh,
            modelled_kwh,
            boot_kwh,
            migration_kwh,
            metered_kwh,
            modelled_where_metered_kwh,
            money_saved,
            co2_kg_saved,
            hours_with_vms,
            overloaded_hours,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Savings {
    pub total: Amounts,
    days: BTreeMap<u64, Amounts>,
    /// The total is stored only now and then, so after a restart it could step back, as no counter may.
    #[serde(skip)]
    pub since_start: Amounts,
    /// As of the last look.
    #[serde(skip)]
    pub now: Amounts,
    #[serde(skip)]
    looked_at: Option<Time>,
    /// A look was put off, and is due then.
    #[serde(skip)]
    pub due: Option<Time>,
    /// At each recent review: the time, the cluster as it stood, and the total.
    #[serde(skip)]
    pub points: VecDeque<(Time, Amounts, Amounts)>,
}

impl Savings {
    /// Call this after anything has happened.
    pub fn look(
        &mut self,
        now: Time,
        manager: &Manager,
        metered: &BTreeMap<String, Option<Watts>>,
    ) {
        self.due = self.looked_at.map(|last| last + LOOK_PAUSE).filter(|&due| now < due);
        if self.due.is_some() {
            return;
        }
        let last = self.looked_at.replace(now).unwrap_or(now);
        let amounts = std::mem::replace(&mut self.now, Amounts::of(manager, metered))
            * (now.since(last).as_secs_f64() / 3600.0);
        self.total += amounts;
        self.since_start += amounts;
        *self.days.entry(last.day()).or_default() += amounts;
        if self.days.len() > DAYS_KEPT {
            self.days.pop_first();
        }
    }

    pub fn mark_review(&mut self, now: Time) {
        self.points.truncate(POINTS_KEPT);
        self.points.push_front((now, self.now, self.total));
    }

    pub fn report(&self, clock: &Clock) -> v1::Savings {
        let name = |day: u64| match jiff::Timestamp::from_second((day * DAY.as_secs()) as i64) {
            Ok(instant) if clock.is_unix() => instant.strftime("%F").to_string(),
            _ => format!("day {}", day + 1),
        };
        v1::Savings {
            total: Some(self.total.named("total".into())),
            days: self.days.iter().map(|(&day, amounts)| amounts.named(name(day))).collect(),
        }
    }
}
