//! Helpers for reading and writing the vendors' masks, and for explaining why a mask hides a
//! device.

use std::collections::{BTreeMap, BTreeSet};

use accelrun_core::model::device::Device;
use accelrun_core::model::env::{Env, Placement};

use crate::error::quote;
use crate::parse;

/// An index that no device has, for runtimes where an empty list does not mean "none".
pub const NO_DEVICE: u32 = 65535;

/// A contradiction between the masks in one environment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MaskConflict {
    pub cause: &'static str,
    pub hint: &'static str,
}

/// Reads masks from an environment, and records what is needed to explain the result to the user.
pub(crate) struct MaskReader<'a> {
    pub env: &'a Env,
    /// Explanations of why a mask leaves fewer devices than it seems to.
    pub remarks: Vec<String>,
    applied: Vec<String>,
}

impl<'a> MaskReader<'a> {
    pub fn new(env: &'a Env) -> Self {
        Self {
            env,
            remarks: Vec::new(),
            applied: Vec::new(),
        }
    }

    /// Returns a mask's value, and records the mask for messages about hidden devices.
    pub fn mask(&mut self, name: &str) -> Option<&'a str> {
        let value = self.env.get(name)?;
        self.applied.push(format!("{name}={}", quote(value)));
        Some(value)
    }

    /// The masks that were read, with their values.
    pub fn masks(&self) -> String {
        self.applied.join(" with ")
    }

    pub fn remark(&mut self, remark: impl Into<String>) {
        self.remarks.push(remark.into());
    }

    /// Records that the runtime stops reading a mask at `token`, unless the token is empty.
    pub fn ends_at(&mut self, name: &str, token: &str, why: &str) {
        if !token.is_empty() {
            self.remark(format!("{name} ends at {}, which {why}", quote(token)));
        }
    }

    /// Reads a list of indices for a runtime whose rules are undocumented. The list is assumed to
    /// end at the first entry that names no device, and its order to have no effect. Both
    /// assumptions can only hide more devices.
    pub fn filter(&mut self, name: &str, devices: &[Device]) -> Option<BTreeSet<usize>> {
        let selector_index = BySelector::new(devices);
        let mut named = BTreeSet::new();
        for token in self.mask(name)?.split(',') {
            match parse::digits(token.trim()).and_then(|index| selector_index.get(index)) {
                Some(position) => named.insert(position),
                None => {
                    self.ends_at(name, token, "names no device");
                    break;
                }
            };
        }
        Some(named)
    }
}

/// Maps a numeric selector to its device's position in a list.
pub(crate) struct BySelector(BTreeMap<u32, usize>);

impl BySelector {
    pub fn new(devices: &[Device]) -> Self {
        let positions = devices.iter().enumerate();
        let pairs = positions.filter_map(|(position, device)| Some((index(device)?, position)));
        Self(pairs.collect())
    }

    pub fn get(&self, index: u32) -> Option<usize> {
        self.0.get(&index).copied()
    }
}

pub fn index(device: &Device) -> Option<u32> {
    parse::digits(&device.selector)
}

/// Whether every runtime reads this as the same number: it has no sign, and no leading zero that
/// could mean octal.
pub fn is_index(selector: &str) -> bool {
    parse::digits(selector).is_some_and(|n| n < NO_DEVICE && n.to_string() == selector)
}

/// Whether this is a name such as a UUID, which no runtime could mistake for a number.
pub fn is_name(selector: &str) -> bool {
    selector.starts_with(|c: char| c.is_ascii_alphabetic())
        && selector.len() <= 256
        && selector.chars().all(|c| c.is_ascii_graphic() && c != ',')
}

/// A sort key that puts `2` before `10`, and `1.0` before `1.1`.
pub fn selector_order(device: &Device) -> Vec<Option<u32>> {
    device.selector.split('.').map(parse::digits).collect()
}

pub fn distinct(positions: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let mut seen = BTreeSet::new();
    positions.into_iter().filter(|p| seen.insert(*p)).collect()
}

pub fn pick(devices: &[Device], positions: impl IntoIterator<Item = usize>) -> Vec<Device> {
    positions.into_iter().map(|p| devices[p].clone()).collect()
}

pub fn join<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    let texts: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    texts.join(",")
}

/// Sets `name` to the selectors of `chosen`.
pub fn listing(name: &str, chosen: &[&Device]) -> Placement {
    let mut placement = Placement::default();
    let selectors = chosen.iter().map(|device| &device.selector);
    placement.env.set(name, join(selectors));
    placement
}
