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

/// Whether the node lends memory. The daemon decides how much, up to this.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Overcommit {
    Auto,
    Times(f64),
}

impl Overcommit {
    /// How many times over the slots offer the node's memory.
    pub fn ceiling(self) -> f64 {
        if let Self::Times(factor) = self { factor } else { MOST_OVERCOMMIT }
    }
}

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
        if text.trim().eq_ignore_ascii_case("auto") {
            return Ok(Self::Auto);
        }
        let number = text.trim().trim_end_matches(['x', 'X', '×']).trim_end().parse().ok();
        let factor = number.filter(|factor| (1.0..=MOST_OVERCOMMIT).contains(factor));
        factor
            .map(Self::Times)
            .ok_or(format!("give \"auto\", or a number from 1 to {MOST_OVERCOMMIT}"))
    }
}

impl fmt::Display for Overcommit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Times(factor) => factor.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn a_factor_is_read_as_people_type_it_or_refused() {
        assert!(["2", "2x", " 2.0 X"].iter().all(|it| it.parse() == Ok(Overcommit::Times(2.0))));
        assert_eq!(" Auto".parse(), Ok(Overcommit::Auto));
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
            assert_eq!(choices, (Some(lenience), Some(Overcommit::Times(1.5))));
            assert_eq!(toml::from_str(&toml::to_string(&config).unwrap()), Ok(config));
        }
    }
}
