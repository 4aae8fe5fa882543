//! The switches that keep JAX, PyTorch, CuPy and TensorFlow inside a lease.

use crate::model::device::Vendor;
use crate::model::env::{Env, EnvChange};

/// The first PyTorch that knows the allocator key for a cap. Older ones refuse to start with it.
pub const TORCH_WITH_CAP: (u32, u32) = (2, 10);
const TORCH_CAP_KEY: &str = "per_process_memory_fraction";
/// PyTorch reads only the first of these variables that is set, and a CUDA build ignores HIP's.
const TORCH_VARIABLES: [&str; 3] = [
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_HIP_ALLOC_CONF",
    "PYTORCH_ALLOC_CONF",
];
/// torch_npu reads none of CUDA's variables, and refuses to start if both of these are set.
const TORCH_NPU_VARIABLES: [&str; 2] = ["PYTORCH_NPU_ALLOC_CONF", "PYTORCH_ALLOC_CONF"];
/// JAX drops its GPU backend if both of these are set. Every version reads the first.
pub const JAX_CAP_VARIABLES: [&str; 2] =
    ["XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"];
const CUPY_CAP_VARIABLE: &str = "CUPY_GPU_MEMORY_LIMIT";
const HOST_DEVICES_FLAG: &str = "--xla_force_host_platform_device_count";

pub const THREAD_VARIABLES: [&str; 3] =
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"];

/// Every variable that the functions here may set or remove.
pub fn variables() -> impl Iterator<Item = String> {
    let count_by_setting = Env::from_iter([("JAX_NUM_CPU_DEVICES", "1")]);
    let mut all = preallocation_off();
    all.extend(host_devices(&count_by_setting, 1));
    let others = cap_variables().chain(THREAD_VARIABLES);
    all.set
        .into_keys()
        .chain(all.unset)
        .chain(others.map(String::from))
}

/// The variables that can hold a cap.
pub fn cap_variables() -> impl Iterator<Item = &'static str> {
    let others = [TORCH_NPU_VARIABLES[0], CUPY_CAP_VARIABLE];
    (TORCH_VARIABLES.into_iter().chain(JAX_CAP_VARIABLES)).chain(others)
}

/// Switches preallocation off. JAX and TensorFlow would take most of a device at their first
/// operation.
pub fn preallocation_off() -> EnvChange {
    let mut change = EnvChange::default();
    change.set("XLA_PYTHON_CLIENT_PREALLOCATE", "false");
    change.set("TF_FORCE_GPU_ALLOW_GROWTH", "true");
    change
}

/// The first PyTorch that takes a cap on this vendor's devices. One torch_npu for 2.10 refuses it.
pub fn first_torch_with_cap(vendor: Vendor) -> (u32, u32) {
    match vendor {
        Vendor::Ascend => (2, 11),
        _ => TORCH_WITH_CAP,
    }
}

/// Whether a PyTorch version, such as `2.9.1+cu128`, is `min` or later. An unknown version counts
/// as later.
pub fn torch_is_at_least(version: Option<&str>, min: (u32, u32)) -> bool {
    let number = version.and_then(|version| {
        let mut parts = version.split(|c: char| !c.is_ascii_digit());
        Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
    });
    number.is_none_or(|number| number >= min)
}

/// A warning, if this PyTorch would refuse to start with a cap on this vendor's devices.
pub fn torch_without_cap(version: Option<&str>, vendor: Vendor) -> Option<String> {
    let min @ (major, minor) = first_torch_with_cap(vendor);
    let version = version.filter(|_| !torch_is_at_least(version, min))?;
    Some(format!(
        "PyTorch {version} is not capped at a declared memory: that needs {major}.{minor} or later"
    ))
}

/// Caps each framework at `mib` of a device of `total_mib`. The user's other settings stay; a cap
/// of theirs is replaced, since it was chosen for the suite and this one for the test.
pub fn caps(env: &Env, mib: u64, total_mib: u64, torch: bool) -> EnvChange {
    let fraction = fraction(mib, total_mib);
    let mut change = EnvChange::default();

    let [mut used, mut other] = JAX_CAP_VARIABLES;
    if env.non_empty(other).is_some() {
        (used, other) = (other, used);
    }
    change.set(used, &fraction);
    change.unset(other);

    change.set(CUPY_CAP_VARIABLE, (mib << 20).to_string());

    if torch {
        change.extend(torch_cap(env, &TORCH_VARIABLES, &fraction));
        let [_, of_hip, of_any_build] = TORCH_VARIABLES;
        if change.set.contains_key(of_hip) {
            change.extend(torch_cap(env, &[of_any_build], &fraction));
        }
    }
    change
}

/// PyTorch's cap on Ascend, in place of the PyTorch part of [`caps`].
pub fn torch_npu_cap(env: &Env, mib: u64, total_mib: u64) -> EnvChange {
    torch_cap(env, &TORCH_NPU_VARIABLES, &fraction(mib, total_mib))
}

/// `mib` as a fraction of the device, rounded down so that the caps of shares never add up to more
/// than 1.
fn fraction(mib: u64, total_mib: u64) -> String {
    let millionths = (mib.saturating_mul(1_000_000) / total_mib.max(1)).clamp(1, 1_000_000);
    match format!("{:.6}", millionths as f64 / 1e6).trim_end_matches('0') {
        "1." => "1.0".to_owned(),
        short => short.to_owned(),
    }
}

/// Adds the cap to the first of `variables` that is set, or else to the first.
fn torch_cap(env: &Env, variables: &[&str], fraction: &str) -> EnvChange {
    let in_use = variables.iter().find(|name| env.get(name).is_some());
    let name = *in_use.unwrap_or(&variables[0]);
    let cap = format!("{TORCH_CAP_KEY}:{fraction}");
    let theirs = env.get(name).unwrap_or_default().split(',');
    let kept =
        theirs.filter(|item| !item.trim().is_empty() && !item.trim().starts_with(TORCH_CAP_KEY));
    let mut change = EnvChange::default();
    change.set(
        name,
        kept.chain([cap.as_str()]).collect::<Vec<_>>().join(","),
    );
    change
}

/// Gives JAX `devices` CPU devices, and keeps the user's other `XLA_FLAGS`.
pub fn host_devices(env: &Env, devices: usize) -> EnvChange {
    let devices = devices.max(1);
    let flags = env.get("XLA_FLAGS").unwrap_or_default().trim();
    let mut change = EnvChange::default();
    // A value that does not start with a dash names a file, which a flag beside it would break.
    let names_file = !flags.is_empty() && !flags.starts_with('-');
    if !names_file {
        // accelrun's flag goes first, because a bare word among the user's flags ends XLA's
        // parsing.
        let ours = format!("{HOST_DEVICES_FLAG}={devices}");
        let theirs = words(flags).filter(|word| word.split('=').next() != Some(HOST_DEVICES_FLAG));
        let all: Vec<&str> = [ours.as_str()].into_iter().chain(theirs).collect();
        change.set("XLA_FLAGS", all.join(" "));
    }
    // `JAX_NUM_CPU_DEVICES` overrides the flag.
    if names_file || env.get("JAX_NUM_CPU_DEVICES").is_some() {
        change.set("JAX_NUM_CPU_DEVICES", devices.to_string());
    }
    change
}

/// Splits at blanks outside quotes, and leaves each word as it was written.
fn words(flags: &str) -> impl Iterator<Item = &str> {
    let (mut quote, mut escaped) = (None, false);
    let ends_word = move |c: char| {
        match (quote, c) {
            _ if escaped => escaped = false,
            (Some('"'), '\\') => escaped = true,
            (Some(open), _) if open == c => quote = None,
            (None, '"' | '\'') => quote = Some(c),
            (None, _) => return c.is_whitespace(),
            _ => {}
        }
        false
    };
    flags.split(ends_word).filter(|word| !word.is_empty())
}

/// Gives OpenMP and BLAS a worker's part of the cores, unless the user has chosen a count.
pub fn threads(env: &Env, cores: usize, workers: usize) -> EnvChange {
    let mut change = EnvChange::default();
    // The BLAS variables beat OpenMP's, so setting them would override a user who set only that.
    if env.non_empty(THREAD_VARIABLES[0]).is_none() {
        for name in THREAD_VARIABLES
            .into_iter()
            .filter(|name| env.non_empty(name).is_none())
        {
            change.set(name, (cores / workers.max(1)).max(1).to_string());
        }
    }
    change
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn caps_merge_with_what_the_user_has_set() {
        let env = Env::from_iter([
            ("XLA_CLIENT_MEM_FRACTION", ".9"),
            (
                "PYTORCH_ALLOC_CONF",
                "per_process_memory_fraction:0.9,roundup_power2_divisions:[256:1,>:8]",
            ),
        ]);
        let env = env.with(&caps(&env, 12288, 16384, true));
        assert_eq!(env.get("XLA_CLIENT_MEM_FRACTION"), Some("0.75"));
        assert_eq!(env.get("XLA_PYTHON_CLIENT_MEM_FRACTION"), None);
        assert_eq!(env.get("PYTORCH_CUDA_ALLOC_CONF"), None);
        assert_eq!(
            env.get("PYTORCH_ALLOC_CONF"),
            Some("roundup_power2_divisions:[256:1,>:8],per_process_memory_fraction:0.75")
        );
        assert_eq!(env.get("CUPY_GPU_MEMORY_LIMIT"), Some("12884901888"));
    }

    #[test]
    fn settings_for_hip_leave_no_cuda_build_without_a_cap() {
        let env = Env::from_iter([("PYTORCH_HIP_ALLOC_CONF", "expandable_segments:True")]);
        let env = env.with(&caps(&env, 1, 2, true));
        let cap = "per_process_memory_fraction:0.5";
        let merged = format!("expandable_segments:True,{cap}");
        let values = TORCH_VARIABLES.map(|name| env.get(name));
        assert_eq!(values, [None, Some(merged.as_str()), Some(cap)]);
    }

    #[test]
    fn an_old_torch_gets_no_key_that_it_would_refuse() {
        let on_nvidia = |version| torch_is_at_least(version, first_torch_with_cap(Vendor::Nvidia));
        assert!(!on_nvidia(Some("2.9.1+cu128")));
        assert!(on_nvidia(Some("2.10.0a0")) && on_nvidia(None));
        let on_ascend =
            |version| torch_is_at_least(Some(version), first_torch_with_cap(Vendor::Ascend));
        assert!(!on_ascend("2.10.0") && on_ascend("2.11.0"));
    }

    #[test]
    fn host_devices_replace_the_flag_and_keep_the_rest() {
        let flags = |value: &str| {
            let env = Env::from_iter([("XLA_FLAGS", value)]);
            env.with(&host_devices(&env, 2))
        };
        let merged = flags("--a='x  y' --xla_force_host_platform_device_count=8 --b");
        assert_eq!(
            merged.get("XLA_FLAGS"),
            Some("--xla_force_host_platform_device_count=2 --a='x  y' --b")
        );
        let file = flags("flags.txt");
        assert_eq!(file.get("XLA_FLAGS"), Some("flags.txt"));
        assert_eq!(file.get("JAX_NUM_CPU_DEVICES"), Some("2"));
    }
}
