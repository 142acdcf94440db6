//! Ebb in virtual time.
//!
//! [`Cluster`] runs the real manager and one real agent per host, in a simulated world where only
//! the network, the hypervisors and the power switches are made up. [`simulate`] runs one to the
//! end of its trace.
//!
//! ```
//! use ebb_core::policy::Registry;
//! use ebb_sim::{Fleet, Generator, Scenario, Settings, simulate};
//!
//! let trace = Generator { vms: 200, ..Generator::default() }.generate();
//! let fleet = Fleet::of_default_servers(20);
//! let policy = Registry::default().choose("ecocloud")?;
//! let scenario = Scenario::new(&trace, &fleet, &policy, Settings::default())?;
//! let results = simulate(&scenario)?.results;
//! assert!(results.mean_awake_hosts < 20.0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod case;
pub mod chaos;
pub mod cloudsim;
mod cluster;
pub mod compare;
mod events;
pub mod experiment;
mod fleet;
mod input;
mod limits;
pub mod page;
pub mod quantity;
mod results;
mod scenario;
mod sites;
mod tenants;
pub mod trace;
pub mod world;

pub use case::{Case, CaseError, Contender, Model, Record};
pub use cluster::{Cluster, Link, simulate};
pub use events::{Event, EventKind, spreadsheet_text, write_events};
pub use fleet::Fleet;
pub use input::{InputError, read_toml, with_text};
pub use limits::LimitsTable;
pub use results::{JobResults, Results, Run, Timeline};
pub use scenario::{Placement, Scenario, ScenarioError, Settings};
pub use sites::{SiteTable, read_sites};
pub use tenants::{BudgetTable, TenantTable, read_tenancy};
pub use trace::{Generator, Trace};
pub use world::Violation;
