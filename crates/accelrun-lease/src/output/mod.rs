//! A holder's output: its two pipes and its library's log files, scanned for a variant's proof.

mod child;
mod logs;
mod tail;

pub use self::child::{ChildOutput, Scan, Stream};
pub use self::logs::LogFolder;
pub use self::tail::Tail;
