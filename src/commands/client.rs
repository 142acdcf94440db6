//! Commands that call a running manager's public API.

use std::time::Duration;

use anyhow::anyhow;
use ebb_core::Mib;
use ebb_proto::v1;
use ebb_proto::v1::cluster_client::ClusterClient;
use ebb_sim::quantity;
use serde_json::json;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use crate::args::positive;
use crate::exit::BadInput;
use crate::output;

const CALL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Address {
    /// Where the manager listens
    #[arg(long, env = "EBB_MANAGER", default_value = ebb_proto::DEFAULT_ADDRESS, value_name = "ADDRESS")]
    manager: String,
}

impl Address {
    pub fn endpoint(&self) -> Result<Endpoint, BadInput> {
        ebb_agent::endpoint(&self.manager).map_err(|_| {
            BadInput(format!(
                "`{}` is not an address, such as {}",
                self.manager,
                ebb_proto::DEFAULT_ADDRESS
            ))
        })
    }
}

#[derive(clap::Args)]
pub struct Connection {
    #[command(flatten)]
    address: Address,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Connection {
    #[tokio::main(flavor = "current_thread")]
    async fn call<T>(
        &self,
        call: impl AsyncFnOnce(ClusterClient<Channel>) -> Result<T, Status>,
    ) -> anyhow::Result<T> {
        let channel = self.address.endpoint()?.timeout(CALL_TIMEOUT).connect().await;
        let channel = channel.map_err(|_| {
            anyhow!(
                "no manager answers at {}; start one with `ebb manager`, or pass --manager",
                self.address.manager
            )
        })?;
        call(ClusterClient::new(channel)).await.map_err(|status| match status.code() {
            Code::InvalidArgument | Code::AlreadyExists | Code::NotFound => {
                BadInput(status.message().into()).into()
            }
            _ => anyhow!(
                "the manager at {} failed the call: {}",
                self.address.manager,
                status.message()
            ),
        })
    }
}

#[derive(clap::Args)]
pub struct Place {
    /// The VM's name. Placing it again changes nothing
    name: String,
    #[arg(long, default_value_t = 1, value_name = "N")]
    cores: u32,
    /// The speed of each core
    #[arg(long, default_value_t = 2000.0, value_parser = positive, value_name = "MHZ")]
    core_mhz: f64,
    #[arg(long, default_value = "1GiB", value_parser = quantity::memory, value_name = "SIZE")]
    memory: Mib,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct Stop {
    /// The VM's name
    name: String,
    #[command(flatten)]
    connection: Connection,
}

pub fn place(args: &Place) -> anyhow::Result<()> {
    let request = v1::PlaceRequest {
        name: args.name.clone(),
        cores: args.cores,
        cpu_mhz: args.core_mhz * f64::from(args.cores),
        memory_mib: args.memory.0,
    };
    let vm = args.connection.call(async |mut client| client.place(request).await)?.into_inner();
    match () {
        () if args.connection.json => output::print_json(&vm),
        () if !vm.reason.is_empty() => {
            output::print(format_args!("{} is waiting: {}", vm.name, vm.reason))
        }
        () if !vm.host.is_empty() => {
            output::print(format_args!("{} is {} on {}", vm.name, vm.state, vm.host))
        }
        () => output::print(format_args!("{} is {}", vm.name, vm.state)),
    }
}

pub fn stop(args: &Stop) -> anyhow::Result<()> {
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
         Hosts   {hosts}: {hosts_awake} awake, {hosts_booting} booting, {hosts_asleep} asleep, {hosts_unreachable} unreachable\n\
         VMs     {vms}: {vms_waiting} waiting, {migrations_in_flight} migrating\n\
         Power   {modelled_watts:.0} W, modelled{}",
        if status.beyond_fleet { "\nDemand is beyond the whole fleet." } else { "" }
    ))
}

pub fn hosts(connection: &Connection) -> anyhow::Result<()> {
    let hosts = connection.call(async |mut client| {
        ebb_proto::rows(client.list_hosts(v1::ListHostsRequest {}).await?, |page| page.hosts).await
    })?;
    if connection.json {
        return output::print_json(&json!({ "hosts": hosts }));
    }
    let rows = hosts.into_iter().map(|host| {
        let figures =
            [host.vms.into(), host.cpu_pct, host.memory_pct, host.network_pct, host.modelled_watts];
        [host.name, host.state]
            .into_iter()
            .chain(figures.map(|figure| format!("{figure:.0}")))
            .collect()
    });
    output::print(output::table(
        &["HOST", "STATE", "VMS", "CPU %", "RAM %", "NET %", "MODELLED W"],
        rows,
        2,
    ))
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
        let figures = [vm.cores.into(), vm.memory_mib, vm.cpu_demand_mhz];
        [vm.name, vm.state, place]
            .into_iter()
            .chain(figures.map(|figure| format!("{figure:.0}")))
            .collect()
    });
    output::print(output::table(
        &["VM", "STATE", "HOST OR REASON", "CORES", "MiB", "DEMAND MHz"],
        rows,
        3,
    ))
}
