//! Reads what `condor_config_val -dump` prints, with or without `-verbose`.

use std::collections::BTreeMap;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Setting {
    /// On one line, and expanded if the dump has that.
    pub value: String,
    /// Its file and line, with `-verbose`.
    pub place: String,
}

/// By name, in capitals.
pub type Dump = BTreeMap<String, Setting>;

/// A setting starts in the first column, as `NAME = value` or `NAME @=end`. The lines of the
/// second form are indented, as are the notes that follow both.
pub fn parse(text: &str) -> Dump {
    let mut settings = Vec::<(String, Setting)>::new();
    let mut continues_the_value = false;
    for line in text.lines().filter(|line| !line.starts_with(['#', '@'])) {
        if !line.starts_with(' ') {
            let Some((name, rest)) = line.split_once(' ') else { continue };
            continues_the_value = rest.starts_with("@=");
            if let Some(value) = rest.strip_prefix('=').or(continues_the_value.then_some("")) {
                let setting = Setting { value: value.trim().into(), place: String::new() };
                settings.push((name.to_uppercase(), setting));
            }
            continue;
        }
        let Some((_, last)) = settings.last_mut() else { continue };
        let note = line.strip_prefix(" # ");
        match note.filter(|note| !note.starts_with(' ')).and_then(|note| note.split_once(':')) {
            Some((kind, text)) => {
                continues_the_value = kind == "expanded";
                match kind {
                    "at" => last.place = text.trim().into(),
                    "expanded" => last.value = text.trim().into(),
                    _ => {}
                }
            }
            None if continues_the_value => {
                last.value =
                    format!("{} {}", last.value, note.unwrap_or(line).trim()).trim().into();
            }
            None => {}
        }
    }
    settings.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_value_of_several_lines_is_one_setting() {
        let text = "# Parameters\nPreempt @=end\n   false ||\n   $(X)\n@end\n # at: /etc/z, line 5\n \
                    # expanded: \n #     false ||\n #     a ? b : c\n # default: False\nKILL = \n";
        let dump = parse(text);
        let expected =
            Setting { value: "false || a ? b : c".into(), place: "/etc/z, line 5".into() };
        assert_eq!((&dump["PREEMPT"], &dump["KILL"]), (&expected, &Setting::default()));
    }

    proptest! {
        #![proptest_config(crate::seeded(1024))]
        #[test]
        fn no_line_of_a_value_makes_or_changes_another_setting(
            lines in prop::collection::vec("(A = 9|@end|# at: x|[ A@=#:é]{0,8})", 0..5)
        ) {
            let body: String = lines.iter().map(|line| format!("   {line}\n")).collect();
            let dump = parse(&format!("A = 1\nB @=end\n{body}@end\n # at: here\nC = 3\n"));
            prop_assert_eq!(Vec::from_iter(dump.keys()), ["A", "B", "C"]);
            prop_assert_eq!([&dump["A"].value, &dump["B"].place, &dump["C"].value], ["1", "here", "3"]);
        }

        #[test]
        fn any_text_gives_values_of_one_line(text in "[ A@=#:é\n]{0,60}") {
            prop_assert!(parse(&text).values().all(|it| !it.value.contains('\n')));
        }
    }
}
