//! EMLS-ONC (Kessaci, Melab and Talbi, 2012 and 2014): a local search places each cycle's new VMs,
//! and none is moved. docs/sites.md keeps the published rules apart from ours.

mod layout;
mod pareto;
mod search;
mod sites;

use std::time::Duration;

use itertools::Itertools;
use ordered_float::OrderedFloat;

use super::{Definition, ManagerPolicy, Parameter, Policy, PolicyError, seating};
use crate::manager::{Cluster, Host, HostState};
use crate::message::Offer;
use crate::random::{RngExt, Stream};
use crate::{HostId, Objective, Vm};

pub use layout::{Bin, Request, Solution, Weights};
pub use pareto::{Front, Goal, pareto};
pub use search::{first_fit, search};
pub use sites::{PublishedSite, SITES};

/// For a VM whose owner does not say.
const USUAL_DURATION: Duration = Duration::from_secs(3600);
const OBJECTIVES: [Objective; 3] = [Objective::Energy, Objective::Cost, Objective::Carbon];

pub(super) const DEFINITION: Definition = Definition {
    name: "emls",
    about: "Multi-start local search over each cycle's new VMs; it moves none",
    parameters: &[
        Parameter {
            key: "objective",
            default: "energy",
            about: "energy, cost, carbon or quality; join several with + for their Pareto compromise",
        },
        Parameter { key: "cycle", default: "30s", about: "New VMs are gathered for this long" },
        Parameter {
            key: "search",
            default: "local",
            about: "local, or first-fit for the paper's baseline",
        },
    ],
    limited: false,
    admission: false,
    build: |params| {
        let goals = params.get(
            "objective",
            "energy, cost, carbon or quality, or several joined with +",
            parse_goals,
        )?;
        let cycle = params.duration("cycle")?;
        if !(Duration::from_secs(1)..=Duration::from_secs(3600)).contains(&cycle) {
            return Err(PolicyError::Conflict("emls needs a cycle from 1s to 1h".into()));
        }
        Ok(Policy {
            manager: Box::new(Emls { goals, cycle, method: params.choice("search")? }),
            agent: None,
        })
    },
};

/// Reads `energy` or `cost+carbon`.
pub fn parse_goals(text: &str) -> Option<Vec<Goal>> {
    text.split('+')
        .map(|goal| goal.trim().to_lowercase().parse().ok())
        .collect::<Option<Vec<Goal>>>()
        .filter(|goals| goals.iter().all_unique())
}

/// The best for one goal, or the compromise between several.
pub fn solve(requests: &[Request], bins: &[Bin], goals: &[Goal], seed: u64) -> Solution {
    match goals {
        &[goal] => search(
            requests,
            bins,
            &std::array::from_fn(|index| f64::from(index == goal as usize)),
            seed,
        ),
        _ => {
            let Front { mut solutions, compromise } = pareto(requests, bins, goals, seed);
            solutions.swap_remove(compromise)
        }
    }
}

#[derive(Clone, Copy, PartialEq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
enum Method {
    Local,
    FirstFit,
}

struct Emls {
    goals: Vec<Goal>,
    cycle: Duration,
    method: Method,
}

fn duration(vm: &Vm) -> Duration {
    vm.label.as_ref().and_then(|label| label.duration).unwrap_or(USUAL_DURATION)
}

impl Emls {
    /// Hosts in the order in which equals are preferred. A host's power curve stands in for the
    /// paper's model, and its site's rates are those of the coming `span`.
    fn bins<'a>(
        &self,
        cluster: &'a Cluster,
        span: Duration,
        source: Option<&Host>,
    ) -> Vec<(&'a Host, Bin)> {
        let weights = OBJECTIVES.map(|objective| cluster.weights(objective, span));
        let bin = |host: &'a Host| {
            let (resources, per_mhz) =
                (host.capacity.resources, host.spec.peak_efficiency().recip());
            let bin = Bin {
                free_cpu: resources.cpu - host.roster.load().demand.cpu,
                free_memory: host.capacity.memory_bound - host.roster.held().memory,
                memory: host.capacity.memory_bound,
                core: host.spec.core_mhz,
                rates: weights.each_ref().map(|weights| per_mhz * weights[host.site.index()]),
            };
            (host, bin)
        };
        let mut bins = cluster
            .hosts()
            .iter()
            .filter(|host| host.is_available() && host.is_in_reach_of(source))
            .map(bin)
            .collect_vec();
        if self.method == Method::Local {
            bins.sort_by_key(|(host, bin)| {
                (
                    host.state == HostState::Asleep,
                    OrderedFloat(bin.free_cpu / host.capacity.resources.cpu),
                )
            });
        }
        bins
    }

    fn solve(
        &self,
        cluster: &Cluster,
        offers: &[Offer],
        source: Option<&Host>,
        seed: u64,
    ) -> Vec<Option<HostId>> {
        if offers.iter().all(|offer| cluster.is_full_for(&offer.guest.vm)) {
            return vec![None; offers.len()];
        }
        let span = offers.iter().map(|offer| duration(&offer.guest.vm)).max().unwrap_or_default();
        let (hosts, bins): (Vec<&Host>, Vec<Bin>) =
            self.bins(cluster, span, source).into_iter().unzip();
        // A VM that is faster than any host can still have one to itself.
        let fastest = hosts
            .iter()
            .map(|host| host.capacity.resources.cpu - host.roster.overhead().cpu)
            .fold(Default::default(), crate::Mhz::max);
        let request = |Offer { guest, .. }: &Offer| Request {
            cpu: guest.demand.cpu.min(fastest),
            memory: guest.vm.memory,
            hours: duration(&guest.vm).as_secs_f64() / 3600.0,
            allowed: hosts.iter().map(|host| host.fit(&guest.vm).is_ok()).collect(),
        };
        let requests = offers.iter().map(request).collect_vec();
        let solution = if self.method == Method::FirstFit {
            first_fit(&requests, &bins)
        } else {
            solve(&requests, &bins, &self.goals, seed)
        };
        solution.hosts.into_iter().map(|host| Some(hosts[host?].id)).collect()
    }
}

impl ManagerPolicy for Emls {
    fn cycle(&self) -> Option<Duration> {
        Some(self.cycle)
    }

    fn place_batch(
        &mut self,
        cluster: &Cluster,
        offers: &[Offer],
        stream: &mut Stream,
    ) -> Vec<Option<HostId>> {
        self.solve(cluster, offers, None, stream.random())
    }

    fn place(&mut self, cluster: &Cluster, offer: &Offer, source: Option<&Host>) -> Option<HostId> {
        match source {
            None if offer.guest.vm.job().is_some() => self.place_gang(cluster, offer, 1)?.pop(),
            _ => self.solve(cluster, std::slice::from_ref(offer), source, 0).pop()?,
        }
    }

    /// For like VMs no search is needed: the cheapest hosts fill first.
    fn place_gang(
        &mut self,
        cluster: &Cluster,
        offer: &Offer,
        count: usize,
    ) -> Option<Vec<HostId>> {
        let vm = &offer.guest.vm;
        let mut bins = self.bins(cluster, duration(vm), None);
        if self.method == Method::Local {
            let cost =
                |bin: &Bin| bin.rates.get(self.goals[0] as usize).copied().unwrap_or(-bin.core.0);
            bins.sort_by_key(|(_, bin)| OrderedFloat(cost(bin)));
        }
        Some(
            seating::fill(bins.into_iter().map(|(host, _)| (host, host.free_seats(vm))))
                .take(count)
                .collect(),
        )
    }

    fn objectives(&self) -> Vec<Objective> {
        self.goals.iter().filter_map(|&goal| OBJECTIVES.get(goal as usize).copied()).collect()
    }
}
