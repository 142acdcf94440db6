//! A scheduler driver for OpenNebula 7: a SCHEDULER_DRIVER_ACTION document in, a PLAN out.
//! docs/opennebula.md has the set-up.

mod board;
mod cloud;
mod groups;
mod optimize;
mod place;
mod plan;
mod xml;

use std::io::Read;

use ebb_core::policy::emls::Goal;
use roxmltree::Document;

pub use plan::Plan;
pub use xml::DriverError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    Place,
    /// With no id, that of the cluster in the document.
    Optimize {
        cluster: Option<i64>,
    },
}

/// `input` is XML, or base64 of it as oned sends.
pub fn schedule(task: Task, goal: Goal, input: impl Read) -> Result<Plan, DriverError> {
    let text = xml::read(input)?;
    // Each VM lists its allowed hosts. As `1,2` such a list is two nodes, and not hundreds.
    let compact = text.replace("</ID><ID>", ",");
    let document = Document::parse(&compact).map_err(|error| {
        DriverError::Malformed(Document::parse(&text).err().unwrap_or(error).to_string())
    })?;
    let cloud = cloud::Cloud::read(document.root_element(), goal)?;
    match task {
        Task::Place => Ok(place::plan(&cloud)),
        Task::Optimize { cluster } => {
            Ok(optimize::plan(&cloud, cluster.or(cloud.cluster).ok_or(DriverError::NoCluster)?))
        }
    }
}
