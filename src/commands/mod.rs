pub mod agent;
pub mod client;
pub mod compare;
mod daemon;
pub mod demo;
pub mod experiment;
pub mod manager;
pub mod policies;
pub mod sim;
