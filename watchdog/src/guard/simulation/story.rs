//! What happens on one node. Times are in milliseconds, and sizes in MiB or in 16 inodes, times
//! the node's scale.

use std::fmt;
use std::time::Duration;

use proptest::prelude::*;

use super::TICK;
use crate::config::{Config, Grace, Limit, Mode, Period, Size, SizeOrShare};
use crate::guard::policy::programs::Runs;
use crate::model::{Bytes, Capability, Program, Resource, Text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Memory,
    Disk,
    Inodes,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Memory, Self::Disk, Self::Inodes];

    pub fn on(self, partition: usize) -> Resource {
        match self {
            Self::Memory => Resource::Memory,
            Self::Disk => Resource::Disk(partition),
            Self::Inodes => Resource::Inodes(partition),
        }
    }

    pub fn of(resource: Resource) -> Self {
        match resource {
            Resource::Memory => Self::Memory,
            Resource::Disk(_) => Self::Disk,
            Resource::Inodes(_) => Self::Inodes,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct NodeSize {
    pub scale: u64,
    pub cpus: u32,
    /// How much free memory the CPUs may keep out of the kernel's figures.
    pub most_on_cpu_lists: u64,
    /// `None` leaves the reserves at their defaults.
    reserve: Option<SizeOrShare>,
}

impl NodeSize {
    /// 2 GiB of memory.
    pub const SMALL: Self = Self {
        scale: 1,
        cpus: 2,
        most_on_cpu_lists: 32,
        reserve: Some(SizeOrShare::Percent(12.5)),
    };
    /// 2 TiB, of which the lists can take an eighth: eight times the reserve.
    pub const LARGE: Self = Self { scale: 1024, cpus: 512, most_on_cpu_lists: 256, reserve: None };
}

/// A job does these in turn, and then idles.
#[derive(Clone, Copy, Debug)]
pub enum Act {
    Take {
        kind: Kind,
        size: u64,
        per_tick: u64,
    },
    /// In one call, which the gate can hold.
    TakeAtOnce {
        kind: Kind,
        size: u64,
    },
    /// Disk where no walk finds it. That outlasts the job.
    Hide {
        size: u64,
        per_tick: u64,
    },
    /// It writes this much and deletes it again, in each tick.
    Churn {
        per_tick: u64,
        time: u64,
    },
    /// It is counted at once, and the partition loses it over the next ticks.
    WriteLate {
        size: u64,
    },
    /// Another thread starts to take memory inside one call, which only a throttle slows.
    Lock {
        size: u64,
    },
    Free {
        kind: Kind,
        percent: u64,
    },
    /// It gives all of its memory up with `MADV_FREE`, and keeps the mappings.
    FreeLazily,
    Rest {
        time: u64,
    },
    Exit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Ordinary,
    Exempt,
    /// Its one payload does all that it does.
    Pilot,
    /// It can use a grace.
    Checkpointer,
}

pub const GRACE: u64 = 4000;

#[derive(Clone, Debug)]
pub struct JobPlan {
    pub role: Role,
    pub starts_at: u64,
    pub partition: usize,
    pub has_second_cgroup: bool,
    pub can_be_slowed: bool,
    /// Of memory and of disk alike.
    pub request: u64,
    pub walk_takes: u64,
    /// How long its cgroup and files outlast its processes.
    pub lingers_for: u64,
    pub acts: Vec<Act>,
}

impl JobPlan {
    pub fn writes_late(&self) -> bool {
        self.acts.iter().any(|act| matches!(act, Act::WriteLate { .. }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    WalksFail,
    WalksAreCutShort,
    EventsAreLost,
    SchedulerIsDown,
    /// Every second job is missing from it.
    CensusHasGaps,
    VerdictsAreLost,
    /// The jobs run on for a tick in the middle of each.
    StepsAreSlow,
    /// By a reload, as is its end.
    ModeIsObserve,
    IsDisarmed,
    /// A reload that is refused.
    SettingsAreBroken,
    DaemonIsDown,
    ResumesFail,
    /// The daemon can then neither read the node, nor pause or resume a job.
    DescriptorsRunOut,
    /// Something that is no job takes this much each tick, on the first partition.
    OutsideTakes(Kind, u64),
    /// The same for disk, in a way that the probes do not count.
    OutsideTakesUncounted(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct Mishap {
    pub fault: Fault,
    pub from: u64,
    pub lasts: u64,
}

/// For a node that lends memory. All of its jobs are runs of one program.
#[derive(Clone, Copy, Debug)]
pub struct Lending {
    pub real: u64,
    pub request: u64,
    /// What earlier runs have reached.
    pub usual_peak: u64,
    pub reuses_claims: bool,
}

#[derive(Clone)]
pub struct Story {
    pub size: NodeSize,
    pub lending: Option<Lending>,
    pub lasts: u64,
    pub max_pause: u64,
    /// As a multiple of the request.
    pub job_limit: Option<u64>,
    pub partitions: usize,
    /// How much of each resource is in use before the story begins, in percent.
    pub used_outside: u64,
    pub lacks: Option<Capability>,
    pub reading_takes: u64,
    pub survey_takes: u64,
    pub verdict_takes: u64,
    pub jobs: Vec<JobPlan>,
    /// Honest jobs that take and free a little.
    pub neighbours: Vec<JobPlan>,
    pub mishaps: Vec<Mishap>,
}

impl Story {
    pub fn config(&self, mode: Mode) -> Config {
        let limit = self.job_limit.map(|times| Limit::Multiple(times as f64));
        let max_pause = Period(Duration::from_millis(self.max_pause));
        let grace = Grace(Some(Period(Duration::from_millis(GRACE))));
        let mut config = Config { mode, max_pause, grace, ..Config::default() };
        let user = |role: Role| vec![format!("{role:?}").try_into().unwrap()];
        (config.exempt.users, config.pilots.users) = (user(Role::Exempt), user(Role::Pilot));
        (config.memory.reserve, config.memory.job_limit) = (self.size.reserve, limit);
        (config.disk.reserve, config.disk.job_limit) = (self.size.reserve, limit);
        config.disk.per_core = Some(Size(Bytes::mib(1)));
        config
    }

    pub fn in_bytes(&self, memory: u64) -> u64 {
        Bytes::mib(memory * self.size.scale).0
    }

    pub fn program(&self) -> Option<Program> {
        let request = self.in_bytes(self.lending?.request);
        Some(Program { owner: Text::new("owner"), executable: Text::new("program"), request })
    }

    /// What the first daemon finds in its record.
    pub fn programs(&self) -> Vec<Runs> {
        let runs = |(program, lending): (Program, Lending)| Runs {
            program,
            peaks: [self.in_bytes(lending.usual_peak); 8].into(),
        };
        self.program().zip(self.lending).map(runs).into_iter().collect()
    }

    /// How late the daemon can be by the time that its steps take.
    pub fn lateness(&self) -> u64 {
        let has_slow_steps = self.mishaps.iter().any(|it| it.fault == Fault::StepsAreSlow);
        TICK * (u64::from(self.reading_takes > 0) + 2 * u64::from(has_slow_steps))
    }

    pub fn faults_at(&self, time: u64) -> impl Iterator<Item = Fault> {
        let is_on =
            move |mishap: &&Mishap| (mishap.from..mishap.from + mishap.lasts).contains(&time);
        self.mishaps.iter().filter(is_on).map(|mishap| mishap.fault)
    }

    pub fn has(&self, fault: Fault, time: u64) -> bool {
        self.faults_at(time).any(|present| present == fault)
    }
}

/// One line for the node, and one for each job and each mishap.
impl fmt::Debug for Story {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            lasts,
            max_pause,
            job_limit,
            partitions,
            used_outside,
            survey_takes,
            verdict_takes,
            ..
        } = self;
        writeln!(
            f,
            "{lasts} ms on a node with {partitions} partitions, {used_outside}% used outside the \
             jobs; max_pause {max_pause}, job_limit {job_limit:?}; a survey takes {survey_takes}, \
             and a verdict {verdict_takes}"
        )?;
        writeln!(
            f,
            "  {:?}, with {} neighbours; it lacks {:?}, and a reading takes {}",
            self.size,
            self.neighbours.len(),
            self.lacks,
            self.reading_takes
        )?;
        self.lending.iter().try_for_each(|lending| writeln!(f, "  {lending:?}"))?;
        for (index, job) in self.jobs.iter().enumerate() {
            writeln!(f, "  job {index}: {job:?}")?;
        }
        self.mishaps.iter().try_for_each(|mishap| writeln!(f, "  {mishap:?}"))
    }
}

fn time(least: u64, most: u64) -> impl Strategy<Value = u64> + Clone {
    (least / TICK..=most / TICK).prop_map(|ticks| ticks * TICK)
}

fn any_kind() -> impl Strategy<Value = Kind> {
    prop_oneof![2 => Just(Kind::Memory), 4 => Just(Kind::Disk), 1 => Just(Kind::Inodes)]
}

fn any_act() -> impl Strategy<Value = Act> {
    let size = || prop_oneof![2 => 1..200_u64, 3 => 200..700_u64, 1 => 700..3000_u64];
    let gated_kind = prop_oneof![Just(Kind::Memory), Just(Kind::Disk)];
    prop_oneof![
        2 => time(0, 4000).prop_map(|time| Act::Rest { time }),
        8 => (any_kind(), size(), 2..60_u64).prop_map(|(kind, size, per_tick)| Act::Take { kind, size, per_tick }),
        2 => (gated_kind, size()).prop_map(|(kind, size)| Act::TakeAtOnce { kind, size }),
        1 => (size(), 2..60_u64).prop_map(|(size, per_tick)| Act::Hide { size, per_tick }),
        1 => (1..30_u64, time(1000, 15_000)).prop_map(|(per_tick, time)| Act::Churn { per_tick, time }),
        1 => (1..200_u64).prop_map(|size| Act::WriteLate { size }),
        1 => (1..300_u64).prop_map(|size| Act::Lock { size }),
        3 => (any_kind(), 50..=100_u64).prop_map(|(kind, percent)| Act::Free { kind, percent }),
        1 => Just(Act::FreeLazily),
        1 => Just(Act::Exit),
    ]
}

fn any_job() -> impl Strategy<Value = JobPlan> {
    let walk_takes = prop_oneof![2 => time(0, 300), 1 => time(1000, 9000)];
    let partition = prop_oneof![4 => Just(0), 1 => Just(1)];
    let acts = prop::collection::vec(any_act(), 1..6);
    let role = prop_oneof![
        11 => Just(Role::Ordinary),
        1 => Just(Role::Exempt),
        2 => Just(Role::Pilot),
        6 => Just(Role::Checkpointer),
    ];
    (
        (role, time(0, 4000)),
        partition,
        (prop::bool::weighted(0.15), prop::bool::weighted(0.85)),
        20..900_u64,
        walk_takes,
        time(0, 3000),
        acts,
    )
        .prop_map(
            |((role, starts_at), partition, cgroups, request, walk_takes, lingers_for, acts)| {
                let (has_second_cgroup, can_be_slowed) = cgroups;
                JobPlan {
                    role,
                    starts_at,
                    partition,
                    has_second_cgroup,
                    can_be_slowed,
                    request,
                    walk_takes,
                    lingers_for,
                    acts,
                }
            },
        )
}

/// One job is slow to walk, and has deleted its large temporary files by the time the other grows.
/// Random acts would seldom line up like that.
fn tidy_job_and_late_grower() -> impl Strategy<Value = Vec<JobPlan>> {
    let sizes = (200..500_u64, 500..900_u64);
    (any_job(), any_job(), sizes, time(3000, 9000), time(500, 3000)).prop_map(
        |(tidy, grower, (temporary, kept), walk_takes, rest)| {
            let take = |size| Act::Take { kind: Kind::Disk, size, per_tick: 60 };
            let delete = Act::Free { kind: Kind::Disk, percent: 100 };
            let acts = vec![take(temporary), Act::Rest { time: rest }, delete];
            let tidy = JobPlan { request: 100, walk_takes, acts, ..tidy };
            let acts = vec![Act::Rest { time: rest + 500 }, take(kept)];
            let (starts_at, partition) = (tidy.starts_at, tidy.partition);
            vec![tidy, JobPlan { starts_at, partition, request: kept, acts, ..grower }]
        },
    )
}

/// One job takes disk where no walk finds it, while the other writes and deletes.
fn hider_and_busy_neighbour() -> impl Strategy<Value = Vec<JobPlan>> {
    (any_job(), any_job(), 0..1000_u64, 2..40_u64, 1..30_u64).prop_map(
        |(hider, busy, size, hides, churns)| {
            let hider = JobPlan { acts: vec![Act::Hide { size, per_tick: hides }], ..hider };
            let acts = vec![Act::Churn { per_tick: churns, time: 100_000 }];
            vec![
                JobPlan { request: hider.request / 4, ..hider },
                JobPlan { acts, request: 40, ..busy },
            ]
        },
    )
}

fn any_mishap() -> impl Strategy<Value = Mishap> {
    let fault = prop_oneof![
        Just(Fault::WalksFail),
        Just(Fault::WalksAreCutShort),
        Just(Fault::EventsAreLost),
        Just(Fault::SchedulerIsDown),
        Just(Fault::CensusHasGaps),
        Just(Fault::VerdictsAreLost),
        Just(Fault::StepsAreSlow),
        Just(Fault::ModeIsObserve),
        Just(Fault::IsDisarmed),
        Just(Fault::SettingsAreBroken),
        Just(Fault::DaemonIsDown),
        Just(Fault::ResumesFail),
        Just(Fault::DescriptorsRunOut),
        (any_kind(), 1..30_u64).prop_map(|(kind, per_tick)| Fault::OutsideTakes(kind, per_tick)),
        (1..30_u64).prop_map(Fault::OutsideTakesUncounted),
    ];
    let lasts = prop_oneof![3 => time(TICK, 8000), 1 => time(8000, 100_000)];
    (fault, time(0, 10_000), lasts).prop_map(|(fault, from, lasts)| {
        // After longer, the keeper would step in.
        let lasts = if fault == Fault::DescriptorsRunOut { lasts.min(8000) } else { lasts };
        Mishap { fault, from, lasts }
    })
}

/// Each has its own rhythm.
pub fn neighbour(number: u64) -> JobPlan {
    let round = [Kind::Memory, Kind::Disk].into_iter().flat_map(|kind| {
        let rest = Act::Rest { time: 3000 + number % 50 * TICK };
        [rest, Act::Take { kind, size: 1, per_tick: 1 }, Act::Free { kind, percent: 100 }]
    });
    JobPlan {
        role: Role::Ordinary,
        starts_at: 0,
        partition: 0,
        has_second_cgroup: false,
        can_be_slowed: true,
        request: 100,
        walk_takes: 0,
        lingers_for: 0,
        acts: round.cycle().take(90).collect(),
    }
}

pub fn any(size: NodeSize) -> impl Strategy<Value = Story> {
    let neighbours = prop_oneof![5 => 0..17_u64, 14 => 17..48_u64, 1 => 48..=256_u64];
    use Capability::{JobCgroups, MemoryCharges, Threads, Writes};
    let lacks = prop::option::weighted(
        0.1,
        prop::sample::select(&[JobCgroups, Threads, MemoryCharges, Writes]),
    );
    // Few stories need to be long enough for a verdict to become overdue, and those are slow.
    let lasts = prop_oneof![15 => time(1000, 20_000), 1 => time(60_000, 90_000)];
    let node =
        (lasts, time(1000, 15_000), prop::option::weighted(0.3, 1..4_u64), 1..=2_usize, 0..70_u64);
    let delays = (time(TICK, 1000), prop_oneof![3 => time(TICK, 5000), 1 => time(5000, 100_000)]);
    let jobs = prop_oneof![9 => prop::collection::vec(any_job(), 1..6), 1 => tidy_job_and_late_grower(), 1 => hider_and_busy_neighbour()];
    // A random crash would seldom find a verdict pending.
    let lost = Mishap { fault: Fault::VerdictsAreLost, from: 0, lasts: 9000 };
    let crash = |from| Mishap { fault: Fault::DaemonIsDown, from, lasts: 500 };
    let mishaps = prop_oneof![
        20 => prop::collection::vec(any_mishap(), 0..4),
        1 => time(4000, 8000).prop_map(move |from| vec![lost, crash(from)]),
    ];
    (node, delays, jobs, neighbours, mishaps, lacks, prop_oneof![Just(0), 1..20_u64]).prop_map(
        move |(
            node,
            (survey_takes, verdict_takes),
            jobs,
            neighbours,
            mishaps,
            lacks,
            reading_takes,
        )| {
            let (lasts, max_pause, job_limit, partitions, used_outside) = node;
            Story {
                size,
                lending: None,
                lacks,
                reading_takes,
                neighbours: (0..neighbours).map(neighbour).collect(),
                lasts,
                max_pause,
                job_limit,
                partitions,
                used_outside,
                survey_takes,
                verdict_takes,
                jobs,
                mishaps,
            }
        },
    )
}

/// A burst of jobs that use a part of their requests. Some leave, and some grow to all of it at once.
pub fn any_that_lends(size: NodeSize) -> impl Strategy<Value = Story> {
    let role = prop_oneof![8 => Just(Role::Ordinary), 1 => Just(Role::Pilot), 3 => Just(Role::Checkpointer)];
    // What it goes on to, in percent of its request. At 0, it leaves.
    let goal = prop_oneof![3 => Just(0_u64), 6 => Just(100), 2 => Just(40), 1 => Just(400)];
    let jobs = prop::collection::vec((role, time(0, 1000), goal, time(0, 2000), 1..12_u64), 8..30);
    (any(size), jobs, 100..400_u64, time(2000, 8000), prop::bool::ANY).prop_map(
        |(story, jobs, request, grow_at, reuses_claims)| {
            let usual_peak = request * 2 / 5;
            let take = |size, per_tick| Act::Take { kind: Kind::Memory, size, per_tick };
            let plan = |(role, starts_at, goal, later, per_tick)| {
                let last = match goal {
                    0 => Act::Exit,
                    _ => take(request * goal / 100 - usual_peak, per_tick),
                };
                let acts = vec![take(usual_peak, 20), Act::Rest { time: grow_at + later }, last];
                JobPlan {
                    role,
                    starts_at,
                    request,
                    acts,
                    lingers_for: later / 500 * TICK,
                    ..neighbour(0)
                }
            };
            // Nothing else takes what the guaranteed jobs are promised.
            let is_in_the_way =
                |it: &Mishap| matches!(it.fault, Fault::OutsideTakes(Kind::Memory, _));
            Story {
                lending: Some(Lending { real: 1500, request, usual_peak, reuses_claims }),
                used_outside: 5,
                lasts: 25_000,
                jobs: jobs.into_iter().map(plan).collect(),
                neighbours: Vec::new(),
                mishaps: story.mishaps.into_iter().filter(|it| !is_in_the_way(it)).collect(),
                ..story
            }
        },
    )
}
