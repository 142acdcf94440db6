//! The text form of a policy, `NAME[:key=value,...]`, and the values in it.

use std::str::FromStr;
use std::time::Duration;

use itertools::Itertools;
use strum::VariantNames;

/// A setting of a policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Parameter {
    pub key: &'static str,
    /// Empty if it depends on other settings, as `about` then explains.
    pub default: &'static str,
    pub about: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PolicyError {
    #[error("unknown policy `{name}`; the policies are {known}")]
    UnknownPolicy { name: String, known: String },
    #[error("`{policy}` has no key `{key}`; {known}")]
    UnknownKey { policy: &'static str, key: String, known: String },
    #[error("`{0}` is not of the form key=value")]
    Malformed(String),
    #[error("`{0}` is given twice")]
    Repeated(&'static str),
    #[error("`{key}={value}`: expected {expected}")]
    Value { key: &'static str, value: String, expected: String },
    #[error("{0}")]
    Conflict(String),
}

/// The settings in a spec, with the defaults filled in.
#[derive(Clone, Debug)]
pub struct Params {
    parameters: Vec<Parameter>,
    given: Vec<(&'static str, String)>,
}

/// Reads `0.01` or `1%`.
pub fn parse_number(text: &str) -> Option<f64> {
    let (digits, divisor) = text.strip_suffix('%').map_or((text, 1.0), |digits| (digits, 100.0));
    Some(digits.trim().parse::<f64>().ok()? / divisor).filter(|number| number.is_finite())
}

impl Params {
    /// Reads `key=value,...`. `policy` only names the owner in errors.
    pub fn parse(
        policy: &'static str,
        parameters: &[Parameter],
        text: &str,
    ) -> Result<Self, PolicyError> {
        let mut params = Self { parameters: parameters.to_vec(), given: Vec::new() };
        for pair in text.split(',').map(str::trim).filter(|pair| !pair.is_empty()) {
            let (key, value) =
                pair.split_once('=').ok_or_else(|| PolicyError::Malformed(pair.into()))?;
            let key = key.trim();
            let Some(parameter) =
                parameters.iter().find(|known| known.key.eq_ignore_ascii_case(key))
            else {
                let known =
                    format!("its keys are {}", parameters.iter().map(|known| known.key).join(", "));
                return Err(PolicyError::UnknownKey { policy, key: key.into(), known });
            };
            if params.is_given(parameter.key) {
                return Err(PolicyError::Repeated(parameter.key));
            }
            params.given.push((parameter.key, value.trim().to_lowercase()));
        }
        Ok(params)
    }

    /// What the user wrote, without the defaults.
    pub(super) fn given(&self) -> String {
        self.given.iter().map(|(key, value)| format!("{key}={value}")).join(",")
    }

    pub fn is_given(&self, key: &str) -> bool {
        self.given.iter().any(|(given, _)| *given == key)
    }

    /// Reads one value. `expected` completes the error if `parse` gives `None`.
    pub fn get<T>(
        &self,
        key: &'static str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T, PolicyError> {
        let given = self.given.iter().find(|(given, _)| *given == key).map(|(_, value)| &**value);
        let default =
            self.parameters.iter().find(|known| known.key == key).map(|known| known.default);
        let value = given.or(default).unwrap_or_default();
        parse(value).ok_or_else(|| PolicyError::Value {
            key,
            value: value.into(),
            expected: expected.into(),
        })
    }

    pub fn positive(&self, key: &'static str) -> Result<f64, PolicyError> {
        self.get(key, "a number above 0", |text| parse_number(text).filter(|&number| number > 0.0))
    }

    /// Above 0 and at most 1.
    pub fn fraction(&self, key: &'static str) -> Result<f64, PolicyError> {
        let parse = |text: &str| parse_number(text).filter(|&share| share > 0.0 && share <= 1.0);
        self.get(key, "a share above 0 and up to 1, such as 0.8 or 80%", parse)
    }

    pub fn count(&self, key: &'static str) -> Result<usize, PolicyError> {
        self.get(key, "a whole number", |text| text.parse().ok())
    }

    pub fn duration(&self, key: &'static str) -> Result<Duration, PolicyError> {
        self.get(key, "a duration such as 10s or 30min", |text| {
            humantime::parse_duration(text).ok()
        })
    }

    pub fn choice<T: FromStr + VariantNames>(&self, key: &'static str) -> Result<T, PolicyError> {
        self.get(key, &format!("one of {}", T::VARIANTS.join(", ")), |text| text.parse().ok())
    }
}
