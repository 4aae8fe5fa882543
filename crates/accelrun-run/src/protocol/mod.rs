//! The messages between the binary and the plugin. Both ship in one wheel, so these may change
//! freely.
//!
//! Reports never pass through the binary. A worker appends them to its spool file, and the
//! controller is told which bytes to play back, so holding one back costs nothing.

mod common;
pub mod controller;
pub mod query;
#[cfg(test)]
mod samples;
pub mod worker;

pub use self::common::{
    Abort, AbortKind, CommandTests, ErrorMessage, FixtureTable, Infer, Keywords, LeaseView,
    RoleView, Span, SuiteRules,
};

pub const VERSION: u32 = 9;
