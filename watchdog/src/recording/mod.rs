//! A record of all that the policy was told, to be put to it again under other settings.

mod format;
mod reader;
mod recorder;
mod replay;
mod scene;
mod writer;

#[cfg(test)]
mod tests;

pub use reader::Reader;
pub use recorder::Recorder;
pub use replay::{Preemption, Report, replay};
pub use writer::{open, write};
