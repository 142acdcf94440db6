//! Where the whole cluster's demand is heading: by its trend, and by the days and weeks before.

use std::collections::VecDeque;
use std::time::Duration;

use crate::{DAY, Mhz, Time};

/// A rise is expected if it came on each of the last two days, or in each of the last two weeks,
/// as far as the history reaches.
const PRECEDENTS_IN_DAYS: [[u32; 2]; 2] = [[1, 2], [7, 14]];
const DAYS_KEPT: u32 = 15;
/// The trend forgets at this rate in five minutes, and this share of it is trusted to go on.
const TREND_RATE: f64 = 0.25;
const TREND_TRUST: f64 = 0.5;
/// No more of an earlier day's rise than this is put down to noise.
const NOISE_MAX: f64 = 0.05;
/// A drain allows for this share of the total's usual error.
const CAUTION: f64 = 0.3;
/// A jump is not a trend, so no sample counts for more than this share of the level.
const TREND_STEP_MAX: f64 = 0.05;
/// The long averages forget at this rate a sample.
const SLOW_RATE: f64 = 0.01;

/// The cluster's CPU, summed over the VMs that have been measured.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Totals {
    pub measured: Mhz,
    /// For the next period.
    pub forecast: Mhz,
    /// What the forecast's error would be if VMs were independent.
    pub variance: f64,
}

#[derive(Debug, Default)]
pub(super) struct Horizon {
    past: VecDeque<(Time, Mhz)>,
    last: Totals,
    level: Mhz,
    /// In MHz a second.
    slope: f64,
    usual: Mhz,
    /// The mean error of the summed forecasts, as a share of them.
    error: f64,
}

impl Horizon {
    pub fn record(&mut self, now: Time, totals: Totals) {
        let slow_rate = SLOW_RATE.max(1.0 / (self.past.len() + 1) as f64);
        self.usual += (totals.forecast - self.usual) * slow_rate;
        match self.past.back().filter(|_| self.last.forecast > Mhz(0.0)) {
            Some(&(then, _)) => {
                let seconds = now.since(then).as_secs_f64().max(1e-3);
                let rate = (TREND_RATE * seconds / 300.0).min(1.0);
                let expected = self.level + Mhz(self.slope * seconds);
                let (surprise, bound) =
                    (totals.forecast - expected, self.level.0.abs() * TREND_STEP_MAX);
                self.level = expected + surprise * (rate * (2.0 - rate));
                self.slope += rate * rate * surprise.0.clamp(-bound, bound) / seconds;
                self.error += slow_rate
                    * ((totals.measured / self.last.forecast - 1.0).abs().min(0.5) - self.error);
            }
            None => self.level = totals.forecast,
        }
        self.last = totals;
        self.past.push_back((now, totals.measured));
        while self.past.pop_front_if(|(then, _)| *then + DAY * DAYS_KEPT < now).is_some() {}
    }

    /// The demand of the last several hours.
    pub fn usual(&self) -> Mhz {
        self.usual
    }

    /// The variance that all VMs share, over their squared mean: no pooling averages it away.
    pub fn common_variance(&self) -> f64 {
        // For a normal error, the variance is pi / 2 times the squared mean size.
        let variance = std::f64::consts::FRAC_PI_2 * self.error * self.error;
        (variance - self.last.variance / self.last.forecast.0.max(1.0).powi(2)).max(0.0)
    }

    /// The greatest demand to expect within `lead`, over the present one. It is at least 1.
    pub fn growth(&self, lead: Duration) -> f64 {
        let Some(&(now, demand)) = self.past.back().filter(|(_, demand)| *demand > Mhz(0.0)) else {
            return 1.0;
        };
        let on_day = |days: u32| {
            let then = Time(now.0.checked_sub((DAY * days).as_millis() as u64)?);
            let first = self.past.partition_point(|&(time, _)| time <= then).checked_sub(1)?;
            let ahead = self.past.range(first..).take_while(|&&(time, _)| time <= then + lead);
            let peak = ahead.map(|&(_, demand)| demand).fold(Mhz(0.0), Mhz::max);
            // A rise that has come early today must not be expected twice.
            Some(peak.min(demand + peak - self.past[first].1))
        };
        let agreed = |days: [u32; 2]| days.into_iter().filter_map(on_day).reduce(Mhz::min);
        let foreseen =
            PRECEDENTS_IN_DAYS.into_iter().filter_map(agreed).fold(demand, Mhz::max) / demand;
        // Yesterday's noise is no precedent.
        let foreseen = foreseen - self.error.min(NOISE_MAX);
        foreseen.max(
            1.0 + (TREND_TRUST * self.slope * lead.as_secs_f64() / self.level.max(demand).0)
                .max(0.0),
        )
    }

    /// The same, with an allowance for a total that is hard to foresee.
    pub fn cautious_growth(&self, lead: Duration) -> f64 {
        self.growth(lead) + CAUTION * self.error
    }
}
