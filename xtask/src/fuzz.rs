//! `cargo xtask fuzz`: has libFuzzer feed the readers of HTCondor's output.
//!
//! `cargo-fuzz` does not fit: it needs a library to link, and the product is one program.

use anyhow::Result;
use xshell::cmd;

use crate::host::Host;
use crate::setup;

const COVERAGE: [&str; 5] = [
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=4",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
];

pub fn run(host: &Host, seconds: u32) -> Result<()> {
    let shell = host.shell()?;
    setup::programs(&shell, &[("c++", "g++")])?;
    let work = host.target().join("fuzz");
    let (corpus, fuzzer) = (shell.create_dir(work.join("corpus"))?, work.join("fuzzer"));
    for (number, seed) in
        shell.read_file("watchdog/tests/fuzz-seeds.txt")?.split("\n\n").enumerate()
    {
        shell.write_file(corpus.join(format!("seed-{number}")), seed)?;
    }
    cmd!(
        shell,
        "cargo rustc --locked --package condor-watchdog --bin condor-watchdog --features fuzz"
    )
    .arg("--")
    .args(COVERAGE)
    .run()?;
    std::fs::rename(host.target().join("debug/condor-watchdog"), &fuzzer)?;
    let seconds = seconds.to_string();
    Ok(cmd!(
        shell,
        "{fuzzer} -max_total_time={seconds} -timeout=5 -artifact_prefix={work}/ {corpus}"
    )
    .run()?)
}
