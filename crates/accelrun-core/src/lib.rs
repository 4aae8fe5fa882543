//! accelrun's decisions. Nothing here touches a file, a clock or a process: those enter as values.

pub mod device;
pub mod env;
pub mod size;
pub mod text;
