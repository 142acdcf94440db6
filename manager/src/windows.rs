//! The times at which the manager may consolidate and put hosts to sleep.

use jiff::civil::{DateTime, Time, Weekday};
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

/// One that ends at or before its start runs into the next day.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Window {
    /// On which it starts. With none, every day.
    days: Option<Vec<Day>>,
    from: Time,
    to: Time,
}

impl Window {
    pub(crate) fn holds(&self, now: DateTime) -> bool {
        let starts_on = |weekday: Weekday| {
            self.days.as_ref().is_none_or(|days| {
                days.iter().any(|&day| day as i8 == weekday.to_monday_zero_offset())
            })
        };
        let (started_today, before_end) =
            (starts_on(now.weekday()) && self.from <= now.time(), now.time() < self.to);
        if self.from < self.to {
            started_today && before_end
        } else {
            started_today || (starts_on(now.weekday().previous()) && before_end)
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::{date, time};

    use super::*;

    #[test]
    fn a_window_may_run_past_midnight_into_a_day_that_it_does_not_list() {
        let friday_night =
            Window { days: Some(vec![Day::Fri]), from: time(20, 0, 0, 0), to: time(6, 0, 0, 0) };
        let holds =
            |window: &Window, (day, hour)| window.holds(date(2027, 1, day).at(hour, 0, 0, 0));
        // 1 January 2027 is a Friday.
        assert_eq!(
            [(1, 5), (1, 19), (1, 20), (2, 5), (2, 6), (2, 21)].map(|at| holds(&friday_night, at)),
            [false, false, true, true, false, false]
        );
        let mornings = Window { days: None, from: time(2, 0, 0, 0), to: time(6, 0, 0, 0) };
        assert_eq!([(3, 1), (3, 2), (3, 6)].map(|at| holds(&mornings, at)), [false, true, false]);
    }
}
