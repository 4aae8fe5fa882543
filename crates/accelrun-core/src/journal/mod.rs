//! The journal of `--accel-resume`, from which a later *try* of a job takes the results of earlier ones.
//!
//! It is JSON lines: a [`Header`], and then a [`Record`] for each thing that happened.

mod earlier;
mod fingerprint;
mod records;

pub use self::earlier::{Earlier, NotReused};
pub use self::fingerprint::Fingerprint;
pub use self::records::{
    Failure, Header, MAX_LINE_BYTES, Record, Reports, Reusable, Shown, TestName, Unreadable,
};
