//! Workers as processes. What state each is in, only the scheduler knows.

mod console;
mod environment;
mod forks;
mod handle;
mod launcher;
mod output;
mod set;
mod stacks;

pub use self::environment::{Environment, uncapped};
pub use self::forks::Forks;
pub use self::handle::{Cause, Exited, Handle};
pub use self::launcher::{KeeperLauncher, Launcher};
#[cfg(test)]
pub use self::launcher::{Launch, Process};
pub use self::set::WorkerSet;
