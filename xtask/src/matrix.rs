//! The scenarios' results, as lines and as the table in the docs.

use std::fmt::{self, Write};

use crate::guest::Guest;
use crate::plan;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Passed,
    Failed,
    CannotHold,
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
            "failed" => Status::Failed,
            "n/a" => Status::CannotHold,
            _ => return None,
        };
        let (scenario, seconds) = (fields.next()?.into(), fields.next()?.parse().ok()?);
        Some(Self { guest, scenario, status, seconds, remarks: fields.next().unwrap_or("").into() })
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

    /// For a run without the watchdog, where a scenario that passes proves nothing.
    pub fn inverted(self) -> Self {
        let (status, remarks) = match self.status {
            Status::Passed => (Status::Failed, "it passes without the watchdog".into()),
            Status::Failed => (Status::Passed, format!("fails, as it should: {}", self.remarks)),
            Status::CannotHold => return self,
        };
        Self { status, remarks, ..self }
    }

    fn word(&self) -> &'static str {
        match self.status {
            Status::Passed => "ok",
            Status::Failed => "FAILED",
            Status::CannotHold => "n/a",
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { guest, scenario, seconds, remarks, .. } = self;
        write!(f, "{:<6} {guest}/{scenario} ({seconds} s) {remarks}", self.word())
    }
}

pub fn page(scenarios: &[&str], reports: &[Report]) -> String {
    let mut guests: Vec<Guest> = Vec::new();
    for plan in plan::all() {
        if !guests.contains(&plan.guest) {
            guests.push(plan.guest);
        }
    }
    let row = |first: &str, cells: Vec<String>, last: &str| {
        format!("| {first} | {} | {last} |\n", cells.join(" | "))
    };
    let mut page = String::from(
        "# Scenario results\n\n\
         `cargo xtask test --all` writes this page. Each column is a guest: kernel, execute filesystem and\n\
         HTCondor version. An empty cell is not part of the matrix. The figures are from the first column's\n\
         guest, one run each. [testing.md](testing.md) describes the guests and the scenarios.\n\n",
    );
    page += &row(
        "Scenario",
        guests.iter().map(|it| it.to_string().replace('-', " ")).collect(),
        "Figures",
    );
    page += &row("---", vec!["---".into(); guests.len()], "---");
    for scenario in scenarios {
        let find = |guest: &Guest| {
            reports.iter().find(|it| it.guest == *guest && it.scenario == *scenario)
        };
        let cells =
            guests.iter().map(|guest| find(guest).map_or("", Report::word).into()).collect();
        let figures = find(&Guest::REFERENCE).filter(|it| it.status == Status::Passed);
        page += &row(&format!("`{scenario}`"), cells, figures.map_or("", |it| &it.remarks));
    }
    page += "\n## Where a scenario does not hold\n\n";
    for Report { guest, scenario, remarks, .. } in
        reports.iter().filter(|it| it.status != Status::Passed)
    {
        let _ = writeln!(page, "- `{scenario}` on {guest}: {remarks}.");
    }
    page
}
