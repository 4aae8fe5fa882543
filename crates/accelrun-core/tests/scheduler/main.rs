//! The scheduler against a simulated world.

#[path = "../common/mod.rs"]
mod common;
mod gangs;
mod hosts;
mod properties;
mod scenarios;
mod world;
mod wrong_results;
