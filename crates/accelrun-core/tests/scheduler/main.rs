//! The scheduler against a simulated world.

mod calm;
mod cases;
#[path = "../common/mod.rs"]
mod common;
mod gangs;
mod hosts;
mod order;
mod placement;
mod properties;
mod rechecks;
mod record;
mod remedies;
mod setup;
mod world;
