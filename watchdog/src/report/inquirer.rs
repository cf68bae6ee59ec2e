//! Puts questions to the loop, which alone can answer them.

use anyhow::{Context, Result};
use tokio::sync::{mpsc, oneshot};

use super::explanation::Explanation;
use super::status::Status;
use crate::disarmament::Disarmament;
use crate::model::{Cgroup, Text};

pub enum Question {
    Status(oneshot::Sender<Status>),
    Explain(Text, oneshot::Sender<Vec<(Explanation, Vec<Cgroup>)>>),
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

    pub async fn explain_running(&self, job: Text) -> Result<Vec<(Explanation, Vec<Cgroup>)>> {
        self.ask(|answer| Question::Explain(job, answer)).await
    }

    pub async fn disarm(&self, disarmament: Option<Disarmament>) -> Result<()> {
        self.ask(|answer| Question::Disarm(disarmament, answer)).await
    }
}
