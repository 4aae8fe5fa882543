//! Queries libcuda from a short-lived process, since starting CUDA breaks later forks, and can hang
//! or crash.

use std::ffi::{c_int, c_uint};
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use libloading::Library;
use serde::{Deserialize, Serialize};

use crate::machine::Machine;
use crate::tool::Tool;
use crate::{Error, parse};

/// The first argument that makes a program run [`probe_main`].
pub const PROBE_COMMAND: &str = "probe-cuda";

pub(super) const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";

const LIBRARY: &str = "libcuda.so.1";
const ATTRIBUTE_MULTICAST_SUPPORTED: c_int = 132;

#[derive(Serialize, Deserialize)]
pub(super) struct CudaGpu {
    pub uuid: String,
    pub multicast: bool,
}

/// Lists every GPU, in CUDA's own order. The probe opens no context, so it takes no device from
/// anyone. If it crashes, that is added to `problems`.
pub(super) fn ask(machine: &Machine, problems: &mut Vec<String>) -> Option<Vec<CudaGpu>> {
    if machine.is_rooted() {
        return None;
    }
    let mut probe = Tool::at(machine, std::env::current_exe().ok()?);
    probe.env.unset(VISIBLE);
    let output = probe.run(PROBE_COMMAND).ok()?;
    if let Some(status) = output.status.filter(|status| status.signal().is_some()) {
        let problem = Error::crashed(LIBRARY, Some(status)).cause().to_owned();
        if !problems.contains(&problem) {
            problems.push(problem);
        }
    }
    parse::json(&output.stdout, |gpus| Vec::deserialize(gpus).ok())
}

/// Prints, as JSON, each GPU that libcuda sees and whether it supports multicast.
pub fn probe_main() -> ExitCode {
    let printed = gpus().and_then(|gpus| {
        let json = serde_json::to_string(&gpus)?;
        Ok(writeln!(std::io::stdout(), "{json}")?)
    });
    match printed {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("libcuda gave no answer: {error}");
            ExitCode::FAILURE
        }
    }
}

#[allow(unsafe_code)]
fn gpus() -> Result<Vec<CudaGpu>, Box<dyn std::error::Error>> {
    type Init = unsafe extern "C" fn(c_uint) -> c_int;
    type Count = unsafe extern "C" fn(*mut c_int) -> c_int;
    type Get = unsafe extern "C" fn(*mut c_int, c_int) -> c_int;
    type Uuid = unsafe extern "C" fn(*mut [u8; 16], c_int) -> c_int;
    type Attribute = unsafe extern "C" fn(*mut c_int, c_int, c_int) -> c_int;

    let check = |status: c_int| match status {
        0 => Ok(()),
        _ => Err(format!("CUDA error {status}")),
    };
    let mut found = Vec::new();
    // SAFETY: the types above are those of the CUDA driver API, and each pointer is to a local of
    // the declared type. The library is never unloaded, since `cuInit` starts threads in it.
    unsafe {
        let cuda = Box::leak(Box::new(Library::new(LIBRARY)?));
        let mut count = 0;
        check(cuda.get::<Init>(b"cuInit")?(0))?;
        check(cuda.get::<Count>(b"cuDeviceGetCount")?(&mut count))?;
        for ordinal in 0..count {
            let (mut device, mut uuid, mut supported) = (0, [0; 16], 0);
            check(cuda.get::<Get>(b"cuDeviceGet")?(&mut device, ordinal))?;
            check(cuda.get::<Uuid>(b"cuDeviceGetUuid")?(&mut uuid, device))?;
            // A driver that predates multicast fails this call, which counts as "unsupported".
            let attribute = cuda.get::<Attribute>(b"cuDeviceGetAttribute")?;
            let status = attribute(&mut supported, ATTRIBUTE_MULTICAST_SUPPORTED, device);
            found.push(CudaGpu {
                uuid: format_uuid(uuid),
                multicast: status == 0 && supported != 0,
            });
        }
    }
    Ok(found)
}

/// Formats a UUID as NVML does.
fn format_uuid(uuid: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid));
    let groups = [
        &hex[..8],
        &hex[8..12],
        &hex[12..16],
        &hex[16..20],
        &hex[20..],
    ];
    format!("GPU-{}", groups.join("-"))
}
