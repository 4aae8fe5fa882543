//! The CI workflow for a pipeline: pin, images, builds, one check, lanes, and their merge.

mod actions_cache;
mod caches;
mod compare;
pub mod github;
mod history;
mod jobs;
mod journals;
mod lane;
mod steps;
mod syntax;
