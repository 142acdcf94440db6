//! The dashboard's content. The driver only copies the figures; drawing happens off its task.

use std::io;

use ebb_core::Time;
use ebb_proto::v1;
use ebb_sim::page::{figure, lines};
use maud::{Markup, PreEscaped, html};

use crate::driver::Driver;
use crate::savings::Amounts;
use crate::settings::when;
use crate::views;

const ROWS_MAX: usize = 12;
const WARNINGS_MAX: usize = 5;
/// Up to here, a host's tile has its name.
const NAMED_HOSTS_MAX: usize = 48;
const CHART: (u32, u32) = (480, 250);

pub(super) struct Snapshot {
    status: v1::Status,
    hosts: Vec<v1::HostInfo>,
    now: Amounts,
    total: Amounts,
    /// Oldest first, with the hours from now.
    points: Vec<(f64, Amounts, Amounts)>,
    risk: Option<f64>,
    migrations: Vec<[String; 3]>,
    decisions: Vec<[String; 2]>,
}

fn table<const N: usize>(rows: &[[String; N]]) -> Markup {
    html! { @if rows.is_empty() { p.note { "None" } } @else { table.words { @for row in rows { tr { @for cell in row { td { (cell) } } } } } } }
}

impl Snapshot {
    pub fn take(driver: &Driver, now: Time) -> Self {
        let (manager, savings) = (&driver.manager, &driver.savings);
        let name = |host| manager.cluster().host(host).spec.name.to_string();
        let decisions =
            driver.store.decisions().take(ROWS_MAX).map(|decision| {
                [when(&driver.clock, Time(decision.time_ms)), decision.text.clone()]
            });
        Self {
            status: views::status(driver, now),
            hosts: manager.cluster().members().map(|host| views::host(driver, host)).collect(),
            now: savings.now,
            total: savings.total,
            points: savings
                .points
                .iter()
                .rev()
                .map(|&(time, then, total)| (-now.since(time).as_secs_f64() / 3600.0, then, total))
                .collect(),
            risk: manager.risk(),
            migrations: manager
                .migrations()
                .take(ROWS_MAX)
                .map(|(guest, from, to)| {
                    [guest.vm.name.to_string(), name(from), format!("to {}", name(to))]
                })
                .collect(),
            decisions: decisions.collect(),
        }
    }

    fn figures(&self) -> Markup {
        let (status, now, total) = (&self.status, &self.now, &self.total);
        let metered = if now.metered_kwh > 0.0 {
            format!("; BMCs meter {:.1} kW", now.metered_kwh)
        } else {
            String::new()
        };
        let budget = self
            .risk
            .map(|risk| format!("; the budget is {}%", (risk * 1e4).round() / 100.0))
            .unwrap_or_default();
        html! { .figures {
            (figure("Saved, modelled", &format!("{:.1} kWh", total.saved_kwh()), &format!("{:.1}% over {:.1} h", 100.0 * total.saved_kwh() / total.baseline_kwh.max(1e-9), total.hours)))
            (figure("Power, modelled", &format!("{:.1} kW", now.modelled_kwh), &format!("{:.1} kW with all awake{metered}", now.baseline_kwh)))
            (figure("Hosts awake", &format!("{} of {}", status.hosts_awake, status.hosts), &format!("{} asleep, {} booting", status.hosts_asleep, status.hosts_booting)))
            (figure("VMs", &status.vms.to_string(), &format!("{} migrating, {} waiting", status.migrations_in_flight, status.vms_waiting)))
            (figure("Overloaded", &format!("{:.2}%", total.overload_pct()), &format!("of host time{budget}")))
        } }
    }

    fn hosts(&self) -> Markup {
        let few = self.hosts.len() <= NAMED_HOSTS_MAX;
        html! {
            .hosts.few[few] { @for host in &self.hosts {
                .host.(host.state).overloaded[host.state == "awake" && host.cpu_pct.max(host.network_pct) > 100.0]
                    style=(format!("--load:{:.0}%", host.cpu_pct.min(100.0)))
                    title=(format!("{}: {}. VMs: {}. CPU {:.0}%, RAM {:.0}%. {}", host.name, host.state, host.vms, host.cpu_pct, host.memory_pct, host.marks.join(", "))) { @if few { (host.name) } }
            } }
            p.note { @for (class, label) in [("awake", "awake, filled to its CPU load"), ("overloaded", "over capacity"), ("booting", "booting"), ("asleep", "asleep"), ("unreachable", "unreachable")] {
                span.key { span.swatch.(class) {} (label) } " "
            } }
        }
    }

    pub fn render(mut self) -> io::Result<String> {
        // So that host-2 comes before host-10.
        self.hosts.sort_by_cached_key(|host| {
            (
                host.site.clone(),
                host.name.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned(),
                host.name.len(),
                host.name.clone(),
            )
        });
        let times: Vec<f64> = self.points.iter().map(|point| point.0).collect();
        let series = |figure: &dyn Fn(&Amounts, &Amounts) -> f64| {
            self.points.iter().map(|(_, then, total)| figure(then, total)).collect::<Vec<f64>>()
        };
        let chart = |title, series: &[(&str, Vec<f64>)]| {
            lines(CHART, ["Hours from now", title], &times, series).map(PreEscaped)
        };
        let overload: Vec<_> = [("So far", series(&|_, total| total.overload_pct()))]
            .into_iter()
            .chain(self.risk.map(|risk| ("Budget", series(&|_, _| risk * 100.0))))
            .collect();
        let status = &self.status;
        let page = html! {
            h1 { "Ebb" }
            span.note { "Policy " (status.policy) ", " @if self.hosts.iter().all(|host| host.simulated) { "simulated hosts" } @else { (status.mode) " mode" } @if status.paused { ", paused" } }
            @for warning in status.warnings.iter().take(WARNINGS_MAX) { p.warning { (warning) } }
            @if status.warnings.len() > WARNINGS_MAX { p.warning { "`ebb status` lists more warnings." } }
            (self.figures())
            (self.hosts())
            .columns {
                div { (chart("Power, kW", &[("With Ebb", series(&|then, _| then.modelled_kwh)), ("All awake", series(&|then, _| then.baseline_kwh))])?) }
                div { (chart("Saved, kWh", &[("So far", series(&|_, total| total.saved_kwh().max(0.0)))])?) }
                div { (chart("Overloaded, %", &overload)?) }
                div { h2 { "Migrations in flight" } (table(&self.migrations)) }
                .wide { h2 { "Recent decisions" } (table(&self.decisions)) }
            }
        };
        Ok(page.into_string())
    }
}
