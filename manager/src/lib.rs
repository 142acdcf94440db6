//! The tokio shell of the manager. It decides nothing: one task owns
//! [`ebb_core::manager::Manager`], and the gRPC handlers validate, convert and queue for it.

mod access;
mod api;
mod driver;
mod explain;
mod history;
mod journal;
mod links;
pub mod power;
mod savings;
mod server;
mod settings;
mod store;
mod switchboard;
mod views;
pub mod web;
mod windows;

pub use access::Access;
pub use server::{Config, Server, ServerError, run};
pub use settings::Site;
pub use store::{Location, StoreError, copy_store};
