//! What is said on the control socket.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::explanation::Explanation;
use super::status::Status;
use crate::disarmament::Disarmament;
use crate::model::{Entry, Text};
use crate::state::RUN_DIRECTORY;

pub fn socket_path() -> PathBuf {
    Path::new(RUN_DIRECTORY).join("control.sock")
}

/// A client sends one, as a line of JSON.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Status,
    Events {
        follow: bool,
    },
    /// `None` arms the daemon again.
    Disarm(Option<Disarmament>),
    Explain(Text),
    Bulletins,
}

/// The daemon answers with one or more, a line each.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Status(Box<Status>),
    Event(Box<Entry>),
    Explanations(Vec<Explanation>),
    /// Only the scheduler and its agent know what is in it.
    Bulletin(serde_json::Value),
    End,
}
