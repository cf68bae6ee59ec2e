//! What the daemon tells others: its status, its events, and verdicts for the relay.

pub mod client;
pub mod journal;
pub mod server;
pub mod status;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::scheduler::Order;

pub fn socket_path() -> PathBuf {
    Path::new(crate::RUN_DIRECTORY).join("control.sock")
}

/// A client sends one, as a line of JSON.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Status,
    Events { follow: bool },
    Orders,
}

/// The daemon answers with one or more, a line each.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Status(Box<status::Status>),
    Event(Box<journal::Entry>),
    Orders(Vec<Order>),
    End,
}
