//! Random nodes, each followed through time with the real `Guard` in charge.
//!
//! The promises are checked against the node's true state, not the guard's view of it. A story
//! that breaks one is shrunk until nothing more can be left out, and is then printed.

mod admin;
mod daemon;
mod job;
mod kernel;
mod promises;
mod rare_stories;
mod readings;
mod scheduler;
mod slots;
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

fn number_from(variable: &str) -> Option<u32> {
    let text = std::env::var(variable).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} must be a whole number")))
}

#[test]
fn the_promises_hold_on_random_nodes() {
    follow(600, stories(NodeSize::SMALL));
}

#[test]
fn the_promises_hold_on_random_nodes_with_512_cores_and_2_tib() {
    follow(400, stories(NodeSize::LARGE));
}

fn stories(size: NodeSize) -> impl Strategy<Value = Story> {
    prop_oneof![9 => story::any(size), 1 => story::any_that_lends(size)]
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
    assert!(seen.least() >= u64::from(nodes.div_ceil(500)), "too little happened: {seen:?}");
}
