//! Examines the settings that each running startd really has.

use anyhow::Result;

use super::docker;
use super::drop_in::{self, POLICY};
use super::dump::{Dump, Setting, parse};
use super::settings::{self, Settings};
use crate::config::{Config, Mode};
use crate::model::{Finding, Text};

/// The startd matches names against these. It takes none that starts with a bracket.
const WANTED: &str = "PREEMPT|KILL|WANT_|MAXJOBRETIREMENTTIME|START$|STARTD_JOB_ATTRS|\
    STARTD_CRON_JOBLIST";

pub async fn run(config: Config) -> Result<Vec<Finding>> {
    let startds = settings::of_all_startds(&config.scheduler.further_configs).await?.found;
    let mut findings = Vec::new();
    for startd in &startds {
        let mut own = of_one(startd, config.mode).await?;
        if startds.len() > 1 {
            let execute = startd.execute_of(0);
            own.iter_mut().for_each(|it| it.what = format!("{}: {}", execute.display(), it.what));
        }
        findings.extend(own);
    }
    findings.extend(docker::where_layers_lie(&settings::site(&startds)?.execute));
    Ok(findings)
}

async fn of_one(startd: &Settings, mode: Mode) -> Result<Vec<Finding>> {
    let address = startd.startd_address()?;
    let query = ["-address", &address, "-startd", "-dump", "-verbose", WANTED];
    let dump = parse(&startd.tool("condor_config_val", &query).await?);
    let others =
        missing_job_attributes(&dump).into_iter().chain([memory_policy(&startd.memory_policy)]);
    Ok(drop_in_findings(&dump, mode).into_iter().chain(others).collect())
}

/// `SLOT_TYPE_1_PREEMPT_VANILLA` is a form of `PREEMPT`. A `STARTD.` form shows in the plain one.
fn plain_name(name: &str) -> &str {
    let numbered = name.strip_prefix("STARTD.").filter(|it| it.starts_with("SLOT")).unwrap_or(name);
    let numbered = numbered.strip_prefix("SLOT_TYPE_").or(numbered.strip_prefix("SLOT"));
    let rest = numbered.and_then(|it| it.trim_start_matches(char::is_numeric).strip_prefix('_'));
    rest.unwrap_or(name).trim_end_matches("_VANILLA")
}

fn is_ours(setting: &Setting) -> bool {
    setting.value.contains("MY.WatchdogJob")
}

fn drop_in_findings(dump: &Dump, mode: Mode) -> Vec<Finding> {
    let grave = if mode == Mode::Enforce { Finding::error } else { Finding::advice };
    if !dump.values().any(is_ours) {
        let what =
            "The running startd does not have the drop-in, so it holds no job for the watchdog.";
        return vec![grave(what.into(), drop_in::HOW_TO_INSTALL.into())];
    }
    let mut findings = Vec::new();
    for (name, setting) in dump.iter().filter(|(_, setting)| !setting.value.is_empty()) {
        let Some((_, on_hit, _)) = POLICY.iter().find(|(it, ..)| *it == plain_name(name)) else {
            continue;
        };
        let at = format!("{} ({})", Text::new(name), Text::new(&setting.place));
        let fix = if name == plain_name(name) {
            "Move that setting to a file that is read before the drop-in, and run condor_reconfig."
                .into()
        } else {
            format!(
                "After the drop-in, write it as ifThenElse($(WATCHDOG_HIT), {on_hit}, YOUR_VALUE), \
                 and run condor_reconfig."
            )
        };
        if !is_ours(setting) {
            findings.push(grave(format!("{at} overrides the drop-in."), fix));
        } else if !is_one_choice(&setting.value) {
            findings.push(Finding::advice(format!("{at} adds to the drop-in's value."), fix));
        }
    }
    let lacks_the_relay = |list: &&Setting| {
        !list.value.split([' ', ',']).any(|job| job.eq_ignore_ascii_case("WATCHDOG"))
    };
    findings.extend(dump.get("STARTD_CRON_JOBLIST").filter(lacks_the_relay).map(|list| {
        grave(
            format!("STARTD_CRON_JOBLIST ({}) overrides the drop-in.", Text::new(&list.place)),
            "Begin its value with $(STARTD_CRON_JOBLIST), and run condor_reconfig.".into(),
        )
    }));
    let start = dump.iter().filter(|(name, _)| plain_name(name) == "START");
    for (name, setting) in start.filter(|(_, it)| !it.value.contains("MY.WatchdogPressure")) {
        findings.push(Finding::advice(
            format!(
                "{} ({}) lets new jobs start while the node is short.",
                Text::new(name),
                Text::new(&setting.place)
            ),
            "Save the drop-in anew, and end any later value with `&& $(WATCHDOG_ADMITS)`.".into(),
        ));
    }
    if findings.is_empty() {
        findings.push(Finding::ok("The drop-in is in effect, and nothing overrides it.".into()));
    }
    findings
}

/// Whether the whole expression is one `ifThenElse(...)` on a verdict.
fn is_one_choice(expression: &str) -> bool {
    let arguments = expression.strip_prefix("ifThenElse(");
    let is_on_a_verdict =
        |it: &&str| it.trim_start_matches('(').starts_with("isString(MY.WatchdogJob)");
    let Some(arguments) = arguments.filter(is_on_a_verdict) else { return false };
    let mut depths = arguments.bytes().scan(1, |depth, byte| {
        *depth += i32::from(byte == b'(') - i32::from(byte == b')');
        Some(*depth)
    });
    depths.position(|depth| depth == 0).is_some_and(|end| end + 1 == arguments.len())
}

fn missing_job_attributes(dump: &Dump) -> Vec<Finding> {
    let copied = dump.get("STARTD_JOB_ATTRS").map_or("", |setting| &setting.value);
    let losses = [
        ("NumShadowStarts", "hold_after would never hold a job"),
        ("WhenToTransferOutput", "no job gets the time to save its work, or its account in its ad"),
    ];
    let is_missing =
        |(name, _): &(&str, &str)| dump.values().any(is_ours) && !copied.contains(name);
    let advice = |(name, loss)| {
        Finding::advice(
            format!("STARTD_JOB_ATTRS lacks {name}, so {loss}."),
            "Save the drop-in anew, as the last file, and run condor_reconfig.".into(),
        )
    };
    losses.into_iter().filter(is_missing).map(advice).collect()
}

fn memory_policy(policy: &str) -> Finding {
    let policy = Text::new(policy);
    let what = |meaning| format!("CGROUP_MEMORY_LIMIT_POLICY is \"{policy}\": {meaning}");
    let lenient = "Run `condor-watchdog enable`, and set the policy in no file after its drop-in.";
    match policy.as_str() {
        "hard" => Finding::advice(
            what("HTCondor ends a job at its request, before the watchdog acts on its memory."),
            lenient.into(),
        ),
        "custom" => Finding::ok(what("a job may pass its request, up to the site's own limit.")),
        _ => Finding::advice(
            what("a job may pass its request, and has no limit while the watchdog is down."),
            lenient.into(),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Severity;

    const OURS: &str =
        "ifThenElse((isString(MY.WatchdogJob) && MY.WatchdogJob =?= f(x)), true, (y))";

    fn findings(settings: &[(&str, &str)]) -> Vec<(Severity, String)> {
        let entry = |(name, value): &(&str, &str)| {
            format!("{name} = $(RAW)\n # at: /etc/{name}, line 2\n # expanded: {value}\n\n")
        };
        let dump = parse(&settings.iter().map(entry).collect::<String>());
        drop_in_findings(&dump, Mode::Enforce)
            .into_iter()
            .map(|it| (it.severity, it.what))
            .collect()
    }

    #[test]
    fn a_drop_in_that_does_not_count_starts_is_named() {
        let older = format!("KILL = {OURS}\n");
        assert_eq!(missing_job_attributes(&parse(&older)).len(), 2);
        let newer = older + "STARTD_JOB_ATTRS = ImageSize NumShadowStarts\n";
        assert_eq!(missing_job_attributes(&parse(&newer)).len(), 1);
    }

    #[test]
    fn each_form_of_an_override_is_named_with_its_place() {
        for name in ["KILL", "want_vacate_vanilla", "SLOT_TYPE_12_PREEMPT", "SLOT1_WANT_HOLD"] {
            let what =
                format!("{} (/etc/{name}, line 2) overrides the drop-in.", name.to_uppercase());
            assert_eq!(findings(&[("PREEMPT", OURS), (name, "false")]), [(Severity::Error, what)]);
        }
    }

    #[test]
    fn a_cron_list_without_the_relay_is_an_override() {
        let with = |list| findings(&[("PREEMPT", OURS), ("STARTD_CRON_JOBLIST", list)])[0].0;
        assert_eq!(
            ["HEALTH", "", "HEALTH,watchdog"].map(with),
            [Severity::Error, Severity::Error, Severity::Ok]
        );
    }

    #[test]
    fn a_similar_name_is_no_override_and_an_addition_is_only_advice() {
        let severity = |other| findings(&[("PREEMPT", OURS), other])[0].0;
        assert_eq!(severity(("PREEMPTION_RANK", "1")), Severity::Ok);
        assert_eq!(severity(("KILL", &format!("{OURS} && f(x)"))), Severity::Advice);
        assert!(findings(&[("PREEMPT", "false")])[0].1.contains("does not have the drop-in"));
    }
}
