//! Names that users choose, made harmless once, on their way in.

use std::fmt;

use serde::{Deserialize, Serialize};

const MOST_CHARACTERS: usize = 100;

/// Safe in a quoted string, a log line and a terminal: no quote, backslash or control character.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct Text(String);

/// A recording, or what a node publishes, may have been written by anyone.
impl From<String> for Text {
    fn from(raw: String) -> Self {
        Self::new(raw)
    }
}

impl Text {
    pub fn new(raw: impl AsRef<[u8]>) -> Self {
        let raw = String::from_utf8_lossy(raw.as_ref());
        let mut characters = raw.chars().map(Self::harmless);
        let mut text: String = characters.by_ref().take(MOST_CHARACTERS).collect();
        if characters.next().is_some() {
            text.push_str("...");
        }
        Self(text)
    }

    /// For such names as paths, which differ at their ends.
    pub fn end_of(raw: &str) -> Self {
        let excess = raw.chars().count().saturating_sub(MOST_CHARACTERS);
        if excess == 0 {
            return Self::new(raw);
        }
        Self::new(String::from_iter("...".chars().chain(raw.chars().skip(excess + 3))))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn harmless(character: char) -> char {
        match character {
            '"' | '\\' => '?',
            ' '..='~' => character,
            _ if character.is_alphanumeric() => character,
            _ => '?',
        }
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ordinary_names_are_kept_and_tricks_are_not() {
        assert_eq!(Text::new("résultat 1.log").0, "résultat 1.log");
        assert_eq!(Text::new(b"a\"\nb\x1b[2J\\\xff").0, "a??b?[2J??");
        assert_eq!(Text::new("a\u{202e}b").0, "a?b");
    }

    #[test]
    fn a_long_path_keeps_its_end() {
        let path = Text::end_of(&format!("{}/sim", "é".repeat(200))).0;
        assert!(path.starts_with("...é") && path.ends_with("é/sim") && path.chars().count() == 100);
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]
        #[test]
        fn any_bytes_give_one_short_plain_line(raw: Vec<u8>, repeats in 1..5_usize) {
            let text = Text::new(raw.repeat(repeats)).0;
            prop_assert_eq!(&Text::from(text.clone()).0, &text);
            prop_assert!(text.chars().count() <= MOST_CHARACTERS + 3);
            prop_assert!(!text.contains(|c: char| c.is_control() || c == '"' || c == '\\'));
        }
    }
}
