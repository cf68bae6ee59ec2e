//! The shell around the guard: it starts up, waits for inputs, and carries out effects.

mod background;
mod readings;
mod runner;
mod select_loop;
mod service;
mod startup;

pub use service::CannotStart;
pub use startup::run;
