//! The paper's model: eight sites, each with a processor whose power is β + αf³.

use crate::{Mhz, Watts};

#[derive(Clone, Copy, Debug)]
pub struct PublishedSite {
    pub name: &'static str,
    pub co2_kg_per_kwh: f64,
    pub dollars_per_kwh: f64,
    /// β. The paper's headings have it and α the wrong way round.
    pub static_power: Watts,
    /// α, in W / GHz³.
    pub dynamic_power: f64,
    pub fastest: Mhz,
}

const fn site(
    name: &'static str,
    co2_kg_per_kwh: f64,
    dollars_per_kwh: f64,
    beta: f64,
    dynamic_power: f64,
    fastest: f64,
) -> PublishedSite {
    PublishedSite {
        name,
        co2_kg_per_kwh,
        dollars_per_kwh,
        static_power: Watts(beta),
        dynamic_power,
        fastest: Mhz(fastest),
    }
}

pub const SITES: [PublishedSite; 8] = [
    site("New York", 0.389, 0.15, 65.0, 7.5, 1800.0),
    site("Pennsylvania", 0.574, 0.09, 75.0, 5.0, 1800.0),
    site("California", 0.275, 0.13, 60.0, 60.0, 2400.0),
    site("Ohio", 0.817, 0.09, 75.0, 5.2, 2400.0),
    site("North Carolina", 0.563, 0.07, 90.0, 4.5, 3000.0),
    site("Texas", 0.664, 0.10, 105.0, 6.5, 3000.0),
    site("France", 0.083, 0.17, 90.0, 4.0, 3200.0),
    site("Australia", 0.924, 0.11, 105.0, 4.4, 3200.0),
];

impl PublishedSite {
    /// Of one busy processor.
    pub(crate) fn computing_power(&self, speed: Mhz) -> Watts {
        self.static_power + Watts(self.dynamic_power * (speed.0 / 1000.0).powi(3))
    }

    /// The kWh, dollars and kg of CO2 of one processor for an hour, with cooling of f / 6.
    pub fn hourly(&self, speed: Mhz) -> [f64; 3] {
        let kwh = self.computing_power(speed).0 * (1.0 + speed.0 / 6000.0) / 1000.0;
        [kwh, kwh * self.dollars_per_kwh, kwh * self.co2_kg_per_kwh]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl PublishedSite {
        /// Where a cycle takes the least energy.
        fn best_speed(&self) -> Mhz {
            Mhz(1000.0 * (self.static_power.0 / (2.0 * self.dynamic_power)).cbrt())
                .min(self.fastest)
        }
    }

    #[test]
    fn the_best_speeds_are_the_published_ones() {
        let published = [1.630324, 1.8, 0.793701, 1.93201, 2.154435, 2.00639, 2.240702, 2.285084];
        for (site, ghz) in SITES.iter().zip(published) {
            assert!((site.best_speed().0 / 1000.0 - ghz).abs() < 1e-6, "{}", site.name);
        }
    }

    #[test]
    fn ten_processor_hours_in_new_york_come_to_the_check_values() {
        let (site, speed) = (SITES[0], Mhz(1800.0));
        assert!((site.computing_power(speed).0 * 10.0 - 1087.4).abs() < 1e-9);
        for (hourly, expected) in site.hourly(speed).into_iter().zip([1.41362, 0.2120, 0.5499]) {
            assert!((hourly * 10.0 - expected).abs() < 5e-5, "{hourly}");
        }
    }
}
