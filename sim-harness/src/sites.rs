//! The `[[sites]]` tables, which a fleet file and the manager's file share.

use std::path::{Path, PathBuf};

use ebb_core::{Name, Rate, Site};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::trace::rates;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(untagged, expecting = "a number, or the name of a CSV file")]
enum Figure {
    Constant(f64),
    Series(PathBuf),
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct SiteTable {
    name: String,
    co2_g_per_kwh: Option<Figure>,
    price_per_kwh: Option<Figure>,
    price_per_mwh: Option<Figure>,
}

type Points = Vec<(i64, f64)>;

fn load(
    figure: &Option<Figure>,
    factor: f64,
    wrong_unit: Option<&str>,
    folder: &Path,
) -> Result<Option<Points>, String> {
    let points = match figure {
        None => return Ok(None),
        Some(Figure::Constant(value)) if !value.is_finite() => {
            return Err("a rate must be a number".into());
        }
        Some(Figure::Constant(value)) => vec![(0, *value)],
        Some(Figure::Series(path)) => {
            rates::read(&folder.join(path), wrong_unit).map_err(|error| error.to_string())?
        }
    };
    Ok(Some(points.into_iter().map(|(time, value)| (time, value * factor)).collect()))
}

impl SiteTable {
    fn load(&self, folder: &Path) -> Result<(Name, [Option<Points>; 2]), String> {
        if self.price_per_kwh.is_some() && self.price_per_mwh.is_some() {
            return Err("give `price_per_kwh` or `price_per_mwh`, and not both".into());
        }
        let co2 = load(&self.co2_g_per_kwh, 1e-3, None, folder)?;
        if co2.iter().flatten().any(|&(_, value)| value < 0.0) {
            return Err("`co2_g_per_kwh` must not be negative".into());
        }
        let price = load(&self.price_per_kwh, 1.0, Some("mwh"), folder)?.or(load(
            &self.price_per_mwh,
            1e-3,
            Some("kwh"),
            folder,
        )?);
        Ok((Name::new(&self.name).map_err(|error| error.to_string())?, [co2, price]))
    }
}

/// The sites, and the Unix time in milliseconds at which the clock reads 0. Unless that is given, it
/// is when the latest of their series begins. Files are relative to `folder`.
pub fn read_sites(
    tables: &[SiteTable],
    folder: &Path,
    origin: Option<i64>,
) -> Result<(Vec<Site>, i64), String> {
    if let Some(name) = tables.iter().map(|table| &table.name).duplicates().next() {
        return Err(format!("the site `{name}` is listed twice"));
    }
    let loaded: Vec<_> = tables
        .iter()
        .map(|table| table.load(folder).map_err(|cause| format!("site `{}`: {cause}", table.name)))
        .try_collect()?;
    let firsts = loaded
        .iter()
        .flat_map(|(_, series)| series.iter().flatten())
        .filter_map(|points| Some(points.first()?.0));
    let origin = origin.or(firsts.max()).unwrap_or(0);
    let site = |(name, series): (Name, [Option<Points>; 2])| {
        let [co2, price] = series.map(|points| Rate::series(&points?, origin));
        Site { name, co2, price }
    };
    Ok((loaded.into_iter().map(site).collect(), origin))
}
