//! What the daemon tells others: its status, events and metrics, and verdicts for the relay.

pub mod client;
pub mod explanation;
pub mod exporter;
pub mod journal;
pub mod journal_files;
pub mod journal_writer;
pub mod metrics;
pub mod server;
pub mod status;
pub mod tally;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use crate::disarmament::Disarmament;
use crate::model::{Entry, Text};
use crate::scheduler::htcondor::Bulletin;
use crate::state::RUN_DIRECTORY;
use explanation::Explanation;
use status::Status;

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
    Bulletin(Box<Bulletin>),
    End,
}

/// What only the loop can answer.
pub enum Question {
    Status(oneshot::Sender<Status>),
    Explain(Text, oneshot::Sender<Vec<Explanation>>),
    /// Answered once the jobs are resumed.
    Disarm(Option<Disarmament>, oneshot::Sender<()>),
}

#[derive(Clone)]
pub struct Inquirer(pub mpsc::Sender<Question>);

impl Inquirer {
    async fn ask<T>(&self, question: impl FnOnce(oneshot::Sender<T>) -> Question) -> Result<T> {
        let (answer, answered) = oneshot::channel();
        self.0.send(question(answer)).await.ok().context("the daemon is stopping")?;
        Ok(answered.await?)
    }

    pub async fn status(&self) -> Result<Status> {
        self.ask(Question::Status).await
    }

    pub async fn explain_running(&self, job: Text) -> Result<Vec<Explanation>> {
        self.ask(|answer| Question::Explain(job, answer)).await
    }

    pub async fn disarm(&self, disarmament: Option<Disarmament>) -> Result<()> {
        self.ask(|answer| Question::Disarm(disarmament, answer)).await
    }
}
