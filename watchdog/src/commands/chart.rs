//! Draws an amount over time in plain ASCII, which survives being pasted into a ticket.

use crate::report::explanation::Point;

const COLUMNS: usize = 60;
const ROWS: u64 = 8;
const SHORTEST_SPAN_SECONDS: f64 = 1.0;

/// Each point holds until the next. Dashes mark `line`, if it is on the chart's scale.
pub fn chart(points: &[Point], line: Option<(u64, &str)>, show: impl Fn(u64) -> String) -> String {
    let span = points.first().map_or(0.0, |it| it.seconds_before).max(SHORTEST_SPAN_SECONDS).ceil();
    // A column shows the most of its time, so that no peak is lost.
    let column = |index: usize| {
        let edge = |index: usize| span * (COLUMNS - index) as f64 / COLUMNS as f64;
        let first = points.partition_point(|it| it.seconds_before >= edge(index)).saturating_sub(1);
        let within = points[first..].iter().take_while(|it| it.seconds_before >= edge(index + 1));
        within.map(|point| point.used).max().unwrap_or(0)
    };
    let columns: Vec<_> = (0..COLUMNS).map(column).collect();
    let top = columns.iter().copied().chain(line.map(|(at, _)| at)).max().unwrap_or(0).max(1);
    let height = |amount: u64| (amount as f64 / top as f64 * ROWS as f64).round() as u64;

    let mut text = String::new();
    for row in (1..=ROWS).rev() {
        let name = line.filter(|(at, _)| height(*at).max(1) == row).map(|(_, name)| name);
        let blank = if name.is_some() { '-' } else { ' ' };
        let cell = |&amount: &u64| if height(amount) >= row { '#' } else { blank };
        let label = if row.is_multiple_of(4) { show(top / (ROWS / row)) } else { String::new() };
        let cells: String = columns.iter().map(cell).collect();
        text += format!("{label:>9} |{cells} {}", name.unwrap_or_default()).trim_end();
        text.push('\n');
    }
    let (axis, start) = ("-".repeat(COLUMNS), format!("-{span} s"));
    format!(
        "{text}{:>9} +{axis}\n{:11}{start}{:>width$}",
        0,
        "",
        "0 s",
        width = COLUMNS - start.len()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_peak_shows_and_each_value_holds_until_the_next() {
        let points = [(60.0, 20), (30.6, 80), (30.4, 20), (10.0, 60)]
            .map(|(seconds_before, used)| Point { seconds_before, used });
        let chart = chart(&points, Some((40, "request")), |amount| amount.to_string());
        let lines: Vec<_> = chart.lines().collect();
        assert_eq!(lines[0], format!("       80 |{}#", " ".repeat(29)));
        let (before, between) = ("-".repeat(29), "-".repeat(19));
        assert_eq!(lines[4], format!("       40 |{before}#{between}{} request", "#".repeat(11)));
        assert_eq!(lines[6], format!("          |{}", "#".repeat(60)));
        assert!(lines[9].contains("-60 s") && lines.iter().all(|line| line.len() <= 80));
    }
}
