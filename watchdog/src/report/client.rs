//! A command's end of the control socket.

use std::fmt;
use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::{SinkExt, StreamExt};
use tokio::net::UnixStream;
use tokio_util::codec::{Framed, LinesCodec};

use super::protocol::{Reply, Request, socket_path};
use super::status::Status;
use crate::model::TimedOut;

const ANSWER_DEADLINE: Duration = Duration::from_secs(5);

pub struct Client(Framed<UnixStream, LinesCodec>);

#[derive(Debug)]
pub struct NotRunning;

impl fmt::Display for NotRunning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            "the daemon is not running: start it with `systemctl start condor-watchdog` or \
             `condor-watchdog run`",
        )
    }
}

impl Client {
    /// Gives the first status that `is_awaited`, or else the one at the end of that time.
    pub async fn status_once(
        is_awaited: fn(&Status) -> bool,
        patience: Duration,
    ) -> Result<Status> {
        let start = std::time::Instant::now();
        loop {
            let status = Self::status().await?;
            if is_awaited(&status) || start.elapsed() >= patience {
                return Ok(status);
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    pub async fn status() -> Result<Status> {
        match Self::ask(Request::Status).await?.answer().await? {
            Reply::Status(status) => Ok(*status),
            _ => bail!("the daemon is of another version: restart it"),
        }
    }

    pub async fn ask(request: Request) -> Result<Self> {
        let stream = match UnixStream::connect(socket_path()).await {
            Ok(stream) => stream,
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => bail!(NotRunning),
                ErrorKind::PermissionDenied => {
                    bail!("only root and the condor user may ask the daemon: use sudo")
                }
                _ => return Err(error).context("cannot reach the daemon"),
            },
        };
        let mut lines = Framed::new(stream, LinesCodec::new());
        lines.send(serde_json::to_string(&request)?).await?;
        Ok(Self(lines))
    }

    pub async fn wait(&mut self) -> Result<Reply> {
        let line = self.0.next().await.context("the daemon has stopped")??;
        serde_json::from_str(&line).context("the daemon is of another version: restart it")
    }

    /// For a reply that is due at once.
    pub async fn answer(&mut self) -> Result<Reply> {
        let silence = "the daemon does not answer: restart it, or resume its jobs with \
                       `condor-watchdog release`";
        let reply = tokio::time::timeout(ANSWER_DEADLINE, self.wait()).await;
        reply.map_err(|_| TimedOut(silence.into()))?
    }
}
