//! What a driver says is wrong with a device, and what that means for a run.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::count;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    /// The device is lost, needs a reset, or has failed to remap a row.
    Unfit(String),
    /// The number of uncorrectable errors that the device has had since its last reset.
    EccErrors(u64),
    /// A repair waits for the device's next reset.
    Pending(String),
}

impl Fault {
    pub fn is_unfit(&self) -> bool {
        matches!(self, Self::Unfit(_))
    }

    /// A sentence about the device with this id.
    pub fn describe(&self, id: &str) -> String {
        match self.is_unfit() {
            true => format!("{id} is unfit: {self}"),
            false => format!("{id} is still used, although {self}"),
        }
    }

    /// Whether a run withdraws the device, given what the driver said of it when the run began.
    pub fn withdraws(&self, at_start: Option<&Self>) -> bool {
        match (self, at_start) {
            (Self::EccErrors(now), Some(Self::EccErrors(before))) => now > before,
            (Self::Pending(_), _) => false,
            _ => true,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unfit(text) | Self::Pending(text) => f.write_str(text),
            Self::EccErrors(errors) => {
                let errors = count(*errors as usize, "uncorrectable ECC error");
                write!(f, "the driver counts {errors}")
            }
        }
    }
}
