//! Random nodes, each followed through time with the real `Guard` in charge.
//!
//! The promises are checked against the node's true state, not the guard's view of it. A story
//! that breaks one is shrunk until nothing more can be left out, and is then printed.

mod daemon;
mod job;
mod kernel;
mod promises;
mod rare_stories;
mod scheduler;
mod story;
mod walks;
mod world;

use std::cell::RefCell;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestRunner};

use promises::Seen;
use story::{NodeSize, Story};

/// Time advances by this many milliseconds at once. Every time in a story is a multiple of it.
const TICK: u64 = 100;
/// Just enough for jobs to be measured by turns.
const A_CROWD: u64 = 17;

fn number_from(variable: &str) -> Option<u32> {
    let text = std::env::var(variable).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} must be a whole number")))
}

#[test]
fn the_promises_hold_on_random_nodes() {
    follow(2000, story::any(NodeSize::SMALL, Just(0)));
}

#[test]
fn the_promises_hold_on_random_crowded_nodes() {
    follow(200, story::any(NodeSize::SMALL, Just(A_CROWD)));
}

#[test]
fn the_promises_hold_on_random_nodes_with_512_cores_and_2_tib() {
    let neighbours = prop_oneof![80 => Just(0), 19 => Just(A_CROWD), 1 => Just(256)];
    follow(400, story::any(NodeSize::LARGE, neighbours));
}

fn follow(usual_nodes: u32, stories: impl Strategy<Value = Story>) {
    let nodes = number_from("SIMULATED_NODES").unwrap_or(usual_nodes);
    let mut config = Config { max_shrink_iters: 4000, ..crate::seeded(nodes) };
    if let Some(seed) = number_from("SIMULATION_SEED") {
        config.rng_seed = RngSeed::Fixed(seed.into());
    }
    let seen = RefCell::new(Seen::default());
    let outcome = TestRunner::new(config).run(&stories, |story| {
        daemon::live(&story, &mut seen.borrow_mut()).map_err(TestCaseError::fail)
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
    // A guard that never acts, or a node on which nothing goes wrong, would keep every promise.
    let seen = seen.into_inner();
    println!("{nodes} nodes: {seen:?}");
    assert!(seen.has_holds_of_each_kind(), "too little happened: {seen:?}");
    assert!(seen.least() >= u64::from(nodes / 500), "too little happened: {seen:?}");
}
