//! Hands the metrics to Prometheus: over HTTP, or in a file for node_exporter.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::inquirer::Inquirer;
use super::journal::Journal;
use super::metrics::{self, Totals};
use crate::{config, state};

const MOST_CLIENTS: usize = 16;
const CLIENT_DEADLINE: Duration = Duration::from_secs(5);
/// However often clients ask, the loop is asked no more often than this.
const PAGE_KEEPS_FOR: Duration = Duration::from_secs(1);
const BIND_AGAIN_AFTER: Duration = Duration::from_secs(5);
const WRITE_EVERY: Duration = Duration::from_secs(15);

struct Pages {
    inquirer: Inquirer,
    totals: Totals,
    journal: Journal,
    last: Mutex<Option<(Instant, String)>>,
}

pub struct Exporter {
    pages: Arc<Pages>,
    settings: config::Metrics,
    /// Dropping the set ends its tasks.
    tasks: JoinSet<()>,
}

impl Exporter {
    pub fn new(inquirer: Inquirer, totals: Totals, journal: Journal) -> Self {
        let pages = Arc::new(Pages { inquirer, totals, journal, last: Mutex::default() });
        Self { pages, settings: config::Metrics::default(), tasks: JoinSet::new() }
    }

    pub fn configure(&mut self, settings: &config::Metrics) {
        if std::mem::replace(&mut self.settings, settings.clone()) == *settings {
            return;
        }
        self.tasks = JoinSet::new();
        if let Some(address) = settings.listen {
            self.tasks.spawn(listen(address, self.pages.clone()));
        }
        if let Some(path) = settings.textfile.clone() {
            self.tasks.spawn(keep_written(self.pages.clone(), path));
        }
    }
}

impl Pages {
    async fn current(&self) -> Result<String> {
        let mut last = self.last.lock().await;
        if let Some((_, page)) = last.as_ref().filter(|(made, _)| made.elapsed() < PAGE_KEEPS_FOR) {
            return Ok(page.clone());
        }
        let page = metrics::render(&self.inquirer.status().await?, &self.totals)?;
        *last = Some((Instant::now(), page.clone()));
        Ok(page)
    }
}

/// Any job can take a port, and that must not keep the daemon from guarding.
async fn listen(address: SocketAddr, pages: Arc<Pages>) {
    for attempt in 0_u64.. {
        match TcpListener::bind(address).await {
            Ok(listener) => return accept(listener, pages).await,
            // The first attempt may have met the listener that this one replaces.
            Err(error) if attempt == 1 => {
                pages.journal.alarm(format!("cannot serve the metrics on {address} yet: {error}"));
            }
            Err(_) => {}
        }
        sleep(BIND_AGAIN_AFTER).await;
    }
}

async fn accept(listener: TcpListener, pages: Arc<Pages>) {
    let seats = Arc::new(Semaphore::new(MOST_CLIENTS));
    while let Ok(seat) = seats.clone().acquire_owned().await {
        if let Ok((stream, _)) = listener.accept().await {
            let pages = pages.clone();
            tokio::spawn(async move {
                let _ = timeout(CLIENT_DEADLINE, answer(stream, &pages)).await;
                drop(seat);
            });
        }
        // The loop shares this thread, and a flood of connections must not crowd it out.
        sleep(Duration::from_millis(10)).await;
    }
}

async fn answer(stream: TcpStream, pages: &Pages) -> hyper::Result<()> {
    let respond = service_fn(async |request| {
        let (status, body) = match request.uri().path() {
            "/metrics" => match pages.current().await {
                Ok(page) => (StatusCode::OK, page),
                Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")),
            },
            _ => (StatusCode::NOT_FOUND, "The metrics are at /metrics.\n".into()),
        };
        let mut response = Response::new(body);
        *response.status_mut() = status;
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static(prometheus::TEXT_FORMAT));
        Ok::<_, Infallible>(response)
    });
    let mut server = http1::Builder::new();
    server.keep_alive(false).max_buf_size(16 << 10);
    server.serve_connection(TokioIo::new(stream), respond).await
}

/// The bookkeeper does not write this, as it has to tell when the bookkeeper's disk is stuck.
async fn keep_written(pages: Arc<Pages>, path: PathBuf) {
    let mut was_written = true;
    loop {
        let write = async {
            let (page, path) = (pages.current().await?, path.clone());
            let write = move || state::replace(&path, page.as_bytes(), 0o644);
            anyhow::Ok(tokio::task::spawn_blocking(write).await??)
        };
        let outcome = write.await;
        if let (Err(error), true) = (&outcome, was_written) {
            pages
                .journal
                .alarm(format!("cannot write the metrics to {}: {error:#}", path.display()));
        }
        was_written = outcome.is_ok();
        sleep(WRITE_EVERY).await;
    }
}
