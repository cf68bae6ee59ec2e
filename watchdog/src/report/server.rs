//! The daemon's end of the control socket, which is for root and the condor user only.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::{SinkExt, StreamExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tokio_util::codec::{Framed, LinesCodec};
use tracing::{debug, warn};

use super::journal::Journal;
use super::status::Status;
use super::{Reply, Request, socket_path};
use crate::scheduler::htcondor::Outbox;

const MOST_CLIENTS: usize = 64;
const LONGEST_REQUEST: usize = 1024;
const REQUEST_DEADLINE: Duration = Duration::from_secs(5);
/// A startd that is reconfigured may forget the records that it has had.
const REPEAT_ORDERS_EVERY: Duration = Duration::from_secs(10);

type Client = Framed<UnixStream, LinesCodec>;

#[derive(Clone)]
pub struct Server {
    pub status: mpsc::Sender<oneshot::Sender<Status>>,
    pub journal: Journal,
    pub outbox: Outbox,
}

/// Lets `user` in beside root, in place of any earlier one.
pub fn admit(user: u32) {
    if let Err(error) = chown(socket_path(), Some(user), None) {
        warn!("cannot let user {user} use the control socket: {error}");
    }
}

impl Server {
    pub fn start(self) -> Result<()> {
        let path = socket_path();
        // Left by an earlier daemon, if it is there at all.
        let _ = fs::remove_file(&path);
        let listener = UnixListener::bind(&path).with_context(|| format!("opening {path:?}"))?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        tokio::spawn(self.accept(listener));
        Ok(())
    }

    async fn accept(self, listener: UnixListener) {
        let seats = Arc::new(Semaphore::new(MOST_CLIENTS));
        while let Ok(seat) = seats.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let server = self.clone();
            tokio::spawn(async move {
                if let Err(error) = server.serve(stream).await {
                    debug!("a control client left: {error:#}");
                }
                drop(seat);
            });
        }
    }

    async fn serve(self, stream: UnixStream) -> Result<()> {
        let user = stream.peer_cred()?.uid();
        ensure!(user == 0 || user == fs::metadata(socket_path())?.uid(), "user {user} is refused");
        let mut client = Framed::new(stream, LinesCodec::new_with_max_length(LONGEST_REQUEST));
        let request = timeout(REQUEST_DEADLINE, client.next()).await?.context("no request")??;
        match serde_json::from_str(&request)? {
            Request::Status => {
                let (answer, status) = oneshot::channel();
                self.status.send(answer).await?;
                send(&mut client, Reply::Status(Box::new(status.await?))).await
            }
            Request::Events { follow } => self.send_events(client, follow).await,
            Request::Orders => self.send_orders(client).await,
        }
    }

    async fn send_events(self, mut client: Client, follow: bool) -> Result<()> {
        let (mut journal, mut next) = (self.journal.subscribe(), 0);
        loop {
            let new: Vec<_> = {
                let entries = journal.borrow_and_update();
                entries.iter().filter(|entry| entry.sequence >= next).cloned().collect()
            };
            for entry in new {
                next = entry.sequence + 1;
                send(&mut client, Reply::Event(Box::new(entry))).await?;
            }
            if !follow {
                return send(&mut client, Reply::End).await;
            }
            tokio::select! {
                changed = journal.changed() => changed?,
                _ = client.next() => return Ok(()),
            }
        }
    }

    async fn send_orders(self, mut client: Client) -> Result<()> {
        let mut pending = self.outbox.subscribe();
        loop {
            let orders = pending.borrow_and_update().clone();
            let repeats = !orders.is_empty();
            send(&mut client, Reply::Orders(orders)).await?;
            tokio::select! {
                changed = pending.changed() => changed?,
                () = sleep(REPEAT_ORDERS_EVERY), if repeats => {}
                _ = client.next() => return Ok(()),
            }
        }
    }
}

async fn send(client: &mut Client, reply: Reply) -> Result<()> {
    Ok(client.send(serde_json::to_string(&reply)?).await?)
}
