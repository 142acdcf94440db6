//! What Ebb would have saved on an operator's own history. It changes nothing.

mod backtest;
mod exporters;
mod hosts;
mod prometheus;
mod report;

pub use backtest::{Advice, Limit, Outcome, Tariff, backtest, replays_max};
pub use exporters::{Queries, Window, read_history};
pub use hosts::{Hardware, fleet_for, match_names};
pub use prometheus::{Prometheus, PrometheusError};
