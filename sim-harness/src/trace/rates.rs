//! A file of a site's prices or carbon intensities: a time and a figure in each row.

use std::path::Path;

use itertools::Itertools;

use super::numbers::Numbers;
use super::timestamps::{DateOrder, Timestamps};
use crate::input::{self, InputError, quoted};

const PREAMBLE_LINES_MAX: usize = 50;

/// Unix milliseconds and figures, in order of time. Of rows with one time, the last wins.
pub(crate) fn read(path: &Path) -> Result<Vec<(i64, f64)>, InputError> {
    input::with_text(path, |text| {
        let mut day_first = Timestamps::new(DateOrder::DayFirst);
        let points = parse(path, text, &mut day_first);
        if !day_first.relied_on_order {
            return points;
        }
        match (points, parse(path, text, &mut Timestamps::new(DateOrder::MonthFirst))) {
            (Ok(one), Ok(other)) if one != other => Err(InputError::new(
                path,
                "the dates are ambiguous: day and month could be either way round; write them as 2024-01-31",
            )),
            (Ok(points), _) | (_, Ok(points)) => Ok(points),
            (Err(one), Err(other)) => Err(if one.line >= other.line { one } else { other }),
        }
    })
}

/// Reads one date or time as a file's rows are read, in Unix milliseconds.
pub fn instant(text: &str) -> Option<i64> {
    let mut timestamps = Timestamps::new(DateOrder::DayFirst);
    timestamps.read(text.trim()).filter(|_| !timestamps.relied_on_order)
}

fn rows(text: &str, separator: u8) -> impl Iterator<Item = (u64, Vec<String>)> {
    let records = super::table::reader(text, separator).into_records().map_while(Result::ok);
    let cells = records.map(|record| {
        let mut cells = record.iter().map(|cell| cell.trim().to_owned()).collect_vec();
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        (record.position().map_or(0, csv::Position::byte), cells)
    });
    cells.filter(|(_, cells)| cells.first().is_some_and(|first| !first.starts_with('#')))
}

fn parse(
    path: &Path,
    text: &str,
    timestamps: &mut Timestamps,
) -> Result<Vec<(i64, f64)>, InputError> {
    let is_time = |cell: &str| {
        [DateOrder::DayFirst, DateOrder::MonthFirst]
            .into_iter()
            .any(|order| Timestamps::new(order).read(cell).is_some())
    };
    let first_row = |separator| {
        Some((
            separator,
            rows(text, separator)
                .take(PREAMBLE_LINES_MAX)
                .position(|(_, cells)| cells.len() > 1 && is_time(&cells[0]))?,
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
    let (mut points, mut numbers) = (Vec::new(), Numbers::default());
    for (offset, cells) in rows(text, separator).skip(skipped) {
        let time = timestamps
            .read(&cells[0])
            .ok_or_else(|| error(offset, format!("{} is not a time", quoted(&cells[0]))))?;
        match &cells[1..] {
            [] => {}
            [cell] => {
                let (sign, digits) = cell
                    .strip_prefix(['-', '\u{2212}'])
                    .map_or((1.0, &**cell), |digits| (-1.0, digits));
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
    points.reverse();
    points.sort_by_key(|&(time, _)| time);
    points.dedup_by_key(|&mut (time, _)| time);
    Ok(points)
}
