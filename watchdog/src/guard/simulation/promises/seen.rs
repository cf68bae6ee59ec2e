//! How often each thing has happened, over all nodes.

#[derive(Debug, Default)]
pub struct Seen {
    /// By `Kind`.
    pub holds: [u64; 3],
    /// At the floor, and of borrowers.
    pub evictions: [u64; 2],
    pub ended_payloads: u64,
    pub graces: u64,
    pub unfound_space: u64,
    pub reported_verdicts: u64,
    pub refusals: u64,
    pub expired_pauses: u64,
    pub throttles: u64,
    pub freezes_instead: u64,
    pub failed_resumes: u64,
    pub creeps: u64,
    pub forced_out: u64,
    pub inherited_verdicts: u64,
    pub abandoned_walks: u64,
}

impl Seen {
    pub fn least(&self) -> u64 {
        let others = [
            self.ended_payloads,
            self.graces,
            self.unfound_space,
            self.reported_verdicts,
            self.refusals,
            self.expired_pauses,
            self.throttles,
            self.freezes_instead,
            self.failed_resumes,
            self.creeps,
            self.forced_out,
            self.inherited_verdicts,
            self.abandoned_walks,
        ];
        self.holds.into_iter().chain(self.evictions).chain(others).min().unwrap()
    }
}
