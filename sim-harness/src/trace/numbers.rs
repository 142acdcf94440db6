//! Numbers in a trace, whichever decimal mark the file uses.

use crate::input::quoted;

/// No demand or size is this large in any unit that a column can have.
const VALUE_MAX: f64 = 1e13;

/// Reads one file's numbers, and makes sure that they agree on the decimal mark.
#[derive(Default)]
pub(super) struct Numbers {
    saw_point: bool,
    saw_comma: bool,
    /// A comma that cannot be a thousands separator.
    saw_decimal_comma: bool,
    /// The line and text of the first number such as `1,234`.
    doubtful: Option<(u64, String)>,
}

impl Numbers {
    /// Reads a finite number that is not negative.
    pub fn read(&mut self, cell: &str, line: u64) -> Result<f64, String> {
        let value = match fast_float2::parse::<f64, _>(cell) {
            Ok(value) => {
                self.saw_point |= !self.saw_point && cell.contains('.');
                value
            }
            Err(_) => self
                .read_with_comma(cell, line)
                .ok_or_else(|| format!("{} is not a number", quoted(cell)))?,
        };
        match value {
            _ if self.saw_point && self.saw_comma => Err(format!(
                "{}: this file's numbers use both `.` and `,`; remove the thousands separators",
                quoted(cell)
            )),
            0.0..=VALUE_MAX => Ok(value),
            ..0.0 => Err(format!("{} is negative", quoted(cell))),
            _ => Err(format!("{} is not a number in any usable range", quoted(cell))),
        }
    }

    fn read_with_comma(&mut self, cell: &str, line: u64) -> Option<f64> {
        let (whole, fraction) = cell.split_once(',')?;
        let value = fast_float2::parse(format!("{whole}.{fraction}")).ok()?;
        self.saw_comma = true;
        if fraction.len() == 3 && (1..=3).contains(&whole.len()) && whole != "0" {
            self.doubtful.get_or_insert_with(|| (line, cell.into()));
        } else {
            self.saw_decimal_comma = true;
        }
        Some(value)
    }

    /// The line and cause, if the file never showed what its commas mean.
    pub fn doubt(&self) -> Option<(u64, String)> {
        let (line, cell) = self.doubtful.as_ref().filter(|_| !self.saw_decimal_comma)?;
        let fix = "remove the thousands separators, or write decimals with a point";
        Some((
            *line,
            format!(
                "{} is ambiguous: its comma may mark thousands or decimals; {fix}",
                quoted(cell)
            ),
        ))
    }
}

/// A percentage, without the sign that a spreadsheet adds.
pub(super) fn without_percent_sign(cell: &str) -> &str {
    cell.strip_suffix('%').map_or(cell, str::trim_end)
}
