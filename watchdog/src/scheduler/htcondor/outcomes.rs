//! Asks a job's access point what came of its verdict, as only that knows.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::Value;

use super::ads::Query;
use super::job_record::{COMPLETED, HELD, IDLE, REMOVED};
use super::{TOOL_DEADLINE, tool};
use crate::model::{Ending, Order, Outcome, Text};

const QUERY: Query = Query("GlobalJobId JobStatus NumShadowStarts HoldReason LastHoldReason");
const FIRST_REST: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_mins(4);
/// By then a startd that had seen a withdrawn verdict has acted on it.
const PATIENCE_IF_WITHDRAWN: Duration = Duration::from_secs(15);

pub async fn ask(order: Order, was_withdrawn: bool) -> Ending {
    let patience = if was_withdrawn { PATIENCE_IF_WITHDRAWN } else { PATIENCE };
    let (start, mut rest) = (Instant::now(), FIRST_REST);
    loop {
        tokio::time::sleep(rest).await;
        rest *= 2;
        let answer = job_ad(&order).await.map(|ad| ending(&ad, &order));
        match answer {
            Ok(Some(ending)) => return ending,
            _ if start.elapsed() < patience => {}
            Ok(None) if was_withdrawn => {
                return Outcome::Withdrawn.with("its verdict was withdrawn, and it runs on");
            }
            Ok(None) => return Outcome::Lost.with("its access point still takes it to be running"),
            Err(error) => {
                return Outcome::Lost.with(format!("what became of it is not known: {error:#}"));
            }
        }
    }
}

async fn job_ad(order: &Order) -> Result<Value> {
    let (global_id, _) = order.run.rsplit_once('/').context("it has no global id")?;
    let (schedd, job) = parts_of(global_id).context("its global id names no access point")?;
    let own = |printed: String| QUERY.ads(&printed).find(|ad| ad["GlobalJobId"] == global_id);
    // With `-name`, the tools would look the schedd up in DNS first, where it need not be.
    let is_named = format!("Name == \"{schedd}\"");
    let options = ["-schedd-constraint", &is_named, job];
    if let Some(ad) = own(super::ask(TOOL_DEADLINE, "condor_q", &options, QUERY).await?) {
        return Ok(ad);
    }
    let found =
        tool("condor_status", &["-schedd", "-constraint", &is_named, "-af", "MyAddress"]).await?;
    let address = found.lines().next().context("the collector does not know its schedd")?;
    let options = ["-name", address, "-limit", "1", job];
    own(super::ask(TOOL_DEADLINE, "condor_history", &options, QUERY).await?)
        .context("it is in neither the queue nor the history")
}

/// The schedd's name and the job's id.
fn parts_of(global_id: &str) -> Option<(&str, &str)> {
    let mut parts = global_id.split('#');
    let (schedd, job) = (parts.next()?, parts.next()?);
    let is_a_name =
        schedd.chars().all(|part| part.is_ascii_alphanumeric() || "@._-".contains(part));
    let is_an_id = job.split('.').all(|number| number.parse::<u32>().is_ok());
    (is_a_name && is_an_id).then_some((schedd, job))
}

/// `None` while the access point has yet to hear of the run's end.
fn ending(ad: &Value, order: &Order) -> Option<Ending> {
    let status = ad["JobStatus"].as_u64()?;
    let starts = ad["NumShadowStarts"].as_u64().zip(order.subject.starts);
    let has_started_again = starts.is_some_and(|(now, then)| now > then.into());
    let reason: String = order.reason.chars().map(Text::harmless).collect();
    let evicted = if order.is_soft { "it was evicted within its grace" } else { "it was evicted" };
    // The shadow puts the slot's name in front.
    let is_ours =
        |name: &str| ad[name].as_str().is_some_and(|held_for| held_for.ends_with(&reason));
    Some(if is_ours("HoldReason") || is_ours("LastHoldReason") {
        Outcome::Held.with("it was held")
    } else if has_started_again {
        Outcome::Evicted.with(format!("{evicted}, and has been started again"))
    } else {
        match status {
            IDLE => Outcome::Evicted.with(evicted),
            REMOVED => Outcome::EndedByItself.with("it was removed from the queue"),
            COMPLETED => Outcome::EndedByItself.with("it ended by itself"),
            HELD if order.is_soft => Outcome::Held.with(format!("{evicted}, and then held")),
            HELD => {
                let reason = Text::new(ad["HoldReason"].as_str().unwrap_or_default());
                Outcome::Held.with(format!("it was held, with another reason: {reason}"))
            }
            _ => return None,
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{Action, SlotName, Subject};

    /// The verdict fell on the job's second start.
    fn outcome(ad: Value) -> Option<Outcome> {
        let order = Order {
            slot: SlotName("slot1@node".into()),
            run: "ap#7.0#1/99".into(),
            action: Action::Hold,
            reason: "ours".into(),
            is_for_memory: true,
            is_soft: false,
            subject: Subject { starts: Some(2), ..Subject::default() },
        };
        ending(&ad, &order).map(|ending| ending.outcome)
    }

    #[test]
    fn a_hold_is_known_by_its_reason_even_after_a_release() {
        assert_eq!(outcome(json!({"JobStatus": 5, "HoldReason": "ours"})), Some(Outcome::Held));
        let released = json!({"JobStatus": 2, "NumShadowStarts": 3, "LastHoldReason": "Error from slot1@node: ours"});
        assert_eq!(outcome(released), Some(Outcome::Held));
    }

    #[test]
    fn a_hold_that_turned_into_an_eviction_is_an_eviction() {
        for (status, starts) in [(1, 2), (2, 3), (4, 3), (5, 3)] {
            let ad =
                json!({"JobStatus": status, "NumShadowStarts": starts, "LastHoldReason": "old"});
            assert_eq!(outcome(ad), Some(Outcome::Evicted));
        }
    }

    #[test]
    fn the_same_run_has_ended_by_itself_or_is_not_known_to_have_ended() {
        let of = |status| outcome(json!({"JobStatus": status, "NumShadowStarts": 2}));
        assert_eq!([4, 2].map(of), [Some(Outcome::EndedByItself), None]);
    }

    #[test]
    fn an_id_gives_no_address_expression_or_option() {
        assert_eq!(parts_of("s@ap.site.org#7.0#1"), Some(("s@ap.site.org", "7.0")));
        assert_eq!(
            ["<10.0.0.1:22>#7.0#1", "a\" || true#7.0#1", "ap#-all#1"].map(parts_of),
            [None; 3]
        );
    }
}
