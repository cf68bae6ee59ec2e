//! Chooses the payload that is to blame for its pilot's verdict.

use crate::model::Terms;

#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub used: u64,
    pub own_limit: Option<u64>,
}

/// The index of the part that is furthest past its line, and that line. `total` is the pilot's use.
pub fn to_blame(parts: &[Part], total: u64, terms: &Terms) -> Option<(usize, u64)> {
    let pilots_own = total.saturating_sub(parts.iter().map(|part| part.used).sum());
    // An allowance has a tenth on top of what was granted.
    let granted = (terms.allowance - terms.allowance / 11).min(terms.nearest_line());
    let share = granted.saturating_sub(pilots_own).checked_div(parts.len() as u64)?;
    // A limit above all that the pilot has says nothing of what the payload was meant to take.
    let own_line = |part: &Part| part.own_limit.filter(|&limit| limit < granted).unwrap_or(share);
    // A pilot may have promised its payloads more than it has, so that none is past its own limit.
    let (index, line) =
        furthest_past(parts, own_line).or_else(|| furthest_past(parts, |_| share))?;
    let is_the_pilots_fault = pilots_own >= granted && pilots_own > parts[index].used;
    (!is_the_pilots_fault).then_some((index, line))
}

fn furthest_past(parts: &[Part], line_of: impl Fn(&Part) -> u64) -> Option<(usize, u64)> {
    let past = parts.iter().enumerate().filter(|(_, part)| part.used > line_of(part));
    let (index, worst) = past.max_by_key(|(_, part)| part.used - line_of(part))?;
    Some((index, line_of(worst)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The pilot has requested 1,000.
    fn blame(pilots_own: u64, parts: &[(u64, Option<u64>)]) -> Option<(usize, u64)> {
        let parts: Vec<_> =
            parts.iter().map(|&(used, own_limit)| Part { used, own_limit }).collect();
        let total = pilots_own + parts.iter().map(|part| part.used).sum::<u64>();
        to_blame(&parts, total, &Terms { requested: 1000, allowance: 1100, ..Terms::default() })
    }

    #[test]
    fn with_no_limits_the_one_furthest_over_an_equal_share_goes() {
        assert_eq!(blame(100, &[(350, None), (900, None), (50, None)]), Some((1, 300)));
    }

    #[test]
    fn a_large_payload_within_its_own_limit_stays() {
        assert_eq!(blame(0, &[(800, Some(900)), (600, None)]), Some((1, 500)));
        assert_eq!(blame(0, &[(800, Some(900)), (400, Some(200))]), Some((1, 200)));
    }

    #[test]
    fn a_pilot_that_has_promised_too_much_loses_its_largest_payload() {
        assert_eq!(
            blame(100, &[(450, Some(600)), (550, Some(600)), (400, Some(600))]),
            Some((1, 300))
        );
    }

    #[test]
    fn neither_a_loose_limit_nor_much_input_shields_a_payload() {
        assert_eq!(blame(0, &[(1500, Some(2000)), (510, None)]), Some((0, 500)));
        assert_eq!(blame(800, &[(600, None), (0, None)]), Some((0, 100)));
    }

    #[test]
    fn no_payload_pays_for_the_pilots_own_growth() {
        assert_eq!(blame(1200, &[(600, None), (20, None)]), None);
        assert_eq!(blame(1200, &[]), None);
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]
        #[test]
        fn a_culprit_is_past_its_line(own in 0..500_u64, parts in prop::collection::vec((0..2000_u64, prop::option::of(0..2000_u64)), 0..6)) {
            if let Some((index, line)) = blame(own, &parts) {
                let (used, limit) = parts[index];
                let keeps_its_limit = |&(used, limit): &(u64, Option<u64>)| limit.is_none_or(|it| used <= it || it >= 1000);
                let is_its_own_line = limit.is_none_or(|limit| limit == line || limit >= 1000);
                prop_assert!(used > line && (is_its_own_line || parts.iter().all(keeps_its_limit)));
            }
        }
    }
}
