//! The variants of one run: what each has proven, and the passes that wait for that.

use std::collections::BTreeMap;

use accelrun_core::scheduler::Verdict;
use accelrun_core::settings::Settings;
use accelrun_core::variant::{Evidence, Variant};
use accelrun_sys::Error;

pub struct Tally {
    pub variant: Variant,
    pub evidence: Evidence,
    pub held: Vec<Verdict>,
    pub passed: usize,
    pub failed: usize,
    pub skipped: usize,
    pub unmet: usize,
}

impl Tally {
    pub fn awaits_proof(&self) -> bool {
        self.variant.proof().is_some() && self.evidence.proof.is_none()
    }
}

#[derive(Default)]
pub struct Variants(pub BTreeMap<String, Tally>);

impl Variants {
    pub fn add(&mut self, name: &str, settings: &Settings) -> Result<(), Error> {
        if !self.0.contains_key(name) {
            let variant = settings.variant(name).map_err(Error::usage)?;
            let tally = Tally {
                variant,
                evidence: Evidence::default(),
                held: Vec::new(),
                passed: 0,
                failed: 0,
                skipped: 0,
                unmet: 0,
            };
            self.0.insert(name.to_owned(), tally);
        }
        Ok(())
    }

    pub fn get(&self, name: &str) -> &Variant {
        &self.0[name].variant
    }

    pub fn tally(&mut self, name: Option<&str>) -> Option<&mut Tally> {
        self.0.get_mut(name?)
    }

    pub fn need_capabilities(&self) -> bool {
        self.0
            .values()
            .any(|tally| !tally.variant.needs().is_empty())
    }
}
