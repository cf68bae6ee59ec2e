//! Whether a job's routine measurements wait for their turn. `plan::turns` decides that.

/// From the most pressing to the least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Turn {
    /// It is measured whenever it has changed.
    #[default]
    IsNotTaken,
    HasCome,
    IsAwaited,
}

/// As of the last step.
#[derive(Clone, Copy, Default)]
pub struct Turns {
    pub memory: Turn,
    pub disk: Turn,
}
