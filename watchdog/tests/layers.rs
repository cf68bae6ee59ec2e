//! The rules of the code's layout, checked on its imports.

#![allow(clippy::unwrap_used, reason = "all of this file is test code")]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// Each part of the guard may import only those before it.
const GUARD_LAYERS: [&str; 14] = [
    "tuning",
    "budget",
    "input",
    "policy",
    "effect",
    "evidence",
    "jobs",
    "node",
    "events",
    "snapshot",
    "discovery",
    "act",
    "attention",
    "schedule",
];

/// The Rust files at or below `path`, relative to the sources, each without its unit tests.
fn sources(path: &Path) -> Vec<(PathBuf, String)> {
    let whole = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(path);
    if whole.is_dir() {
        let names = fs::read_dir(whole).unwrap().map(|entry| entry.unwrap().file_name());
        return names.flat_map(|name| sources(&path.join(name))).collect();
    }
    let is_test = ["tests.rs", "stories.rs", "simulation"]
        .iter()
        .any(|mark| path.to_str().unwrap().contains(mark));
    if is_test || path.extension().is_none_or(|extension| extension != "rs") {
        return Vec::new();
    }
    let text = fs::read_to_string(whole).unwrap();
    vec![(path.into(), text.split("#[cfg(test)]\nmod tests").next().unwrap().into())]
}

/// The name of the module at that depth of a file's path.
fn module(path: &Path, depth: usize) -> String {
    path.with_extension("").iter().nth(depth).unwrap().to_str().unwrap().into()
}

/// The names that follow `prefix`, alone or in one pair of braces.
fn named_after(prefix: &str, text: &str) -> BTreeSet<String> {
    let is_boundary = |character: char| !character.is_alphanumeric() && character != '_';
    let mut names = BTreeSet::new();
    for rest in text.split(prefix).skip(1) {
        let items = match rest.strip_prefix('{') {
            Some(list) => list.split('}').next().unwrap().split(',').collect(),
            None => vec![rest],
        };
        names.extend(
            items.iter().filter_map(|item| item.trim().split(is_boundary).next()).map(String::from),
        );
    }
    names
}

/// What each module in `directory` imports of the others, which it names after `prefix`.
fn imports(directory: &str, prefix: &str) -> BTreeMap<String, BTreeSet<String>> {
    let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
    for (path, text) in sources(Path::new(directory)) {
        let own = module(path.strip_prefix(directory).unwrap(), 0);
        let others = named_after(prefix, &text).into_iter().filter(|other| *other != own);
        imports.entry(own.clone()).or_default().extend(others);
    }
    imports
}

fn assert_no_circle(mut left: BTreeMap<String, BTreeSet<String>>) {
    assert!(
        left.values().flatten().any(|name| left.contains_key(name)),
        "no import was understood"
    );
    while let Some(leaf) =
        left.keys().find(|name| left[*name].iter().all(|other| !left.contains_key(other))).cloned()
    {
        left.remove(&leaf);
    }
    assert!(left.is_empty(), "there is a circle among {left:#?}");
}

#[test]
fn no_import_goes_in_a_circle() {
    assert_no_circle(imports("", "crate::"));
    assert_no_circle(imports("enforce", "super::"));
    assert_no_circle(imports("probes", "super::"));
    assert_no_circle(imports("report", "super::"));
    assert_no_circle(imports("../../watchdog-ebpf/src/probes", "crate::"));
    assert_no_circle(imports("../../xtask/src", "crate::"));
}

/// `request_memory` is not among these words, as the settings of plain cgroups have it too.
#[test]
fn the_daemon_knows_no_word_of_htcondors() {
    let words =
        ["htcondor", "classad", "machine ad", "startd", "schedd", "starter", "relay", "docker"];
    for (path, text) in
        ["model", "guard", "daemon", "report"].map(Path::new).into_iter().flat_map(sources)
    {
        let text = text.to_lowercase();
        assert_eq!(words.iter().find(|word| text.contains(**word)), None, "in {path:?}");
    }
}

#[test]
fn the_guards_parts_import_only_those_below_them() {
    for (path, text) in sources(Path::new("guard")) {
        let Some(layer) = GUARD_LAYERS.iter().position(|name| *name == module(&path, 1)) else {
            continue;
        };
        let is_beside_the_guard = path.iter().count() == 2;
        let prefix = if is_beside_the_guard { "super::" } else { "crate::guard::" };
        for imported in named_after(prefix, &text) {
            assert!(GUARD_LAYERS[..=layer].contains(&&*imported), "{path:?} imports {imported}");
        }
    }
}

#[test]
fn the_guard_and_the_model_do_no_io_and_read_no_clock() {
    let imports = imports("", "crate::");
    assert_eq!(Vec::from_iter(&imports["guard"]), ["config", "model"]);
    assert!(imports["model"].is_empty());
    let forbidden = [
        "::now()",
        ".elapsed()",
        "std::fs",
        "std::io",
        "std::env",
        "std::process",
        "std::thread",
        ".exists()",
        "tokio",
        "tracing",
        "nix::",
        "rustix",
        "procfs",
        "aya",
    ];
    for (path, text) in ["guard", "model"].into_iter().flat_map(|part| sources(Path::new(part))) {
        assert_eq!(forbidden.iter().find(|word| text.contains(**word)), None, "in {path:?}");
    }
}
