//! The scenarios' results, as lines and as the table in the docs.

use std::fmt;

use crate::guest::Guest;
use crate::plan;
use crate::results::Results;

const INTRODUCTION: &str = "\
# Scenario results

`cargo xtask test --all` writes this page, from the results of one binary. Each column is a guest:
kernel, execute filesystem and HTCondor version. An empty cell is not part of the matrix, and \"not run\"
means that the scenario has no result since it was last edited. The figures are single runs in the first
guest, under emulation unless KVM works. [testing.md](testing.md) describes the guests and the scenarios.

";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Passed,
    Failed,
    NotApplicable,
}

pub struct Report {
    pub guest: Guest,
    pub scenario: String,
    pub status: Status,
    seconds: u32,
    /// Figures, or the cause of a failure.
    remarks: String,
}

impl Report {
    pub fn parse(guest: Guest, line: &str) -> Option<Self> {
        let mut fields = line.splitn(4, '\t');
        let status = match fields.next()? {
            "ok" => Status::Passed,
            "FAILED" => Status::Failed,
            "n/a" => Status::NotApplicable,
            _ => return None,
        };
        let (scenario, seconds) = (fields.next()?.into(), fields.next()?.parse().ok()?);
        Some(Self { guest, scenario, status, seconds, remarks: fields.next().unwrap_or("").into() })
    }

    /// As the guest prints it, and as `parse` reads it.
    pub fn line(&self) -> String {
        format!("{}\t{}\t{}\t{}", self.word(), self.scenario, self.seconds, self.remarks)
    }

    pub fn lost(guest: Guest, scenario: &str, cause: &str) -> Self {
        Self {
            guest,
            scenario: scenario.into(),
            status: Status::Failed,
            seconds: 0,
            remarks: cause.into(),
        }
    }

    fn word(&self) -> &'static str {
        match self.status {
            Status::Passed => "ok",
            Status::Failed => "FAILED",
            Status::NotApplicable => "n/a",
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { guest, scenario, seconds, remarks, .. } = self;
        write!(f, "{:<6} {guest}/{scenario} ({seconds} s) {remarks}", self.word())
    }
}

/// The table of every result that there is for the present binary and the present scenarios.
pub fn page(scenarios: &[&str], results: &Results) -> String {
    let plans = plan::all();
    let mut guests: Vec<Guest> = Vec::new();
    for plan in &plans {
        if !guests.contains(&plan.guest) {
            guests.push(plan.guest);
        }
    }
    let row = |first: &str, cells: Vec<String>, last: &str| {
        format!("| {first} | {} | {last} |\n", cells.join(" | "))
    };
    let mut page = String::from(INTRODUCTION);
    page += &row(
        "Scenario",
        guests.iter().map(|it| it.to_string().replace('-', " ")).collect(),
        "Figures",
    );
    page += &row("---", vec!["---".into(); guests.len()], "---");
    let mut exceptions = String::new();
    for scenario in scenarios {
        let mut figures = None;
        let cell = |&guest: &Guest| {
            let Some(report) = results.find(guest, scenario) else {
                let is_planned = plans.iter().any(|it| it.guest == guest && it.has(scenario, true));
                return if is_planned { "not run" } else { "" }.into();
            };
            if report.status != Status::Passed {
                exceptions += &format!("- `{scenario}` on {guest}: {}.\n", report.remarks);
            } else if guest == Guest::REFERENCE {
                figures = Some(report.remarks.clone());
            }
            report.word().into()
        };
        let cells = guests.iter().map(cell).collect();
        page += &row(&format!("`{scenario}`"), cells, &figures.unwrap_or_default());
    }
    if exceptions.is_empty() {
        page
    } else {
        format!("{page}\n## Where a scenario does not hold\n\n{exceptions}")
    }
}
