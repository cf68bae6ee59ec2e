//! Figures in the few characters that 80 columns leave for each.

use super::view::Samples;
use crate::report::status::UseStatus;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// In at most four characters. `step` is 1024 for bytes and 1000 for counts.
fn scaled(amount: u64, step: f64) -> String {
    let (mut value, mut units) = (amount as f64, ["", "K", "M", "G", "T", "P", "E"].iter());
    let unit = loop {
        let unit = units.next().unwrap_or(&"");
        if value < 999.5 {
            break unit;
        }
        value /= step;
    };
    let decimals = usize::from(value < 9.95 && !unit.is_empty());
    format!("{value:.decimals$}{unit}")
}

pub fn size(bytes: u64) -> String {
    scaled(bytes, 1024.0)
}

pub fn count(count: u64) -> String {
    scaled(count, 1000.0)
}

pub fn time(seconds: Option<u64>) -> String {
    match seconds {
        Some(seconds @ ..120) => format!("{seconds}s"),
        Some(seconds @ ..7200) => format!("{}m", seconds / 60),
        Some(seconds @ ..360_000) => format!("{}h", seconds / 3600),
        _ => "-".into(),
    }
}

/// A name that is cut short says so, or it could pass for another.
pub fn start_of(name: &str, width: usize) -> String {
    match name.chars().count() > width {
        true => name.chars().take(width.saturating_sub(1)).chain(['+']).collect(),
        false => name.into(),
    }
}

/// Ids and paths differ at their ends.
pub fn end_of(name: &str, width: usize) -> String {
    start_of(&name.chars().rev().collect::<String>(), width).chars().rev().collect()
}

pub fn is_over(usage: &UseStatus) -> bool {
    usage.used.zip(usage.allowance).is_some_and(|(used, allowance)| used > allowance)
}

pub fn against_request(usage: &UseStatus) -> String {
    let [used, requested] = [usage.used, usage.requested].map(|it| it.map_or("?".into(), size));
    format!("{used:>4}/{requested}{}", if is_over(usage) { "!" } else { "" })
}

/// The latest samples, on a scale from zero to `full`, or to their peak if that is higher.
pub fn sparkline(samples: Option<&Samples>, full: u64, width: u16) -> String {
    let Some(samples) = samples else { return String::new() };
    let shown = samples.range(samples.len().saturating_sub(width.into())..);
    let top = shown.clone().fold(full.max(1), |top, &sample| top.max(sample));
    shown.map(|&sample| BARS[(sample as f64 / top as f64 * 7.0).round() as usize]).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_sparkline_shows_the_latest_against_the_request() {
        let samples = [900, 0, 50, 100].into();
        assert_eq!([100, 700].map(|full| sparkline(Some(&samples), full, 3)), ["▁▅█", "▁▂▂"]);
    }

    #[test]
    fn a_long_id_keeps_its_end() {
        assert_eq!(["12345678.10", "7.0"].map(|id| end_of(id, 6)), ["+78.10", "7.0"]);
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]
        #[test]
        fn any_figure_fits_in_four_characters(amount: u64, shift in 0..64) {
            for text in [size(amount >> shift), count(amount >> shift), time(Some(amount >> shift))] {
                prop_assert!(text.len() <= 4, "{text}");
            }
        }
    }
}
