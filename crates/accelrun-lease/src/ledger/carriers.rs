//! The variable that tells a process which leases it runs under.

use accelrun_sys::tree::{self, Process};

/// Names the lease that a process runs under; for a nested one, after those around it.
pub const LEASE_VARIABLE: &str = "ACCELRUN_LEASE";

/// The processes that were started under a lease, as far as this one can see them.
pub fn carriers(lease: &str) -> Vec<Process> {
    let mut processes = tree::all();
    processes.retain(|process| {
        let path = process.variable(LEASE_VARIABLE);
        path.is_some_and(|path| path.split('/').any(|id| id == lease))
    });
    processes
}
