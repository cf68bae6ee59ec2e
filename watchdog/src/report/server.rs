//! The daemon's end of the control socket, which is for root and the scheduler's user only.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::{SinkExt, StreamExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tokio_util::codec::{Framed, LinesCodec};
use tracing::{debug, warn};

use super::explanation::{Explanation, Item};
use super::inquirer::Inquirer;
use super::journal::Journal;
use super::journal_files::JournalFiles;
use super::protocol::{Reply, Request, socket_path};
use super::saved_explanations;
use crate::measure::job_memory;
use crate::model::Cgroup;
use crate::scheduler::Bulletins;

const MOST_CLIENTS: usize = 64;
const LONGEST_REQUEST: usize = 1024;
const READ_DEADLINE: Duration = Duration::from_secs(4);
const REQUEST_DEADLINE: Duration = Duration::from_secs(5);

type Client = Framed<UnixStream, LinesCodec>;

#[derive(Clone)]
pub struct Server {
    pub inquirer: Inquirer,
    pub journal: Journal,
    pub bulletins: Bulletins,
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
                send(&mut client, Reply::Status(Box::new(self.inquirer.status().await?))).await
            }
            Request::Events { follow } => self.send_events(client, follow).await,
            Request::Disarm(disarmament) => {
                ensure!(user == 0, "only root may disarm");
                self.inquirer.disarm(disarmament).await?;
                send(&mut client, Reply::End).await
            }
            Request::Explain(job) => {
                let running = self.inquirer.explain_running(job.clone()).await?;
                let all = spawn_blocking(move || {
                    let running = running.into_iter().map(with_its_processes);
                    running.chain(saved_explanations::of_job(job.as_str())).collect()
                });
                send(&mut client, Reply::Explanations(all.await?)).await
            }
            Request::Bulletins => self.send_bulletins(client).await,
        }
    }

    async fn send_events(self, mut client: Client, follow: bool) -> Result<()> {
        let (recent, mut next) = (self.journal.since(0), self.journal.next());
        let stored = spawn_blocking(|| JournalFiles::default().read());
        // A disk that is broken or stuck must not hide the recent entries.
        let stored = timeout(READ_DEADLINE, stored).await.ok().and_then(|it| it.ok()?.ok());
        let mut entries = stored.unwrap_or_default();
        let first_recent = recent.first().map_or(next, |entry| entry.sequence);
        entries.retain(|entry| entry.sequence < first_recent);
        entries.extend(recent);
        loop {
            for entry in entries {
                next = next.max(entry.sequence + 1);
                send(&mut client, Reply::Event(Box::new(entry))).await?;
            }
            if !follow {
                return send(&mut client, Reply::End).await;
            }
            entries = tokio::select! {
                new = self.journal.wait_for(next) => new,
                _ = client.next() => return Ok(()),
            }
        }
    }

    async fn send_bulletins(&self, mut client: Client) -> Result<()> {
        let mut bulletins = (self.bulletins)();
        loop {
            let bulletin = tokio::select! {
                bulletin = bulletins.next() => bulletin.context("there are no bulletins")?,
                _ = client.next() => return Ok(()),
            };
            send(&mut client, Reply::Bulletin(bulletin)).await?;
        }
    }
}

async fn send(client: &mut Client, reply: Reply) -> Result<()> {
    Ok(client.send(serde_json::to_string(&reply)?).await?)
}

fn with_its_processes((explanation, cgroups): (Explanation, Vec<Cgroup>)) -> Explanation {
    let largest_processes = Item::list(&job_memory::largest_processes_in(&cgroups));
    Explanation { largest_processes, ..explanation }
}
