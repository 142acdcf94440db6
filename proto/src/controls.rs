//! The values that only real hosts and operators' controls need.

use ebb_core::message::Trial;
use ebb_core::{Condition, RealHost, RealVm, Restraints, Utilisation, VmId};

use crate::v1;
use crate::values::{Malformed, Wire, finite};

/// Text from another machine ends up in logs and on terminals.
pub(crate) fn printable(text: &str) -> String {
    text.chars().take(500).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

fn all_printable(texts: &[String]) -> Vec<String> {
    texts.iter().map(|text| printable(text)).collect()
}

impl Wire for RealHost {
    type Form = v1::RealHost;

    fn encode(&self) -> v1::RealHost {
        let Self { hostname, offers, default_curve } = self.clone();
        v1::RealHost { hostname, offers, default_curve }
    }

    fn decode(form: v1::RealHost) -> Result<Self, Malformed> {
        Ok(Self {
            hostname: form.hostname,
            offers: all_printable(&form.offers),
            default_curve: form.default_curve,
        })
    }
}

impl Wire for RealVm {
    type Form = v1::RealVm;

    fn encode(&self) -> v1::RealVm {
        let Self { needs, anchor, autostart } = self.clone();
        v1::RealVm { needs, anchor, autostart }
    }

    fn decode(form: v1::RealVm) -> Result<Self, Malformed> {
        Ok(Self {
            needs: all_printable(&form.needs),
            anchor: form.anchor.as_deref().map(printable),
            autostart: form.autostart,
        })
    }
}

impl Wire for Condition {
    type Form = v1::Condition;

    fn encode(&self) -> v1::Condition {
        v1::Condition {
            blockers: self.blockers.clone(),
            package_watts: self.package_power.encode(),
        }
    }

    fn decode(form: v1::Condition) -> Result<Self, Malformed> {
        Ok(Self {
            blockers: all_printable(&form.blockers),
            package_power: Wire::decode(form.package_watts)?,
        })
    }
}

impl Wire for Restraints {
    type Form = v1::Restraints;

    fn encode(&self) -> v1::Restraints {
        let [pinned, grouped] =
            [&self.pinned, &self.grouped].map(|vms| vms.iter().map(VmId::encode).collect());
        v1::Restraints { pinned, grouped }
    }

    fn decode(form: v1::Restraints) -> Result<Self, Malformed> {
        let [pinned, grouped] =
            [form.pinned, form.grouped].map(|vms| vms.into_iter().map(VmId).collect());
        Ok(Self { pinned, grouped })
    }
}

impl Wire for Trial {
    type Form = v1::Trial;

    fn encode(&self) -> v1::Trial {
        v1::Trial {
            vm: self.vm.encode(),
            utilisation: self.utilisation.0.into(),
            probability: self.probability,
            draw: self.draw,
        }
    }

    fn decode(form: v1::Trial) -> Result<Self, Malformed> {
        let utilisation = Utilisation(form.utilisation.try_into().map_err(|_| Malformed::Missing)?);
        Ok(Self {
            vm: form.vm.map(VmId),
            utilisation,
            probability: finite(form.probability)?,
            draw: form.draw,
        })
    }
}
