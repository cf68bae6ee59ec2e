//! Asks each of the node's startds who runs where.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use tokio::task::spawn_blocking;

use super::docker::Docker;
use super::settings::{self, Settings, Startds};
use super::starters::Starters;
use super::traces::Traces;
use super::{Outbox, lending, slots};
use crate::measure::cgroup::CgroupFiles;
use crate::measure::filesystem;
use crate::model::{Base, Bytes, Cap, Census, Cgroup, Claim, Survey, TimedOut};

/// All that may block is read in one go, before the question is put.
pub async fn survey(
    startds: &Startds,
    cgroups: Vec<Cgroup>,
    docker: Docker,
    starters: Starters,
    outbox: &Outbox,
) -> Result<Survey> {
    let site = settings::site(&startds.found)?;
    let all_execute = site.execute.clone();
    // Two startds use the same short slot names, but each clears out its own execute directories,
    // and so cannot share them.
    let execute_of_each = Vec::from_iter(startds.found.iter().map(Settings::execute_directories));
    let look = move || {
        let caps = cgroups.iter().filter_map(|cgroup| Some((cgroup.id, cap_of(cgroup)?)));
        (
            filesystem::execute_directories(&all_execute),
            starters.scratch_directories(execute_of_each.into_iter()),
            docker.containers_among(&cgroups),
            BTreeMap::from_iter(caps),
            cgroups,
        )
    };
    let (execute, scratches, containers, caps, cgroups) = spawn_blocking(look).await?;
    let traces = scratches.iter().map(|scratches| Traces::new(&cgroups, scratches, &containers));
    let census = of_all(startds, &site.base, traces.collect(), outbox).await.map(|census| {
        let cap = |it: &Claim| Some((it.slot.clone(), caps.get(it.cgroups.first()?)?.clone()));
        Census { caps: census.claims.iter().filter_map(cap).collect(), ..census }
    });
    Ok(Survey { site, execute, census })
}

/// Fails only if no startd answers, so that one that is down leaves the others' jobs guarded.
async fn of_all(
    startds: &Startds,
    base: &Base,
    traces: Vec<Traces<'_>>,
    outbox: &Outbox,
) -> Result<Census> {
    let ask = |(startd, traces)| of_one(startd, base, traces, outbox);
    let answers = join_all(startds.found.iter().zip(traces).map(ask)).await;
    let (mut whole, mut names, mut gaps) = (None::<Census>, BTreeSet::new(), startds.gaps.clone());
    let are_all_slow =
        answers.iter().all(|answer| answer.as_ref().is_err_and(|error| error.is::<TimedOut>()));
    for answer in answers {
        let answer = answer.and_then(|(name, census)| {
            // A cgroup and a verdict each name only the slot.
            ensure!(names.insert(name), "two startds have the same name: set STARTD_NAME for one");
            Ok(census)
        });
        match (answer, &mut whole) {
            (Err(error), _) => gaps.push(format!("{error:#}")),
            (Ok(first), None) => whole = Some(first),
            (Ok(further), Some(whole)) => {
                whole.claims.extend(further.claims);
                whole.slots.extend(further.slots);
                // Each would be given the same room.
                whole.grants = None;
                whole.has_echo &= further.has_echo;
            }
        }
    }
    ensure!(!are_all_slow, TimedOut(gaps.join("; ")));
    let whole = whole.with_context(|| gaps.join("; "))?;
    outbox.expect_relays(names.len());
    Ok(Census { gaps, ..whole })
}

fn cap_of(own: &Cgroup) -> Option<Cap> {
    let size = Bytes(own.read("memory.max").ok()?.parse().ok()?);
    // The watchdog's own ban is on the base, except for a container's.
    let spills_to_swap =
        own.name().contains('@') && own.read("memory.swap.max").is_ok_and(|it| it != "0");
    Some(Cap { size, spills_to_swap })
}

/// With the startd's name.
async fn of_one(
    startd: &Settings,
    base: &Base,
    traces: Traces<'_>,
    outbox: &Outbox,
) -> Result<(Option<String>, Census)> {
    startd.require_base(base)?;
    let slots = startd.slots(slots::QUERY).await?;
    let mut provisions = slots::provisions(&slots, |id| startd.execute_of(id));
    if startd.limits.has_volumes {
        // Their disk is then the volume group's.
        provisions.iter_mut().for_each(|slot| slot.disk = Bytes(0));
    }
    let census = Census {
        claims: slots.iter().filter_map(|slot| slot.claim(&traces)).collect(),
        slots: provisions,
        grants: startd.real_memory.map(|real| lending::grants(&slots, real)),
        has_echo: slots.iter().any(|slot| outbox.is_echo(slot.heartbeat())),
        // The startd writes the file as the user that it runs the relay as.
        service_user: Some(fs::metadata(&startd.startd_address_file)?.uid()),
        caps: Default::default(),
        gaps: Vec::new(),
    };
    Ok((slots.first().map(|slot| slot.startd_name().into()), census))
}
