//! A command's end of the control socket.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::{SinkExt, StreamExt};
use tokio::net::UnixStream;
use tokio_util::codec::{Framed, LinesCodec};

use super::{Reply, Request, socket_path};

const ANSWER_DEADLINE: Duration = Duration::from_secs(5);

pub struct Client(Framed<UnixStream, LinesCodec>);

impl Client {
    pub async fn ask(request: Request) -> Result<Self> {
        let stream = match UnixStream::connect(socket_path()).await {
            Ok(stream) => stream,
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
                    bail!("the daemon is not running: start it with `condor-watchdog run`")
                }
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
        tokio::time::timeout(ANSWER_DEADLINE, self.wait()).await.ok().context(
            "the daemon does not answer: restart it, or resume its jobs with \
             `condor-watchdog release`",
        )?
    }
}
