//! Reads ads in which users have a say, so that nothing in one value reaches another value or ad.
//!
//! None of the tools' own formats can promise that. `-json` nests as deep, and grows as large, as a
//! user likes. `-long` and `-af` print a string's line ends as they are, and `-af` evaluates a user's
//! expression. So the tool is asked for the start of each attribute's source text, on one line.

use serde_json::{Map, Value};

/// Of one value's source text. A hold reason is the longest that is needed.
const MOST_BYTES: usize = 2048;

/// The names of attributes, between spaces.
#[derive(Clone, Copy)]
pub struct Query(pub &'static str);

impl Query {
    fn names(self) -> impl Iterator<Item = &'static str> {
        self.0.split_whitespace()
    }

    /// They have to be the tool's last arguments.
    pub fn arguments(self) -> Vec<String> {
        let on_one_line = |name| {
            format!("join(\" \", split(substr(unparse({name}), 0, {MOST_BYTES}), \"\n\t\"))")
        };
        ["-af:t".into()].into_iter().chain(self.names().map(on_one_line)).collect()
    }

    /// An object for each ad. It lacks each attribute that is too long, or is anything but a string,
    /// a number, a boolean, or a record of those.
    pub fn ads(self, printed: &str) -> impl Iterator<Item = Value> {
        let width = self.names().count();
        // A tool may print a heading too.
        let rows = printed.lines().filter(move |line| line.split('\t').count() == width);
        rows.map(move |row| {
            let cells = self.names().zip(row.split('\t'));
            cells.filter_map(|(name, cell)| Some((name, value(cell)?))).collect()
        })
    }
}

fn value(source: &str) -> Option<Value> {
    if source.len() >= MOST_BYTES {
        return None;
    }
    let (value, rest) = match source.trim_start().strip_prefix('[') {
        Some(fields) => record(fields)?,
        None => scalar(source)?,
    };
    (rest.trim().is_empty() && !value.is_null()).then_some(value)
}

// Each of these returns the text that follows what it has read.

fn record(mut source: &str) -> Option<(Value, &str)> {
    let mut fields = Map::new();
    loop {
        if let Some(rest) = source.trim_start().strip_prefix(']') {
            return Some((fields.into(), rest));
        }
        let (name, rest) = source.split_once('=')?;
        let (field, rest) = scalar(rest)?;
        fields.insert(name.trim().into(), field);
        source = rest.strip_prefix(';').unwrap_or(rest);
    }
}

fn scalar(source: &str) -> Option<(Value, &str)> {
    let source = source.trim_start();
    if let Some(quoted) = source.strip_prefix('"') {
        return string(quoted);
    }
    let (word, rest) = source.split_at(source.find([' ', ';']).unwrap_or(source.len()));
    let value = match word {
        "undefined" => Value::Null,
        // Numbers and booleans are spelled as in JSON.
        _ => serde_json::from_str(word)
            .ok()
            .filter(|it: &Value| it.is_number() || it.is_boolean())?,
    };
    Some((value, rest))
}

fn string(source: &str) -> Option<(Value, &str)> {
    let (mut bytes, mut rest) = (Vec::new(), source);
    loop {
        let (plain, special) = rest.split_at(rest.find(['"', '\\'])?);
        bytes.extend(plain.bytes());
        let Some(escape) = special.strip_prefix('\\') else {
            return Some((String::from_utf8_lossy(&bytes).into(), &special[1..]));
        };
        let (byte, length) = match escape.bytes().next()? {
            b'0'..=b'3' => (u8::from_str_radix(escape.get(..3)?, 8).ok()?, 3),
            itself @ (b'"' | b'\\') => (itself, 1),
            // No control character is of any use here.
            b'a' | b'b' | b'f' | b'n' | b'r' | b't' | b'v' => (b'?', 1),
            _ => return None,
        };
        bytes.push(byte);
        rest = &escape[length..];
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn read(printed: &str) -> Vec<Value> {
        Query("Name Own Cpus").ads(printed).collect()
    }

    #[test]
    fn literals_are_read_as_htcondor_prints_them() {
        let printed = [
            (r#""r\303\251sum\303\251 \"a\\b\"\n""#, json!("résumé \"a\\b\"?")),
            ("-2.500000000000000E+30", json!(-2.5e30)),
            ("1767182400", json!(1_767_182_400)),
            ("true", json!(true)),
            (
                r#"   [  a = "x; ]";   b = -3;  c = undefined   ]"#,
                json!({"a": "x; ]", "b": -3, "c": null}),
            ),
        ];
        for (source, expected) in printed {
            assert_eq!(value(source), Some(expected), "{source}");
        }
    }

    #[test]
    fn anything_else_is_missing() {
        let (deep, long) = ("{ ".repeat(130) + &"} ".repeat(130), "1".repeat(MOST_BYTES));
        let others = [
            "",
            "undefined",
            "real(\"INF\")",
            "1 + 1",
            "\"a\" + \"b\"",
            "\"cut",
            "[ a = [ ] ]",
            "1E+999",
        ];
        for source in others.into_iter().chain([&*deep, &*long]) {
            assert_eq!(value(source), None, "{source}");
        }
        assert!(read("\n-- Schedd: ap\n").is_empty());
    }

    proptest! {
        #![proptest_config(crate::seeded(2048))]
        #[test]
        fn no_value_reaches_another(own in r#"[\[\]{}"\\=; a0-7.E+é-]{0,24}|[^\t\n]{0,12}"#) {
            let ads = read(&format!("\"first\"\t{own}\t1\n\"second\"\ttrue\t2\n"));
            prop_assert_eq!((&ads[0]["Name"], &ads[0]["Cpus"]), (&json!("first"), &json!(1)));
            prop_assert_eq!(&ads[1..], [json!({"Name": "second", "Own": true, "Cpus": 2})]);
        }

        #[test]
        fn any_text_comes_back_from_its_escapes(text in ".{0,20}") {
            let escaped: String = text.bytes().map(|byte| format!("\\{byte:03o}")).collect();
            prop_assert_eq!(value(&format!("\"{escaped}\"")), Some(json!(text)));
        }
    }
}
