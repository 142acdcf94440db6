//! The PLAN document.

use serde::Serialize;

use crate::cloud::Id;

#[derive(Clone, Debug, Serialize)]
#[serde(rename = "PLAN", rename_all = "UPPERCASE")]
pub struct Plan {
    /// The cluster's, or -1 for a placement.
    pub(crate) id: Id,
    pub(crate) action: Vec<Action>,
    /// Each VM that got no action, and why. oned shows it as the VM's SCHED_MESSAGE.
    #[serde(skip)]
    pub refusals: Vec<(Id, String)>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(into = "&'static str")]
#[derive(strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Operation {
    Deploy,
    Migrate,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) struct Action {
    pub vm_id: Id,
    pub operation: Operation,
    pub host_id: Id,
    pub ds_id: Id,
    pub nic: Vec<Nic>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) struct Nic {
    pub nic_id: Id,
    pub network_id: Id,
}

impl Plan {
    pub fn to_xml(&self) -> Result<String, quick_xml::SeError> {
        quick_xml::se::to_string(self)
    }
}
