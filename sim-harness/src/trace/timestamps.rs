//! Times in a table: seconds, Unix milliseconds, or dates.

use std::path::Path;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::InputError;

/// As seconds this is the year 5138, so a larger number is milliseconds.
const MILLISECONDS_FROM: f64 = 1e11;
const CLOCKS: [&str; 5] = [" %H:%M:%S%.f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", ""];

/// How to read `01/02/2024`. A file is tried both ways, and only one may make sense.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// Of a file's two readings, the one that makes sense. `line` is where its rows begin.
pub(super) fn either_order<T>(
    path: &Path,
    line: Option<u64>,
    readings: [Result<T, InputError>; 2],
    agree: impl Fn(&T, &T) -> bool,
) -> Result<T, InputError> {
    let cause = "the dates are ambiguous: day and month could be either way round; write them as 2024-01-31";
    match readings {
        [Ok(one), Ok(other)] if !agree(&one, &other) => {
            Err(InputError { line, ..InputError::new(path, cause) })
        }
        [Ok(rows), _] | [_, Ok(rows)] => Ok(rows),
        [Err(one), Err(other)] => Err(if one.line >= other.line { one } else { other }),
    }
}

pub(super) struct Timestamps {
    order: DateOrder,
    /// The pattern that last worked. It is tried first.
    pattern: String,
    /// Whether a date has been read that depends on `order`.
    pub relied_on_order: bool,
}

impl Timestamps {
    pub fn new(order: DateOrder) -> Self {
        Self { order, pattern: String::new(), relied_on_order: false }
    }

    /// Milliseconds since any fixed origin. A date without a zone is taken as UTC.
    pub fn read(&mut self, cell: &str) -> Option<i64> {
        if let Ok(number) = fast_float2::parse::<f64, _>(cell) {
            let milliseconds = if number < MILLISECONDS_FROM { number * 1000.0 } else { number };
            return (0.0..1e15).contains(&milliseconds).then_some(milliseconds.round() as i64);
        }
        if let Ok(instant) = cell.parse::<Timestamp>() {
            return Some(instant.as_millisecond());
        }
        let cell = cell.strip_suffix(" UTC").unwrap_or(cell);
        let civil = cell.parse().ok().or_else(|| self.read_local_spelling(cell))?;
        Some(Offset::UTC.to_timestamp(civil).ok()?.as_millisecond())
    }

    fn read_local_spelling(&mut self, cell: &str) -> Option<DateTime> {
        // `%Y` also takes two digits, which would put the date in the first century.
        let parse = |pattern: &str| {
            DateTime::strptime(pattern, cell).ok().filter(|civil| civil.year() >= 1900)
        };
        if let Some(civil) = parse(&self.pattern) {
            return Some(civil);
        }
        let ordered = match self.order {
            DateOrder::DayFirst => ["%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y"],
            DateOrder::MonthFirst => ["%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y"],
        };
        let certain = [
            "%d.%m.%Y",
            "%d.%m.%y",
            "%Y/%m/%d",
            "%Y-%m-%d",
            "%Y.%m.%d",
            "%d %b %Y",
            "%d-%b-%Y",
            "%d-%b-%y",
            "%b %d, %Y",
            "%d %B %Y",
            "%B %d, %Y",
        ];
        self.relied_on_order |= cell
            .split(['/', '-'])
            .take(2)
            .all(|part| part.len() <= 2 && part.parse::<u8>().is_ok());
        let patterns = certain
            .iter()
            .chain(&ordered)
            .flat_map(|date| CLOCKS.map(|clock| format!("{date}{clock}")));
        let (civil, pattern) =
            patterns.into_iter().find_map(|pattern| Some((parse(&pattern)?, pattern)))?;
        self.pattern = pattern;
        Some(civil)
    }
}
