//! `run`: starts the log, then the daemon.

use std::path::Path;
use std::{env, fmt, io};

use anyhow::Result;
use tracing::{Event, Level, Subscriber};
use tracing_appender::non_blocking::NonBlockingBuilder;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::config::Source;
use crate::daemon;

const MOST_LINES_WAITING: usize = 1024;

pub async fn serve(source: Source, record: Option<&Path>, verbose: bool) -> Result<()> {
    // A log that is stuck on a full disk drops lines, and never holds the loop up.
    let (writer, _flushes_at_exit) =
        NonBlockingBuilder::default().buffered_lines_limit(MOST_LINES_WAITING).finish(io::stderr());
    let log = tracing_subscriber::fmt::layer().with_target(false).with_writer(writer);
    let log = match env::var_os("JOURNAL_STREAM") {
        Some(_) => log.event_format(ForJournald).boxed(),
        None => log.boxed(),
    };
    let level = if verbose { Level::DEBUG } else { Level::INFO };
    // The loader would log every relocation.
    let levels = Targets::new().with_default(level).with_target("aya", Level::WARN);
    tracing_subscriber::registry().with(log).with(levels).init();
    daemon::run(source, record).await
}

/// journald adds the time itself, and takes the priority from the start of the line.
struct ForJournald;

impl<S, F> FormatEvent<S, F> for ForJournald
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    F: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, F>,
        mut line: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let priority = match *event.metadata().level() {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 6,
            _ => 7,
        };
        write!(line, "<{priority}>")?;
        context.format_fields(line.by_ref(), event)?;
        writeln!(line)
    }
}
