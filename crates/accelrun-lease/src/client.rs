//! One job's access to the ledger, with its pool and the lease that it runs under, if any.

use std::sync::OnceLock;

use accelrun_core::allocation::shape::Unmet;
use accelrun_core::model::device::{Pool, Vendor};
use accelrun_core::model::env::Env;
use accelrun_devices::Host;

use crate::ledger::folder::FolderLock;
use crate::ledger::marks::Ancestors;
use crate::ledger::record::{self, Record};
use crate::nesting::{OuterLease, Scope};
use crate::ticket::random;
use crate::{Error, Ledger, Ticket};

pub struct Client {
    pub host: Host,
    pub pool: Pool,
    pub ledger: Ledger,
    pub(crate) scope: Scope,
    /// The job's id. It is in all the job's records, so that its own requests do not block each
    /// other.
    pub(crate) job: String,
    /// The ancestors of this process, which are looked up when a request is first refused.
    pub(crate) ancestors: OnceLock<Ancestors>,
}

impl Client {
    pub fn open(env: Env, vendor: Option<Vendor>) -> Result<Self, Error> {
        let host = Host::new(env)?;
        let ledger = Ledger::open(host.env())?;
        let outer = OuterLease::find(host.env(), &ledger)?;
        let has_rig = host.env().non_empty("ACCELRUN_RIG").is_some();
        let inherited = outer
            .as_ref()
            .filter(|_| !has_rig)
            .and_then(OuterLease::vendor);
        let mut pool = accelrun_devices::discover(&host, vendor.or(inherited))?;
        let scope = outer.map_or_else(Scope::default, |outer| outer.narrow(&mut pool));
        Ok(Self {
            host,
            pool,
            ledger,
            scope,
            job: format!("{:016x}", random()),
            ancestors: OnceLock::new(),
        })
    }

    pub fn is_nested(&self) -> bool {
        !self.scope.path().is_empty()
    }

    /// Explains why a need can never be met here, and what would change that.
    pub fn explain(&self, unmet: &Unmet) -> String {
        let mut text = unmet.to_string();
        if self.is_nested() {
            let need = &unmet.need;
            text += &format!(
                "; this runs inside another lease, so the outer test or command should declare {need} \
                 (devices= or memory= in its marker, --devices or --memory for accelrun exec)"
            );
        } else if self.pool.devices.is_empty() && !self.pool.problems.is_empty() {
            text += &format!(" ({})", self.pool.problems.join("; "));
        }
        text
    }

    /// Takes a slot in the ledger, which holds nothing yet.
    pub fn ticket(&self, command: &str) -> Result<Ticket, Error> {
        self.ticket_under(&self.ledger.folder.lock()?, command)
    }

    /// Like [`Self::ticket`], but returns `None` if another process has the folder's lock.
    pub(crate) fn try_ticket(&self, command: &str) -> Result<Option<Ticket>, Error> {
        let locked = self.ledger.folder.try_lock()?;
        locked
            .map(|locked| self.ticket_under(&locked, command))
            .transpose()
    }

    fn ticket_under(&self, locked: &FolderLock, command: &str) -> Result<Ticket, Error> {
        let record = Record {
            schema: record::SCHEMA,
            id: String::new(),
            scope: self.scope.path().to_owned(),
            job: self.job.clone(),
            command: command.chars().take(64).collect(),
            user: nix::unistd::getuid().as_raw(),
            pid: std::process::id(),
            since: record::now_millis(),
            simulated: self.pool.simulated,
            vendor: self.pool.chosen.then_some(self.pool.vendor),
            claims: Vec::new(),
            parts: Vec::new(),
            ports: Vec::new(),
            queued: None,
            gone: None,
        };
        Ticket::new(&self.ledger.folder, locked, record)
    }
}
