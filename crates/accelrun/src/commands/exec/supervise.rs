//! Waits while the keeper runs the command: forwards signals and output, and enforces the timeout.

use std::time::{Duration, Instant};

use accelrun_lease::keeper::{Keeper, KeeperExit};
use accelrun_sys::signals::Signals;
use accelrun_sys::{Error, poll, readable, tree};

use super::relay::Relay;

/// Twice what a keeper may take for the stacks, the grace period and an unkillable process.
const KEEPER_TIMEOUT: Duration = Duration::from_secs(40);

pub struct Supervisor<'a> {
    pub signals: &'a Signals,
    /// Whether the command has a process group of its own.
    pub own_group: bool,
    pub relay: Option<&'a mut Relay>,
}

impl Supervisor<'_> {
    /// Waits for the keeper. The result has stacks only if the command was still running after
    /// `timeout`.
    pub fn run(mut self, keeper: Keeper, timeout: Option<Duration>) -> Result<KeeperExit, Error> {
        if !self.has_ended(&keeper, timeout)? {
            keeper.take_stacks(false);
            keeper.end();
            if !self.has_ended(&keeper, Some(KEEPER_TIMEOUT))? {
                let pid = keeper.pid();
                keeper.abandon();
                return Err(Error::failure(format!(
                    "the command timed out, and its keeper (pid {pid}) does not answer; \
                     the lease stays taken until that has ended the command"
                )));
            }
        }
        Ok(keeper.wait(|| tree::try_end_descendants(tree::GRACE)))
    }

    fn has_ended(&mut self, keeper: &Keeper, within: Option<Duration>) -> Result<bool, Error> {
        let began = Instant::now();
        loop {
            let left = within.map(|limit| limit.saturating_sub(began.elapsed()));
            let relayed = self.relay.iter().flat_map(|relay| relay.fds());
            let fds = [keeper.fd(), self.signals.fd()].into_iter().chain(relayed);
            let mut fds: Vec<_> = fds.map(readable).collect();
            let for_logs = self.relay.as_ref().and_then(|relay| relay.timeout());
            let ready = poll(&mut fds, left.into_iter().chain(for_logs).min())?;
            if let Some(relay) = &mut self.relay {
                relay.pass_on();
            }
            if ready[0] || left == Some(Duration::ZERO) {
                return Ok(ready[0]);
            }
            keeper.pass_on(self.signals, self.own_group);
        }
    }
}
