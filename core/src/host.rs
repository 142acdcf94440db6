use std::sync::Arc;
use std::time::Duration;

use crate::{Mbps, Mhz, Mib, Name, Resources, Watts};

/// What a host is, as opposed to what it is doing.
#[derive(Clone, Debug, PartialEq)]
pub struct HostSpec {
    pub name: Arc<str>,
    pub cores: u32,
    pub core_mhz: Mhz,
    pub memory: Mib,
    pub network: Mbps,
    pub power: PowerCurve,
    pub sleep_power: Watts,
    pub boot: Duration,
    pub location: Location,
    /// `None` if it is simulated.
    pub real: Option<Arc<RealHost>>,
}

/// Hosts that name no site count as one site, and those of a site that name no rack as one rack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Location {
    pub site: Option<Name>,
    pub rack: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RealHost {
    pub hostname: String,
    /// Its networks and shared storage, in the words of [`RealVm::needs`](crate::RealVm).
    pub offers: Vec<String>,
    /// Nobody gave its watts, so they are a guess.
    pub default_curve: bool,
}

/// A figure that no host or VM can have.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SpecError {
    #[error("`{0}` must be a number above zero")]
    NotPositive(&'static str),
    #[error("`{0}` must be a number, and not negative")]
    Negative(&'static str),
    #[error("`watts` needs 2 to 101 figures, evenly spaced from idle to full load")]
    CurveLength,
    #[error("a name must have 1 to 255 bytes and no control characters")]
    Name,
    #[error("the classes are intense, discrete, concurrent and non-hpc")]
    Class,
    #[error("a cache score is a whole number from 0 to 30")]
    CacheScore,
}

pub(crate) fn check_name(name: &str) -> Result<(), SpecError> {
    let sound = (1..=255).contains(&name.len()) && !name.contains(char::is_control);
    sound.then_some(()).ok_or(SpecError::Name)
}

pub(crate) fn check_positive(field: &'static str, value: f64) -> Result<(), SpecError> {
    (value.is_finite() && value > 0.0).then_some(()).ok_or(SpecError::NotPositive(field))
}

pub(crate) fn check_not_negative(field: &'static str, value: f64) -> Result<(), SpecError> {
    (value.is_finite() && value >= 0.0).then_some(()).ok_or(SpecError::Negative(field))
}

impl HostSpec {
    /// Call this on any spec that comes from a file or the network.
    pub fn validate(&self) -> Result<(), SpecError> {
        check_name(&self.name)?;
        check_positive("cores", self.cores.into())?;
        check_positive("core_mhz", self.core_mhz.0)?;
        check_positive("memory", self.memory.0)?;
        check_positive("network", self.network.0)?;
        check_not_negative("sleep_watts", self.sleep_power.0)
    }

    /// Whether the two differ in nothing but their names, locations and boot times.
    pub fn is_like(&self, other: &HostSpec) -> bool {
        (self.cores, self.resources(), self.sleep_power)
            == (other.cores, other.resources(), other.sleep_power)
            && self.power == other.power
            && self.real.as_ref().map(|real| &real.offers)
                == other.real.as_ref().map(|real| &real.offers)
    }

    /// What a real host with this much memory keeps for itself, by default.
    pub fn memory_reserve(memory: Mib) -> Mib {
        (memory * 0.03).max(Mib(2048.0))
    }

    pub fn cpu(&self) -> Mhz {
        self.core_mhz * f64::from(self.cores)
    }

    pub fn resources(&self) -> Resources {
        Resources { cpu: self.cpu(), memory: self.memory, network: self.network }
    }

    /// The draw of the awake host under this CPU load.
    pub fn power_at(&self, load: Mhz) -> Watts {
        self.power.at(load / self.cpu())
    }

    /// MHz per watt at full load.
    pub fn peak_efficiency(&self) -> f64 {
        self.cpu().0 / self.power.peak().0
    }

    /// MHz per watt at the most efficient point of the curve.
    pub fn best_efficiency(&self) -> f64 {
        let points = self.power.points();
        let step = self.cpu().0 / (points.len() - 1) as f64;
        points.iter().enumerate().skip(1).map(|(i, w)| step * i as f64 / w.0).fold(0.0, f64::max)
    }
}

/// Power at evenly spaced loads from idle to full, linear in between.
#[derive(Clone, Debug, PartialEq)]
pub struct PowerCurve(Arc<[Watts]>);

impl PowerCurve {
    pub fn new(watts: &[f64]) -> Result<Self, SpecError> {
        if !(2..=101).contains(&watts.len()) {
            return Err(SpecError::CurveLength);
        }
        check_not_negative("watts", watts[0])?;
        watts[1..].iter().try_for_each(|&point| check_positive("watts", point))?;
        Ok(Self(watts.iter().copied().map(Watts).collect()))
    }

    pub fn points(&self) -> &[Watts] {
        &self.0
    }

    /// A utilisation above 1 draws what 1 does.
    #[inline]
    pub fn at(&self, utilisation: f64) -> Watts {
        // A byte holds any curve's length, and converts to a float far faster than a usize.
        let segments = (self.0.len() - 1) as u8;
        let position = utilisation.clamp(0.0, 1.0) * f64::from(segments);
        let below = (position as u8).min(segments - 1);
        let (low, high) = (self.0[usize::from(below)], self.0[usize::from(below) + 1]);
        low + (high - low) * (position - f64::from(below))
    }

    pub fn peak(&self) -> Watts {
        self.0.iter().copied().fold(Watts(0.0), Watts::max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn power_is_linear_between_points_and_flat_past_full_load() {
        let curve = PowerCurve::new(&[100.0, 120.0, 200.0]).unwrap();
        let watts = [0.0, 0.25, 0.75, 1.0, 1.7].map(|load| curve.at(load).0);
        assert_eq!(watts, [100.0, 110.0, 160.0, 200.0, 200.0]);
    }
}
