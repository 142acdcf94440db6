use ebb_proto::v1;
use serde_json::{Value, json};

use super::connection::Connection;
use crate::output;

const DAYS_SHOWN: usize = 14;

fn saving(energy: &v1::Energy) -> (f64, f64) {
    let saved = energy.baseline_kwh - energy.modelled_kwh;
    (saved, if energy.baseline_kwh > 0.0 { 100.0 * saved / energy.baseline_kwh } else { 0.0 })
}

fn with_saving(energy: &v1::Energy) -> Value {
    let (mut object, (kwh, pct)) = (json!(energy), saving(energy));
    (object["saved_kwh"], object["saving_pct"], object["saving_basis"]) =
        (json!(kwh), json!(pct), json!("modelled"));
    object
}

pub fn run(connection: &Connection) -> anyhow::Result<()> {
    let v1::Savings { total, days } = connection
        .call(async |mut client| client.get_savings(v1::GetSavingsRequest {}).await)?
        .into_inner();
    let total = total.unwrap_or_default();
    if connection.json {
        return output::print_json(
            &json!({ "total": with_saving(&total), "days": days.iter().map(with_saving).collect::<Vec<_>>() }),
        );
    }
    let row = |energy: &v1::Energy| {
        let figures = [
            energy.hours,
            energy.baseline_kwh,
            energy.modelled_kwh,
            saving(energy).0,
            saving(energy).1,
        ]
        .map(|figure| format!("{figure:.2}"));
        let metered = if energy.metered_kwh > 0.0 {
            format!("{:.2}", energy.metered_kwh)
        } else {
            "-".into()
        };
        [energy.day.clone()].into_iter().chain(figures).chain([metered]).collect()
    };
    let rows = days[days.len().saturating_sub(DAYS_SHOWN)..].iter().chain([&total]).map(row);
    output::print(output::table(
        &[
            "",
            "HOURS",
            "ALL AWAKE kWh\n(modelled)",
            "USED kWh\n(modelled)",
            "SAVED kWh\n(modelled)",
            "SAVED %\n(modelled)",
            "USED kWh\n(metered)",
        ],
        rows,
        1,
    ))?;
    output::print(format_args!(
        "\nThe saving is net of {:.2} kWh of boots and {:.2} kWh of migrations, both modelled.",
        total.boot_kwh, total.migration_kwh
    ))?;
    if total.money_saved != 0.0 || total.co2_kg_saved != 0.0 {
        output::print(format_args!(
            "At the sites' rates it is worth {:.2}, and {:.1} kg of CO2.",
            total.money_saved, total.co2_kg_saved
        ))?;
    }
    match total.metered_kwh > 0.0 {
        true => output::print(format_args!(
            "BMCs metered {:.2} kWh where the model says {:.2}, which is {:.0}% of all that was used.",
            total.metered_kwh,
            total.modelled_where_metered_kwh,
            100.0 * total.modelled_where_metered_kwh / total.modelled_kwh
        )),
        false => output::print("No BMC reports watts, so nothing is metered."),
    }
}
