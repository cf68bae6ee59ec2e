//! The values that shape HTCondor's drop-in, as keys and as flags of `condor-config`.

use std::fmt;
use std::str::FromStr;

use super::values::{Limit, written_as_text};

const MOST_OVERCOMMIT: f64 = 10.0;

/// How far above a job's request HTCondor's own memory limit lies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lenience {
    /// It stays as the site has it.
    Off,
    UpToTheJobLimit,
    UpTo(Limit),
}

/// How many times over the slots offer the node's memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Overcommit(pub f64);

written_as_text!(Lenience, Overcommit);

impl FromStr for Lenience {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "false" => Ok(Self::Off),
            "true" => Ok(Self::UpToTheJobLimit),
            _ => text
                .parse()
                .map(Self::UpTo)
                .map_err(|error| format!("{error}; or give true or false")),
        }
    }
}

impl fmt::Display for Lenience {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Off => f.write_str("false"),
            Self::UpToTheJobLimit => f.write_str("true"),
            Self::UpTo(limit) => limit.fmt(f),
        }
    }
}

impl FromStr for Overcommit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.trim().trim_end_matches(['x', 'X', '×']).trim_end().parse().ok();
        let factor = number.filter(|factor| (1.0..=MOST_OVERCOMMIT).contains(factor));
        factor.map(Self).ok_or(format!("give a number from 1 to {MOST_OVERCOMMIT}, such as 1.5"))
    }
}

impl fmt::Display for Overcommit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn a_factor_is_read_as_people_type_it_or_refused() {
        assert!(["2", "2x", " 2.0 X"].iter().all(|it| it.parse() == Ok(Overcommit(2.0))));
        let refused = ["0.5", "11", "nan", "1,5", "200%"];
        assert!(refused.iter().all(|it| it.parse::<Overcommit>().is_err()));
    }

    #[test]
    fn the_keys_take_values_with_or_without_quotes_and_read_back() {
        let values = [
            ("true", Lenience::UpToTheJobLimit),
            ("'False'", Lenience::Off),
            ("'3x'", Lenience::UpTo(Limit::Multiple(3.0))),
        ];
        for (value, lenience) in values {
            let config: Config =
                toml::from_str(&format!("memory.lenient = {value}\nmemory.overcommit = 1.5"))
                    .unwrap();
            let choices = (config.memory.lenient, config.memory.overcommit);
            assert_eq!(choices, (Some(lenience), Some(Overcommit(1.5))));
            assert_eq!(toml::from_str(&toml::to_string(&config).unwrap()), Ok(config));
        }
    }
}
