//! The one figure that an owner is told to request, wherever she reads it.

use std::fmt;

use super::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Suggestion {
    pub size: Bytes,
    /// The run was cut short, or is not over, so the job may need more.
    pub is_lower_bound: bool,
}

impl Suggestion {
    /// A fifth more than it has needed, rounded up to what one would type.
    pub fn for_need(needed: u64, is_lower_bound: bool) -> Self {
        let size = Bytes(needed.saturating_add(needed / 5).max(1)).rounded_up_as_a_request();
        Self { size, is_lower_bound }
    }
}

impl fmt::Display for Suggestion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bound = if self.is_lower_bound { "at least " } else { "" };
        write!(f, "{bound}{}", self.size.as_request())
    }
}
