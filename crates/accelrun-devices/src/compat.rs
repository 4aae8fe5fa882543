//! The paths and names of release 0.1, for programs that were written against them.

use accelrun_core::model::device::Vendor;
pub use accelrun_sys::command as process;

pub fn honours_order(vendor: Vendor) -> bool {
    vendor.honours_order()
}

impl From<crate::Error> for accelrun_sys::ReleasedError {
    fn from(error: crate::Error) -> Self {
        accelrun_sys::Error::from(error).into()
    }
}
