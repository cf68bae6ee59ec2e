//! The first process of a guest: it sets the machine up, does one task, and powers off.

mod bench;
mod boot;
mod demo;
mod harm;
mod machine;
mod picture;
mod scenarios;
mod stage;

use std::time::Instant;
use std::{env, fs, process};

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};

use harm::NotApplicable;
use machine::{Filesystem, Machine};

#[derive(Parser)]
struct Arguments {
    #[arg(long, default_value = "ext4")]
    filesystem: Filesystem,
    #[arg(long)]
    systemd: bool,
    #[command(subcommand)]
    task: Task,
}

#[derive(Subcommand)]
enum Task {
    /// Print the scenarios' names. This alone is safe outside a guest.
    List,
    Run {
        #[arg(long)]
        without_watchdog: bool,
        names: Vec<String>,
    },
    Demo,
    Picture,
    Bench {
        benchmark: bench::Benchmark,
    },
    Shell,
}

fn main() -> Result<()> {
    if process::id() != 1 {
        let Arguments { task, .. } = Arguments::parse();
        ensure!(
            matches!(task, Task::List),
            "this runs only as the init of a guest: use cargo xtask"
        );
        scenarios::all().for_each(|(name, ..)| println!("{name}"));
        return Ok(());
    }
    if fs::exists(boot::EARLY_MODULES)? {
        return boot::leave_the_initramfs();
    }
    let line = fs::read_to_string("/arguments")?;
    let Arguments { filesystem, systemd, task } =
        Arguments::try_parse_from(["guest"].into_iter().chain(line.split(' ')))?;
    boot::start(systemd)?;
    // SAFETY: there is no other thread yet.
    unsafe { env::set_var("PATH", "/usr/local/bin:/usr/sbin:/usr/bin") };
    boot::run_and_power_off(systemd, || {
        let mut machine = Machine::new(filesystem, systemd)?;
        match task {
            Task::List => Ok(()),
            Task::Run { without_watchdog, names } => run(&mut machine, &names, !without_watchdog),
            Task::Demo => demo::show(&mut machine),
            Task::Picture => picture::print(&mut machine),
            Task::Bench { benchmark } => bench::run(&mut machine, benchmark),
            Task::Shell => boot::shell(&mut machine),
        }
    })
}

/// Prints one line for each scenario: its result, name, seconds and remarks, between tabs.
fn run(machine: &mut Machine, names: &[String], with_watchdog: bool) -> Result<()> {
    machine.with_watchdog = with_watchdog;
    for (name, harms, play) in scenarios::all() {
        if !names.iter().any(|wanted| wanted == name) {
            continue;
        }
        let start = Instant::now();
        let outcome = if name.contains("io_uring") && io_uring::IoUring::new(1).is_err() {
            Err(NotApplicable("this kernel has no io_uring").into())
        } else if with_watchdog {
            play(machine).map(|()| machine.notes.join("; "))
        } else {
            harm::demand(harms, || play(machine))
        };
        let (result, remarks) = match outcome {
            Ok(remarks) => ("ok", remarks),
            Err(error) if error.is::<NotApplicable>() => ("n/a", error.to_string()),
            Err(error) => {
                machine.spare_watchdog = None;
                machine.keep_logs(name)?;
                ("FAILED", format!("{error:#}"))
            }
        };
        let remarks = remarks.replace(char::is_control, " ");
        println!("{result}\t{name}\t{:.0}\t{remarks}", start.elapsed().as_secs_f64());
        machine.notes.clear();
    }
    Ok(())
}
