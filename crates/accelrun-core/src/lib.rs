//! accelrun's decisions. Nothing here touches a file, a clock or a process: those enter as values.

pub mod allocator;
pub mod declare;
pub mod device;
pub mod env;
pub mod faults;
pub mod frameworks;
pub mod gate;
pub mod history;
pub mod need;
pub mod pattern;
pub mod plan;
pub mod policy;
pub mod queue;
pub mod report;
pub mod scheduler;
pub mod settings;
pub mod shape;
pub mod shard;
pub mod size;
pub mod slurm;
pub mod text;
pub mod variant;
