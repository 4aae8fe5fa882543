//! The CI chain around a test run: one pin, builds that match, and a lane that is what it says.

pub mod abi;
mod child;
pub mod doctor;
mod files;
pub mod lock;
pub mod pin;
pub mod project;
#[cfg(test)]
mod properties;
pub mod stamp;
pub mod workflow;
