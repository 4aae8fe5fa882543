//! Runs a test again as a report says that it ran, outside the scheduler.
//!
//! A [`Stage`] is a recording's counterpart on this host. It makes each trial with one lease, under
//! which one pytest runs, or a `group` of them.

mod group;
mod job;
mod other_hosts;
mod processes;
mod stage;
mod suite;

pub use self::group::{COMMAND as GROUP_COMMAND, main as run_group};
pub use self::stage::Stage;
pub use self::suite::Suite;
