//! Drains the probes' two ring buffers: events for the loop, diagnostics for the log.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::AsRawFd;

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{MapData, RingBuf};
use aya_log::EbpfLogger;
use bytes::Buf;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tracing::trace;
use watchdog_ebpf::{Event, EventKind};

use super::object::take_map;
use crate::model::CgroupId;

/// Probes can fill the ring as fast as it is drained, and the loop has to get its turn.
const MOST_AT_ONCE: usize = 4096;

pub struct Events {
    ring: AsyncFd<RingBuf<MapData>>,
}

#[derive(Default)]
pub struct News {
    pub jobs_changed: bool,
    pub line_crossed: bool,
    pub oom_killed: BTreeSet<CgroupId>,
}

impl Events {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        let mut logger = readable(EbpfLogger::init(ebpf)?)?;
        tokio::spawn(async move {
            while let Ok(mut ready) = logger.readable_mut().await {
                ready.get_inner_mut().flush();
                ready.clear_ready();
            }
        });
        Ok(Self { ring: readable(take_map(ebpf, "EVENTS")?)? })
    }

    /// Waits for events.
    pub async fn drain(&mut self) -> Result<News> {
        let mut ready = self.ring.readable_mut().await?;
        let (news, is_empty) = read(ready.get_inner_mut())?;
        if is_empty {
            ready.clear_ready();
        }
        Ok(news)
    }

    /// Does not wait.
    pub fn drain_what_is_there(&mut self) -> Result<News> {
        Ok(read(self.ring.get_mut())?.0)
    }
}

/// Also returns whether the ring is now empty.
fn read(ring: &mut RingBuf<MapData>) -> Result<(News, bool)> {
    let mut news = News::default();
    for _ in 0..MOST_AT_ONCE {
        let Some(record) = ring.next() else { return Ok((news, true)) };
        let event = decode(&record)?;
        trace!(?event);
        match event.kind {
            EventKind::ENROLLED | EventKind::REMOVED => news.jobs_changed = true,
            EventKind::OOM_KILLED => _ = news.oom_killed.insert(CgroupId(event.job)),
            _ => news.line_crossed = true,
        }
    }
    Ok((news, false))
}

fn readable<T: AsRawFd>(ring: T) -> Result<AsyncFd<T>> {
    // SAFETY: aya's rings own their descriptors, and nothing here swaps one for another.
    Ok(unsafe { AsyncFd::register_with_interest(ring, Interest::READABLE) }
        .map_err(io::Error::from)?)
}

fn decode(mut record: &[u8]) -> Result<Event> {
    Ok(Event { kind: EventKind(record.try_get_u64_ne()?), job: record.try_get_u64_ne()? })
}
