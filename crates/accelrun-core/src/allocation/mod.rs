//! From a need to devices: the kind of lease that meets it, which devices it gets, and in what turn.

pub mod allocator;
mod capacity;
pub mod compilers;
pub mod fit;
pub mod frameworks;
pub mod own_use;
pub mod policy;
pub mod queue;
pub mod shape;
mod unmet;
