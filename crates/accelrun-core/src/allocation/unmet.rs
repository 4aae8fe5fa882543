//! The devices that a need's gate admits, and the words for a need that the pool cannot meet.

use std::fmt;

use crate::model::device::{Grouping, Pool};
use crate::model::need::Need;
use crate::model::size::Mib;

/// Why the pool can never meet a need. It names the need and the supply.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("needs {need}, but {supply}")]
pub struct Unmet {
    pub need: String,
    pub supply: String,
}

pub(super) fn unmet<T>(need: impl fmt::Display, supply: impl fmt::Display) -> Result<T, Unmet> {
    Err(Unmet {
        need: need.to_string(),
        supply: supply.to_string(),
    })
}

/// The devices that meet the need's vendor, architecture and capabilities.
pub(super) fn gate(need: &Need, pool: &Pool) -> Result<Vec<usize>, Unmet> {
    let mut left: Vec<usize> = (0..pool.devices.len()).collect();
    if let Some(vendor) = need.vendor
        && (vendor != pool.vendor || left.is_empty())
    {
        return unmet(format!("vendor {vendor}"), format!("the pool has {pool}"));
    }
    if let Some(arch) = &need.arch {
        left.retain(|&index| arch.accepts(pool.devices[index].arch.as_deref()));
        if left.is_empty() {
            let mut found: Vec<_> = pool
                .devices
                .iter()
                .filter_map(|d| d.arch.as_deref())
                .collect();
            found.sort_unstable();
            found.dedup();
            let found = if found.is_empty() {
                "unknown".to_owned()
            } else {
                found.join(", ")
            };
            return unmet(
                format!("arch {arch}"),
                format!("the pool has {pool} (arch {found})"),
            );
        }
    }
    for capability in &need.needs {
        left.retain(|&index| pool.devices[index].capabilities.contains(capability.name()));
        if left.is_empty() {
            return unmet(capability.name(), format!("the pool has {pool} without it"));
        }
    }
    Ok(left)
}

/// Says that no device is large enough. A card is sold under a round size that is a little more
/// than it has, so a request near that size gets a hint.
pub(super) fn too_small(wanted: Mib, largest: Mib, pool: &Pool) -> String {
    let supply = format!("the largest device has {largest}");
    let is_near = wanted.0 <= largest.0 + largest.0 / 8;
    match is_near && pool.allotted_mib.is_empty() {
        true => format!("{supply}; to have all of a device, ask for devices and leave memory out"),
        false => supply,
    }
}

/// Says why no devices of the pool form a group that is joined by these `links`.
pub(super) fn why_no_group(links: &[String], pool: &Pool) -> String {
    let rule = match &pool.grouping {
        Grouping::Aligned(sizes) => {
            format!("takes devices only in aligned blocks of {sizes:?}")
        }
        Grouping::Consecutive => "takes only consecutive devices".to_owned(),
        Grouping::Any if links.is_empty() => "shows a process one slice at most".to_owned(),
        Grouping::Any => {
            return format!("no such group is joined by {}", links.join(" and "));
        }
    };
    format!(
        "{} {rule}, and the pool's {pool} form no such group",
        pool.vendor
    )
}
