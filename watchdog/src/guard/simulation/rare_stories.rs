//! Stories that the usual number of random nodes is unlikely to tell.

use super::daemon;
use super::promises::Seen;
use super::story::Act::{self, Churn, Free, Hide, Lock, Rest, Take, TakeAtOnce, WriteLate};
use super::story::Kind::{Disk, Inodes, Memory};
use super::story::{Fault, JobPlan, Lending, Mishap, NodeSize, Role, Story};
use crate::model::Capability;

fn job(starts_at: u64, request: u64, acts: &[Act]) -> JobPlan {
    JobPlan {
        role: Role::Ordinary,
        starts_at,
        partition: 0,
        has_second_cgroup: false,
        can_be_slowed: true,
        request,
        walk_takes: 1000,
        lingers_for: 0,
        acts: acts.to_vec(),
    }
}

/// It cannot be slowed, and its walks take no time.
fn real_time_job(starts_at: u64, request: u64, acts: &[Act]) -> JobPlan {
    JobPlan { can_be_slowed: false, walk_takes: 0, ..job(starts_at, request, acts) }
}

fn pilot(plan: JobPlan) -> JobPlan {
    JobPlan { role: Role::Pilot, ..plan }
}

fn disk(size: u64, per_tick: u64) -> Act {
    Take { kind: Disk, size, per_tick }
}

fn memory(size: u64, per_tick: u64) -> Act {
    Take { kind: Memory, size, per_tick }
}

fn node(survey_takes: u64, jobs: Vec<JobPlan>) -> Story {
    Story {
        size: NodeSize::SMALL,
        lending: None,
        neighbours: Vec::new(),
        lacks: None,
        reading_takes: 0,
        lasts: 8000,
        max_pause: 1500,
        job_limit: None,
        partitions: 1,
        used_outside: 0,
        survey_takes,
        verdict_takes: 100,
        jobs,
        mishaps: Vec::new(),
    }
}

fn keeps_the_promises(story: Story) {
    assert_eq!(daemon::live(&story, &mut Seen::default()), Ok(()), "{story:?}");
}

#[test]
fn two_cgroups_that_were_paused_apart_are_resumed_by_the_earlier_time() {
    let both = job(2400, 20, &[Lock { size: 150 }, TakeAtOnce { kind: Disk, size: 456 }]);
    let hog = [Free { kind: Memory, percent: 50 }, memory(754, 29)];
    let jobs = vec![JobPlan { has_second_cgroup: true, ..both }, job(1200, 20, &hog)];
    keeps_the_promises(Story { used_outside: 43, ..node(700, jobs) });
}

#[test]
fn a_walk_that_waited_its_turn_counts_nothing_twice() {
    let quick = |starts_at, request, acts: &[Act]| JobPlan {
        walk_takes: 0,
        ..job(starts_at, request, acts)
    };
    let near_its_limit = quick(3300, 85, &[disk(253, 12)]);
    let elsewhere = JobPlan { partition: 1, ..quick(3300, 20, &[]) };
    let jobs = vec![
        elsewhere,
        quick(3300, 20, &[]),
        quick(2300, 20, &[]),
        quick(2300, 20, &[]),
        near_its_limit,
    ];
    keeps_the_promises(Story { partitions: 2, job_limit: Some(3), ..node(600, jobs) });
}

#[test]
fn a_pilot_does_not_pay_for_what_a_slow_walk_finds_of_its_ended_payload() {
    let acts = [disk(448, 20), disk(612, 8)];
    let pilot =
        JobPlan { role: Role::Pilot, walk_takes: 4700, lingers_for: 200, ..job(2600, 117, &acts) };
    keeps_the_promises(Story {
        lasts: 25_000,
        used_outside: 35,
        job_limit: Some(3),
        ..node(500, vec![pilot])
    });
}

#[test]
fn a_walk_that_finds_a_victims_files_deleted_costs_no_second_victim() {
    for kind in [Disk, Inodes] {
        let over = |size, per_tick| JobPlan {
            lingers_for: 3000,
            ..job(0, 20, &[Take { kind, size, per_tick }])
        };
        let victim = JobPlan { walk_takes: 2000, ..over(600, 60) };
        let other = JobPlan { walk_takes: 0, ..over(400, 10) };
        keeps_the_promises(node(100, vec![victim, other]));
    }
}

#[test]
fn no_honest_job_is_evicted_for_what_an_unknown_job_wrote_before_it_was_seen() {
    let slowly = [Rest { time: 500 }, disk(334, 12)];
    let at_once = [TakeAtOnce { kind: Disk, size: 700 }, Free { kind: Disk, percent: 50 }];
    let honest = real_time_job(0, 285, &slowly);
    let unknown = JobPlan { role: Role::Pilot, walk_takes: 0, ..job(500, 20, &at_once) };
    keeps_the_promises(Story {
        size: NodeSize::LARGE,
        used_outside: 53,
        max_pause: 1000,
        mishaps: vec![Mishap { fault: Fault::CensusHasGaps, from: 0, lasts: 5100 }],
        ..node(1000, vec![honest, unknown, job(1600, 20, &[])])
    });
}

#[test]
fn elimination_finds_what_lies_past_the_end_of_a_walk() {
    // Each walk finds less than the job has requested.
    let runaway = job(1500, 400, &[disk(2000, 10)]);
    let story = Story {
        lasts: 25_000,
        max_pause: 10_000,
        mishaps: vec![Mishap { fault: Fault::WalksAreCutShort, from: 0, lasts: 25_000 }],
        ..node(100, vec![JobPlan { walk_takes: 100, ..runaway }])
    };
    let mut seen = Seen::default();
    assert_eq!(daemon::live(&story, &mut seen), Ok(()));
    assert_eq!((seen.holds[Disk as usize], seen.expired_pauses), (1, 0));
}

#[test]
fn no_honest_job_goes_at_the_floor_for_files_that_a_failed_walk_has_missed() {
    let runaway = real_time_job(500, 34, &[Rest { time: 2200 }, disk(412, 16)]);
    let honest = real_time_job(0, 357, &[Churn { per_tick: 9, time: 3600 }, disk(390, 9)]);
    let other = real_time_job(0, 205, &[Rest { time: 200 }, Rest { time: 2600 }, disk(234, 18)]);
    keeps_the_promises(Story {
        lasts: 8900,
        used_outside: 9,
        max_pause: 3400,
        neighbours: (0..42).map(super::story::neighbour).collect(),
        mishaps: vec![Mishap { fault: Fault::WalksAreCutShort, from: 3400, lasts: 5400 }],
        ..node(100, vec![pilot(runaway), honest, other])
    });
}

#[test]
fn a_walk_from_before_late_writeback_acquits_nobody() {
    let acts = [WriteLate { size: 111 }, disk(381, 28)];
    let over = JobPlan {
        role: Role::Pilot,
        partition: 1,
        can_be_slowed: false,
        walk_takes: 1300,
        ..job(2400, 425, &acts)
    };
    keeps_the_promises(Story {
        partitions: 2,
        used_outside: 50,
        max_pause: 3100,
        ..node(400, vec![over])
    });
}

#[test]
fn a_new_job_is_not_charged_with_the_late_writeback_of_an_older_one() {
    let jobs = vec![
        real_time_job(
            2900,
            435,
            &[Churn { per_tick: 1, time: 1000 }, Hide { size: 484, per_tick: 12 }],
        ),
        real_time_job(2200, 20, &[WriteLate { size: 61 }]),
        real_time_job(0, 20, &[disk(23, 2), Free { kind: Disk, percent: 50 }]),
    ];
    keeps_the_promises(Story {
        lasts: 10_300,
        used_outside: 43,
        max_pause: 1200,
        ..node(200, jobs)
    });
}

#[test]
fn a_trial_with_walks_that_were_cut_short_catches_nobody_once_they_work_again() {
    let jobs = vec![
        real_time_job(0, 200, &[Rest { time: 3400 }, memory(119, 20), disk(175, 10)]),
        JobPlan {
            walk_takes: 300,
            ..real_time_job(2300, 20, &[TakeAtOnce { kind: Disk, size: 217 }])
        },
        real_time_job(3400, 369, &[Churn { per_tick: 6, time: 8200 }, disk(200, 32)]),
    ];
    keeps_the_promises(Story {
        lasts: 20_000,
        used_outside: 43,
        max_pause: 4200,
        neighbours: (0..23).map(super::story::neighbour).collect(),
        mishaps: vec![Mishap { fault: Fault::WalksAreCutShort, from: 6800, lasts: 12_300 }],
        ..node(600, jobs)
    });
}

#[test]
fn each_cgroup_of_a_new_job_gets_one_alert_below_the_floor() {
    let acts = [TakeAtOnce { kind: Disk, size: 11 }, disk(6, 6)];
    let late =
        JobPlan { role: Role::Pilot, has_second_cgroup: true, ..real_time_job(3100, 20, &acts) };
    let filler = real_time_job(0, 844, &[disk(952, 32)]);
    keeps_the_promises(Story {
        lasts: 4200,
        used_outside: 4,
        max_pause: 2000,
        verdict_takes: 800,
        ..node(200, vec![late, filler])
    });
}

#[test]
fn a_stop_while_the_daemon_cannot_read_the_node_runs_out_like_any_pause() {
    let jobs = vec![
        JobPlan { role: Role::Pilot, walk_takes: 1100, ..job(2700, 267, &[disk(304, 18)]) },
        JobPlan { can_be_slowed: false, ..job(1500, 20, &[disk(700, 15)]) },
        pilot(real_time_job(500, 207, &[Lock { size: 1 }, disk(231, 5)])),
    ];
    keeps_the_promises(Story {
        lasts: 13_000,
        used_outside: 9,
        max_pause: 6500,
        neighbours: (0..3).map(super::story::neighbour).collect(),
        mishaps: vec![
            Mishap { fault: Fault::ResumesFail, from: 1000, lasts: 3300 },
            Mishap { fault: Fault::DescriptorsRunOut, from: 4200, lasts: 5700 },
        ],
        ..node(300, jobs)
    });
}

#[test]
fn a_job_that_exits_during_its_trial_has_hidden_nothing() {
    let acts = [Churn { per_tick: 8, time: 9200 }, disk(230, 37), Act::Exit];
    let honest = JobPlan { walk_takes: 0, lingers_for: 1100, ..job(1500, 441, &acts) };
    let mishaps = vec![
        Mishap { fault: Fault::OutsideTakesUncounted(6), from: 8200, lasts: 2900 },
        Mishap { fault: Fault::DaemonIsDown, from: 0, lasts: 1500 },
    ];
    keeps_the_promises(Story {
        lasts: 14_000,
        used_outside: 58,
        max_pause: 1400,
        mishaps,
        ..node(100, vec![honest])
    });
}

#[test]
fn a_pause_outlasts_the_step_that_kills_an_overdue_job() {
    let late = WriteLate { size: 1 };
    let jobs = vec![
        real_time_job(
            1000,
            20,
            &[memory(211, 27), late, late, Lock { size: 149 }, memory(602, 43)],
        ),
        pilot(real_time_job(0, 20, &[Rest { time: 3100 }, memory(331, 2)])),
        real_time_job(0, 20, &[TakeAtOnce { kind: Memory, size: 432 }]),
    ];
    keeps_the_promises(Story {
        lasts: 34_000,
        used_outside: 18,
        max_pause: 1200,
        verdict_takes: 30_100,
        neighbours: (0..17).map(super::story::neighbour).collect(),
        ..node(100, jobs)
    });
}

#[test]
fn slow_steps_can_fall_due_one_after_another() {
    let writer = JobPlan { role: Role::Checkpointer, ..real_time_job(2500, 20, &[disk(337, 2)]) };
    keeps_the_promises(Story {
        size: NodeSize::LARGE,
        lasts: 16_600,
        max_pause: 1000,
        job_limit: Some(1),
        verdict_takes: 8400,
        reading_takes: 7,
        neighbours: (0..142).map(super::story::neighbour).collect(),
        mishaps: vec![Mishap { fault: Fault::SchedulerIsDown, from: 3500, lasts: 2400 }],
        ..node(300, vec![writer])
    });
}

#[test]
fn a_job_that_waits_to_be_measured_gets_no_signal_for_its_ration_once_there_is_room() {
    let acts = [disk(60, 30), Churn { per_tick: 18, time: 3000 }];
    let jobs = vec![
        real_time_job(0, 20, &[Churn { per_tick: 4, time: 3600 }]),
        pilot(real_time_job(1100, 20, &[disk(59, 3), Rest { time: 0 }])),
        pilot(JobPlan { walk_takes: 3900, ..job(2100, 79, &acts) }),
        real_time_job(0, 150, &[disk(164, 7)]),
    ];
    keeps_the_promises(Story {
        lasts: 10_300,
        used_outside: 60,
        max_pause: 2900,
        job_limit: Some(2),
        mishaps: vec![
            Mishap { fault: Fault::SchedulerIsDown, from: 0, lasts: 4500 },
            Mishap { fault: Fault::ResumesFail, from: 2600, lasts: 5500 },
        ],
        ..node(700, jobs)
    });
}

#[test]
fn a_slowed_job_may_creep_up_to_the_floor_again_once_a_borrower_has_left() {
    let run = |starts_at, lingers_for, rest, last| JobPlan {
        walk_takes: 0,
        lingers_for,
        ..job(starts_at, 331, &[memory(132, 20), Rest { time: rest }, last])
    };
    let jobs = vec![
        run(0, 100, 5300, memory(1192, 5)),
        run(200, 0, 4800, memory(199, 5)),
        run(0, 100, 5400, memory(199, 10)),
        run(200, 100, 5400, memory(199, 2)),
        run(0, 100, 5000, memory(1192, 5)),
        JobPlan { role: Role::Checkpointer, ..run(200, 100, 5400, Act::Exit) },
        run(0, 0, 4800, memory(199, 8)),
        run(0, 0, 4500, memory(199, 1)),
        run(0, 0, 4500, Act::Exit),
    ];
    keeps_the_promises(Story {
        lending: Some(Lending { real: 1500, request: 331, usual_peak: 132, reuses_claims: false }),
        lasts: 25_000,
        used_outside: 5,
        max_pause: 1000,
        verdict_takes: 1500,
        mishaps: vec![Mishap { fault: Fault::DescriptorsRunOut, from: 8400, lasts: 8000 }],
        ..node(700, jobs)
    });
}

#[test]
fn a_late_figure_for_an_ended_payload_is_not_its_pilots_growth_below_the_floor() {
    let pilot = JobPlan {
        role: Role::Pilot,
        walk_takes: 300,
        lingers_for: 500,
        ..real_time_job(800, 20, &[disk(200, 3)])
    };
    let jobs = vec![
        real_time_job(1400, 20, &[Lock { size: 1 }, Hide { size: 357, per_tick: 7 }]),
        real_time_job(2900, 201, &[memory(32, 16), disk(296, 8)]),
        JobPlan { walk_takes: 6600, ..real_time_job(0, 20, &[disk(19, 2)]) },
        pilot,
    ];
    keeps_the_promises(Story {
        lasts: 6900,
        used_outside: 17,
        max_pause: 1000,
        lacks: Some(Capability::Writes),
        neighbours: (0..17).map(super::story::neighbour).collect(),
        mishaps: vec![Mishap { fault: Fault::DescriptorsRunOut, from: 3500, lasts: 2000 }],
        ..node(100, jobs)
    });
}
