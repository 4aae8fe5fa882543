//! The scheduler against a simulated world.

mod calm;
#[path = "../common/mod.rs"]
mod common;
mod gangs;
mod hosts;
mod order;
mod placement;
mod properties;
mod rechecks;
mod remedies;
mod world;
