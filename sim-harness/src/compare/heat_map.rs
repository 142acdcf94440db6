//! Each host's load over time, as an image: far smaller than a shape for each cell.

use std::io;

use base64::Engine;
use itertools::Itertools;
use plotters::style::RGBColor;
use plotters::style::colors::colormaps::ViridisRGB;

const ROWS_MAX: usize = 400;
const COLUMNS_MAX: usize = 900;
pub(super) const ASLEEP: RGBColor = RGBColor(238, 238, 238);
pub(super) const OVERLOADED: RGBColor = RGBColor(230, 30, 30);

pub(super) fn colour(load: f32) -> RGBColor {
    match load {
        _ if load.is_nan() => ASLEEP,
        ..=1.0 => ViridisRGB::get_color(load),
        _ => OVERLOADED,
    }
}

/// Every run begins with all hosts awake. Charts are scaled to what follows these first steps.
pub(super) fn opening_steps(steps: usize) -> usize {
    (steps / 12).min(24)
}

pub(super) struct HeatMap {
    /// Those that were awake at some time after the opening.
    pub hosts: usize,
    size: (usize, usize),
    pixels: Vec<u8>,
}

impl HeatMap {
    /// `loads` has a row of hosts for each step. A large map shows evenly spaced hosts and steps.
    pub fn new(loads: &[Vec<f32>]) -> Self {
        let steps_awake = |host: &usize| {
            loads[opening_steps(loads.len())..].iter().filter(|step| !step[*host].is_nan()).count()
        };
        let used = (0..loads.first().map_or(0, Vec::len)).filter(|host| steps_awake(host) > 0);
        let hosts = used.sorted_by_cached_key(steps_awake).collect_vec();
        let rows = hosts.iter().step_by(hosts.len().div_ceil(ROWS_MAX).max(1));
        let columns = loads.iter().step_by(loads.len().div_ceil(COLUMNS_MAX).max(1));
        let size = (columns.len(), rows.len());
        let pixels = rows
            .cartesian_product(columns)
            .map(|(&host, step)| colour(step[host]))
            .flat_map(|RGBColor(r, g, b)| [r, g, b]);
        Self { hosts: hosts.len(), size, pixels: pixels.collect() }
    }

    pub fn data_url(&self) -> io::Result<String> {
        let mut png = Vec::new();
        let mut encoder = png::Encoder::new(&mut png, self.size.0 as u32, self.size.1 as u32);
        encoder.set_color(png::ColorType::Rgb);
        encoder.write_header()?.write_image_data(&self.pixels)?;
        Ok(format!(
            "data:image/png;base64,{}",
            base64::engine::general_purpose::STANDARD.encode(png)
        ))
    }
}
