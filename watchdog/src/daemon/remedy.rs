//! What the owner of a job that is over should request.

use super::job::Job;
use super::node::Node;
use crate::config::SchedulerKind;
use crate::model::{Action, Bytes, Cause, Claim, Resource, Usage, Verdict};
use crate::report::explanation::Fix;

pub fn suggest(
    node: &Node,
    job: &Job,
    (resource, usage): (Resource, &Usage),
    verdict: Option<Verdict>,
    is_growing: bool,
) -> Option<Fix> {
    let (claim, terms) = (job.claim.as_ref()?, usage.terms?);
    let only = |advice: &str| Some(Fix { advice: advice.into(), ..Fix::default() });
    let needed = usage.amount.saturating_add(usage.ask().at_least);
    if verdict.is_some_and(|verdict| verdict.cause == Cause::Overcommitted) {
        return only("Nothing: the job did no wrong, and runs again as it is.");
    } else if verdict.is_none() && needed <= terms.allowance.min(terms.limit.unwrap_or(u64::MAX)) {
        return only("Nothing: its request covers it.");
    } else if let Resource::Inodes(_) = resource {
        return only("No request buys more files: keep fewer, for example in an archive.");
    }

    let (request, margin) = match is_growing {
        true => (needed.saturating_mul(2), "twice what it had, as it was still growing"),
        false => (needed.saturating_add(needed / 5), "a fifth more than it needed"),
    };
    let request = Bytes::mib(request.div_ceil(Bytes::mib(1).0));
    let capacity = node.capacity(resource);
    let raised = Claim { memory: request, disk: request, ..claim.clone() };
    let limit = node.config.terms(&raised, resource, capacity, node.clock).limit;
    let name = resource.name();
    if let Some(limit) = limit.filter(|&limit| limit < needed) {
        let limit = Bytes(limit);
        return only(&format!(
            "No request helps on this node, which allows the job {limit} of {name}: it has to use \
             less, or the admin has to raise {name}.job_limit."
        ));
    }
    let mut advice = format!("Unless it has a bug, request {request} of {name}: {margin}.");
    if request.0 > capacity.usable {
        advice += " That is more than this node has.";
    }
    let is_held = node.enforces() && verdict.is_some_and(|verdict| verdict.action == Action::Hold);
    let commands = match node.config.scheduler.kind {
        SchedulerKind::Htcondor => commands(claim.name.as_str(), resource, request, is_held),
        SchedulerKind::Cgroup => Vec::new(),
    };
    Some(Fix { advice, request: Some(request.0), commands })
}

/// They will be pasted into a shell, so there are none unless the id is plainly one.
fn commands(id: &str, resource: Resource, request: Bytes, is_held: bool) -> Vec<String> {
    let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit()) && !text.is_empty();
    if !id.split('.').all(is_number) {
        return Vec::new();
    }
    let edit = match resource {
        Resource::Memory => format!("condor_qedit {id} RequestMemory {}", request.0 >> 20),
        _ => format!("condor_qedit {id} RequestDisk {}", request.0 >> 10),
    };
    [edit].into_iter().chain(is_held.then(|| format!("condor_release {id}"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commands_use_htcondors_units_and_take_nothing_but_an_id() {
        let lines = |id, resource, is_held| commands(id, resource, Bytes::gib(2), is_held);
        let held = ["condor_qedit 7.0 RequestMemory 2048", "condor_release 7.0"];
        assert_eq!(lines("7.0", Resource::Memory, true), held);
        assert_eq!(
            lines("7.0", Resource::Disk(0), false),
            ["condor_qedit 7.0 RequestDisk 2097152"]
        );
        assert!(lines("7.0;reboot", Resource::Memory, true).is_empty());
    }
}
