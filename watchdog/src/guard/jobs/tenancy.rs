//! What a node that lends memory follows of one job.

use std::time::Instant;

use crate::guard::policy::lending::Tenant;
use crate::model::Program;

#[derive(Default)]
pub struct Tenancy {
    /// It goes once the record has this run.
    pub program: Option<Box<Program>>,
    pub peak: u64,
    pub borrows_since: Option<Instant>,
}

impl Tenancy {
    pub fn is_a_borrower(&self) -> bool {
        self.borrows_since.is_some()
    }

    pub fn as_a_tenant(&self, request: u64) -> Tenant<'_> {
        Tenant { request, program: self.program.as_deref(), peak_so_far: self.peak }
    }
}
