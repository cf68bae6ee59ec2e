//! Says which of a resumed job's held calls do not get their pass.

use watchdog_ebpf::{Call, Effect as CallEffect};

use crate::guard::effect::Effect;
use crate::guard::evidence::held_calls;
use crate::guard::jobs::Paused;
use crate::guard::node::Node;
use crate::guard::snapshot::Judgement;
use crate::model::{Answer, Calls, FilesystemKind, JobKey, Ruling, Supply};

pub fn for_job(
    node: &Node,
    job: JobKey,
    paused: &Paused,
    judgement: &Judgement,
    effects: &mut Vec<Effect>,
) {
    for (supply, decision) in &judgement.0 {
        let calls = paused.calls_by_thread(supply.resource);
        let ask_again = |(thread, _)| Effect::Answer(thread, Answer::AskAgain);
        match decision.ruling(job) {
            Ruling::LetThrough { calls: Calls::None, .. } => effects.extend(calls.map(ask_again)),
            Ruling::LetThrough { calls: Calls::One, .. } => {
                effects.extend(calls.skip(1).map(ask_again));
            }
            Ruling::Refuse => {
                let hopeless =
                    calls.filter(|(_, call)| is_sure_to_fail(node, job, paused, call, supply));
                effects.extend(hopeless.map(|(thread, _)| Effect::Answer(thread, Answer::NoSpace)));
            }
            _ => {}
        }
    }
}

/// Such a `fallocate` would take all that there is before it failed, and keep it. A write may yet
/// fit, as the filesystem may compress it.
fn is_sure_to_fail(
    node: &Node,
    job: JobKey,
    paused: &Paused,
    call: &Call,
    supply: &Supply,
) -> bool {
    let Some(partition) = node.partition(supply.resource) else { return false };
    let sighted = || {
        let walk =
            node.roster.jobs.get(&job)?.disk_on(supply.resource)?.found_since(paused.changed)?;
        walk.sighted.get(&call.place.number)?.as_ref()
    };
    let adds_at_least = match sighted() {
        Some(file) => held_calls::filling(file, &held_calls::range_of(call)).at_least,
        // There the probes cannot see what a file has already.
        None if partition.filesystem.kind == FilesystemKind::Xfs => 0,
        None => call.growth.at_least,
    };
    call.effect == CallEffect::FILLS && adds_at_least > supply.headroom
}
