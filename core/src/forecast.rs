//! What a VM is expected to demand next, and how far off that tends to be.

use derive_more::{Add, AddAssign, Sub, SubAssign, Sum};

/// Each average forgets at its rate a sample, once it has seen enough of them.
const LEVEL_RATE: f32 = 0.19;
const ERROR_RATE: f32 = 0.015;
const BLEND_RATE: f32 = 0.008;
/// The blend starts here, and this share of the variance holds it there against weak evidence.
const BLEND_PRIOR: f32 = 0.15;
const BLEND_PRIOR_WEIGHT: f32 = 0.35;
/// This share of a VM's variance always comes from the cluster's, and not from its own history.
const OPEN_MIN: f64 = 0.28;
/// For the rest, the cluster's counts as this many samples.
const OPEN_SAMPLES: f64 = 2.0;
/// For about its first hour a VM's level is itself uncertain, by this much more.
const YOUTH: f64 = 0.3;
const YOUTH_SAMPLES: f64 = 10.0;

/// One resource of one VM. The forecast lies between the slow level and the last sample, at the
/// point that has predicted this VM best: noise gets the level, and a smooth load the last sample.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Forecast {
    pub next: f32,
    /// The mean squared error of `next`.
    pub variance: f32,
    pub level: f32,
    /// Means of a sample's distance from the level times the next one's, and times itself.
    pub persistence: f32,
    pub spread: f32,
}

/// The three rates after so many samples, which count equally until there are enough to forget any.
static RATES: [[f32; 3]; 128] = {
    let (mut table, mut seen) = ([[0.0; 3]; 128], 1);
    while seen < table.len() {
        let (share, next_share) = (1.0 / seen as f32, 1.0 / (seen as f32 + 1.0));
        table[seen] = [share.max(ERROR_RATE), share.max(BLEND_RATE), next_share.max(LEVEL_RATE)];
        seen += 1;
    }
    assert!(table[127][0] == ERROR_RATE && table[127][1] == BLEND_RATE);
    table
};

impl Forecast {
    /// `seen` counts the samples before this one, of which `last` was the latest.
    #[inline]
    pub(crate) fn learn(&mut self, sample: f32, last: f32, seen: u32) {
        if seen == 0 {
            return self.restart_at(sample);
        }
        // A load that has never changed, as a job's, has nothing to teach.
        if self.spread == 0.0 && last == sample && *self == Self::steady(sample) {
            return;
        }
        let [error_rate, blend_rate, level_rate] = RATES[(seen as usize).min(RATES.len() - 1)];
        let (before, now) = (last - self.level, sample - self.level);
        self.variance += error_rate * ((sample - self.next).powi(2) - self.variance);
        self.persistence += blend_rate * (before * now - self.persistence);
        self.spread += blend_rate * (before * before - self.spread);
        self.level += level_rate * now;
        let prior = BLEND_PRIOR_WEIGHT * self.variance + 1e-6;
        let blend =
            ((self.persistence + prior * BLEND_PRIOR) / (self.spread + prior)).clamp(0.0, 1.0);
        self.next = self.level + blend * (sample - self.level);
    }

    fn steady(level: f32) -> Self {
        Self { next: level, level, ..Self::default() }
    }

    /// The load has stepped to a new level, so the old one says nothing any more.
    pub(crate) fn restart_at(&mut self, level: f32) {
        (self.level, self.next) = (level, level);
    }
}

/// The forecast for a set of VMs, in one resource's unit. Outlooks add up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Add, AddAssign, Sub, SubAssign, Sum)]
pub struct Outlook {
    pub mean: f64,
    /// The part of the variance that the VMs' own histories vouch for.
    pub variance: f64,
    /// Squared sizes, weighted by what their histories leave open: a quiet VM can still spike.
    /// Times the cluster's volatility, it gives the rest of the variance.
    pub exposure: f64,
}

/// After so many samples: the share of a variance that they leave open, and the extra for youth.
const fn doubts(samples: u32) -> (f64, f64) {
    let seen = samples as f64;
    let open = OPEN_MIN + (1.0 - OPEN_MIN) * OPEN_SAMPLES / (seen - 1.0 + OPEN_SAMPLES);
    let squared = (seen / YOUTH_SAMPLES) * (seen / YOUTH_SAMPLES);
    (open, YOUTH / (1.0 + squared * squared))
}

/// The same, looked up, since every load of every VM asks.
static DOUBTS: [(f64, f64); 1024] = {
    let (mut table, mut samples) = ([(0.0, 0.0); 1024], 0);
    while samples < table.len() {
        table[samples] = doubts(samples as u32);
        samples += 1;
    }
    table
};

impl Outlook {
    #[inline]
    pub(crate) fn of(forecast: &Forecast, size: f64, samples: u32) -> Self {
        // With no sample the mean is the VM's full size, which it cannot exceed.
        if samples == 0 {
            return Self { mean: forecast.next.into(), ..Self::default() };
        }
        let (open, youth) =
            DOUBTS.get(samples as usize).copied().unwrap_or_else(|| doubts(samples));
        Self {
            mean: forecast.next.into(),
            variance: (1.0 - open) * f64::from(forecast.variance),
            exposure: (open + youth) * size * size,
        }
    }

    /// `volatility` is the usual variance of a VM over its squared size.
    #[inline]
    pub(crate) fn total_variance(&self, volatility: f64) -> f64 {
        (self.variance + volatility * self.exposure).max(0.0)
    }
}
