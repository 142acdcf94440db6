//! Turns the overload that was measured into the margin that hosts keep.

use std::time::Duration;

/// The margin at the start, for a risk of 1% or more.
const FIRST_MARGIN: f64 = 2.65;
/// The least margin, up to a risk of 3%. Any less invites more moves than it saves hosts.
const MARGIN_MIN: f64 = 2.0;
/// Outside those risks, both change by this for each factor of e.
const MARGIN_PER_LOG_RISK: f64 = 0.6;
/// How far the margin moves in a period with no overload.
const GAIN: f64 = 0.033;
/// The share of the budget to aim at. Reports do not show the load that migrations add.
const AIM: f64 = 0.98;
/// Unserved demand may be this share of the budget, so that deep overloads count for more.
const UNSERVED_SHARE: f64 = 0.145;
/// In periods' worth of budget: the most that can be saved up or owed, three days.
const BALANCE_MAX: f64 = 864.0;
/// Likewise, how much earlier thrift excuses before a debt is counted.
const GRACE: f64 = 24.0;
/// A debt is repaid over about this many periods, with at most this share of the budget.
const REPAYMENT_PERIODS: f64 = 100.0;
const REPAYMENT_MAX: f64 = 0.5;
/// Past this, a wider margin would cost hosts and cure nothing that it has not cured already.
const MARGIN_MAX: f64 = 10.0;
/// The rates here are for this long a period.
const PERIOD: Duration = Duration::from_secs(300);

/// What the hosts reported for one sample period.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Service {
    /// Of the hosts that ran a VM, the share that was saturated.
    pub overloaded: f64,
    /// The share of CPU demand that was above capacity.
    pub unserved: f64,
}

/// An integral controller: the margin rises with every overload and sinks without, so that over
/// time the overload equals its budget, whatever the shape of the load's tails.
#[derive(Debug)]
pub(super) struct Budget {
    pub risk: f64,
    floor: f64,
    gain: f64,
    /// One for how often hosts overload, and one for how deeply. Below the floor they are savings.
    margins: [f64; 2],
    /// Overload above the budget so far, in periods' worth of it.
    debt: f64,
}

impl Budget {
    pub fn new(risk: f64) -> Self {
        let stricter = (0.01 / risk).ln().max(0.0);
        let floor = MARGIN_MIN - MARGIN_PER_LOG_RISK * (risk / 0.03).ln().max(0.0);
        // Rare events are few, so each must move the margin less.
        let gain = GAIN * (risk / 0.01).min(1.0).sqrt();
        Self {
            risk,
            floor,
            gain,
            margins: [FIRST_MARGIN + MARGIN_PER_LOG_RISK * stricter; 2],
            debt: 0.0,
        }
    }

    /// In standard deviations.
    pub fn margin(&self) -> f64 {
        self.margins.into_iter().fold(self.floor, f64::max)
    }

    pub fn spend(&mut self, service: Service, period: Duration) {
        let periods = period.div_duration_f64(PERIOD).min(1.0);
        let mut spent = [service.overloaded, service.unserved / UNSERVED_SHARE]
            .map(|share| share / (AIM * self.risk));
        // Finding the right margin costs overload. Aiming lower for a while pays that back.
        self.debt = (self.debt + periods * (spent[0] - 1.0)).clamp(-GRACE, BALANCE_MAX);
        spent[0] += (self.debt / REPAYMENT_PERIODS).clamp(0.0, REPAYMENT_MAX);
        let gain = self.gain * periods;
        for (margin, spent) in self.margins.iter_mut().zip(spent) {
            *margin = (*margin + gain * (spent - 1.0))
                .clamp(self.floor - self.gain * BALANCE_MAX, MARGIN_MAX);
        }
    }
}
