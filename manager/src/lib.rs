//! The tokio shell of the manager. It decides nothing: one task owns
//! [`ebb_core::manager::Manager`], and the gRPC handlers validate, convert and queue for it.

mod api;
mod driver;
mod links;
mod server;
mod views;

pub use server::{Config, Server, ServerError};
