//! What a host has and what a test asks for, as plain values.

pub mod device;
pub mod env;
pub mod fault;
pub mod gang;
pub mod gate;
pub mod need;
pub(crate) mod one_or_many;
pub mod size;
pub mod timeout;
pub(crate) mod variable;
