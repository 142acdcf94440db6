use ebb_proto::v1;

use super::connection::Connection;
use crate::output;

pub fn run(connection: &Connection) -> anyhow::Result<()> {
    let list = connection
        .call(async |mut client| client.list_tenants(v1::ListTenantsRequest {}).await)?
        .into_inner();
    match () {
        () if connection.json => output::print_json(&list),
        () if list.tenants.is_empty() => {
            output::print("There are no tenants. The manager's file lists them under [[tenants]].")
        }
        () => output::print(describe(&list)),
    }
}

pub fn describe(list: &v1::TenantList) -> String {
    let row = |tenant: &v1::TenantInfo| {
        let counts = [
            tenant.slots.into(),
            tenant.busy.into(),
            tenant.lent.into(),
            tenant.borrowed.into(),
            tenant.jobs_waiting,
            tenant.jobs_finished,
            tenant.evictions,
            tenant.pauses,
        ];
        let amounts = [
            (tenant.lent_slot_hours, 1),
            (tenant.borrowed_slot_hours, 1),
            (tenant.cost, 2),
            (tenant.mean_wait_s, 0),
            (tenant.p95_wait_s, 0),
        ];
        [tenant.name.clone()]
            .into_iter()
            .chain(counts.map(|count| count.to_string()))
            .chain(amounts.map(|(amount, decimals)| format!("{amount:.decimals$}")))
            .collect()
    };
    let headings = [
        "TENANT",
        "SLOTS",
        "BUSY",
        "LENT",
        "BORROWED",
        "WAITING",
        "DONE",
        "EVICTED",
        "PAUSED",
        "LENT h",
        "BORROWED h",
        "COST",
        "WAIT s",
        "P95 s",
    ];
    let mut lines = vec![output::table(&headings, list.tenants.iter().map(row), 1)];
    let slots: u32 = list.tenants.iter().map(|tenant| tenant.slots).sum();
    lines.extend(list.cost_cap.map(|cap| {
        format!(
            "Spent {:.2} of {cap:.2} in this period, and at most {:.2} in any.",
            list.period_spent, list.period_spent_max
        )
    }));
    lines.extend(
        (list.slots_allowed < slots
            && list.tenants.iter().any(|tenant| tenant.busy > 0 || tenant.jobs_waiting > 0))
        .then(|| format!("The cap lets {} of {slots} slots be busy.", list.slots_allowed)),
    );
    lines.extend((list.overrun > 0.0).then(|| {
        format!(
            "Overrun: ordinary work, which is never paused, has spent {:.2} past the cap.",
            list.overrun
        )
    }));
    lines.extend(list.deadline_missed.then(|| "The deadline was missed.".into()));
    lines.join("\n")
}
