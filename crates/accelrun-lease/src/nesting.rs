//! Leases inside leases: a job that runs under one shares out only what that one holds.

use accelrun_core::model::device::{Pool, Vendor};
use accelrun_core::model::env::Env;

use crate::ledger::entry::DeviceNames;
use crate::{Entry, Error, LEASE_VARIABLE, Ledger};

/// The ids of the leases around a job, outermost first, joined by `/`. Empty if there are none.
#[derive(Debug, Default)]
pub struct Scope(String);

impl Scope {
    pub fn path(&self) -> &str {
        &self.0
    }

    /// The value of [`LEASE_VARIABLE`] under a lease of this scope.
    pub fn path_of(&self, lease: &str) -> String {
        match self.path() {
            "" => lease.to_owned(),
            path => format!("{path}/{lease}"),
        }
    }
}

/// The lease that this process runs under.
pub struct OuterLease {
    entry: Entry,
    /// The scope in which this lease was granted.
    granted_in: String,
    /// The scope of the leases that are nested in this one.
    inside: Scope,
}

impl OuterLease {
    /// Finds the lease that `ACCELRUN_LEASE` names. `None` if it is unset, or that lease has ended.
    pub fn find(env: &Env, ledger: &Ledger) -> Result<Option<Self>, Error> {
        let Some(path) = env.non_empty(LEASE_VARIABLE) else {
            return Ok(None);
        };
        let (granted_in, id) = path.rsplit_once('/').unwrap_or(("", path));
        let is_outer = |entry: &Entry| match &entry.record {
            Some(record) => record.id == id,
            None => entry.holds_devices() && id.starts_with(&format!("{}-", entry.slot)),
        };
        Ok(ledger
            .entries()?
            .into_iter()
            .find(is_outer)
            .map(|entry| Self {
                entry,
                granted_in: granted_in.to_owned(),
                inside: Scope(path.to_owned()),
            }))
    }

    /// The vendor that this lease's holder chose, if any.
    pub fn vendor(&self) -> Option<Vendor> {
        self.entry.record.as_ref()?.vendor
    }

    /// Reduces `pool` to what this lease holds, and returns the scope for nested leases.
    pub fn narrow(self, pool: &mut Pool) -> Scope {
        // A rig inside a real lease is independent of that lease.
        let record = self.entry.record.as_ref();
        if pool.simulated && record.is_some_and(|record| !record.simulated) {
            return Scope::default();
        }
        let ids = pool.devices.iter().map(|device| device.id.as_str());
        let claims = self.entry.claims(&DeviceNames::new(&self.granted_in, ids));
        pool.devices
            .retain(|device| claims.iter().any(|claim| claim.device == device.id));
        pool.allotted_mib = claims
            .into_iter()
            .filter_map(|claim| Some((claim.device, claim.mib?)))
            .collect();
        self.inside
    }
}
