//! Other limits for some users and accounting groups.

use serde::{Deserialize, Serialize};

use super::selection::{Name, Selection};
use super::values::Limit;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct Override {
    pub whom: Selection,
    pub memory_limit: Option<Limit>,
    pub disk_limit: Option<Limit>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    users: Vec<Name>,
    groups: Vec<Name>,
    memory: Option<Section>,
    disk: Option<Section>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Section {
    job_limit: Limit,
}

impl TryFrom<Written> for Override {
    type Error = &'static str;

    fn try_from(Written { users, groups, memory, disk }: Written) -> Result<Self, Self::Error> {
        if users.is_empty() && groups.is_empty() {
            return Err("an override names nobody: give it `users` or `groups`");
        }
        if memory.is_none() && disk.is_none() {
            return Err("an override sets nothing: give it `memory.job_limit` or `disk.job_limit`");
        }
        let [memory_limit, disk_limit] = [memory, disk].map(|it| it.map(|it| it.job_limit));
        Ok(Self { whom: Selection { users, groups }, memory_limit, disk_limit })
    }
}

impl From<Override> for Written {
    fn from(Override { whom, memory_limit, disk_limit }: Override) -> Self {
        let section = |limit: Option<Limit>| limit.map(|job_limit| Section { job_limit });
        let Selection { users, groups } = whom;
        Self { users, groups, memory: section(memory_limit), disk: section(disk_limit) }
    }
}
