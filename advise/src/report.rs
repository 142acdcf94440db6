//! The advice in words, and as a page that is fit to forward.

use std::io;

use ebb_sim::Timeline;
use ebb_sim::page::{figure, lines, page};
use itertools::Itertools;
use maud::{PreEscaped, html};

use crate::{Advice, Limit, Outcome};

const CHART: (u32, u32) = (1000, 300);
const VMS_NAMED_MAX: usize = 30;
/// From here, the headroom that a risk budget needs takes most of the rest.
const CPU_BINDS_PCT: f64 = 60.0;

/// Whole, with its thousands set apart.
fn amount(value: f64) -> String {
    let digits = format!("{:.0}", value.abs()).into_bytes();
    let sign = if value <= -0.5 { "-" } else { "" };
    format!("{sign}{}", digits.rchunks(3).rev().map(String::from_utf8_lossy).join(","))
}

impl Advice {
    pub const HEADINGS: [&str; 9] = [
        "Risk budget",
        "Saving",
        "kWh a year",
        "Money a year",
        "kg CO2 a year",
        "Overloaded",
        "Hosts asleep",
        "Migrations a day",
        "Wakes a day",
    ];

    pub fn scope(&self) -> String {
        format!(
            "{}: {} VMs on {} hosts over {:.1} days, with {:.0}% of memory allocated and {:.0}% of CPU in use.",
            self.history,
            self.vms,
            self.hosts,
            self.days,
            self.memory_allocated_pct,
            self.cpu_used_pct
        )
    }

    pub fn verdict(&self) -> String {
        let Outcome { saving_pct, kwh_saved_per_year, mean_hosts_asleep, .. } = self.outcome;
        match self.nothing_to_save {
            true => "Nothing to save: too few hosts could sleep, for too little time.".into(),
            false => format!(
                "Ebb would have saved {saving_pct:.1}% of the energy, or {} kWh a year, with {mean_hosts_asleep:.1} of {} hosts asleep on average.",
                amount(kwh_saved_per_year),
                self.hosts
            ),
        }
    }

    pub fn rows(&self) -> Vec<Vec<String>> {
        let row = |outcome: &Outcome| {
            let yearly = [
                outcome.kwh_saved_per_year,
                outcome.money_saved_per_year,
                outcome.co2_kg_saved_per_year,
            ]
            .map(amount);
            let rates =
                [outcome.mean_hosts_asleep, outcome.migrations_per_day, outcome.wakes_per_day]
                    .map(|figure| format!("{figure:.1}"));
            let default = if outcome.risk_pct == self.outcome.risk_pct { " (default)" } else { "" };
            [
                &[format!("{}%{default}", outcome.risk_pct), format!("{:.1}%", outcome.saving_pct)],
                &yearly[..],
                &[format!("{:.2}%", outcome.overload_pct)],
                &rates[..],
            ]
            .concat()
        };
        self.risks.iter().map(row).collect()
    }

    pub fn risk_explained(&self) -> String {
        format!(
            "The risk budget is the share of host time in which CPU or bandwidth may be saturated. With nothing done, that is {:.2}%.",
            self.baseline_overload_pct
        )
    }

    pub fn limits_explained(&self) -> impl Iterator<Item = String> {
        let cpu = (self.cpu_used_pct >= CPU_BINDS_PCT).then(|| {
            format!("CPU: demand is {:.0}% of the whole fleet on average", self.cpu_used_pct)
        });
        cpu.into_iter().chain(self.limits.iter().map(
            |Limit { limit, change, further_saving_pct }| {
                format!("{limit}: {further_saving_pct:.1} points more {change}")
            },
        ))
    }

    pub fn html(&self) -> io::Result<String> {
        let steps = self.timelines.iter().map(|timeline| timeline.watts.len()).min().unwrap_or(0);
        let times = (1..=steps).map(|step| self.days * step as f64 / steps as f64).collect_vec();
        let chart = |title, series: fn(&Timeline) -> Vec<f64>| {
            lines(
                CHART,
                ["Days", title],
                &times,
                &[
                    ("With Ebb", series(&self.timelines[1])),
                    ("Doing nothing", series(&self.timelines[0])),
                ],
            )
            .map(PreEscaped)
        };
        let outcome = &self.outcome;
        let body = html! {
            h1 { "What Ebb would have saved" }
            p { b { (self.verdict()) } }
            p.note { (self.scope()) }
            @if !self.nothing_to_save {
                .figures {
                    (figure("Energy saved", &format!("{} kWh", amount(outcome.kwh_saved_per_year)), &format!("a year, or {:.1}%", outcome.saving_pct)))
                    (figure("Money saved", &amount(outcome.money_saved_per_year), "a year, in the price's currency"))
                    (figure("CO2 saved", &format!("{} kg", amount(outcome.co2_kg_saved_per_year)), "a year"))
                    (figure("Overloaded", &format!("{:.2}%", outcome.overload_pct), &format!("of host time; now {:.2}%", self.baseline_overload_pct)))
                }
            }
            p { "Ebb gathers VMs on fewer hosts when load is low, and switches the empty ones off. These figures come from replaying this history through its own code. "
                b { "Energy is modelled from power curves, not metered," } " and leaves out cooling." }
            h2 { "Saving against risk" }
            p.note { (self.risk_explained()) }
            .scroll { table {
                tr { @for heading in Self::HEADINGS { th { (heading) } } }
                @for row in self.rows() { tr { @for cell in row { td { (cell) } } } }
            } }
            h2 { "Over time" }
            (chart("Power, kW", |timeline| timeline.watts.iter().map(|watts| watts / 1000.0).collect())?)
            (chart("Hosts awake", |timeline| timeline.awake_hosts.iter().map(|&hosts| hosts.into()).collect())?)
            h2 { "What limits the saving" }
            ul { @for limit in self.limits_explained() { li { (limit) } } }
            @if !self.immovable_vms.is_empty() {
                p.note { "These cannot migrate: " (self.immovable_vms.iter().take(VMS_NAMED_MAX).join(", ")) @if self.immovable_vms.len() > VMS_NAMED_MAX { " and others" } }
            }
            h2 { "What was assumed" }
            ul { @for note in &self.notes { li { (note) } } }
        };
        Ok(page("What Ebb would have saved", "", body))
    }
}
