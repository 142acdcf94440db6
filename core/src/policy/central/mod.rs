//! The published central policies. Each is a detector, a selector and a placer in one loop: find
//! the overloaded hosts, take VMs off them, place those, then empty the least used hosts.

mod bayes;
mod detector;
mod gauge;
mod history;
mod placer;
mod planner;
mod selector;
mod sketch;

use super::{Choice, Definition, Parameter, Params, Policy, PolicyError};
pub use detector::{Detector, Trend};
pub use gauge::Gauge;
pub use history::History;
pub use placer::{Bin, Placer, Volume};
pub(super) use planner::Planner;
pub use selector::{Candidate, Pick, Rule, Selector};

const PARAMETERS: &[Parameter] = &[
    Parameter {
        key: "detector",
        default: "lr",
        about: "Finds overloaded hosts: thr, mad, iqr, lr or lrr",
    },
    Parameter {
        key: "threshold",
        default: "0.8",
        about: "For thr: the utilisation above which a host is overloaded",
    },
    Parameter {
        key: "safety",
        default: "",
        about: "For the others: more is more careful; 2.5 for mad, 1.5 for iqr, 1.2 for lr and lrr",
    },
    Parameter {
        key: "selector",
        default: "mmt",
        about: "Picks the VM to move: mmt, mc, mu, rs, maxutil or bmh",
    },
];

macro_rules! family {
    ($($name:literal, $placer:ident, $about:literal;)+) => {
        pub(super) const FAMILY: &[(Placer, Definition)] = &[$((
            Placer::$placer,
            Definition {
                name: $name,
                about: $about,
                parameters: PARAMETERS,
                limited: false,
                admission: false,
                build: |params| Ok(Recipe::new(Placer::$placer, params)?.into_policy()),
            },
        )),+];
    };
}

family! {
    "pabfd", Pabfd, "Power-aware best fit decreasing: the host whose power rises least";
    "mwfd", Mwfd, "Modified worst fit decreasing: the awake host whose power rises most";
    "upcbfd", Upcbfd, "The host with the greatest load; among equals, the most capacity per watt";
    "percentageutil", PercentageUtil, "The host with the greatest load for its capacity";
    "absolutecapacity", AbsoluteCapacity, "The largest host";
    "ff", Ff, "First fit: the first host, with VMs in the order they came";
    "ffd", Ffd, "First fit decreasing: the first host, with the largest VM first";
    "bfd", Bfd, "Best fit decreasing: the host with the least room left";
    "wfd", Wfd, "Worst fit decreasing: the awake host with the most room left";
}

#[derive(Clone, Copy, PartialEq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
enum Kind {
    Thr,
    Mad,
    Iqr,
    Lr,
    Lrr,
}

/// The three parts of a central policy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Recipe {
    pub detector: Detector,
    pub gauge: Gauge,
    pub selector: Rule,
    pub placer: Placer,
}

impl Recipe {
    /// The parts of a chosen policy, if it is of this family.
    pub fn of(choice: &Choice) -> Option<Self> {
        let (placer, _) =
            FAMILY.iter().find(|(_, known)| known.name == choice.definition().name)?;
        Self::new(*placer, choice.params()).ok()
    }

    /// Under MDOBP, a DiscreteHPC VM moves only inside its rack.
    fn heeds_racks(&self) -> bool {
        self.placer == Placer::Mdobp
    }

    pub(crate) fn into_policy(self) -> Policy {
        Policy { manager: Box::new(Planner::new(self)), agent: None }
    }

    fn new(placer: Placer, params: &Params) -> Result<Self, PolicyError> {
        let implied = params.is_given("threshold") && !params.is_given("detector");
        let kind = if implied { Kind::Thr } else { params.choice("detector")? };
        if params.is_given(if kind == Kind::Thr { "safety" } else { "threshold" }) {
            return Err(PolicyError::Conflict(
                "detector=thr takes `threshold`, and the other detectors take `safety`".into(),
            ));
        }
        let safety = |default| {
            if params.is_given("safety") { params.positive("safety") } else { Ok(default) }
        };
        let detector = match kind {
            Kind::Thr => Detector::Threshold(params.fraction("threshold")?),
            Kind::Mad => Detector::Deviation { safety: safety(2.5)? },
            Kind::Iqr => Detector::Range { safety: safety(1.5)? },
            Kind::Lr | Kind::Lrr => Detector::Regression {
                safety: safety(1.2)?,
                trend: Trend::local(kind == Kind::Lrr),
            },
        };
        Ok(Self { detector, gauge: Gauge::Cpu, selector: params.choice("selector")?, placer })
    }
}
