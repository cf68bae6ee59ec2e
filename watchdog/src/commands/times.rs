//! A moment, as people type it on the command line.

use std::time::SystemTime;

/// A length of time ago, a date, or a date and time in UTC.
pub fn parse(typed: &str) -> Result<SystemTime, String> {
    parse_as_of(typed, SystemTime::now())
}

fn parse_as_of(typed: &str, now: SystemTime) -> Result<SystemTime, String> {
    let text = typed.trim();
    if let Ok(ago) = humantime::parse_duration(&text.to_lowercase()) {
        return Ok(now
            .checked_sub(ago)
            .unwrap_or(SystemTime::UNIX_EPOCH)
            .max(SystemTime::UNIX_EPOCH));
    }
    let mut completed = ["", ":00", " 00:00:00"].into_iter().map(|rest| format!("{text}{rest}"));
    completed.find_map(|time| humantime::parse_rfc3339_weak(&time).ok()).ok_or_else(|| {
        "give a time ago such as 30d or 2h, or a time in UTC such as 2026-01-31 or \"2026-01-31 14:30\"".into()
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn each_way_to_name_a_moment_gives_the_same() {
        let day = |days: u64| SystemTime::UNIX_EPOCH + Duration::from_hours(24 * days);
        for typed in [
            "30d",
            " 30 Days",
            "720h",
            "1970-01-03",
            "1970-01-03 00:00",
            "1970-01-03T00:00:00.000Z",
        ] {
            assert_eq!(parse_as_of(typed, day(32)), Ok(day(2)), "{typed}");
        }
        assert!(["30", "yesterday", "03.01.1970"].iter().all(|typed| parse(typed).is_err()));
    }
}
