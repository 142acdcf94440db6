//! The HTML report. maud escapes every name in it.

use std::io;

use itertools::Itertools;
use maud::{Markup, PreEscaped, html};
use plotters::style::RGBColor;

use super::charts::{self, Mark};
use super::{Comparison, DETAILED_MAX, Detail, Summary, heat_map};
use crate::{Model, Timeline};

/// Their energy is several times the others', and would flatten every chart.
const BASELINES: [&str; 3] = ["none", "dvfs", "npa"];

fn key(RGBColor(red, green, blue): RGBColor, label: &str) -> Markup {
    html! { span.key { span.swatch style=(format!("background:rgb({red},{green},{blue})")) {} (label) } " " }
}

pub(super) struct Page<'a> {
    comparison: &'a Comparison<'a>,
    marks: Vec<Mark>,
}

/// A spec without its last value: what the steps of one sweep have in common.
fn family(summary: &Summary) -> &str {
    summary.policy.rsplit_once('=').map_or(&summary.policy, |(family, _)| family)
}

impl<'a> Page<'a> {
    pub fn new(comparison: &'a Comparison<'a>) -> Self {
        // In a large sweep, a family shares a colour.
        let families = comparison.summary.iter().map(family).unique().collect_vec();
        let many = comparison.summary.len() > DETAILED_MAX;
        let mark = |(index, summary)| {
            let colour = families
                .iter()
                .position(|known| many && *known == family(summary))
                .unwrap_or(index);
            Mark { number: index + 1, colour: charts::colour(colour) }
        };
        Self { comparison, marks: comparison.summary.iter().enumerate().map(mark).collect() }
    }

    fn charted(&self) -> impl Iterator<Item = (Mark, &Summary)> {
        self.marks
            .iter()
            .copied()
            .zip(&self.comparison.summary)
            .filter(|(mark, _)| self.is_charted(mark.number - 1))
    }

    pub fn energy_against_overload(&self) -> io::Result<String> {
        let point = |(mark, summary): (Mark, &Summary)| {
            (mark, summary.get("overload_pct"), summary.get("energy_kwh"))
        };
        let groups = self.charted().chunk_by(|(mark, summary)| (family(summary), mark.colour));
        let series = groups
            .into_iter()
            .map(|((family, _), members)| (family.to_owned(), members.map(point).collect()));
        charts::energy_against_overload(&series.collect_vec())
    }

    fn is_charted(&self, policy: usize) -> bool {
        let is_baseline = |summary: &Summary| BASELINES.contains(&summary.policy.as_str());
        !is_baseline(&self.comparison.summary[policy])
            || self.comparison.summary.iter().all(is_baseline)
    }

    fn label(&self, policy: usize) -> Markup {
        key(
            self.marks[policy].colour,
            &format!("{}. {}", policy + 1, self.comparison.summary[policy].policy),
        )
    }

    fn table(&self) -> Markup {
        html! {
            .scroll { table {
                tr { th { "Policy" } th { "Limits" } @for heading in self.comparison.summary.iter().take(1).flat_map(Summary::headings) { th { (heading) } } }
                @for (policy, summary) in self.comparison.summary.iter().enumerate() {
                    tr { td { (self.label(policy)) } td { (summary.limits) } @for cell in summary.cells() { td { (cell) } } }
                }
            } }
        }
    }

    fn overview(&self) -> io::Result<Markup> {
        let bars =
            self.charted().map(|(mark, summary)| (mark, summary.get("migrations_per_vm_day")));
        Ok(html! {
            h2 { "Energy against overload" }
            p.note { "Nearer the lower left is better. Any numbers are rows of the table, and faint crosses are the intervals. "
                @if self.charted().count() < self.marks.len() { "Baselines that never migrate are left out of the charts." } }
            (PreEscaped(self.energy_against_overload()?))
            h2 { "Migrations" }
            (PreEscaped(charts::bars("Migrations per VM-day", &bars.collect_vec())?))
        })
    }

    fn over_time(&self) -> io::Result<Markup> {
        let details: Vec<&Detail> = self
            .comparison
            .details
            .iter()
            .filter(|detail| self.is_charted(detail.policy))
            .collect();
        let trace = &self.comparison.matrix.traces[0].0;
        let hours = trace.end().as_secs() / 3600.0;
        let chart = |title, series: fn(&Timeline) -> Vec<f64>| {
            let lines = details
                .iter()
                .map(|detail| (self.marks[detail.policy], series(&detail.timeline)))
                .collect_vec();
            let settled = lines
                .iter()
                .flat_map(|(_, values)| values.iter().skip(heat_map::opening_steps(values.len())));
            charts::over_time(title, hours, settled.copied().fold(0.0, f64::max), &lines)
                .map(PreEscaped)
        };
        Ok(html! {
            h2 { "Over time" }
            p.note { (trace.name) ", first seed, warm-up included. The scale leaves out the opening, when every host is awake. "
                @if self.marks.len() > DETAILED_MAX { "Only the first " (DETAILED_MAX) " policies are drawn." } }
            p { @for detail in &details { (self.label(detail.policy)) } }
            (chart("Hosts awake", |timeline| timeline.awake_hosts.iter().map(|&hosts| hosts.into()).collect())?)
            (chart("Power, kW", |timeline| timeline.watts.iter().map(|watts| watts / 1000.0).collect())?)
            (chart("Migrations per step", |timeline| timeline.migrations.iter().map(|&count| count.into()).collect())?)
            h2 { "CPU load of each host" }
            p.note { "A row for each host that was awake after the opening, with the longest awake at the bottom." }
            p { (key(heat_map::ASLEEP, "asleep"))
                @for percent in [0_u8, 25, 50, 75, 100] { (key(heat_map::colour(f32::from(percent) / 100.0), &format!("{percent}%"))) }
                (key(heat_map::OVERLOADED, "over capacity")) }
            @for detail in details.iter().filter(|detail| detail.heat_map.hosts > 0) {
                h3 { (self.label(detail.policy)) }
                (PreEscaped(charts::heat_map(&detail.heat_map, hours)?))
            }
        })
    }
}

pub(super) fn page(comparison: &Comparison) -> io::Result<String> {
    let page = Page::new(comparison);
    let Some(first) = comparison.runs.first() else {
        return Err(io::Error::other("there are no runs to report"));
    };
    let markup = html! {
        h1 { "Policies compared" }
        p { @match first.model {
                Model::Ebb => "Ebb's model. The saving is against keeping every host awake. ",
                Model::CloudSim => "CloudSim 3.0.3's model, faults included: it deletes idle VMs and ignores RAM. The saving is against its static placement. ",
            }
            @if first.warmup_s > 0.0 { "The first " (format!("{:.1}", first.warmup_s / 3600.0)) " h are left out of the table. " }
            "Energy is modelled from power curves, not metered." }
        p.note { (comparison.method()) }
        (page.table())
        (page.overview()?)
        (page.over_time()?)
        h2 { "Traces" }
        ul { @for (trace, fleet) in comparison.matrix.traces {
            li { (trace.name) ": " (trace.vm_count()) " VMs on " (fleet.hosts().len()) " hosts for " (format!("{:.1}", trace.end().as_secs() / 3600.0)) " h" }
        } }
    };
    Ok(crate::page::page("Ebb: policies compared", "", markup))
}
