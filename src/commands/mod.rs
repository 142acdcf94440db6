pub mod agent;
pub mod client;
mod daemon;
pub mod demo;
pub mod manager;
pub mod sim;
