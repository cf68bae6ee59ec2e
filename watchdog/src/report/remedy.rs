//! What the owner of a job that is over should request.

use super::explanation::Fix;
use crate::guard::{Guard, Job};
use crate::model::{Action, Bytes, Cause, Claim, Resource, Suggestion, Usage, Verdict};

pub fn suggest(
    guard: &Guard,
    job: &Job,
    (resource, usage): (Resource, &Usage),
    verdict: Option<Verdict>,
    is_growing: bool,
) -> Option<Fix> {
    let (node, claim, terms) = (guard.node(), job.claim.as_ref()?, usage.terms?);
    let only = |advice: &str| Some(Fix { advice: advice.into(), ..Fix::default() });
    let needed = usage.amount.saturating_add(usage.ask().at_least);
    if verdict.is_some_and(|verdict| verdict.cause() == Cause::Overcommitted) {
        return only("Nothing: the job did no wrong, and runs again as it is.");
    } else if verdict.is_some_and(|verdict| verdict.action == Action::EndPayload) {
        return only("Nothing for the pilot, which reports the payload to its own system.");
    } else if verdict.is_none() && needed <= terms.nearest_line() {
        return only("Nothing: its request covers it.");
    } else if let Resource::Inodes(_) = resource {
        return only("No request buys more files: keep fewer, for example in an archive.");
    }

    let suggestion = Suggestion::for_need(needed, true);
    let request = suggestion.size;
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
    let mut advice = format!("Unless it has a bug, request {suggestion} of {name}.");
    if is_growing {
        advice += " It was still growing, so it may need much more.";
    }
    if request.0 > capacity.usable {
        advice += " That is more than this node has.";
    }
    let is_held = node.enforces() && verdict.is_some_and(|verdict| verdict.action == Action::Hold);
    let commands_to_raise = guard.discovery().profile.commands_to_raise;
    let commands = commands_to_raise(claim.name.as_str(), resource, request, is_held);
    Some(Fix { advice, request: Some(request.0), commands })
}
