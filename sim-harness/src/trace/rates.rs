//! A file of a site's prices or carbon intensities: a time and a figure in each row.

use std::path::Path;

use itertools::Itertools;

use super::PREAMBLE_LINES_MAX;
use super::numbers::Numbers;
use super::timestamps::{DateOrder, Timestamps, either_order};
use crate::input::{self, InputError, quoted};

const MINUS: [char; 2] = ['-', '\u{2212}'];
/// No tariff changes faster, so closer rows are hours, days or a spreadsheet's dates taken for seconds.
const SPACING_MIN_MS: i64 = 60_000;

/// Unix milliseconds and figures, in order of time. Of rows with one time, the last wins.
/// The header must not name `wrong_unit`, which is in lower case.
pub(crate) fn read(path: &Path, wrong_unit: Option<&str>) -> Result<Vec<(i64, f64)>, InputError> {
    input::with_text(path, |text| {
        let mut day_first = Timestamps::new(DateOrder::DayFirst);
        let points = parse(path, text, wrong_unit, &mut day_first);
        if !day_first.relied_on_order {
            return points;
        }
        let other = parse(path, text, wrong_unit, &mut Timestamps::new(DateOrder::MonthFirst));
        either_order(path, None, [points, other], PartialEq::eq)
    })
}

/// Reads one date or time as a file's rows are read, in Unix milliseconds.
pub fn instant(text: &str) -> Option<i64> {
    let mut timestamps = Timestamps::new(DateOrder::DayFirst);
    timestamps.read(text.trim()).filter(|_| !timestamps.relied_on_order)
}

fn is_time(cell: &str) -> bool {
    [DateOrder::DayFirst, DateOrder::MonthFirst]
        .into_iter()
        .any(|order| Timestamps::new(order).read(cell).is_some())
}

fn is_figure(cell: &str) -> bool {
    Numbers::default().read(cell.trim_start_matches(MINUS), 0).is_ok()
}

fn rows(text: &str, separator: u8) -> impl Iterator<Item = (u64, Vec<String>)> {
    let records = super::table::reader(text, separator).into_records().map_while(Result::ok);
    let cells = records.map(|record| {
        let mut cells = record.iter().map(|cell| cell.trim().to_owned()).collect_vec();
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        // The figure may come first, where the time is a date.
if matches!(&cells[..], [figure, time] if is_figure(figure) && !is_figure(time) && is_time(time)) {
cells.reverse();
}
(record.position().map_or(0, csv::Position::byte), cells)
    });
    cells.filter(|(_, cells)| cells.first().is_some_and(|first| !first.starts_with('#')))
}

fn parse(
    path: &Path,
    text: &str,
    wrong_unit: Option<&str>,
    timestamps: &mut Timestamps,
) -> Result<Vec<(i64, f64)>, InputError> {
    // A row with a mistyped time is no title.
    let is_data = |cells: &[String]| match cells {
        [time, figure, ..] => {
            is_time(time)
                || (time.starts_with(|first: char| first.is_ascii_digit()) && is_figure(figure))
        }
        _ => false,
    };
    let first_row = |separator| {
        Some((
            separator,
            rows(text, separator)
                .take(PREAMBLE_LINES_MAX)
                .position(|(_, cells)| is_data(&cells))?,
        ))
    };
    let (separator, skipped) = b";\t|,"
        .iter()
        .copied()
        .find_map(first_row)
        .ok_or_else(|| InputError::new(path, "no row with a time and a figure was found"))?;
    let error = |offset: u64, cause: String| {
        InputError::at(
            path,
            input::line_at(
                text,
                text.len() - text[offset as usize..].trim_start_matches(['\r', '\n']).len(),
            ),
            cause,
        )
    };
    if let Some((offset, headings)) = rows(text, separator).take(skipped).last()
        && let Some(heading) = headings
            .iter()
            .find(|heading| wrong_unit.is_some_and(|unit| heading.to_lowercase().contains(unit)))
    {
        return Err(error(
            offset,
            format!(
                "the column {} is in another unit; choose between `price_per_kwh` and `price_per_mwh`",
                quoted(heading)
            ),
        ));
    }
    let (mut points, mut numbers) = (Vec::new(), Numbers::default());
    for (offset, cells) in rows(text, separator).skip(skipped) {
        let time = timestamps
            .read(&cells[0])
            .ok_or_else(|| error(offset, format!("{} is not a time", quoted(&cells[0]))))?;
        match &cells[1..] {
            [] => {}
            [cell] => {
                let (sign, digits) =
                    cell.strip_prefix(MINUS).map_or((1.0, &**cell), |digits| (-1.0, digits));
                points.push((
                    time,
                    sign * numbers.read(digits, offset).map_err(|cause| error(offset, cause))?,
                ));
            }
            _ => {
                return Err(error(
                    offset,
                    format!("the row has {} cells; keep only the time and one figure", cells.len()),
                ));
            }
        }
    }
    if let Some((offset, cause)) = numbers.doubt() {
        return Err(error(offset, cause));
    }
    in_order(points).map_err(|cause| InputError::new(path, cause))
}

fn in_order(mut points: Vec<(i64, f64)>) -> Result<Vec<(i64, f64)>, &'static str> {
    points.reverse();
    points.sort_by_key(|&(time, _)| time);
    points.dedup();
    let rows = points.len();
    points.dedup_by_key(|&mut (time, _)| time);
    // The end of summer time repeats an hour, but not one row in three.
    if points.len() * 3 < rows * 2 {
        return Err("many rows share a time, so they seem to be of several places; keep one");
    }
    let close = points.windows(2).filter(|pair| pair[1].0 - pair[0].0 < SPACING_MIN_MS).count();
    if close * 2 >= points.len() && close > 0 {
        return Err(
            "its rows are under a minute apart; write the times as dates, such as 2024-01-31 14:00, or as seconds",
        );
    }
    Ok(points)
}
