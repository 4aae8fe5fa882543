//! Turning links between pairs of devices into a capability and its islands.

use std::collections::BTreeSet;

use accelrun_core::model::device::Device;
use serde::{Deserialize, Serialize};

use crate::backend::Details;

/// One kind of link on a host. Devices are known by the vendor's own numbers.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Links(BTreeSet<(u32, u32)>);

impl Links {
    pub fn add(&mut self, a: u32, b: u32) {
        if a != b {
            self.0.insert((a.min(b), a.max(b)));
        }
    }

    pub fn peers(&self, of: u32) -> usize {
        self.0.iter().filter(|(a, b)| *a == of || *b == of).count()
    }

    /// Gives `capability` to each device on an island. The device's detail `key` holds the number
    /// by which the links know it.
    pub fn mark(&self, capability: &str, key: &str, devices: &mut [Device]) {
        let islands = self.islands();
        for device in devices {
            let Some(number) = device.number(key) else {
                continue;
            };
            let mut numbered = (0..).zip(&islands);
            if let Some((island, _)) = numbered.find(|(_, members)| members.contains(&number)) {
                device.capabilities.insert(capability.to_owned());
                if islands.len() > 1 {
                    device.islands.insert(capability.to_owned(), island);
                }
            }
        }
    }

    /// Groups in which every pair is linked directly. Being linked through a third device does
    /// not count, since a test that asks for two linked devices may get any two of an island.
    fn islands(&self) -> Vec<Vec<u32>> {
        let linked: BTreeSet<u32> = self.0.iter().flat_map(|&(a, b)| [a, b]).collect();
        let mut islands: Vec<Vec<u32>> = Vec::new();
        for next in linked {
            let joins = |members: &[u32]| members.iter().all(|&m| self.0.contains(&(m, next)));
            match islands.iter_mut().find(|members| joins(members)) {
                Some(members) => members.push(next),
                None => islands.push(vec![next]),
            }
        }
        islands.retain(|members| members.len() > 1);
        islands
    }
}

impl FromIterator<(u32, u32)> for Links {
    fn from_iter<I: IntoIterator<Item = (u32, u32)>>(pairs: I) -> Self {
        let mut links = Self::default();
        for (a, b) in pairs {
            links.add(a, b);
        }
        links
    }
}
