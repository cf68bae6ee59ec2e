//! The scenarios' results, as the table in the docs.

use crate::guest::Guest;
use crate::plan;
use crate::report::Status;
use crate::results::Results;

const INTRODUCTION: &str = "\
# Scenario results

`cargo xtask test --all` writes this page, from the results of one binary. Each column is a guest:
kernel, execute filesystem and HTCondor version. An empty cell is not part of the matrix, and \"not run\"
means that the scenario has no result since it was last edited. The figures are single runs in the first
guest, under emulation unless KVM works. [testing.md](testing.md) describes the guests and the scenarios.

";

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
    for scenario in scenarios.iter().filter(|name| **name != plan::SOAK) {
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
