//! Keepers. Each lease has one: a small process that runs the command, adopts its orphans, and
//! gives the devices back once the whole tree is reaped.

mod launch;
mod owner;
mod process;
mod protocol;

pub use self::launch::{KeeperSetup, Launch, lacks_terminal};
pub use self::owner::{Keeper, PASSED_ON};
pub use self::process::main;
pub use self::protocol::{COMMAND, CommandExit, KeeperExit, KeeperReport, Leak};
