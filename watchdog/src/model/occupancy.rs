//! How a node's slots are taken up, and what waits for them. Sizes are bytes.

use serde::Serialize;

use super::{SlotName, Text};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Share {
    pub cores: u64,
    pub memory: u64,
    pub disk: u64,
}

impl Share {
    pub fn total(shares: impl IntoIterator<Item = Self>) -> Self {
        shares.into_iter().fold(Self::default(), |sum, share| Self {
            cores: sum.cores.saturating_add(share.cores),
            memory: sum.memory.saturating_add(share.memory),
            disk: sum.disk.saturating_add(share.disk),
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Use {
    pub cores: Option<f64>,
    pub memory: Option<u64>,
    pub disk: Option<u64>,
}

impl Use {
    /// A sum with an unknown in it is unknown.
    pub fn total(uses: impl Iterator<Item = Self> + Clone) -> Self {
        Self {
            cores: uses.clone().map(|used| used.cores).sum(),
            memory: uses.clone().map(|used| used.memory).sum(),
            disk: uses.map(|used| used.disk).sum(),
        }
    }
}

/// A claimed slot.
#[derive(Clone, Debug)]
pub struct Tenant {
    pub slot: SlotName,
    pub owner: Text,
    pub requested: Share,
    pub used: Use,
}

#[derive(Clone, Debug, Default)]
pub struct Occupancy {
    pub tenants: Vec<Tenant>,
    /// Each free slot, and what is left of each partitionable one.
    pub vacancies: Vec<Share>,
    pub detected_cores: u64,
    pub detected_memory: u64,
    pub is_closed: bool,
    /// In the whole pool.
    pub waiting_jobs: Option<u64>,
    /// The requests of some of those.
    pub waiting_requests: Vec<Share>,
}
