//! What a VM's owner says of it: its class, its cache score, and the job that it is part of.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::host::check_name;
use crate::{SpecError, random};

/// How closely a workload's VMs depend on each other, from most to least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
pub enum Class {
    #[strum(serialize = "IntenseHPC")]
    Intense,
    #[strum(serialize = "DiscreteHPC")]
    Discrete,
    #[strum(serialize = "ConcurrentHPC")]
    Concurrent,
    #[default]
    #[strum(serialize = "non-HPC")]
    Ordinary,
}

impl Class {
    pub const ALL: [Class; 4] = [Self::Intense, Self::Discrete, Self::Concurrent, Self::Ordinary];

    pub fn is_hpc(self) -> bool {
        self != Self::Ordinary
    }
}

/// Ignores case, punctuation and the ending `HPC`.
impl FromStr for Class {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        let letters: String = text.to_lowercase().chars().filter(|c| c.is_alphanumeric()).collect();
        match letters.strip_suffix("hpc").unwrap_or(&letters) {
            "intense" => Ok(Self::Intense),
            "discrete" => Ok(Self::Discrete),
            "concurrent" => Ok(Self::Concurrent),
            "non" | "none" => Ok(Self::Ordinary),
            _ => Err(SpecError::Class),
        }
    }
}

/// How hard a VM presses on the shared cache, and how much it suffers there.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    derive_more::Display,
)]
pub struct CacheScore(u8);

impl CacheScore {
    pub const MAX: u32 = 30;

    pub fn new(score: u32) -> Result<Self, SpecError> {
        if score <= Self::MAX { Ok(Self(score as u8)) } else { Err(SpecError::CacheScore) }
    }

    pub fn get(self) -> u32 {
        self.0.into()
    }
}

impl FromStr for CacheScore {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        Self::new(text.trim().parse().map_err(|_| SpecError::CacheScore)?)
    }
}

/// Stands for a [`Name`] in tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NameId(pub u64);

impl NameId {
    pub fn of(text: &str) -> Self {
        Self(random::hash(text))
    }
}

/// Where a job stands in for its VMs.
impl From<NameId> for crate::VmId {
    fn from(job: NameId) -> Self {
        Self(job.0)
    }
}

/// The name of a job, an application, a tenant, a rack or a site.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Name {
    id: NameId,
    text: Arc<str>,
}

impl Name {
    pub fn new(text: &str) -> Result<Self, SpecError> {
        check_name(text).map(|()| Self { id: NameId::of(text), text: text.into() })
    }

    pub fn id(&self) -> NameId {
        self.id
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl TryFrom<String> for Name {
    type Error = SpecError;

    fn try_from(text: String) -> Result<Self, SpecError> {
        Self::new(&text)
    }
}

impl FromStr for Name {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        Self::new(text)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

/// Work that queues, runs and ends: a gang of like VMs, which start together or not at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    pub name: Name,
    /// In VMs.
    pub size: u32,
}

impl Job {
    pub const SIZE_MAX: u32 = 1 << 20;
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Label {
    pub class: Class,
    pub score: CacheScore,
    /// What interference is learned about. With none, the job or the VM stands in.
    pub application: Option<Name>,
    pub job: Option<Job>,
    /// How long its owner expects it to run.
    pub duration: Option<Duration>,
    /// Only for a job.
    pub tenure: Option<Tenure>,
}

/// Whose slots a job takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tenure {
    pub tenant: Name,
    /// It may borrow slots, and be stopped to run again later.
    pub preemptible: bool,
}

impl Label {
    /// As a [`Vm`](crate::Vm) holds it.
    pub fn shared(self) -> Option<Arc<Label>> {
        (self != Self::default()).then(|| Arc::new(self))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_reads_as_people_spell_it() {
        for class in Class::ALL {
            assert_eq!(class.to_string().to_uppercase().parse(), Ok(class));
        }
        assert_eq!("intense".parse(), Ok(Class::Intense));
        assert_eq!("Discrete_HPC".parse(), Ok(Class::Discrete));
        assert_eq!("hpc".parse::<Class>(), Err(SpecError::Class));
    }
}
