//! The key under which the history keeps the entries of one kind of pool.

use crate::model::device::{Pool, Vendor};

/// The key of a pool's entries. Pools of one kind give a test the same width and about the same
/// time.
///
/// This is the key in users' files, so it shares no code with any message: it is
/// `COUNT [simulated ]VENDOR device[s]: MODEL SIZE GiB[, ...]`, and must stay so.
pub fn pool_kind(pool: &Pool) -> String {
    let mut models: Vec<String> = (pool.devices.iter())
        .map(|d| {
            format!(
                "{} {} GiB",
                d.name,
                d.memory_mib.unwrap_or(0).div_ceil(1024)
            )
        })
        .collect();
    models.sort();
    models.dedup();
    let (count, vendor) = (pool.devices.len(), pool.vendor.name());
    let simulated = if pool.simulated { "simulated " } else { "" };
    let plural = if count == 1 { "" } else { "s" };
    let models = models.join(", ");
    format!("{count} {simulated}{vendor} device{plural}: {models}")
}

/// The vendor's field of a [`pool_kind`].
pub(super) fn vendor_of(kind: &str) -> Option<Vendor> {
    let (devices, _models) = kind.split_once(':')?;
    devices.rsplit(' ').nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_models_name_does_not_pass_for_a_vendor() {
        let kind = "2 simulated nvidia devices: an amd device: 16 GiB";
        assert_eq!(vendor_of(kind), Some(Vendor::Nvidia));
    }
}
