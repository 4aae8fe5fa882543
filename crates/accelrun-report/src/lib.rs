//! The files that a run leaves, and what is made of several: reports, the history and the page.

pub mod history_file;
pub mod html;
pub mod merge;
pub mod report_file;
pub mod shards;
pub mod step_summary;
