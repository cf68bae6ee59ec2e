//! Takes verdicts to a startd that runs no relay, as when it is shutting down.
//!
//! The drop-in includes a file that only root can write, and the startd is told to read its
//! configuration anew. That is much more work for it than a record from the relay.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use tracing::{debug, info};

use super::orders::WrittenOrder;
use super::records::literal;
use super::site_policy::without_macros;
use super::{Outbox, daemons, settings};
use crate::state;

pub const ORDER_FILE: &str = "/run/condor-watchdog/orders.conf";
/// A relay that has only lost its connection is back before the first look.
const LOOK_EVERY: Duration = Duration::from_secs(2);

/// Runs for as long as the daemon does.
pub async fn keep_up(outbox: Outbox, further_configs: Vec<PathBuf>) {
    // The verdicts of an earlier daemon are posted again if they still stand.
    let _ = fs::remove_file(ORDER_FILE);
    let (mut pending, mut file) = (outbox.orders(), OrderFile::default());
    while !file.orders.is_empty() || pending.wait_for(|orders| !orders.is_empty()).await.is_ok() {
        tokio::time::sleep(LOOK_EVERY).await;
        // An order in the file outranks the relay's, so once it has one it must not fall behind.
        if !file.orders.is_empty() || outbox.lacks_a_relay() {
            let orders = pending.borrow().clone();
            if let Err(error) = file.deliver(orders, &further_configs).await {
                debug!("no verdict reaches the startd by its configuration: {error:#}");
            }
        }
    }
}

#[derive(Default)]
struct OrderFile {
    orders: Vec<WrittenOrder>,
    /// Those of them that the startds have been told to read.
    told: Vec<WrittenOrder>,
}

impl OrderFile {
    async fn deliver(
        &mut self,
        orders: Vec<WrittenOrder>,
        further_configs: &[PathBuf],
    ) -> Result<()> {
        if orders != self.orders {
            let text = String::from_iter(orders.iter().map(lines));
            state::replace(Path::new(ORDER_FILE), text.as_bytes(), 0o644)?;
            self.orders = orders;
        }
        if self.orders.iter().any(|order| !self.told.contains(order)) {
            tell_the_startds(further_configs).await?;
        }
        self.told.clone_from(&self.orders);
        Ok(())
    }
}

async fn tell_the_startds(further_configs: &[PathBuf]) -> Result<()> {
    let startds = settings::of_all_startds(further_configs).await?.found;
    ensure!(startds.iter().any(|it| it.reads_the_order_file), "its drop-in is too old for that");
    let told = daemons::reconfigure(&[daemons::STARTD], further_configs).await?;
    ensure!(!told.is_empty(), "it is down");
    info!("no relay is running, so the startd is reconfigured for a verdict");
    Ok(())
}

/// Each of the drop-in's macros gets this order's value for its job, and keeps its own for the rest.
fn lines(order: &WrittenOrder) -> String {
    let quoted = |text: &str| format!("\"{}\"", without_macros(&literal(text)));
    let (slot, run) = (quoted(&order.slot.0), quoted(&order.run));
    let is_it = format!("(MY.Name =?= {slot} && $(WATCHDOG_RUN) =?= {run})");
    let values = [
        ("WATCHDOG_HOLD", order.holds().to_string()),
        ("WATCHDOG_SOFT", order.is_soft.to_string()),
        ("WATCHDOG_REASON", quoted(&order.reason)),
        ("WATCHDOG_SUBCODE", order.subcode.to_string()),
    ];
    let choices =
        values.map(|(name, value)| format!("{name} = ifThenElse({is_it}, {value}, $({name}))\n"));
    format!("WATCHDOG_HIT = ($(WATCHDOG_HIT) || {is_it})\n{}", choices.concat())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::{Action, SlotName, Subject};

    proptest! {
        #![proptest_config(crate::seeded(256))]
        #[test]
        fn no_text_adds_a_line_ends_a_string_or_names_a_macro(text in "[a\"\\\\\n\r $()@=#]{0,30}") {
            let with = |text: &str| lines(&WrittenOrder {
                slot: SlotName(text.into()),
                run: text.into(),
                action: Action::Hold,
                reason: text.into(),
                subcode: 102,
                is_soft: false,
                subject: Subject::default(),
            });
            let marks = |file: String| ['\n', '\r', '"', '\\', '$'].map(|it| file.matches(it).count());
            prop_assert_eq!(marks(with(&text).replace("$(DOLLAR)", "")), marks(with("")));
        }
    }
}
