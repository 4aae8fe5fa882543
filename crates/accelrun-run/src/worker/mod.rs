//! Workers as processes. What state each is in, only the scheduler knows.

mod caps;
mod console;
mod environment;
mod exited;
mod files;
mod forks;
mod gang;
mod handle;
mod last_output;
mod launcher;
mod link;
mod observations;
mod other_hosts;
mod output;
mod own_ranks;
mod set;
mod stacks;
mod start;
pub mod status;
mod wrong_forks;

pub use self::caps::uncapped;
pub use self::environment::{CommandLease, Environment};
pub use self::exited::Exited;
pub use self::files::{Files, LOGS, RANKS, SPOOL};
pub use self::forks::Forks;
pub use self::gang::RankSummary;
pub use self::handle::Handle;
#[cfg(test)]
pub use self::launcher::Launch;
pub use self::launcher::{KeeperLauncher, Launcher, Process};
pub use self::observations::EndCause;
pub use self::set::WorkerSet;
pub use self::stacks::Stacks;
pub use self::start::{Granted, RanksOrder, Starter};
pub use self::wrong_forks::contradiction;
