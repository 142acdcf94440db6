//! The report's charts, as SVG. plotters escapes their text.

use std::error::Error;
use std::io;
use std::ops::Range;

use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

use super::Estimate;
use super::heat_map::HeatMap;

const WIDTH: u32 = 920;
const POINTS_LABELLED_MAX: usize = 12;
const FONT: (&str, i32) = ("sans-serif", 16);
const PALETTE: [u32; 10] = [
    0x1f6fb2, 0xe07b00, 0x2a9134, 0xc8323c, 0x8055b5, 0x80513f, 0xd156a8, 0x666666, 0x9a9a12,
    0x0fa3b1,
];

type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;
type Drawn = Result<(), Box<dyn Error>>;

pub(super) fn colour(index: usize) -> RGBColor {
    let [_, red, green, blue] = PALETTE[index % PALETTE.len()].to_be_bytes();
    RGBColor(red, green, blue)
}

/// A title and a range.
struct Axis<'a>(&'a str, Range<f64>);

fn short(number: &f64) -> String {
    ((number * 1e6).round() / 1e6 + 0.0).to_string()
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Plain,
    /// The x axis is labelled only at whole numbers.
    Counted,
    Legend,
}

fn draw(
    size: (u32, u32),
    x: Axis,
    y: Axis,
    style: Style,
    series: impl FnOnce(&mut Chart) -> Drawn,
) -> io::Result<String> {
    let (mut svg, counted) = (String::new(), style == Style::Counted);
    let drawn = (|| -> Drawn {
        let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        area.fill(&WHITE)?;
        let labels = if counted { (x.1.end as usize + 1).min(30) } else { size.0 as usize / 70 };
        let mut chart = ChartBuilder::on(&area)
            .margin(14)
            .x_label_area_size(44)
            .y_label_area_size(66)
            .build_cartesian_2d(x.1, y.1)?;
        let x_label = |number: &f64| {
            if counted && (number - number.round()).abs() > 1e-6 {
                String::new()
            } else {
                short(number)
            }
        };
        let mut mesh = chart.configure_mesh();
        mesh.x_desc(x.0)
            .y_desc(y.0)
            .label_style(FONT)
            .x_labels(labels)
            .y_labels(7)
            .x_label_formatter(&x_label)
            .y_label_formatter(&short);
        mesh.max_light_lines(0).bold_line_style(BLACK.mix(0.08)).draw()?;
        series(&mut chart)?;
        if style == Style::Legend {
            chart
                .configure_series_labels()
                .position(SeriesLabelPosition::UpperRight)
                .label_font(FONT)
                .background_style(WHITE.mix(0.8))
                .draw()?;
        }
        Ok(area.present()?)
    })();
    drawn.map_err(|error| io::Error::other(error.to_string()))?;
    Ok(svg)
}

fn bounds(estimate: &Estimate) -> [f64; 2] {
    [-1.0, 1.0].map(|side| (estimate.mean + side * estimate.ci95.unwrap_or(0.0)).max(0.0))
}

fn up_to(values: impl Iterator<Item = f64>) -> Range<f64> {
    0.0..Some(values.fold(0.0, f64::max) * 1.08).filter(|&top| top > 0.0).unwrap_or(1.0)
}

/// One policy in a chart: its number in the table, and its colour.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub number: usize,
    pub colour: RGBColor,
}

/// A policy's overload and energy.
pub(super) type Point = (Mark, Estimate, Estimate);

/// Each series is joined by a line. Few points get numbers and intervals, and many a legend.
pub(super) fn energy_against_overload(series: &[(String, Vec<Point>)]) -> io::Result<String> {
    let points = || series.iter().flat_map(|(_, points)| points);
    let energies = || points().map(|(_, _, energy)| energy.mean);
    let (low, high) = (energies().fold(f64::MAX, f64::min), energies().fold(0.0, f64::max));
    let margin = ((high - low) * 0.1).max(high * 0.02).max(1e-3);
    let detailed = points().count() <= POINTS_LABELLED_MAX;
    let x = Axis(
        "Overload, % of host time",
        up_to(
            points()
                .map(|(_, overload, _)| if detailed { bounds(overload)[1] } else { overload.mean }),
        ),
    );
    draw(
        (WIDTH, 480),
        x,
        Axis("Energy, kWh (modelled)", (low - margin).max(0.0)..high + margin),
        if detailed { Style::Plain } else { Style::Legend },
        |chart| {
            for (name, points) in series {
                let colour = points[0].0.colour;
                let places =
                    || points.iter().map(|(_, overload, energy)| (overload.mean, energy.mean));
                chart.draw_series(LineSeries::new(places(), colour.mix(0.6)))?;
                let dots =
                    chart.draw_series(places().map(|at| Circle::new(at, 4, colour.filled())))?;
                dots.label(name).legend(move |(x, y)| Circle::new((x + 8, y), 4, colour.filled()));
                for ((mark, overload, energy), at) in
                    points.iter().zip(places()).filter(|_| detailed)
                {
                    chart.draw_series(LineSeries::new(
                        bounds(overload).map(|x| (x, at.1)),
                        colour.mix(0.3),
                    ))?;
                    chart.draw_series(LineSeries::new(
                        bounds(energy).map(|y| (at.0, y)),
                        colour.mix(0.3),
                    ))?;
                    chart.draw_series([EmptyElement::at(at)
                        + Text::new(
                            mark.number.to_string(),
                            (7, -15),
                            FONT.into_font().color(&colour),
                        )])?;
                }
            }
            Ok(())
        },
    )
}

pub(super) fn bars(title: &str, bars: &[(Mark, Estimate)]) -> io::Result<String> {
    let last = bars.iter().map(|(mark, _)| mark.number).max().unwrap_or(1) as f64;
    let y = Axis(title, up_to(bars.iter().map(|(_, estimate)| bounds(estimate)[1])));
    draw(
        (WIDTH, 280),
        Axis("Policy, by its number in the table", 0.4..last + 0.6),
        y,
        Style::Counted,
        |chart| {
            for (mark, estimate) in bars {
                let x = mark.number as f64;
                chart.draw_series([Rectangle::new(
                    [(x - 0.35, 0.0), (x + 0.35, estimate.mean)],
                    mark.colour.filled(),
                )])?;
                chart.draw_series(LineSeries::new(bounds(estimate).map(|y| (x, y)), BLACK))?;
            }
            Ok(())
        },
    )
}

/// `top` sets the scale. A line above it runs along the upper edge.
pub(super) fn over_time(
    title: &str,
    hours: f64,
    top: f64,
    lines: &[(Mark, Vec<f64>)],
) -> io::Result<String> {
    draw(
        (WIDTH, 300),
        Axis("Hours", 0.0..hours),
        Axis(title, up_to([top].into_iter())),
        Style::Plain,
        |chart| {
            for (mark, values) in lines {
                // More points than pixels would only swell the page.
                let group = values.len().div_ceil(WIDTH as usize).max(1);
                let point = |(index, chunk): (usize, &[f64])| {
                    let hour = hours * (index * group + chunk.len()) as f64 / values.len() as f64;
                    (hour, chunk.iter().sum::<f64>() / chunk.len() as f64)
                };
                chart.draw_series(LineSeries::new(
                    values.chunks(group).enumerate().map(point),
                    mark.colour.stroke_width(2),
                ))?;
            }
            Ok(())
        },
    )
}

pub(super) fn heat_map(map: &HeatMap, hours: f64) -> io::Result<String> {
    let mut area = (0..0, 0..0);
    let axes = draw(
        (WIDTH, 260),
        Axis("Hours", 0.0..hours),
        Axis("Hosts", 0.0..map.hosts as f64),
        Style::Plain,
        |chart| {
            area = chart.plotting_area().get_pixel_range();
            Ok(())
        },
    )?;
    let ((x, y), url) = (area, map.data_url()?);
    let (left, top, width, height) = (x.start, y.start, x.len(), y.len());
    let image = format!(
        r#"<image x="{left}" y="{top}" width="{width}" height="{height}" preserveAspectRatio="none" href="{url}"/></svg>"#
    );
    Ok(axes.replace("</svg>", &image))
}

/// Solutions that no other beats on both axes, the one that is deployed, and the baseline.
pub(crate) fn pareto_front(
    axes: [&str; 2],
    front: &[(f64, f64)],
    deployed: (f64, f64),
    baseline: (f64, f64),
) -> io::Result<String> {
    let all = || front.iter().chain([&baseline]);
    let (x, y) = (
        Axis(axes[0], up_to(all().map(|point| point.0))),
        Axis(axes[1], up_to(all().map(|point| point.1 * 1.2))),
    );
    draw((WIDTH, 520), x, y, Style::Legend, |chart| {
        chart.draw_series(LineSeries::new(front.iter().copied(), colour(0)))?;
        for (index, (name, points, size)) in [
            ("Pareto front", front, 4),
            ("Deployed", &[deployed], 7),
            ("First fit", &[baseline], 7),
        ]
        .into_iter()
        .enumerate()
        {
            let dot = move |point| Circle::new(point, size, colour(index).filled());
            chart
                .draw_series(points.iter().copied().map(dot))?
                .label(name)
                .legend(move |(x, y)| Circle::new((x + 10, y), size, colour(index).filled()));
        }
        Ok(())
    })
}

/// Named lines over one range of time, as SVG. Each has a value for every point of `times`.
pub fn lines(
    size: (u32, u32),
    [x_title, y_title]: [&str; 2],
    times: &[f64],
    series: &[(&str, Vec<f64>)],
) -> io::Result<String> {
    let (first, last) =
        (times.first().copied().unwrap_or(0.0), times.last().copied().unwrap_or(0.0));
    // The room above the lines is the legend's.
    let top = up_to(
        series
            .iter()
            .flat_map(|(_, values)| values)
            .map(|value| value * (1.0 + 0.2 * series.len() as f64)),
    );
    draw(
        size,
        Axis(x_title, first..last.max(first + 1e-3)),
        Axis(y_title, top),
        Style::Legend,
        |chart| {
            let group = times.len().div_ceil(size.0 as usize / 2).max(1);
            let mean = |chunk: &[f64]| chunk.iter().sum::<f64>() / chunk.len() as f64;
            for (index, (name, values)) in series.iter().enumerate() {
                let stroke = colour(index).stroke_width(2);
                let line = LineSeries::new(
                    times.chunks(group).map(mean).zip(values.chunks(group).map(mean)),
                    stroke,
                );
                chart
                    .draw_series(line)?
                    .label(*name)
                    .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], stroke));
            }
            Ok(())
        },
    )
}
