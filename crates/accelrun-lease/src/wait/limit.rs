//! How long a request may wait, and when it should look again of its own accord.

use std::time::{Duration, Instant};

use accelrun_core::model::env::Env;
use accelrun_sys::duration;

use crate::ledger::SETTLE_MILLIS;
use crate::{Blocked, Error};

/// The kernel tells of nothing that outsiders or orphans do, so they are looked at this often.
const LOOK_AGAIN: Duration = Duration::from_millis(100);
const MAX_LOOK_AGAIN: Duration = Duration::from_secs(2);
/// In case the waiter ahead never moves, and has no heartbeat by which to tell why.
const BEHIND_ANOTHER: Duration = Duration::from_secs(5);
const BUSY_VARIABLE: &str = "ACCELRUN_BUSY_TIMEOUT";
const BUSY_TIMEOUT: Duration = Duration::from_secs(600);

/// How long one request has waited, and how long it may.
#[derive(Debug, Clone, Copy)]
pub struct WaitLimit {
    began: Instant,
    limit: Option<Duration>,
    /// A holder is sure to end; an outsider may stay for good. This applies without a `limit`.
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

    /// When to ask again if no event comes first, or the error that ends the wait.
    pub(crate) fn next_look(&mut self, blocked: &Blocked) -> Result<Option<Duration>, Error> {
        self.busy_since = blocked
            .by_outsiders
            .then(|| self.busy_since.unwrap_or_else(Instant::now));
        let waited = self.began.elapsed();
        // Devices that are only resting are as good as free, even for a caller who will not wait.
        let rest = Duration::from_millis(if blocked.settling {
            2 * SETTLE_MILLIS
        } else {
            0
        });
        let left = match (self.limit, self.busy_since) {
            (Some(limit), _) => Some(limit.saturating_add(rest).saturating_sub(waited)),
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
        let look = match blocked {
            Blocked {
                behind: Some(_), ..
            } => Some(BEHIND_ANOTHER),
            Blocked { settling: true, .. } => Some(LOOK_AGAIN),
            Blocked {
                by_outsiders: true, ..
            }
            | Blocked { silent: true, .. } => Some((waited / 10).clamp(LOOK_AGAIN, MAX_LOOK_AGAIN)),
            _ => None,
        };
        Ok(left.into_iter().chain(look).min())
    }
}
