//! How long a request may wait, and when it should ask again without an event.

use std::time::{Duration, Instant};

use accelrun_core::model::env::Env;
use accelrun_sys::duration;

use crate::ledger::SETTLE_MILLIS;
use crate::{Blocked, Error};

/// The shortest interval for polling outsiders and orphans, whose changes send no event.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(2);
/// The polling interval behind another waiter, in case that one is stuck and sends no heartbeats.
const POLL_BEHIND_WAITER: Duration = Duration::from_secs(5);
const BUSY_VARIABLE: &str = "ACCELRUN_BUSY_TIMEOUT";
const BUSY_TIMEOUT: Duration = Duration::from_secs(600);

/// How long one request has waited, and how long it may.
#[derive(Debug, Clone, Copy)]
pub struct WaitLimit {
    began: Instant,
    limit: Option<Duration>,
    /// The limit on waiting for outsiders when there is no `limit`. A holder is sure to end, but an
    /// outsider may stay forever.
    busy_limit: Duration,
    busy_since: Option<Instant>,
}

impl WaitLimit {
    pub fn new(limit: Option<Duration>, env: &Env) -> Result<Self, Error> {
        let busy_limit = match env.non_empty(BUSY_VARIABLE) {
            Some(text) => duration::parse(text).map_err(|_| Error::BadDuration {
                name: BUSY_VARIABLE,
                value: text.into(),
            })?,
            None => BUSY_TIMEOUT,
        };
        Ok(Self {
            began: Instant::now(),
            limit,
            busy_limit,
            busy_since: None,
        })
    }

    /// The same limits, counted from now.
    pub(super) fn restarted(self) -> Self {
        Self {
            began: Instant::now(),
            busy_since: None,
            ..self
        }
    }

    /// The time after which to ask again if no event comes first, or the error that ends the wait.
    pub(crate) fn next_poll(&mut self, blocked: &Blocked) -> Result<Option<Duration>, Error> {
        self.busy_since = blocked
            .by_outsiders
            .then(|| self.busy_since.unwrap_or_else(Instant::now));
        let waited = self.began.elapsed();
        // Settling devices are about to be free, so even a caller with no time to wait waits for
        // them.
        let settling_time = Duration::from_millis(if blocked.settling {
            2 * SETTLE_MILLIS
        } else {
            0
        });
        let left = match (self.limit, self.busy_since) {
            (Some(limit), _) => Some(limit.saturating_add(settling_time).saturating_sub(waited)),
            (None, Some(since)) => Some(self.busy_limit.saturating_sub(since.elapsed())),
            (None, None) => None,
        };
        if left == Some(Duration::ZERO) {
            let waited = humantime::format_duration(Duration::from_millis(
                waited.as_millis() as u64 / 100 * 100,
            ));
            return Err(Error::TimedOut {
                waited: waited.to_string(),
                blocked: blocked.to_string(),
            });
        }
        let interval = match blocked {
            Blocked {
                behind: Some(_), ..
            } => Some(POLL_BEHIND_WAITER),
            Blocked { settling: true, .. } => Some(MIN_POLL_INTERVAL),
            Blocked {
                by_outsiders: true, ..
            }
            | Blocked {
                needs_polling: true,
                ..
            } => Some((waited / 10).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)),
            _ => None,
        };
        Ok(left.into_iter().chain(interval).min())
    }
}
