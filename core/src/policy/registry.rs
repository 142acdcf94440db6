use std::fmt;

use itertools::Itertools;

use super::{Parameter, Params, Policy, PolicyError, central, eamdobp, ebb, ecocloud, emls, none};

use crate::{Objective, Site};

/// A policy that can be asked for by name.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Definition {
    pub name: &'static str,
    pub about: &'static str,
    pub parameters: &'static [Parameter],
    /// Whether the limits bind it on simulated hosts by default. Published policies run without.
    pub limited: bool,
    /// Whether classes and cache scores are hard rules, unless a spec says `admission=on` or `off`.
    pub admission: bool,
    /// Called once for each run, and must give the same answer each time.
    #[serde(skip)]
    pub build: fn(&Params) -> Result<Policy, PolicyError>,
}

/// The key that every policy takes.
const ADMISSION: Parameter = Parameter { key: "admission", default: "", about: "" };

/// The policies that a program knows. The default holds the built-in ones.
#[derive(Clone, Debug)]
pub struct Registry(Vec<Definition>);

impl Default for Registry {
    fn default() -> Self {
        let central = central::FAMILY.iter().map(|(_, definition)| *definition);
        Self(
            [ebb::DEFINITION, ecocloud::DEFINITION]
                .into_iter()
                .chain(central)
                .chain([eamdobp::DEFINITION, emls::DEFINITION, none::DEFINITION])
                .collect(),
        )
    }
}

impl Registry {
    /// The policy that runs when none is named.
    pub const DEFAULT_POLICY: &str = ebb::DEFINITION.name;

    /// Adds a policy, in place of any with the same name.
    #[must_use]
    pub fn with(mut self, definition: Definition) -> Self {
        self.0.retain(|known| known.name != definition.name);
        self.0.push(definition);
        self
    }

    pub fn definitions(&self) -> &[Definition] {
        &self.0
    }

    /// Reads and checks `NAME[:key=value,...]`.
    pub fn choose(&self, spec: &str) -> Result<Choice, PolicyError> {
        let (name, settings) = spec.split_once(':').unwrap_or((spec, ""));
        let name = name.trim();
        let found = self.0.iter().find(|known| known.name.eq_ignore_ascii_case(name));
        let definition = *found.ok_or_else(|| PolicyError::UnknownPolicy {
            name: name.into(),
            known: self.0.iter().map(|known| known.name).join(", "),
        })?;
        let params = Params::parse(
            definition.name,
            &[definition.parameters, &[ADMISSION]].concat(),
            settings,
        )?;
        (definition.build)(&params)?;
        let switch = |text: &str| match text {
            "on" | "true" | "yes" => Some(true),
            "off" | "false" | "no" => Some(false),
            _ => (!params.is_given(ADMISSION.key)).then_some(definition.admission),
        };
        Ok(Choice {
            admission: params.get(ADMISSION.key, "on or off", switch)?,
            definition,
            params,
        })
    }
}

/// A policy with settings that are known to be valid. It prints as its spec.
#[derive(Clone, Debug)]
pub struct Choice {
    definition: Definition,
    params: Params,
    admission: bool,
}

impl Choice {
    /// The policy `none`, which savings are measured against.
    pub fn baseline() -> Self {
        Registry::default().choose(none::DEFINITION.name).expect("`none` is built in")
    }

    pub fn definition(&self) -> &Definition {
        &self.definition
    }

    /// Fails if it minimises something that one of these sites, or `None`, gives no rate for.
    pub fn check_sites<'a>(
        &self,
        sites: impl Iterator<Item = Option<&'a Site>> + Clone,
    ) -> Result<(), PolicyError> {
        let mut objectives = self
            .build()
            .manager
            .objectives()
            .into_iter()
            .filter(|&objective| objective != Objective::Energy);
        let lacking = objectives.find(|&objective| {
            sites.clone().any(|site| site.and_then(|site| site.rate(objective)).is_none())
        });
        lacking.map_or(Ok(()), |objective| {
        let key = if objective == Objective::Cost { "price_per_kwh" } else { "co2_g_per_kwh" };
        Err(PolicyError::Conflict(format!("objective={objective} needs every host to be in one of the `[[sites]]`, each with `{key}`")))
    })
    }

    pub fn has_admission(&self) -> bool {
        self.admission
    }

    pub fn params(&self) -> &Params {
        &self.params
    }

    pub fn build(&self) -> Policy {
        (self.definition.build)(&self.params).expect("these settings built a policy when chosen")
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.params.given().as_str() {
            "" => f.write_str(self.definition.name),
            given => write!(f, "{}:{given}", self.definition.name),
        }
    }
}
