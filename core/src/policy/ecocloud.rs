//! ecoCloud (Mastroianni, Meo and Papuzzo, 2011 and 2013). docs/policies.md keeps the published
//! rules apart from the reconstructed ones.

use std::sync::Arc;
use std::time::Duration;

use ordered_float::OrderedFloat;
use rand::seq::IteratorRandom;

use super::{
    AgentPolicy, Chance, Definition, Invitations, Local, ManagerPolicy, Parameter, Params, Policy,
    PolicyError,
};
use crate::manager::{Cluster, Host};
use crate::message::{Bid, Ceiling, Offer, Purpose, Request};
use crate::random::Stream;
use crate::{Guest, HostId, HostSpec, Load, Resource, Time, Utilisation};

pub(super) const DEFINITION: Definition = Definition {
    name: "ecocloud",
    about: "The published algorithm: each host runs Bernoulli trials on its latest utilisation",
    parameters: &[
        Parameter {
            key: "ta",
            default: "0.9",
            about: "T_a: no host accepts a VM past this utilisation",
        },
        Parameter {
            key: "tl",
            default: "0.5",
            about: "T_l: below this a host tries to empty itself",
        },
        Parameter { key: "th", default: "0.95", about: "T_h: above this a host sheds load" },
        Parameter { key: "p", default: "3", about: "Shape of the assignment function" },
        Parameter { key: "alpha", default: "0.25", about: "Shape of the low migration function" },
        Parameter { key: "beta", default: "0.25", about: "Shape of the high migration function" },
        Parameter {
            key: "grace",
            default: "30min",
            about: "A woken host accepts without a trial for this long",
        },
        Parameter {
            key: "monitor",
            default: "10s",
            about: "Time between a host's migration trials",
        },
        Parameter {
            key: "invite",
            default: "100",
            about: "Hosts invited at first; ten times as many follow if none bids",
        },
        Parameter {
            key: "mode",
            default: "dominant",
            about: "`dominant`: one trial, on the fullest resource; `product`: all resources multiplied",
        },
    ],
    limited: false,
    admission: true,
    build: |params| {
        let policy = EcoCloud::new(params)?;
        Ok(Policy { manager: Box::new(policy), agent: Some(Arc::new(policy)) })
    },
};

/// A relieved host's VM may only go to a host under this share of the source's utilisation.
const RELIEF_CEILING_SHARE: f64 = 0.9;

/// f_a: the probability that a host at `utilisation` accepts a VM. Its peak is 1.
pub fn assignment_function(utilisation: f64, threshold: f64, p: f64) -> f64 {
    if !(0.0..=threshold).contains(&utilisation) {
        return 0.0;
    }
    // u^p (T - u) / M_p, written relative to the peak so that it takes one power and not three.
    let relative = utilisation * (p + 1.0) / (p * threshold);
    let power = if p == 3.0 { relative * relative * relative } else { relative.powf(p) };
    power * (1.0 - utilisation / threshold) * (p + 1.0)
}

/// f_l: the probability that a host under `threshold` sends a VM away.
pub fn low_migration_function(utilisation: f64, threshold: f64, alpha: f64) -> f64 {
    (1.0 - utilisation / threshold).max(0.0).powf(alpha)
}

/// f_h: the probability that a host over `threshold` sends a VM away.
pub fn high_migration_function(utilisation: f64, threshold: f64, beta: f64) -> f64 {
    (1.0 + (utilisation - 1.0) / (1.0 - threshold)).clamp(0.0, 1.0).powf(beta)
}

#[derive(Clone, Copy, PartialEq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
enum Mode {
    Dominant,
    Product,
}

#[derive(Clone, Copy)]
struct EcoCloud {
    accept_below: f64,
    low: f64,
    high: f64,
    p: f64,
    alpha: f64,
    beta: f64,
    grace: Duration,
    monitor: Duration,
    invite: usize,
    mode: Mode,
}

impl EcoCloud {
    fn new(params: &Params) -> Result<Self, PolicyError> {
        let policy = Self {
            accept_below: params.fraction("ta")?,
            low: params.fraction("tl")?,
            high: params.fraction("th")?,
            p: params.positive("p")?,
            alpha: params.positive("alpha")?,
            beta: params.positive("beta")?,
            grace: params.duration("grace")?,
            monitor: params.duration("monitor")?,
            invite: params.count("invite")?,
            mode: params.choice("mode")?,
        };
        let Self { low, accept_below, high, .. } = policy;
        if !(low < accept_below && accept_below < high && high < 1.0) {
            let got = format!("tl={low}, ta={accept_below}, th={high}");
            return Err(PolicyError::Conflict(format!(
                "ecocloud needs tl < ta < th < 1, but has {got}"
            )));
        }
        if policy.monitor < Duration::from_secs(1) || policy.invite == 0 {
            return Err(PolicyError::Conflict(
                "ecocloud needs monitor >= 1s and invite >= 1".into(),
            ));
        }
        Ok(policy)
    }

    fn threshold(&self, offer: &Offer, resource: Resource) -> f64 {
        let ceiling = offer.ceiling.filter(|ceiling| ceiling.resource == resource);
        ceiling.map_or(self.accept_below, |ceiling| ceiling.utilisation.min(self.accept_below))
    }

    fn stays_under_thresholds(&self, after: Utilisation, offer: &Offer) -> bool {
        Resource::ALL.into_iter().all(|resource| after[resource] <= self.threshold(offer, resource))
    }

    fn in_grace(&self, now: Time, woken_at: Option<Time>) -> bool {
        woken_at.is_some_and(|woken_at| now < woken_at + self.grace)
    }

    fn relief(&self, host: &Local, stream: &mut Stream) -> Option<Request> {
        let utilisation = host.utilisation();
        let resource = utilisation.dominant();
        let share = |guest: &Guest| host.capacity.utilisation(&Load::of(guest))[resource];
        let residents = host.roster.sheddable();
        let enough =
            residents.clone().filter(|guest| share(guest) > utilisation[resource] - self.high);
        let guest = enough
            .choose(stream)
            .or_else(|| residents.min_by_key(|guest| OrderedFloat(-share(guest))))?;
        let ceiling =
            Ceiling { resource, utilisation: RELIEF_CEILING_SHARE * utilisation[resource] };
        Some(Request { ceiling: Some(ceiling), ..Request::new(Purpose::Relief, vec![guest.id()]) })
    }
}

impl AgentPolicy for EcoCloud {
    fn assignment(&self, host: &Local, offer: &Offer) -> Option<Chance> {
        if !self.stays_under_thresholds(host.utilisation_with(&offer.guest), offer) {
            return None;
        }
        let before = host.utilisation();
        let odds = |resource| {
            assignment_function(before[resource], self.threshold(offer, resource), self.p)
        };
        let probability = match self.mode {
            // f_a(0) = 0 would starve a host that has just been woken.
            _ if self.in_grace(host.now, host.woken_at) => 1.0,
            Mode::Dominant => odds(
                Utilisation(Resource::ALL.map(|r| before[r] / self.threshold(offer, r))).dominant(),
            ),
            // A resource that nothing uses is unmeasured, and takes no part.
            Mode::Product => {
                let measured = |&resource: &Resource| {
                    resource == Resource::Cpu || host.roster.load().demand.amount(resource) > 0.0
                };
                Resource::ALL.into_iter().filter(measured).map(odds).product()
            }
        };
        Some(Chance { probability, bid: Bid::default() })
    }

    fn migration_probability(&self, host: &Local) -> f64 {
        match host.utilisation().peak() {
            peak if peak > self.high => high_migration_function(peak, self.high, self.beta),
            peak if peak < self.low && !self.in_grace(host.now, host.woken_at) => {
                low_migration_function(peak, self.low, self.alpha)
            }
            _ => 0.0,
        }
    }

    fn request(&self, host: &Local, stream: &mut Stream) -> Option<Request> {
        if self.is_too_full(host) {
            return self.relief(host, stream);
        }
        let guest = host.roster.rested(host.now).choose(stream)?;
        Some(Request::new(Purpose::Consolidation, vec![guest.id()]))
    }

    fn is_too_full(&self, host: &Local) -> bool {
        host.utilisation().peak() > self.high
    }

    fn monitoring_period(&self) -> Option<Duration> {
        Some(self.monitor)
    }
}

impl ManagerPolicy for EcoCloud {
    fn place(&mut self, cluster: &Cluster, offer: &Offer, source: Option<&Host>) -> Option<HostId> {
        let guest = &offer.guest;
        let eligible = |host: &&Host| host.has_room_for(guest) && host.is_in_reach_of(source);
        let under_thresholds =
            |host: &&Host| self.stays_under_thresholds(host.utilisation_with(guest), offer);
        // A VM that fills its host alone gains nothing from another of the same size.
        let outgrown =
            source.filter(|source| source.roster.with_role(crate::Role::Resident).count() == 1);
        let resource = offer.ceiling.map_or(Resource::Cpu, |ceiling| ceiling.resource);
        let size = |host: &Host| host.capacity.resources.amount(resource);
        let larger = |host: &&Host| outgrown.is_none_or(|source| size(host) > size(source));

        let promised = cluster.booting().filter(eligible).find(under_thresholds);
        let unused = || cluster.empty().chain(cluster.sleeping()).filter(eligible).find(larger);
        let least_loaded = || {
            let roomy = cluster
                .awake_with_room(&guest.vm, Some(guest.demand.cpu))
                .filter(eligible)
                .filter(|host| source.is_none() || under_thresholds(host));
            roomy.min_by_key(|host| (OrderedFloat(host.utilisation().peak()), host.id))
        };
        promised.or_else(unused).or_else(least_loaded).map(|host| host.id)
    }

    fn wake_preference(&self, spec: &HostSpec) -> f64 {
        spec.cpu().0
    }

    fn wants_asleep(&self, cluster: &Cluster, host: &Host) -> bool {
        !self.in_grace(cluster.now(), host.woken_at)
    }

    fn invitations(&self) -> Invitations {
        Invitations { first: self.invite, second: self.invite.saturating_mul(10) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_close(got: f64, expected: f64) {
        assert!((got - expected).abs() < 1e-6, "{got} is not {expected}");
    }

    #[test]
    fn the_functions_give_their_check_values() {
        for (u, expected) in [(0.3, 0.234111), (0.5, 0.722564), (0.675, 1.0), (0.8, 0.739905)] {
            assert_close(assignment_function(u, 0.9, 3.0), expected);
        }
        assert_close(low_migration_function(0.25, 0.5, 0.25), 0.840896);
        assert_close(high_migration_function(0.975, 0.95, 0.25), 0.840896);
    }

    #[test]
    fn the_normalising_constant_is_the_published_one() {
        let m_p = 0.5_f64.powi(3) * (0.9 - 0.5) / assignment_function(0.5, 0.9, 3.0);
        assert!((m_p - 0.069198046875).abs() < 1e-12);
    }

    #[test]
    fn assignment_peaks_at_one_for_any_shape_and_is_zero_outside_its_range() {
        for (p, threshold) in [(2.0, 0.9), (3.0, 0.6), (5.5, 0.8)] {
            assert_close(assignment_function(p * threshold / (p + 1.0), threshold, p), 1.0);
            assert_eq!(assignment_function(0.0, threshold, p), 0.0);
            assert_eq!(assignment_function(threshold + 0.01, threshold, p), 0.0);
        }
        assert_eq!(high_migration_function(1.4, 0.95, 0.25), 1.0);
    }
}
