//! The plumbing that the other crates share: the error, processes, signals, descriptors and files.

pub mod channel;
pub mod clock;
pub mod command;
pub mod descriptors;
pub mod duration;
mod error;
pub mod files;
pub mod git;
mod poll;
pub mod resources;
pub mod settings_file;
pub mod signals;
pub mod socket_file;
pub mod stacks;
pub mod strays;
pub mod tree;

pub use self::error::{CallError, Error};
pub use self::poll::{poll, readable};
