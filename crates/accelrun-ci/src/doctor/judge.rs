//! Judges the pool, its health, the masks and `/dev/shm`. Nothing here does I/O.

use std::collections::BTreeMap;

use accelrun_core::allocation::policy::Requirement;
use accelrun_core::model::device::{Pool, Vendor};
use accelrun_core::model::env::Env;
use accelrun_core::model::fault::Fault;
use accelrun_core::model::size::Mib;
use accelrun_core::text::count;
use accelrun_devices::mask_variables;

use super::Finding;

/// Docker's default is 64 MiB, on which data loaders and collective libraries die of a bus error.
const ENOUGH_SHM_MIB: u64 = 1024;
const LOOK: &str =
    "run `accelrun devices`, and check the driver, the container's device options and the masks";

pub fn pool(pool: &Pool, require: Option<Requirement>) -> Finding {
    let reasons = [&pool.problems[..], &pool.notes].concat().join("; ");
    let described = match (pool.is_fallback(), reasons.is_empty()) {
        (true, _) => format!("{pool} (no accelerator was found)"),
        (false, true) => pool.to_string(),
        (false, false) => format!("{pool} ({reasons})"),
    };
    match require.map(|require| require.check(pool)) {
        Some(Err(why)) => Finding::failure("pool", why.replace("\n  ", "; "), LOOK),
        _ if !pool.problems.is_empty() => Finding::warning("pool", described, LOOK),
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
        let is_asked = matches!(pool.vendor, Vendor::Nvidia | Vendor::Amd) && !pool.simulated;
        return (is_asked && !pool.devices.is_empty())
            .then(|| Finding::ok("health", "no fault is reported"));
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
    let spelled = own.iter().filter_map(set).collect::<Vec<_>>().join(", ");
    let mut findings = Vec::new();
    if pool.vendor == Vendor::Amd {
        findings.extend(amd(env, pool, &spelled));
    }
    let mut others: Vec<&str> = Vendor::ALL
        .into_iter()
        .flat_map(|vendor| mask_variables(vendor).iter().copied())
        .filter(|name| !own.contains(name) && env.non_empty(name).is_some())
        .collect();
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
        let text = if spelled.is_empty() {
            "none is set".into()
        } else {
            spelled
        };
        findings.push(Finding::ok("masks", text));
    }
    findings
}

/// AMD has three masks that are applied in a row, so they can contradict each other.
fn amd(env: &Env, pool: &Pool, spelled: &str) -> Option<Finding> {
    let [rocr, hip, cuda] =
        ["ROCR", "HIP", "CUDA"].map(|it| env.get(&format!("{it}_VISIBLE_DEVICES")));
    let mut named: Vec<&str> = hip
        .or(cuda)
        .unwrap_or_default()
        .split_terminator(',')
        .collect();
    named.sort_unstable();
    named.dedup();
    let why = if hip
        .zip(cuda)
        .is_some_and(|(hip, cuda)| hip != cuda && !cuda.is_empty())
    {
        "HIP's and CUDA's lists differ, and libraries disagree on which one counts"
    } else if rocr.is_some() && named.len() > pool.devices.len() {
        "the second list counts from 0 among the devices that ROCR's leaves, and names one that is not there"
    } else {
        return None;
    };
    let hint = "set only ROCR_VISIBLE_DEVICES, and unset the others";
    Some(Finding::failure("masks", format!("{spelled}: {why}"), hint))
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
