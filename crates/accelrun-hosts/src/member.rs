//! One of the hosts that have joined.

use accelrun_core::hosts::{Facts, Host};

pub struct Member {
    pub name: String,
    pub facts: Facts,
}

impl Member {
    pub fn host(&self) -> Host {
        Host {
            name: self.name.clone(),
            address: self.facts.address.clone(),
        }
    }
}
