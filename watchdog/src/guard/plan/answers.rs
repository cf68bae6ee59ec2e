//! Says which of a resumed job's held calls do not get their pass.

use watchdog_ebpf::{Call, Effect as CallEffect};

use crate::guard::effect::Effect;
use crate::guard::jobs::Paused;
use crate::guard::snapshot::Judgement;
use crate::model::{Answer, JobKey, Supply};

pub fn for_job(job: JobKey, paused: &Paused, judgement: &Judgement, effects: &mut Vec<Effect>) {
    for (supply, decision) in &judgement.0 {
        let calls = paused.calls_by_thread(supply.resource);
        let ask_again = |(thread, _)| Effect::Answer(thread, Answer::AskAgain);
        if decision.ask_again.contains(&job) {
            effects.extend(calls.map(ask_again));
        } else if decision.one_call_only.contains(&job) {
            effects.extend(calls.skip(1).map(ask_again));
        } else if decision.cannot_fit.contains(&job) {
            let hopeless = calls.filter(|(_, call)| is_sure_to_fail(call, supply));
            effects.extend(hopeless.map(|(thread, _)| Effect::Answer(thread, Answer::NoSpace)));
        }
    }
}

/// Such a `fallocate` would take all that there is before it failed, and keep it. A write may yet
/// fit, as the filesystem may compress it.
fn is_sure_to_fail(call: &Call, supply: &Supply) -> bool {
    supply.resource.partition().is_some()
        && call.effect == CallEffect::FILLS
        && call.growth.at_least > supply.headroom
}
