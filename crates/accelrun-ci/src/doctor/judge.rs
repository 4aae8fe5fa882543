//! Judges the pool, its health, the masks and `/dev/shm`. Nothing here does I/O.

use std::collections::BTreeMap;

use accelrun_core::allocation::policy::Requirement;
use accelrun_core::model::device::{Pool, Vendor};
use accelrun_core::model::env::Env;
use accelrun_core::model::fault::Fault;
use accelrun_core::model::size::Mib;
use accelrun_core::text::count;
use accelrun_devices::{
    MaskConflict, all_mask_variables, mask_conflict, mask_variables, reports_faults,
};

use super::Finding;

/// Docker's default is 64 MiB, on which data loaders and collective libraries die of a bus error.
const ENOUGH_SHM_MIB: u64 = 1024;
const POOL_HINT: &str =
    "run `accelrun devices`, and check the driver, the container's device options and the masks";

pub fn pool(pool: &Pool, require: Option<Requirement>) -> Finding {
    let reasons = [&pool.problems[..], &pool.notes].concat().join("; ");
    let described = match (pool.is_fallback(), reasons.is_empty()) {
        (true, _) => format!("{pool} (no accelerator was found)"),
        (false, true) => pool.to_string(),
        (false, false) => format!("{pool} ({reasons})"),
    };
    match require.map(|require| require.check(pool)) {
        Some(Err(why)) => Finding::failure("pool", why.replace("\n  ", "; "), POOL_HINT),
        _ if !pool.problems.is_empty() => Finding::warning("pool", described, POOL_HINT),
        _ => Finding::ok("pool", described),
    }
}

/// Judges the devices' faults. A run goes on without a bad device, so a fault fails the lane only
/// if too few devices are left. Returns `None` if no driver could have reported a fault.
pub fn health(
    pool: &Pool,
    faults: &BTreeMap<String, Fault>,
    require: Option<Requirement>,
) -> Option<Finding> {
    if faults.is_empty() && pool.faulty.is_empty() {
        return reports_faults(pool).then(|| Finding::ok("health", "no fault is reported"));
    }
    let each = faults.iter().map(|(id, fault)| fault.describe(id));
    let text = (pool.faulty.iter().cloned().chain(each))
        .collect::<Vec<_>>()
        .join("; ");
    let hint = "reset that device or restart the host, and replace it if the fault comes back";
    let (left, needed) = (
        pool.devices.len() - faults.values().filter(|it| it.is_unfit()).count(),
        require.map_or(1, |it| it.devices),
    );
    if left >= needed {
        return Some(Finding::warning("health", text, hint));
    }
    let left = count(left, "healthy device");
    let text = format!("{text}; that leaves {left}, and the lane needs {needed}");
    Some(Finding::failure("health", text, hint))
}

pub fn masks(env: &Env, pool: &Pool) -> Vec<Finding> {
    let own = mask_variables(pool.vendor);
    let set = |name: &&str| Some(format!("{name}={:?}", env.get(name)?));
    let own_masks = own.iter().filter_map(set).collect::<Vec<_>>().join(", ");
    let mut findings = Vec::new();
    if let Some(MaskConflict { cause, hint }) = mask_conflict(env, pool) {
        findings.push(Finding::failure(
            "masks",
            format!("{own_masks}: {cause}"),
            hint,
        ));
    }
    let mut others = all_mask_variables();
    others.retain(|name| !own.contains(name) && env.non_empty(name).is_some());
    others.sort_unstable();
    others.dedup();
    if let (Some(main), false) = (own.first(), others.is_empty())
        && pool.vendor != Vendor::Cpu
        && env.get(main).is_none()
    {
        let others = others.iter().filter_map(set).collect::<Vec<_>>().join(", ");
        let text = format!("{others} hides no {} device", pool.vendor);
        findings.push(Finding::warning(
            "masks",
            text,
            format!("to hide some, set {main}"),
        ));
    }
    if findings.is_empty() {
        let text = if own_masks.is_empty() {
            "none is set".into()
        } else {
            own_masks
        };
        findings.push(Finding::ok("masks", text));
    }
    findings
}

/// Judges the size of `/dev/shm`. A tmpfs without a limit reports a size of 0.
pub fn shm(total_mib: u64, free_mib: u64) -> Finding {
    if total_mib == 0 {
        return Finding::ok("shm", "/dev/shm has no limit");
    }
    let text = format!("/dev/shm has {} free of {}", Mib(free_mib), Mib(total_mib));
    if free_mib >= ENOUGH_SHM_MIB {
        return Finding::ok("shm", text);
    }
    let hint =
        "start the container with --ipc=host or --shm-size=8g, or clear what old jobs left there";
    Finding::warning(
        "shm",
        text + ", which is little for data loaders and collectives",
        hint,
    )
}
