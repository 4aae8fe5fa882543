//! A run's requests to the ledger, none of which blocks the loop.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::os::fd::BorrowedFd;
use std::time::Instant;

use accelrun_core::allocation::allocator::Ask;
use accelrun_core::scheduler::LaneId;
use accelrun_lease::{Answer, Blocked, Patience, Site, Ticket, Watch};
use accelrun_sys::Error;

pub const COMMAND: &str = "pytest";

struct Request {
    ticket: Ticket,
    patience: Patience,
    blocked: Option<Blocked>,
    told: bool,
}

pub enum Reply {
    Granted(Box<Ticket>),
    /// With a line for the user, the first time that the whole run stands still for it.
    Refused(Option<String>),
}

#[derive(Default)]
pub struct Leases {
    requests: BTreeMap<LaneId, Request>,
    watch: Option<Watch>,
    look_again: Option<Instant>,
}

impl Leases {
    /// `stalled` says that no test is running meanwhile. Only then can the wait run out.
    pub fn ask(
        &mut self,
        site: &Site,
        lane: LaneId,
        ask: &Ask,
        queue: bool,
        stalled: bool,
    ) -> Result<Reply, Error> {
        let patience = Patience::new(None, site.host.env())?;
        let request = match self.requests.entry(lane) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(Request {
                ticket: site.ticket(COMMAND)?,
                patience,
                blocked: None,
                told: false,
            }),
        };
        let Answer::Wait(blocked) = site.ask(&mut request.ticket, ask, queue)? else {
            let granted = self.requests.remove(&lane).expect("the request just made");
            return Ok(Reply::Granted(Box::new(granted.ticket)));
        };
        if !stalled {
            request.patience = patience;
        }
        let look = request.patience.endure(&blocked)?;
        let tell = stalled && !std::mem::replace(&mut request.told, true);
        let line = tell.then(|| blocked.to_string());
        request.blocked = Some(blocked);
        let now = Instant::now();
        let soonest = match &mut self.watch {
            Some(watch) => look
                .into_iter()
                .chain(watch.timeout())
                .min()
                .map(|wait| now + wait),
            None => {
                self.watch = Some(Watch::new(&site.ledger));
                Some(now)
            }
        };
        self.look_again = self.look_again.into_iter().chain(soonest).min();
        Ok(Reply::Refused(line))
    }

    pub fn withdraw(&mut self, lane: LaneId) {
        self.requests.remove(&lane);
    }

    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.watch
            .as_ref()
            .filter(|_| !self.requests.is_empty())?
            .fd()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.look_again.filter(|_| !self.requests.is_empty())
    }

    /// Whether refused requests should be made again.
    pub fn changed(&mut self) -> bool {
        let Some(watch) = self.watch.as_mut().filter(|_| !self.requests.is_empty()) else {
            return false;
        };
        let due = self
            .look_again
            .take_if(|time| *time <= Instant::now())
            .is_some();
        watch.changed(
            self.requests
                .values()
                .filter_map(|request| request.blocked.as_ref()),
        ) || due
    }
}
