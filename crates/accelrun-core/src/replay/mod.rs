//! Running a test again as a report says that it ran, and finding out why it failed.

mod arguments;
mod cause;
mod explain;
mod recording;
mod trial;

pub use self::arguments::{Arguments, without_outputs};
pub use self::cause::Cause;
pub use self::explain::{Run, explain};
pub use self::recording::{NotFound, Recording};
pub use self::trial::{Trial, TrialOutcome};
