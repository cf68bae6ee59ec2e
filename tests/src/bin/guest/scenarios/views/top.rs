//! `top`, in tmux.

use std::fs;

use anyhow::{Result, ensure};

use super::HOSTILE_OWNER;
use crate::machine::{LOGS, Machine, sh};
use crate::scenarios::commands::fails;
use crate::stage::{Spec, Stage};

const JOBS: [&str; 3] = ["greedy", "leaky", "small"];

struct Terminal;

impl Terminal {
    /// The shell says how `top` ended, and whether it left the terminal as it was.
    fn open(environment: &str) -> Result<Self> {
        let script = format!(
            "before=$(stty -g); {environment} condor-watchdog top; code=$?\n\
             [ $before = $(stty -g) ] && echo restored after $code; sleep 600"
        );
        fs::write(format!("{LOGS}/top.sh"), script)?;
        tmux(&format!("new-session -d -x 80 -y 24 sh {LOGS}/top.sh")).map(|_| Self)
    }

    fn until(&self, stage: &mut Stage, what: &str, holds: impl Fn(&str) -> bool) -> Result<String> {
        let mut screen = String::new();
        let outcome = stage.ask_until(what, || {
            screen = tmux("capture-pane -p")?;
            Ok(holds(&screen))
        });
        fs::write(format!("{LOGS}/top: {what}.txt"), &screen)?;
        outcome.map(|()| screen)
    }

    fn has_colour(&self) -> Result<bool> {
        let screen = tmux("capture-pane -p -e")?;
        Ok(["\x1b[31m", "\x1b[38;"].iter().any(|colour| screen.contains(colour)))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = tmux("kill-server; while tmux has-session; do sleep 0.1; done");
    }
}

fn tmux(command: &str) -> Result<String> {
    sh(&format!("LANG=C.UTF-8 tmux {command}"))
}

fn cells<'a>(screen: &'a str, first: &str) -> Vec<&'a str> {
    let row = screen.lines().find(|line| line.starts_with(first)).unwrap_or_default();
    row.split_whitespace().collect()
}

fn order(screen: &str) -> Vec<&str> {
    let names = screen.lines().filter_map(|line| line.split(' ').next());
    names.filter(|name| JOBS.contains(name)).collect()
}

pub fn in_a_terminal(machine: &mut Machine) -> Result<()> {
    let mut stage = Stage::plain(machine, "disk.job_limit = '500M'")?;
    stage.deadline /= 4;
    stage.start(&Spec::new("small", "hold:20 work").submit(HOSTILE_OWNER))?;
    stage.start(&Spec::new("greedy", "hold:300 work").submit("owner = 'alice@node'"))?;
    stage.start(&Spec::new("leaky", "wait slowly:2:400:append"))?.go();
    fails("condor-watchdog top", &["needs a terminal"])?;

    let terminal = Terminal::open("NO_COLOR=1")?;
    let screen = terminal.until(&mut stage, "the leak has a time left", |screen| {
        let [.., written, left, _] = cells(screen, "leaky")[..] else { return false };
        written.ends_with('M') && ["3m", "4m"].contains(&left)
    })?;
    let (greedy, memory) = (cells(&screen, "greedy"), cells(&screen, "memory"));
    ensure!(
        order(&screen) == ["greedy", "small", "leaky"] && screen.contains("MEMORYv"),
        "{screen}"
    );
    ensure!(greedy[1..3] == ["alice", "running"] && greedy[3].ends_with("M/128M!"), "{screen}");
    ensure!(greedy[9].ends_with("██") && cells(&screen, "small")[9].ends_with("▂▂"), "{screen}");
    ensure!(memory[3..8] == ["256", "MiB", "64", "MiB", "ok"], "{screen}");
    ensure!(cells(&screen, "small")[1] == "e?]0;+" && !terminal.has_colour()?, "{screen}");
    for (keys, expected) in
        [("w", ["leaky", "greedy", "small"]), ("j", JOBS), ("r", ["small", "leaky", "greedy"])]
    {
        tmux(&format!("send-keys {keys}"))?;
        terminal.until(&mut stage, &format!("{keys} sorts"), |screen| order(screen) == expected)?;
    }
    tmux("resize-window -x 80 -y 8; tmux send-keys End")?;
    terminal.until(&mut stage, "it scrolls", |it| {
        order(it) == ["leaky", "greedy"] && it.contains("2-3 of 3")
    })?;
    tmux("resize-window -x 3 -y 2; sleep 1; tmux resize-window -x 130 -y 24")?;
    terminal.until(&mut stage, "it widens", |screen| {
        cells(screen, "JOB").ends_with(&["memory", "disk"])
    })?;
    tmux("send-keys q")?;
    terminal.until(&mut stage, "q ends it", |screen| screen.trim() == "restored after 0")?;
    drop(terminal);

    let terminal = Terminal::open("")?;
    terminal.until(&mut stage, "it starts", |screen| screen.contains("Guarding."))?;
    ensure!(terminal.has_colour()?, "the job that is over has no colour");
    stage.watchdog = None;
    terminal
        .until(&mut stage, "the daemon is missed", |screen| screen.contains("figures are old"))?;
    sh("pkill -TERM -xf 'condor-watchdog top'")?;
    terminal.until(&mut stage, "SIGTERM ends it", |it| it.trim() == "restored after 0").map(drop)
}
