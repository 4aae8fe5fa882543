//! AMD's two masks in a row: ROCr picks from the host's GPUs, and HIP from what ROCr leaves.

use accelrun_core::model::device::Device;
use accelrun_core::model::env::{Env, Placement};

use super::gpu::UUID;
use crate::backend::Details;
use crate::mask::{self, MaskConflict, MaskReader};
use crate::parse;

pub const ROCR: &str = "ROCR_VISIBLE_DEVICES";
pub const HIP: &str = "HIP_VISIBLE_DEVICES";
pub const CUDA: &str = "CUDA_VISIBLE_DEVICES";
pub const OPENCL: &str = "GPU_DEVICE_ORDINAL";

/// The valid lengths of a UUID prefix: `GPU-` and 1 to 16 digits.
const UUID_LENGTHS: std::ops::RangeInclusive<usize> = 5..=20;

/// A device, and the number by which the next mask knows it.
type Numbered<'a> = (usize, &'a Device);

pub fn read(reader: &mut MaskReader, devices: &[Device]) -> Vec<Device> {
    let by_selector = devices.iter().all(|device| mask::index(device).is_some());
    let number = |at, device| match mask::index(device) {
        Some(index) if by_selector => index as usize,
        _ => at,
    };
    let mut visible: Vec<Numbered> = devices
        .iter()
        .enumerate()
        .map(|(at, device)| (number(at, device), device))
        .collect();
    let rocr = reader.mask(ROCR);
    if let Some(value) = rocr {
        let left = by_rocr(reader, value, &visible);
        visible = left.into_iter().enumerate().collect();
    }

    let env = reader.env;
    let second = if env.get(HIP).is_some() { HIP } else { CUDA };
    let in_slurm = env.non_empty("SLURM_JOB_ID").is_some();
    if in_slurm && second == CUDA && rocr.is_some() && rocr == env.get(CUDA) {
        reader.remark(format!(
            "Slurm wrote the same list to {ROCR} and {CUDA}, so it is applied once"
        ));
    } else if let Some(value) = reader.mask(second) {
        let left = by_hip(reader, second, value, &visible);
        if left.is_empty() && rocr.is_some() && !visible.is_empty() {
            reader.remark(format!(
                "{second} counts from 0 among those that {ROCR} leaves"
            ));
        }
        return left.into_iter().cloned().collect();
    }
    visible.into_iter().map(|(_, gpu)| gpu.clone()).collect()
}

/// Writes the masks. ROCr's replaces the inherited one, so it holds the host's indices, and it
/// alone confines the child.
///
/// HIP's and CUDA's are set only if the caller had set them, and count from 0 within ROCr's. A
/// subprocess can then narrow the same variables as it could without accelrun. If the two differed,
/// ROCm's profiler library would abort, and vLLM and Ray would raise.
pub fn write(env: &Env, has_nvidia: bool, chosen: &[&Device]) -> Placement {
    let mut placement = mask::listing(ROCR, chosen);
    let renumbered = mask::join(0..chosen.len());
    for name in [HIP, CUDA] {
        // PyTorch counts an empty ROCr list as one device.
        match env.get(name).is_some() || chosen.is_empty() {
            true => placement.env.set(name, &renumbered),
            false => placement.env.unset(name),
        }
    }
    // CUDA's list is the NVIDIA cards' mask too, and new numbers could name one that it had hidden.
    if has_nvidia && env.get(CUDA).is_some() {
        placement.env.set(HIP, renumbered);
        placement.env.set(CUDA, "");
    }
    placement.env.unset(OPENCL);
    placement
}

/// Finds a contradiction among the three masks, which together leave `visible` devices.
pub fn conflict(env: &Env, visible: usize) -> Option<MaskConflict> {
    let [rocr, hip, cuda] = [ROCR, HIP, CUDA].map(|name| env.get(name));
    let mut named: Vec<&str> = hip
        .or(cuda)
        .unwrap_or_default()
        .split_terminator(',')
        .collect();
    named.sort_unstable();
    named.dedup();
    let cause = if hip
        .zip(cuda)
        .is_some_and(|(hip, cuda)| hip != cuda && !cuda.is_empty())
    {
        "HIP's and CUDA's lists differ, and libraries disagree on which one counts"
    } else if rocr.is_some() && named.len() > visible {
        "the second list counts from 0 among the devices that ROCR's leaves, and names one that is not there"
    } else {
        return None;
    };
    let hint = "set only ROCR_VISIBLE_DEVICES, and unset the others";
    Some(MaskConflict { cause, hint })
}

fn by_rocr<'a>(reader: &mut MaskReader, value: &str, gpus: &[Numbered<'a>]) -> Vec<&'a Device> {
    let mut left: Vec<&Device> = Vec::new();
    for token in value.split_terminator(',').map(str::trim) {
        if token.is_empty() {
            reader.remark(format!(
                "an empty entry in {ROCR} stops the runtime from starting"
            ));
            return Vec::new();
        }
        match rocr_entry(token, gpus) {
            Some(gpu) if !holds(&left, gpu) => left.push(gpu),
            Some(_) => {
                reader.ends_at(ROCR, token, "repeats a device");
                break;
            }
            None => {
                reader.ends_at(ROCR, token, "does not name one device");
                break;
            }
        }
    }
    left
}

fn rocr_entry<'a>(token: &str, gpus: &[Numbered<'a>]) -> Option<&'a Device> {
    let mut all = gpus.iter().map(|(_, gpu)| *gpu);
    if let Some(gpu) = all.clone().find(|gpu| gpu.selector == token) {
        return Some(gpu);
    }
    let token = token.to_ascii_uppercase();
    if !token.starts_with("GPU-") {
        return numbered(gpus, c_integer(&token)?);
    }
    let starts = |gpu: &&Device| uuid(gpu).to_ascii_uppercase().starts_with(&token);
    let first = all.find(starts)?;
    (UUID_LENGTHS.contains(&token.len()) && all.find(starts).is_none()).then_some(first)
}

/// Parses a whole token as C's `strtol` does with base 0: `0X1F` is hexadecimal and `010` is octal.
fn c_integer(token: &str) -> Option<usize> {
    let token = token.strip_prefix('+').unwrap_or(token);
    let (digits, base) = match token.strip_prefix("0X") {
        Some(digits) => (digits, 16),
        None => (token, if token.starts_with('0') { 8 } else { 10 }),
    };
    let number = usize::from_str_radix(digits, base).ok();
    number.filter(|_| !digits.starts_with('+'))
}

fn by_hip<'a>(
    reader: &mut MaskReader,
    name: &str,
    value: &str,
    gpus: &[Numbered<'a>],
) -> Vec<&'a Device> {
    let mut left: Vec<&Device> = Vec::new();
    for token in value.split(',') {
        let named = if token.starts_with("GPU-") {
            let mut all = gpus.iter().map(|(_, gpu)| *gpu);
            all.find(|gpu| uuid(gpu).starts_with(token))
        } else {
            let index = parse::digits(token).filter(|_| mask::is_index(token));
            index.and_then(|index| numbered(gpus, index as usize))
        };
        match named {
            Some(gpu) if holds(&left, gpu) => {}
            Some(gpu) => left.push(gpu),
            None => {
                reader.ends_at(name, token, "names no device");
                break;
            }
        }
    }
    left
}

fn numbered<'a>(gpus: &[Numbered<'a>], number: usize) -> Option<&'a Device> {
    gpus.iter().find(|(n, _)| *n == number).map(|(_, gpu)| *gpu)
}

fn holds(gpus: &[&Device], gpu: &Device) -> bool {
    gpus.iter().any(|held| std::ptr::eq(*held, gpu))
}

/// The GPU's UUID. A hand-written rig may have it as the selector or the id.
fn uuid(gpu: &Device) -> &str {
    let selector = Some(gpu.selector.as_str()).filter(|text| text.starts_with("GPU-"));
    gpu.detail(UUID).or(selector).unwrap_or(&gpu.id)
}
