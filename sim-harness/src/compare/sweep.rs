//! Specs that stand for several: `selector=mmt/mc` lists values, and `threshold=0.5..0.9+0.1`
//! steps through them.

use ebb_core::policy::parse_number;
use itertools::Itertools;

const POLICIES_MAX: usize = 10_000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SweepError {
    #[error("`{0}` is not a range; write FIRST..LAST+STEP, such as 0.5..0.9+0.1")]
    Range(String),
    #[error("`{0}` stands for more than {POLICIES_MAX} policies")]
    TooMany(String),
}

/// Every combination of the values in a spec.
pub fn expand(spec: &str) -> Result<Vec<String>, SweepError> {
    let Some((name, settings)) = spec.split_once(':') else { return Ok(vec![spec.into()]) };
    let mut axes = Vec::new();
    for setting in settings.split(',') {
        let (key, values) = setting.split_at(setting.find('=').map_or(0, |equals| equals + 1));
        let values: Vec<_> = values
            .split(['/', '|'])
            .map(values_of)
            .flatten_ok()
            .take(POLICIES_MAX + 1)
            .try_collect()?;
        axes.push(values.into_iter().map(|value| format!("{key}{value}")).collect_vec());
    }
    let specs = axes
        .into_iter()
        .multi_cartesian_product()
        .map(|settings| format!("{name}:{}", settings.join(",")));
    let specs = specs.take(POLICIES_MAX + 1).collect_vec();
    if specs.len() > POLICIES_MAX { Err(SweepError::TooMany(spec.into())) } else { Ok(specs) }
}

fn values_of(text: &str) -> Result<Vec<String>, SweepError> {
    let Some((first, rest)) = text.split_once("..") else { return Ok(vec![text.into()]) };
    let range = || {
        let (last, step) = rest.split_once('+')?;
        let [first, last, step] = [parse_number(first)?, parse_number(last)?, parse_number(step)?];
        let steps =
            (first <= last && step > 0.0).then(|| ((last - first) / step + 1e-9) as usize)?;
        // Rounding keeps 0.1 + 0.2 from printing as 0.30000000000000004.
        let value = |index| (((first + step * index as f64) * 1e9).round() / 1e9).to_string();
        Some((0..=steps.min(POLICIES_MAX)).map(value).collect())
    };
    range().ok_or_else(|| SweepError::Range(text.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_and_ranges_multiply_out() {
        let specs = expand("p:a=x/y,b=0.1..0.3+0.1,c=1%").unwrap();
        assert_eq!(
            (specs.len(), &*specs[0], &*specs[5]),
            (6, "p:a=x,b=0.1,c=1%", "p:a=y,b=0.3,c=1%")
        );
        assert_eq!(expand("p").unwrap(), ["p"]);
    }

    #[test]
    fn a_range_without_a_step_or_without_an_end_is_refused() {
        assert_eq!(expand("p:a=1..3"), Err(SweepError::Range("1..3".into())));
        assert!(matches!(expand("p:a=0..1+1e-15"), Err(SweepError::TooMany(_))));
    }
}
