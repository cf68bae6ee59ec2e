//! What the daemon tells others: its status, events, accounts and metrics.

pub mod accounts;
pub mod bookkeeper;
pub mod client;
pub mod describe;
pub mod explain;
pub mod explanation;
pub mod exporter;
pub mod grounds;
pub mod health;
pub mod inquirer;
pub mod journal;
pub mod journal_files;
pub mod ledger;
pub mod metrics;
pub mod protocol;
mod remedy;
pub mod saved_explanations;
pub mod saved_programs;
pub mod server;
pub mod status;
pub mod tally;
