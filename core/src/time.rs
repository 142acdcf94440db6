use std::fmt;
use std::ops::Add;
use std::time::Duration;

pub const DAY: Duration = Duration::from_secs(86_400);

/// Milliseconds on the driver's monotonic clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub u64);

impl Time {
    pub const ZERO: Time = Time(0);

    /// The time since `earlier`, or zero if that is later.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    /// Whole days since zero.
    pub fn day(self) -> u64 {
        self.0 / millis(DAY)
    }

    pub fn as_secs(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    /// The first time after this one that lies `phase` past a multiple of `period`.
    pub fn next_beat(self, period: Duration, phase: Duration) -> Time {
        let period = millis(period).max(1);
        let beat = self.0 - self.0 % period + millis(phase) % period;
        Time(if beat > self.0 { beat } else { beat + period })
    }
}

fn millis(span: Duration) -> u64 {
    span.as_secs().saturating_mul(1000).saturating_add(span.subsec_millis().into())
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, span: Duration) -> Time {
        Time(self.0.saturating_add(millis(span)))
    }
}

/// Seconds, with three decimals.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_beat_is_strictly_later_and_keeps_its_phase() {
        let beat = |now| Time(now).next_beat(Duration::from_secs(10), Duration::from_secs(3));
        assert_eq!([beat(0), beat(2_999), beat(3_000)], [Time(3_000), Time(3_000), Time(13_000)]);
    }
}
