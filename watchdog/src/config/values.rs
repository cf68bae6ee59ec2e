//! Sizes, shares, multiples and keywords, as people type them.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use serde::de::{self, DeserializeOwned, IntoDeserializer};
use serde::{Deserialize, Deserializer, Serialize};

use crate::model::{Action, Bytes};

const UNITS: [(&str, u32); 6] = [("P", 50), ("T", 40), ("G", 30), ("M", 20), ("K", 10), ("", 0)];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size(pub Bytes);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SizeOrShare {
    Size(Size),
    Percent(f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    Size(Size),
    Multiple(f64),
    None,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Period(pub Duration);

/// A time, or "none".
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grace(pub Option<Period>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Count(pub usize);

/// Splits `3 GiB` into 3 and `GIB`.
fn number_and_unit(text: &str) -> Result<(f64, String), String> {
    let text = text.trim();
    if text.contains(',') {
        return Err(format!(
            "the comma in {text:?} could mean decimals or thousands: write 1.5 or 1500"
        ));
    }
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(end);
    match number.parse::<f64>() {
        Ok(number) if number > 0.0 => Ok((number, unit.trim().to_uppercase())),
        _ => Err(format!("{text:?} does not start with a number above zero")),
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (number, unit) = number_and_unit(text)?;
        if unit.is_empty() {
            return Err(format!(
                "{number} has no unit, and HTCondor would read it as MiB for memory but KiB for \
                 disk: write \"{number} MiB\" or \"{number} GiB\""
            ));
        }
        let is_spelled = |prefix: &str| match unit.strip_prefix(prefix) {
            Some("B") => true,
            Some("" | "IB") => !prefix.is_empty(),
            _ => false,
        };
        let (_, shift) =
            UNITS.into_iter().find(|(prefix, _)| is_spelled(prefix)).ok_or_else(|| {
                format!("{text:?} has an unknown unit: use KiB, MiB, GiB or TiB, as in \"3 GiB\"")
            })?;
        let bytes = (number * (1_u64 << shift) as f64).ceil();
        if bytes > (1_u64 << 60) as f64 {
            return Err(format!("{text:?} is too large: the most is 1024 PiB"));
        }
        Ok(Self(Bytes(bytes as u64)))
    }
}

impl FromStr for SizeOrShare {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match number_and_unit(text)? {
            (share, unit) if unit == "%" && share <= 50.0 => Ok(Self::Percent(share)),
            (_, unit) if unit == "%" => Err(format!("{text:?} is too large: the most is 50%")),
            _ => text.parse().map(Self::Size),
        }
    }
}

impl FromStr for Limit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("none") {
            return Ok(Self::None);
        }
        match number_and_unit(text)? {
            (times, unit) if unit != "X" && unit != "×" => text
                .parse()
                .map(Self::Size)
                .map_err(|error| format!("{error}; a multiple of the request is \"{times}x\"")),
            (times, _) if times >= 1.0 => Ok(Self::Multiple(times)),
            _ => Err(format!("{text:?} would hold jobs within their request: use 1x or more")),
        }
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match humantime::parse_duration(&text.to_lowercase()) {
            Ok(period) if period.is_zero() => Err(format!("{text:?} must be above zero")),
            Ok(period) => Ok(Self(period)),
            Err(error) => Err(format!("{text:?} is not a time such as \"60s\": {error}")),
        }
    }
}

impl FromStr for Grace {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("none") {
            return Ok(Self(None));
        }
        text.parse()
            .map(Some)
            .map(Self)
            .map_err(|error| format!("{error}; \"none\" gives no grace"))
    }
}

impl<'de> Deserialize<'de> for Count {
    /// Most values in the file take quotes, so this one may have them too.
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let text = as_text(source)?;
        let count = text.trim().parse().ok().filter(|&count| count > 0).map(Self);
        count.ok_or_else(|| de::Error::custom(format!("{text:?} is not a whole number above zero")))
    }
}

/// A bare number goes to the parsers too, which explain what it lacks.
pub fn as_text<'de, D: Deserializer<'de>>(source: D) -> Result<String, D::Error> {
    Ok(match toml::Value::deserialize(source)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    })
}

impl fmt::Display for Size {
    /// Exact, unlike `Bytes`, so that it reads back the same.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(Bytes(bytes)) = self;
        match UNITS.into_iter().find(|(_, shift)| bytes.trailing_zeros() >= *shift) {
            Some((prefix, shift @ 1..)) => write!(f, "{} {prefix}iB", bytes >> shift),
            _ => write!(f, "{bytes} B"),
        }
    }
}

impl fmt::Display for SizeOrShare {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Size(size) => size.fmt(f),
            Self::Percent(share) => write!(f, "{share}%"),
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Size(size) => size.fmt(f),
            Self::Multiple(times) => write!(f, "{times}x"),
            Self::None => f.write_str("none"),
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl fmt::Display for Grace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(period) => period.fmt(f),
            None => f.write_str("none"),
        }
    }
}

macro_rules! written_as_text {
    ($($name:ty),*) => {$(
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
                super::values::as_text(source)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, sink: S) -> Result<S::Ok, S::Error> {
                sink.collect_str(self)
            }
        }
    )*};
}

pub(super) use written_as_text;

written_as_text!(Size, SizeOrShare, Limit, Period, Grace);

pub fn keyword<'de, D: Deserializer<'de>, T: DeserializeOwned>(source: D) -> Result<T, D::Error> {
    T::deserialize(String::deserialize(source)?.trim().to_lowercase().into_deserializer())
}

pub fn action<'de, D: Deserializer<'de>>(source: D) -> Result<Action, D::Error> {
    match String::deserialize(source)?.trim().to_lowercase().as_str() {
        "hold" => Ok(Action::Hold),
        "evict" => Ok(Action::Evict),
        other => Err(de::Error::unknown_variant(other, &["hold", "evict"])),
    }
}

pub fn address<'de, D: Deserializer<'de>>(source: D) -> Result<Option<SocketAddr>, D::Error> {
    let text = as_text(source)?.trim().to_lowercase();
    let address = text.replacen("localhost:", "127.0.0.1:", 1).parse().map_err(|_| {
        de::Error::custom(format!(
            "{text} is not an address with a port: write \"127.0.0.1:9847\" for this node \
             alone, or \"0.0.0.0:9847\" for the network"
        ))
    })?;
    Ok(Some(address))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_spelling_of_a_size_is_binary() {
        for text in ["3G", "3 GB", "3gb", "3GiB", " 3 gib ", "3072M", "3.0\u{a0}G"] {
            assert_eq!(text.parse(), Ok(Size(Bytes::gib(3))), "{text}");
        }
    }

    #[test]
    fn a_doubtful_size_is_refused_with_the_cause() {
        let causes = [
            ("3", "no unit"),
            ("1,5 GB", "comma"),
            ("3 iB", "unknown unit"),
            ("-3G", "above zero"),
            ("0G", "above zero"),
            ("9999P", "too large"),
        ];
        for (text, cause) in causes {
            assert!(text.parse::<Size>().unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn shares_and_multiples_have_bounds() {
        assert_eq!("5 %".parse(), Ok(SizeOrShare::Percent(5.0)));
        assert_eq!("3X".parse(), Ok(Limit::Multiple(3.0)));
        assert!("95%".parse::<SizeOrShare>().is_err());
        assert!("0.5x".parse::<Limit>().is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]
        #[test]
        fn a_size_reads_back_as_printed(count in 1..1_u64 << 20, shift in 0..40_u32) {
            let size = Size(Bytes(count << shift));
            prop_assert_eq!(size.to_string().parse(), Ok(size));
        }

        #[test]
        fn whatever_is_accepted_reads_back(text in "[ 0-9.,-]{0,6}[ kKmGiIbBxX%é]{0,3}") {
            if let Ok(limit) = text.parse::<Limit>() {
                prop_assert_eq!(limit.to_string().parse(), Ok(limit));
            }
            if let Ok(reserve) = text.parse::<SizeOrShare>() {
                prop_assert_eq!(reserve.to_string().parse(), Ok(reserve));
            }
        }
    }
}
