//! The report's tables as CSV, in which a spreadsheet takes no user's text for a formula.

use anyhow::Result;

use super::OwnerRow;
use super::requests::{ProgramRow, Sizing};
use crate::model::{OwnerTotals, Text};

/// A spreadsheet works a cell out if it starts with one of these, even between quotes.
fn as_text(text: &Text) -> String {
    let is_a_formula = text.as_str().trim_start().starts_with(['=', '+', '-', '@']);
    format!("{}{text}", if is_a_formula { "'" } else { "" })
}

fn csv<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Result<String> {
    let mut writer =
        csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    writer.write_record(header)?;
    for row in rows {
        writer.write_record(row)?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

pub fn of_owners(owners: &[OwnerRow]) -> Result<String> {
    let header = [
        "owner",
        "jobs",
        "over_and_left_alone",
        "verdicts",
        "observed",
        "held",
        "evicted",
        "payloads_ended",
        "lost_core_seconds",
        "pauses",
        "paused_seconds",
        "gained_core_seconds",
    ];
    let row = |OwnerRow { owner, totals }: &OwnerRow| {
        let OwnerTotals { jobs, over_and_left_alone, verdicts, observed, held, evicted, .. } =
            totals;
        [
            as_text(owner),
            jobs.to_string(),
            over_and_left_alone.to_string(),
            verdicts.to_string(),
            observed.to_string(),
            held.to_string(),
            evicted.to_string(),
            totals.payloads_ended.to_string(),
            totals.lost_core_seconds.to_string(),
            totals.pauses.to_string(),
            format!("{:.3}", totals.paused_seconds),
            totals.gained_core_seconds.to_string(),
        ]
    };
    csv(header, owners.iter().map(row))
}

pub fn of_programs(programs: &[ProgramRow]) -> Result<String> {
    let header = [
        "owner",
        "executable",
        "resource",
        "jobs",
        "requested",
        "usual_peak",
        "highest_peak",
        "suggested",
        "suggested_is_lower_bound",
    ];
    let row = |program: &ProgramRow, resource: &str, sizing: Sizing| {
        [
            as_text(&program.owner),
            as_text(&program.executable),
            resource.into(),
            sizing.jobs.to_string(),
            sizing.requested.to_string(),
            sizing.usual_peak.to_string(),
            sizing.highest_peak.to_string(),
            sizing.suggested.to_string(),
            sizing.suggested_is_lower_bound.to_string(),
        ]
    };
    let rows = programs.iter().flat_map(|program| {
        program.sizings().map(move |(resource, sizing)| row(program, resource, sizing))
    });
    csv(header, rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_text_makes_no_formula_and_no_further_cell() {
        let owners = ["=1+1", " @SUM(A1)", "a,b;c\"\n-1"];
        let rows = owners
            .map(|owner| OwnerRow { owner: Text::new(owner), totals: OwnerTotals::default() });
        let text = of_owners(&rows).unwrap();
        let records = csv::Reader::from_reader(text.as_bytes()).into_records();
        let read: Vec<_> = records.map(|record| record.unwrap()[0].to_owned()).collect();
        assert_eq!(read, ["'=1+1", "' @SUM(A1)", "a,b;c??-1"]);
    }
}
