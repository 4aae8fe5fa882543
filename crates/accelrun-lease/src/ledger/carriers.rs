//! The variable that names a process's lease, and the search for the processes that carry it.

use accelrun_sys::tree::{self, Process};

/// The variable that holds the id of a process's lease, after those of any outer leases, joined by
/// `/`.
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
