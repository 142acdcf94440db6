//! Amounts as people write them, with their units. A bare number is refused as ambiguous.

use std::time::Duration;

use bytesize::ByteSize;
use ebb_core::{Mbps, Mib};

/// Reads `768GiB` or `512 MB`.
pub fn memory(text: &str) -> Result<Mib, String> {
    let has_unit = text.contains(char::is_alphabetic);
    let bytes = text.trim().parse::<ByteSize>().ok().filter(|_| has_unit);
    let bytes = bytes
        .ok_or_else(|| format!("`{text}` is not an amount of memory, such as 512MiB or 64GiB"))?;
    Ok(Mib(bytes.as_u64() as f64 / 1_048_576.0))
}

/// Reads `10Gbit/s` or `100 Mbps`.
pub fn bandwidth(text: &str) -> Result<Mbps, String> {
    let parse = || {
        // `GB/s` is bytes to some and bits to others.
        let lower = Some(text.trim().to_lowercase()).filter(|_| !text.trim().ends_with("B/s"))?;
        let amount =
            ["bit/s", "bps", "b/s", "bit"].iter().find_map(|unit| lower.strip_suffix(unit))?;
        let scaled = |(prefix, scale): (char, f64)| {
            Some(amount.strip_suffix(prefix)?.trim().parse::<f64>().ok()? * scale)
        };
        [('k', 1e-3), ('m', 1.0), ('g', 1e3), ('t', 1e6)].into_iter().find_map(scaled)
    };
    parse()
        .map(Mbps)
        .ok_or_else(|| format!("`{text}` is not a bandwidth, such as 100Mbit/s or 10Gbit/s"))
}

/// Reads `240s`, `30min` or `2h`.
pub fn duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(&text.trim().to_lowercase())
        .map_err(|_| format!("`{text}` is not a duration, such as 90s, 30min or 2h"))
}

/// The same, for serde's `deserialize_with`.
pub mod text {
    use serde::{Deserialize, Deserializer, de};

    use super::{Duration, Mbps, Mib};

    fn read<'de, D: Deserializer<'de>, T>(
        input: D,
        parse: fn(&str) -> Result<T, String>,
    ) -> Result<T, D::Error> {
        parse(&String::deserialize(input)?).map_err(de::Error::custom)
    }

    pub fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
        read(input, super::duration)
    }

    pub fn some_duration<'de, D: Deserializer<'de>>(
        input: D,
    ) -> Result<Option<Duration>, D::Error> {
        duration(input).map(Some)
    }

    pub fn some_memory<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Mib>, D::Error> {
        read(input, super::memory).map(Some)
    }

    pub fn some_bandwidth<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Mbps>, D::Error> {
        read(input, super::bandwidth).map(Some)
    }
}

/// A time in a TOML file, with or without quotes.
pub(crate) fn time_text(value: &toml::Value) -> String {
    match value {
        toml::Value::String(text) => text.clone(),
        toml::Value::Datetime(time) => time.to_string(),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_read_in_any_case_and_required() {
        assert_eq!(memory("2 gib"), Ok(Mib(2048.0)));
        assert_eq!(bandwidth("2.5 GBIT/S"), Ok(Mbps(2500.0)));
        assert_eq!(bandwidth("100Mbps"), Ok(Mbps(100.0)));
        assert_eq!(duration("2H"), Ok(Duration::from_secs(7200)));
        assert!(memory("4096").is_err() && bandwidth("1000").is_err() && duration("5").is_err());
        assert!(bandwidth("1GB/s").is_err());
    }
}
