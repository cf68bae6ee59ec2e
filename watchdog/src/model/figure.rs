//! The result of a measurement, which may have failed or be under way.

use std::time::Instant;

/// What was found can have changed at any time after the measurement was `begun`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Figure<T> {
    #[default]
    Unknown,
    /// A lower bound. It can convict a job, but never acquit it.
    Partial {
        found: T,
        begun: Instant,
    },
    Complete {
        found: T,
        begun: Instant,
    },
}

impl<T> Figure<T> {
    pub fn found(&self) -> Option<&T> {
        match self {
            Self::Unknown => None,
            Self::Partial { found, .. } | Self::Complete { found, .. } => Some(found),
        }
    }

    pub fn begun(&self) -> Option<Instant> {
        match self {
            Self::Unknown => None,
            Self::Partial { begun, .. } | Self::Complete { begun, .. } => Some(*begun),
        }
    }

    pub fn is_complete(&self) -> bool {
        matches!(self, Self::Complete { .. })
    }
}
