//! `cargo xtask test`: the unit tests, then the scenarios in their guests.
//!
//! `libtest-mimic` does not fit here. It schedules independent tests one by one, whereas scenarios
//! share a boot, so the plan, the queue of boots and the stored results would all stay.

use std::fs;
use std::path::PathBuf;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use xshell::cmd;

use crate::guest::{Guest, Payload};
use crate::host::{Host, announce};
use crate::kernels::{self, Kernel};
use crate::report::{Report, Status};
use crate::results::Results;
use crate::sources::Sources;
use crate::{apptainer, matrix, packages, plan, setup};

const TIME_TO_BOOT: Duration = Duration::from_mins(8);

#[derive(clap::Args)]
pub struct Options {
    /// Run only what has one of these in its name; a scenario's name is GUEST/SCENARIO
    filter: Vec<String>,
    /// Run the whole matrix of kernels and filesystems, and rewrite docs/matrix.md
    #[arg(long)]
    all: bool,
    /// Run each scenario with no watchdog, and demand the harm that it is about
    #[arg(long)]
    without_watchdog: bool,
    /// Skip the scenarios that have already passed with this very binary, and are unedited since
    #[arg(long, conflicts_with = "without_watchdog")]
    resume: bool,
    /// Test this binary, such as one from `cargo install`, in place of a new build
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Test the binary that `cargo install` makes from the packaged crates
    #[arg(long, conflicts_with = "binary")]
    from_crates: bool,
    /// Boot this kernel package, .deb or .rpm, in place of Debian's 6.12. Repeat it for one with the modules
    #[arg(long, value_name = "FILE", conflicts_with = "resume")]
    kernel: Vec<PathBuf>,
    /// How many guests run at once
    #[arg(long, default_value_t = 2, value_name = "N")]
    guests: usize,
    /// Skip the unit tests
    #[arg(long)]
    scenarios_only: bool,
}

struct Boot {
    guest: Guest,
    scenarios: Vec<String>,
    runs_alone: bool,
}

pub fn run(host: &Host, options: &Options) -> Result<()> {
    let shell = host.shell()?;
    if !options.scenarios_only {
        let filter = &options.filter;
        cmd!(shell, "cargo test --locked --workspace -- {filter...}").run()?;
    }
    let installed = options.from_crates.then(|| packages::install_from_crates(host)).transpose()?;
    // Read before the build, so that an edit during the run is never taken as tested.
    let sources = Sources::read(&host.checkout)?;
    let payload = Payload::build(host, installed.or(options.binary.clone()))?;
    let names = shell.cmd(payload.program("guest")).arg("list").read()?;
    let names: Vec<_> = names.lines().collect();
    let binary = fs::read(payload.program("condor-watchdog"))?;
    let results = Results::of(&host.target(), &binary, sources)?;
    let mut boots = choose(&names, options)?;
    if boots.is_empty() {
        announce("No scenario matches the filter");
        return Ok(());
    }
    let mut reports = Vec::new();
    for Boot { guest, scenarios, .. } in boots.iter_mut().filter(|_| options.resume) {
        scenarios.retain(|name| {
            let earlier = results.find(*guest, name).filter(|it| it.status != Status::Failed);
            earlier.map(|it| reports.push(it)).is_none()
        });
    }
    boots.retain(|boot| !boot.scenarios.is_empty());
    setup::guest_tools(host)?;
    if !options.kernel.is_empty() {
        kernels::take(host, &options.kernel)?;
    }
    boots.iter().try_for_each(|boot| boot.guest.fetch_images(host))?;
    if boots.iter().any(|boot| boot.guest.has_systemd) {
        payload.add_packages(host)?;
    }
    for scenario in boots.iter().flat_map(|boot| &boot.scenarios) {
        match scenario.as_str() {
            "service_upgrades_from_the_last_release" => payload.add_last_release(host)?,
            "grid_site_with_every_kind_of_job" => apptainer::fetch(host)?,
            _ => {}
        }
    }

    let run = |boot| run_boot(host, &payload, &results, boot, options);
    let queue = Mutex::new(boots.iter().filter(|boot| !boot.runs_alone));
    let next = || queue.lock().ok()?.next();
    let worker = || -> Vec<_> { std::iter::from_fn(next).flat_map(run).collect() };
    thread::scope(|scope| {
        let workers = (0..options.guests.max(1)).map(|_| scope.spawn(worker)).collect::<Vec<_>>();
        reports.extend(workers.into_iter().flat_map(|it| it.join().expect("a worker panicked")));
    });
    reports.extend(boots.iter().filter(|boot| boot.runs_alone).flat_map(run));

    if options.all && !options.without_watchdog && options.kernel.is_empty() {
        shell.write_file("docs/matrix.md", matrix::page(&names, &results))?;
    }
    let count = |status| reports.iter().filter(|report| report.status == status).count();
    let failed = count(Status::Failed);
    reports.iter().filter(|it| it.status == Status::Failed).for_each(|report| println!("{report}"));
    println!(
        "scenarios: {} passed, {failed} failed, {} skipped",
        count(Status::Passed),
        count(Status::NotApplicable)
    );
    ensure!(failed == 0, "the guests' logs are in {}", host.target().join("logs").display());
    Ok(())
}

fn choose(names: &[&str], options: &Options) -> Result<Vec<Boot>> {
    let plans = plan::all();
    if let Some(name) = names.iter().find(|name| !plans.iter().any(|plan| plan.has(name, true))) {
        bail!("no guest runs {name}: add it to xtask/src/plan.rs");
    }
    let mut boots: Vec<Boot> = Vec::new();
    for plan in plans {
        let guest = plan.guest;
        let is_wanted = |name: &&&str| {
            let full_name = format!("{guest}/{name}");
            let matches = options.filter.iter().any(|filter| full_name.contains(filter));
            let is_taken =
                |boot: &Boot| boot.guest == guest && boot.scenarios.iter().any(|it| it == *name);
            // A scenario that is asked for by name runs even if the usual run leaves it out. On any but
            // its first guest, the filter has to name that guest too.
            let names_the_guest = options
                .filter
                .iter()
                .any(|filter| filter.contains('/') && full_name.contains(filter));
            let is_first_guest = guest == Guest::REFERENCE || guest.has_systemd;
            let all = options.all || names_the_guest || (matches && is_first_guest);
            plan.has(name, all)
                && (**name != plan::SOAK
                    || options.filter.iter().any(|it| it.ends_with(plan::SOAK)))
                && (matches || options.filter.is_empty())
                && !boots.iter().any(is_taken)
        };
        let scenarios = names.iter().filter(is_wanted).map(|name| name.to_string()).collect();
        boots.push(Boot { guest, scenarios, runs_alone: plan.runs_alone });
    }
    boots.retain(|boot| !boot.scenarios.is_empty());
    if !options.kernel.is_empty() {
        boots.retain(|boot| boot.guest.kernel == Guest::REFERENCE.kernel);
        boots.iter_mut().for_each(|boot| boot.guest.kernel = Kernel::Given);
    }
    Ok(boots)
}

fn run_boot(
    host: &Host,
    payload: &Payload,
    results: &Results,
    boot: &Boot,
    options: &Options,
) -> Vec<Report> {
    let Boot { guest, scenarios, .. } = boot;
    announce(format!("Booting {guest} for {} scenarios", scenarios.len()));
    let flags = options.without_watchdog.then_some("--without-watchdog");
    let task: Vec<_> =
        ["run"].into_iter().chain(flags).chain(scenarios.iter().map(String::as_str)).collect();
    let limit = TIME_TO_BOOT + scenarios.iter().map(|name| plan::time_for(name)).sum();
    let logs = host.target().join(format!("logs/{guest}-from-{}", scenarios[0]));
    let note = |report: &Report| {
        if !options.without_watchdog
            && let Err(error) = results.note(report)
        {
            println!("{guest}: cannot note the result: {error:#}");
        }
    };
    let mut reports = Vec::new();
    let finished =
        payload.run(host, *guest, &task, limit, &logs, |line| match Report::parse(*guest, line) {
            Some(report) => {
                note(&report);
                println!("{report}");
                reports.push(report);
            }
            None => println!("{guest}: {line}"),
        });
    let mut lost: Vec<_> = scenarios.iter().map(String::as_str).collect();
    lost.retain(|name| !reports.iter().any(|report| report.scenario == *name));
    let cause = finished
        .as_ref()
        .map_or_else(|error| format!("{error:#}"), |_| "the guest did not finish".into());
    if lost.is_empty() && !finished.unwrap_or(false) {
        lost.push("shutdown");
    }
    reports.extend(lost.into_iter().map(|name| Report::lost(*guest, name, &cause)).inspect(note));
    reports
}
