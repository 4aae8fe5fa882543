//! The paths and names of release 0.1, for programs that were written against them.

pub use accelrun_sys::command as process;

impl From<crate::Error> for accelrun_sys::ReleasedError {
    fn from(error: crate::Error) -> Self {
        accelrun_sys::Error::from(error).into()
    }
}
