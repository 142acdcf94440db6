//! `/metrics`, in Prometheus's text format.

use ebb_core::Time;
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};
use tonic::Status;

use crate::driver::Driver;
use crate::views;

const JOULES_PER_KWH: f64 = 3.6e6;

/// A family with at most one label. Its name says whether it is a counter.
fn add<'a>(
    registry: &Registry,
    name: &str,
    help: &str,
    label: Option<&str>,
    samples: impl IntoIterator<Item = (&'a str, f64)>,
) -> prometheus::Result<()> {
    let (options, values) = (Opts::new(format!("ebb_{name}"), help), |value: &'a str| {
        Vec::from_iter(label.map(|_| value))
    });
    if name.ends_with("_total") {
        let family = CounterVec::new(options, label.as_slice())?;
        samples.into_iter().for_each(|(value, amount)| {
            family.with_label_values(&values(value)).inc_by(amount.max(0.0))
        });
        registry.register(Box::new(family))
    } else {
        let family = GaugeVec::new(options, label.as_slice())?;
        samples
            .into_iter()
            .for_each(|(value, amount)| family.with_label_values(&values(value)).set(amount));
        registry.register(Box::new(family))
    }
}

fn gather(driver: &Driver, now: Time) -> prometheus::Result<String> {
    let (registry, status, savings) =
        (&Registry::new(), views::status(driver, now), &driver.savings);
    let single = |name, help, value: f64| add(registry, name, help, None, [("", value)]);
    let hosts: Vec<_> =
        driver.manager.cluster().members().map(|host| views::host(driver, host)).collect();
    let marked = |mark: &'static str| {
        (mark, hosts.iter().filter(|host| host.marks.iter().any(|own| own == mark)).count() as f64)
    };

    let states = [
        ("awake", status.hosts_awake),
        ("booting", status.hosts_booting),
        ("asleep", status.hosts_asleep),
        ("unreachable", status.hosts_unreachable),
    ];
    add(
        registry,
        "hosts",
        "Hosts in each state.",
        Some("state"),
        states.map(|(state, count)| (state, count.into())),
    )?;
    add(
        registry,
        "hosts_marked",
        "Hosts with each mark.",
        Some("mark"),
        ["cordoned", "draining", "quarantined", "stale"].map(marked),
    )?;
    add(
        registry,
        "host_cpu_ratio",
        "Each host's CPU demand over its capacity.",
        Some("host"),
        hosts.iter().map(|host| (&*host.name, host.cpu_pct / 100.0)),
    )?;
    add(
        registry,
        "host_memory_ratio",
        "How full each host's memory is.",
        Some("host"),
        hosts.iter().map(|host| (&*host.name, host.memory_pct / 100.0)),
    )?;
    single("vms", "VMs that the manager knows.", status.vms.into())?;
    single("vms_waiting", "VMs that have no host.", status.vms_waiting.into())?;
    single("migrations_in_flight", "Migrations under way.", status.migrations_in_flight.into())?;
    single("paused", "1 while the manager is paused.", status.paused.into())?;
    single(
        "beyond_fleet",
        "1 while demand is past what all hosts could serve.",
        status.beyond_fleet.into(),
    )?;
    single("warnings", "How many warnings `ebb status` shows.", status.warnings.len() as f64)?;
    let energy = |amounts: &crate::savings::Amounts, factor: f64| {
        [
            ("baseline", amounts.baseline_kwh),
            ("modelled", amounts.modelled_kwh),
            ("metered", amounts.metered_kwh),
        ]
        .map(|(basis, kwh)| (basis, kwh * factor))
    };
    add(
        registry,
        "power_watts",
        "Modelled with every host awake, modelled as it is, and as far as BMCs meter it.",
        Some("basis"),
        energy(&savings.now, 1000.0),
    )?;
    add(
        registry,
        "energy_joules_total",
        "The same, over time.",
        Some("basis"),
        energy(&savings.since_start, JOULES_PER_KWH),
    )?;
    single(
        "host_busy_seconds_total",
        "Host time with a running VM.",
        savings.since_start.hours_with_vms * 3600.0,
    )?;
    single(
        "host_overloaded_seconds_total",
        "Host time with CPU or bandwidth saturated.",
        savings.since_start.overloaded_hours * 3600.0,
    )?;
    add(
        registry,
        "overload_budget_ratio",
        "The share of host time that the policy lets be overloaded.",
        None,
        driver.manager.risk().map(|risk| ("", risk)),
    )?;
    TextEncoder::new().encode_to_string(&registry.gather())
}

pub(super) fn render(driver: &Driver, now: Time) -> Result<String, Status> {
    gather(driver, now).map_err(|error| Status::internal(error.to_string()))
}
