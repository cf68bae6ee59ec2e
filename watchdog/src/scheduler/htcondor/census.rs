//! Asks each of the node's startds who runs where.

use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use futures_util::future::join_all;

use super::settings::Settings;
use super::{Outbox, slots, starters};
use crate::model::{Base, Census, Cgroup};

/// Fails only if no startd answers, so that one that is down leaves the others' jobs guarded.
pub async fn take(
    startds: &[Settings],
    base: &Base,
    cgroups: &[Cgroup],
    outbox: &Outbox,
) -> Result<Census> {
    let answers = join_all(startds.iter().map(|it| of_one(it, base, cgroups, outbox))).await;
    let (mut whole, mut failures) = (None::<Census>, Vec::new());
    for answer in answers {
        match (answer, &mut whole) {
            (Err(error), _) => failures.push(error),
            (Ok(first), None) => whole = Some(first),
            (Ok(further), Some(whole)) => {
                whole.claims.extend(further.claims);
                whole.slots.extend(further.slots);
                whole.has_echo &= further.has_echo;
            }
        }
    }
    let Some(whole) = whole else {
        return Err(failures.into_iter().next().context("there is no startd")?);
    };
    Ok(Census { gaps: failures.iter().map(|error| format!("{error:#}")).collect(), ..whole })
}

async fn of_one(
    startd: &Settings,
    base: &Base,
    cgroups: &[Cgroup],
    outbox: &Outbox,
) -> Result<Census> {
    startd.require_base(base)?;
    // Two startds use the same short slot names, but each clears out its own execute directories,
    // and so cannot share them.
    let scratches = starters::scratch_directories(&startd.execute_directories());
    let slots = slots::parse(&startd.slot_ads(slots::ATTRIBUTES).await?)?;
    Ok(Census {
        claims: slots.iter().filter_map(|slot| slot.claim(cgroups, &scratches)).collect(),
        slots: slots::provisions(&slots, |id| startd.execute_of(id)),
        has_echo: slots.iter().any(|slot| outbox.is_echo(slot.heartbeat())),
        // The startd writes the file as the user that it runs the relay as.
        service_user: Some(fs::metadata(&startd.startd_address_file)?.uid()),
        gaps: Vec::new(),
    })
}
