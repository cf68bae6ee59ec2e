//! Tells which files a scenario is made of, so that an edit outdates the results that it can change.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::guest::Guest;

const SCENARIOS: &str = "tests/src/bin/guest/scenarios";
/// What every scenario runs on: the stage, the workload, their libraries and the guest itself.
const COMMON: [&str; 10] = [
    "tests/src",
    "tests/Cargo.toml",
    "Cargo.toml",
    "Cargo.lock",
    "xtask/src/build.rs",
    "xtask/src/debian.rs",
    "xtask/src/guest.rs",
    "xtask/src/images.rs",
    "xtask/src/kernels",
    "xtask/src/qemu.rs",
];
/// These are in the guest's program too, but no scenario runs them.
const UNUSED: [&str; 3] =
    ["tests/src/bin/guest/bench", "tests/src/bin/guest/demo.rs", "tests/src/bin/guest/picture.rs"];
/// Only a guest with systemd gets the packages.
const PACKAGES: [&str; 2] = ["watchdog/packaging", "xtask/src/packages.rs"];

/// The contents of files, by their paths in the checkout.
type Files = BTreeMap<PathBuf, String>;

pub struct Sources {
    common: Files,
    packages: Files,
    /// Each file or directory directly in `SCENARIOS`, by its name as a module.
    modules: BTreeMap<String, Files>,
}

impl Sources {
    pub fn read(checkout: &Path) -> Result<Self> {
        let (mut common, mut modules) = (Files::new(), BTreeMap::<String, Files>::new());
        for (path, text) in read_all(checkout, &COMMON)? {
            if UNUSED.iter().any(|unused| path.starts_with(unused)) {
                continue;
            }
            let files = match module_of(&path) {
                Some(module) => modules.entry(module).or_default(),
                None => &mut common,
            };
            for included in included_by(&path, &text) {
                read_into(files, checkout, &included)?;
            }
            files.insert(path, text);
        }
        Ok(Self { common, packages: read_all(checkout, &PACKAGES)?, modules })
    }

    /// Changes with the scenario's own module, with each module that it uses, however indirectly,
    /// and with the common code.
    pub fn fingerprint(&self, guest: Guest, scenario: &str) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.common.hash(&mut hasher);
        if guest.has_systemd {
            self.packages.hash(&mut hasher);
        }
        for module in self.modules_used_by(scenario) {
            self.modules[module].hash(&mut hasher);
        }
        hasher.finish()
    }

    /// This reads the code as text, so it errs on the side of too many.
    fn modules_used_by(&self, scenario: &str) -> BTreeSet<&str> {
        let all = || self.modules.keys().map(String::as_str);
        let has = |module: &str, phrase: &str| {
            let is_code = |path: &Path| path.extension() == Some("rs".as_ref());
            self.modules[module].iter().any(|(path, text)| is_code(path) && text.contains(phrase))
        };
        let mut to_visit: Vec<_> =
            all().filter(|module| has(module, &format!("\"{scenario}\""))).collect();
        if to_visit.is_empty() {
            return all().collect();
        }
        let mut used = BTreeSet::new();
        while let Some(user) = to_visit.pop() {
            if used.insert(user) {
                let is_used = |other: &&str| {
                    has(user, &format!("{other}::")) || has(user, &format!("{other} as "))
                };
                to_visit.extend(all().filter(is_used));
            }
        }
        used
    }
}

fn module_of(path: &Path) -> Option<String> {
    let first = path.strip_prefix(SCENARIOS).ok()?.iter().next()?.to_str()?;
    (first != "mod.rs").then(|| first.trim_end_matches(".rs").into())
}

/// The files that `include_str!` and `include_bytes!` bring into the code at `path`.
fn included_by(path: &Path, code: &str) -> Vec<PathBuf> {
    let calls = ["include_str!(", "include_bytes!("].into_iter();
    let arguments = calls.flat_map(|call| code.split(call).skip(1));
    let names = arguments.filter_map(|argument| argument.split('"').nth(1));
    names.map(|name| path.with_file_name(name)).collect()
}

fn read_all(checkout: &Path, paths: &[&str]) -> Result<Files> {
    let mut files = Files::new();
    for path in paths {
        read_into(&mut files, checkout, Path::new(path))?;
    }
    Ok(files)
}

/// `path` is a file or a directory.
fn read_into(files: &mut Files, checkout: &Path, path: &Path) -> Result<()> {
    let full_path = checkout.join(path);
    if full_path.is_dir() {
        for entry in fs::read_dir(full_path)? {
            read_into(files, checkout, &path.join(entry?.file_name()))?;
        }
    } else {
        let bytes = fs::read(full_path).with_context(|| format!("reading {}", path.display()))?;
        files.insert(path.into(), String::from_utf8_lossy(&bytes).into());
    }
    Ok(())
}

#[cfg(test)]
pub mod tests {
    use tempfile::TempDir;

    use super::*;

    const NAMES: [&str; 4] = ["disk_write", "memory_leak", "site_recipe", "view_top"];

    pub fn append(checkout: &TempDir, path: &str, text: &str) {
        let path = checkout.path().join(path.replace("SCENARIOS", SCENARIOS));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, fs::read_to_string(&path).unwrap_or_default() + text).unwrap();
    }

    pub fn small_checkout() -> TempDir {
        let checkout = tempfile::tempdir().unwrap();
        for file in COMMON.iter().chain(&PACKAGES).filter(|path| path.contains('.')) {
            append(&checkout, file, "");
        }
        for (path, text) in [
            ("SCENARIOS/mod.rs", "[disk::ALL, memory::ALL, site::ALL, views::ALL]"),
            ("SCENARIOS/disk.rs", r#"use super::runaway::catches; ("disk_write", catches)"#),
            ("SCENARIOS/memory.rs", r#"use super::{runaway as story}; ("memory_leak", leak)"#),
            ("SCENARIOS/runaway.rs", "use super::canary; canary::is_caught()"),
            ("SCENARIOS/canary.rs", "use super::runaway::Resource;"),
            ("SCENARIOS/site/mod.rs", r#"("site_recipe", limits::caps)"#),
            ("SCENARIOS/site/limits.rs", r#"include_str!("../../../../../../docs/recipes.md")"#),
            ("SCENARIOS/views.rs", r#"("view_top", top)"#),
            ("docs/recipes.md", ""),
            ("xtask/src/kernels/mod.rs", ""),
            ("watchdog/packaging/config.toml", ""),
        ] {
            append(&checkout, path, text);
        }
        checkout
    }

    fn outdated_in(guest: Guest, names: &[&'static str], edited: &str) -> Vec<&'static str> {
        let checkout = small_checkout();
        let before = Sources::read(checkout.path()).unwrap();
        append(&checkout, edited, "// An edit.");
        let after = Sources::read(checkout.path()).unwrap();
        let differs =
            |name: &&str| before.fingerprint(guest, name) != after.fingerprint(guest, name);
        names.iter().copied().filter(differs).collect()
    }

    fn outdated_by(edited: &str) -> Vec<&'static str> {
        outdated_in(Guest::REFERENCE, &NAMES, edited)
    }

    #[test]
    fn an_edit_to_a_module_outdates_only_its_own_scenarios() {
        assert_eq!(outdated_by("SCENARIOS/disk.rs"), ["disk_write"]);
        assert_eq!(outdated_by("SCENARIOS/site/limits.rs"), ["site_recipe"]);
    }

    #[test]
    fn an_edit_to_a_helper_outdates_those_that_use_it_however_indirectly() {
        assert_eq!(outdated_by("SCENARIOS/runaway.rs"), ["disk_write", "memory_leak"]);
        assert_eq!(outdated_by("SCENARIOS/canary.rs"), ["disk_write", "memory_leak"]);
    }

    #[test]
    fn an_included_file_is_part_of_the_module_that_includes_it() {
        assert_eq!(outdated_by("docs/recipes.md"), ["site_recipe"]);
    }

    #[test]
    fn an_edit_to_the_stage_the_workload_or_the_guest_outdates_all() {
        for common in [
            "tests/src/bin/guest/stage/mod.rs",
            "tests/src/bin/workload/disk.rs",
            "SCENARIOS/mod.rs",
            "xtask/src/guest.rs",
        ] {
            assert_eq!(outdated_by(common), NAMES, "{common}");
        }
    }

    #[test]
    fn an_edit_to_a_benchmark_outdates_none() {
        assert_eq!(outdated_by("tests/src/bin/guest/bench/cost.rs"), [""; 0]);
    }

    #[test]
    fn the_packages_matter_only_under_systemd() {
        let systemd = Guest { has_systemd: true, ..Guest::REFERENCE };
        assert_eq!(outdated_in(systemd, &NAMES, "watchdog/packaging/config.toml"), NAMES);
        assert_eq!(outdated_by("watchdog/packaging/config.toml"), [""; 0]);
    }

    #[test]
    fn a_scenario_whose_name_is_not_written_out_depends_on_every_module() {
        assert_eq!(outdated_in(Guest::REFERENCE, &["made_up"], "SCENARIOS/views.rs"), ["made_up"]);
    }

    #[test]
    fn the_real_checkout_is_laid_out_as_this_expects() {
        let sources = Sources::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("..")).unwrap();
        let used = sources.modules_used_by("memory_slow_leak");
        assert!(used.contains("memory") && used.contains("runaway"), "{used:?}");
        assert!(!used.contains("views"), "{used:?}");
    }
}
