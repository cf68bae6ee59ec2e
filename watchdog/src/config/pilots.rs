//! Which jobs are pilots, and so lose one payload where another job would be preempted.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::selection::{self, Name};
use super::values::Period;
use crate::model::Claim;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pilots {
    pub users: Vec<Name>,
    pub groups: Vec<Name>,
    /// How long a pilot has to give back what an ended payload held.
    pub deadline: Period,
}

impl Default for Pilots {
    fn default() -> Self {
        Self { users: Vec::new(), groups: Vec::new(), deadline: Period(Duration::from_secs(60)) }
    }
}

impl Pilots {
    pub fn cover(&self, claim: &Claim) -> bool {
        selection::lists_user(&self.users, claim.owner.as_ref())
            || selection::lists_group(&self.groups, claim.group.as_ref())
    }
}
