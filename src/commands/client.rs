//! Commands that call a running manager's public API.

use ebb_proto::v1;
use serde_json::json;

use super::connection::Connection;

use crate::output;

#[derive(clap::Args)]
pub struct Named {
    /// Its name
    name: String,
    #[command(flatten)]
    connection: Connection,
}

pub fn stop(args: &Named) -> anyhow::Result<()> {
    args.connection
        .call(async |mut client| client.stop(v1::StopRequest { name: args.name.clone() }).await)?;
    if args.connection.json {
        return output::print_json(&json!({ "name": args.name, "state": "stopping" }));
    }
    output::print(format_args!("{} is stopping", args.name))
}

pub fn status(connection: &Connection) -> anyhow::Result<()> {
    let status = connection
        .call(async |mut client| client.get_status(v1::GetStatusRequest {}).await)?
        .into_inner();
    if connection.json {
        return output::print_json(&status);
    }
    let v1::Status {
        policy,
        hosts,
        hosts_awake,
        hosts_booting,
        hosts_asleep,
        hosts_unreachable,
        ..
    } = &status;
    let v1::Status { vms, vms_waiting, migrations_in_flight, modelled_watts, .. } = &status;
    output::print(format_args!(
        "Policy  {policy}\n\
         Mode    {}{}\n\
         Hosts   {hosts}: {hosts_awake} awake, {hosts_booting} booting, {hosts_asleep} asleep, {hosts_unreachable} unreachable\n\
         VMs     {vms}: {vms_waiting} waiting, {migrations_in_flight} migrating\n\
         Power   {modelled_watts:.0} W, modelled{}",
        status.mode,
        if status.paused { ", paused" } else { "" },
        if status.beyond_fleet { "\nDemand is beyond the whole fleet." } else { "" }
    ))?;
    status.warnings.iter().try_for_each(|warning| output::print(format_args!("Warning: {warning}")))
}

pub fn hosts(connection: &Connection) -> anyhow::Result<()> {
    let hosts = connection.hosts()?;
    if connection.json {
        return output::print_json(&json!({ "hosts": hosts }));
    }
    let rows = hosts.into_iter().map(|host| {
        let figures = [host.vms.into(), host.cpu_pct, host.memory_pct, host.network_pct]
            .map(|figure| format!("{figure:.0}"));
        let modelled = format!(
            "{:.0}{}",
            host.modelled_watts,
            if host.default_curve { " (default curve)" } else { "" }
        );
        let metered =
            host.metered_watts.map_or("-".into(), |watts| format!("{watts:.0} ({})", host.meter));
        [
            host.name,
            [host.site, host.rack].join("/").trim_matches('/').into(),
            host.state,
            host.marks.join(","),
        ]
        .into_iter()
        .chain(figures)
        .chain([modelled, metered])
        .collect()
    });
    output::print(output::table(
        &[
            "HOST",
            "SITE/RACK",
            "STATE",
            "MARKS",
            "VMS",
            "CPU %",
            "RAM %",
            "NET %",
            "MODELLED W",
            "METERED W",
        ],
        rows,
        4,
    ))
}

pub fn recommendations(connection: &Connection) -> anyhow::Result<()> {
    let list = connection.call(async |mut client| {
        client.list_recommendations(v1::ListRecommendationsRequest {}).await
    })?;
    let list = list.into_inner().recommendations;
    match () {
        () if connection.json => output::print_json(&json!({ "recommendations": list })),
        () if list.is_empty() => output::print(
            "There are no recommendations. `ebb explain HOST` says why a host stays as it is.",
        ),
        () => {
            let rows = list
                .into_iter()
                .map(|advice| vec![advice.id.to_string(), advice.host, advice.action]);
            output::print(output::table(&["ID", "HOST", "ACTION"], rows, usize::MAX))
        }
    }
}

pub fn explain(args: &Named) -> anyhow::Result<()> {
    let explanation = args.connection.explain(&args.name)?;
    if args.connection.json {
        return output::print_json(&explanation);
    }
    explanation.now.iter().try_for_each(output::print)?;
    for (title, lines) in [("Latest trials", explanation.trials), ("History", explanation.history)]
    {
        if !lines.is_empty() {
            output::print(format_args!("\n{title}\n  {}", lines.join("\n  ")))?;
        }
    }
    Ok(())
}

pub fn vms(connection: &Connection) -> anyhow::Result<()> {
    let vms = connection.call(async |mut client| {
        ebb_proto::rows(client.list_vms(v1::ListVmsRequest {}).await?, |page| page.vms).await
    })?;
    if connection.json {
        return output::print_json(&json!({ "vms": vms }));
    }
    let rows = vms.into_iter().map(|vm| {
        let place = if vm.target.is_empty() {
            vm.host + &vm.reason
        } else {
            format!("{} -> {}", vm.host, vm.target)
        };
        let figures = [vm.cache_score.into(), vm.cores.into(), vm.memory_mib, vm.cpu_demand_mhz];
        [vm.name, vm.state, place, vm.job, vm.class]
            .into_iter()
            .chain(figures.map(|figure| format!("{figure:.0}")))
            .collect()
    });
    output::print(output::table(
        &["VM", "STATE", "HOST OR REASON", "JOB", "CLASS", "SCORE", "CORES", "MiB", "DEMAND MHz"],
        rows,
        5,
    ))
}
