//! A deadline for calls into a vendor's library, which block for as long as its driver does.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use nix::sys::signal::{SigSet, SigmaskHow};

/// The wait is made in steps, so that a process which was stopped for an hour loses only one.
const STEPS: u32 = 8;

#[derive(Debug)]
pub enum Missed {
    Deadline,
    Thread(io::Error),
}

/// Makes each call in a thread of its own. A call that returns leaves no thread, so the caller
/// may still fork.
pub struct Deadline {
    limit: Duration,
    /// A call cannot be cancelled. Until it returns, others would only queue behind it.
    overdue: Mutex<Option<JoinHandle<()>>>,
}

impl Deadline {
    pub fn new(limit: Duration) -> Self {
        Self {
            limit,
            overdue: Mutex::default(),
        }
    }

    pub fn limit(&self) -> Duration {
        self.limit
    }

    /// Whether a call that missed its deadline has still not returned.
    pub fn is_overdue(&self) -> bool {
        let mut overdue = self.overdue();
        overdue.take_if(|thread| thread.is_finished());
        overdue.is_some()
    }

    pub fn call<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Missed> {
        if self.is_overdue() {
            return Err(Missed::Deadline);
        }
        let (sender, receiver) = mpsc::channel();
        let thread = spawn_deaf(move || drop(sender.send(call()))).map_err(Missed::Thread)?;
        for _ in 0..STEPS {
            match receiver.recv_timeout(self.limit / STEPS) {
                Err(RecvTimeoutError::Timeout) => {}
                answer => {
                    thread
                        .join()
                        .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                    return Ok(answer.expect("a thread that did not panic has answered"));
                }
            }
        }
        *self.overdue() = Some(thread);
        Err(Missed::Deadline)
    }

    fn overdue(&self) -> MutexGuard<'_, Option<JoinHandle<()>>> {
        self.overdue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The thread, and any that the library starts from it, has every signal blocked. Otherwise it
/// would be sent those that the caller blocks later on, in order to read them from a descriptor.
fn spawn_deaf(work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let thread = thread::Builder::new().spawn(work);
    before.thread_set_mask()?;
    thread
}
