//! What several commands have in common.

use accelrun_core::model::device::Vendor;
use accelrun_sys::Error;
use accelrun_sys::settings_file::{self, Found};
use clap::Args;

#[derive(Args)]
pub struct VendorFlag {
    /// Use this vendor's devices: nvidia, amd, neuron, xpu, gaudi, ascend, biren, tpu or cpu
    #[arg(long, value_name = "VENDOR")]
    pub vendor: Option<Vendor>,
}

/// The settings for the current folder.
pub fn settings() -> Result<Found, Error> {
    settings_file::here(&accelrun_devices::all_mask_variables())
}
