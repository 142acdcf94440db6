//! Where hosts stand, and what a kWh costs and emits there.

use std::sync::Arc;
use std::time::Duration;

use crate::{Name, Time};

const DAY_MS: i64 = 86_400_000;

/// What a policy minimises.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Objective {
    #[default]
    Energy,
    Cost,
    #[strum(to_string = "carbon", serialize = "co2")]
    Carbon,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Site {
    pub name: Name,
    /// In kg a kWh.
    pub co2: Option<Rate>,
    /// In money a kWh. It may be negative.
    pub price: Option<Rate>,
}

impl Site {
    /// What a kWh counts for here. `None` for energy itself, and if the site does not say.
    pub fn rate(&self, objective: Objective) -> Option<&Rate> {
        match objective {
            Objective::Energy => None,
            Objective::Cost => self.price.as_ref(),
            Objective::Carbon => self.co2.as_ref(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Point {
    /// From the first point, in milliseconds.
    at: i64,
    value: f64,
    /// The integral up to here.
    before: f64,
}

/// A figure that holds from each point to the next. The series repeats, in whole days.
#[derive(Clone, Debug, PartialEq)]
pub struct Rate {
    points: Arc<[Point]>,
    period: i64,
    /// Where in the series the clock's time 0 lies.
    origin: i64,
}

impl Rate {
    /// Times are in rising order, in milliseconds on a clock that reads `origin` at our time 0.
    pub fn series(points: &[(i64, f64)], origin: i64) -> Option<Self> {
        let (&(first, value), &(last, _)) = (points.first()?, points.last()?);
        let integrate = |previous: &mut Point, &(time, value): &(i64, f64)| {
            let at = time - first;
            *previous = Point {
                at,
                value,
                before: previous.before + previous.value * (at - previous.at) as f64,
            };
            Some(*previous)
        };
        let points = points.iter().scan(Point { at: 0, value, before: 0.0 }, integrate).collect();
        Some(Self {
            points,
            period: ((last - first) / DAY_MS + 1) * DAY_MS,
            origin: origin - first,
        })
    }

    fn integral(&self, at: i64) -> f64 {
        let point = self.points[self.points.partition_point(|point| point.at <= at) - 1];
        point.before + point.value * (at - point.at) as f64
    }

    /// Over the whole series.
    pub fn usual(&self) -> f64 {
        self.integral(self.period) / self.period as f64
    }

    pub fn mean(&self, from: Time, span: Duration) -> f64 {
        let (start, span) = (
            (from.0 as i64 + self.origin).rem_euclid(self.period),
            (span.as_millis() as i64).max(1),
        );
        let (rounds, end) = ((start + span) / self.period, (start + span) % self.period);
        (rounds as f64 * self.integral(self.period) + self.integral(end) - self.integral(start))
            / span as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_holds_through_gaps_and_repeats_in_whole_days() {
        let hour = 3_600_000;
        let rate =
            Rate::series(&[(100 * hour, 10.0), (101 * hour, -2.0), (112 * hour, 4.0)], 101 * hour)
                .unwrap();
        let mean = |from: u64, hours: u64| {
            rate.mean(Time(from * hour as u64), Duration::from_secs(hours * 3600))
        };
        assert_eq!([mean(0, 1), mean(10, 2), mean(22, 2), mean(47, 1)], [-2.0, 1.0, 7.0, 10.0]);
        assert_eq!([mean(5, 48), rate.usual()], [1.5; 2]);
        assert_eq!(Rate::series(&[(0, 3.0)], 0).unwrap().mean(Time(77), Duration::ZERO), 3.0);
    }
}
