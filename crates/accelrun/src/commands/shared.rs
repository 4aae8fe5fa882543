//! What several commands have in common.

use std::ffi::OsString;

use accelrun_core::model::device::Vendor;
use accelrun_sys::settings_file::{self, SettingsFile};
use accelrun_sys::{Error, command};
use clap::Args;

#[derive(Args)]
pub struct VendorFlag {
    #[arg(long, value_name = "VENDOR", help = vendor_help())]
    pub vendor: Option<Vendor>,
}

fn vendor_help() -> String {
    let [others @ .., last] = Vendor::ALL.map(Vendor::name);
    format!("Use this vendor's devices: {} or {last}", others.join(", "))
}

#[derive(Args)]
pub struct PythonFlag {
    /// The Python that runs your tests [default: the one beside this program, or else python3]
    #[arg(long, value_name = "PROGRAM")]
    python: Option<OsString>,
}

impl PythonFlag {
    /// The Python to run. A path is made absolute, since it may be run from another folder.
    pub fn program(self) -> Result<OsString, Error> {
        let beside = || command::find("python3", std::env::current_exe().ok()?.parent()?.to_str());
        match self.python {
            Some(path) if path.as_encoded_bytes().contains(&b'/') => Ok(std::path::absolute(path)
                .map_err(Error::io("find --python"))?
                .into()),
            Some(name) => Ok(name),
            None => Ok(beside().map_or("python3".into(), Into::into)),
        }
    }
}

/// The settings for the current folder.
pub fn settings() -> Result<SettingsFile, Error> {
    settings_file::here(&accelrun_devices::all_mask_variables())
}
