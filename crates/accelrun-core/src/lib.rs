//! accelrun's decisions. Nothing here touches a file, a clock or a process: those enter as values.

pub mod allocation;
pub mod faults;
pub mod hosts;
pub mod journal;
mod known_keys;
pub mod model;
pub mod pattern;
pub mod pytest_command;
pub mod replay;
pub mod report;
pub mod scheduling;
pub mod schema;
pub mod settings;
pub mod slurm;
pub mod text;
pub mod variant;
