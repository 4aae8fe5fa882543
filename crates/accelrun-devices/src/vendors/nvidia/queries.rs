//! The queries that NVML's helper process answers, and that process's main loop.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use accelrun_core::model::device::Device;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nvml_wrapper::Nvml;
use nvml_wrapper::enum_wrappers::device::P2pCapabilitiesIndex;
use nvml_wrapper::error::NvmlError;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::gpu::{Gpu, Listing};
use super::{nvml, state};
use crate::Error;
use crate::links::Links;
use crate::machine::Machine;
use crate::nvml_process::{Reply, broken};

#[derive(Serialize, Deserialize)]
pub enum Query {
    Gpus,
    NvLinks,
    PeerAccess,
    UsedMemory(Vec<Device>),
    MemoryByProcess(Vec<Device>),
    Faults(Vec<Device>),
}

/// Lists the GPUs. `None` if the library is not installed.
pub fn list(machine: &Machine) -> Option<Result<Listing, Error>> {
    let gpus = machine.nvml()?.ask(&Query::Gpus).transpose()?;
    Some(gpus.and_then(listing))
}

fn listing(gpus: Vec<Gpu>) -> Result<Listing, Error> {
    if gpus.is_empty() {
        return Err(broken("No devices were found").with_no_devices(true));
    }
    if gpus.iter().all(|gpu| gpu.uuid.is_none()) {
        return Err(broken(gpus[0].fault.as_deref().unwrap_or_default()));
    }
    Ok(Listing {
        gpus,
        ..Listing::default()
    })
}

/// The linked pairs of GPUs, for `Query::NvLinks` or `Query::PeerAccess`. `None` if NVML does
/// not say.
pub fn links(machine: &Machine, kind: &Query) -> Option<Links> {
    machine.nvml()?.ask(kind).ok()??
}

/// The answers to a per-device query, by device id. Empty if NVML is absent, broken or stuck.
pub fn each<T: DeserializeOwned>(machine: &Machine, query: &Query) -> BTreeMap<String, T> {
    let answers = machine.nvml().and_then(|nvml| nvml.ask(query).ok()?);
    answers.unwrap_or_default()
}

/// Whether NVML has hung or crashed. The tool and libcuda use the same driver, and would do the
/// same.
pub fn has_failed(machine: &Machine) -> bool {
    machine.nvml().is_some_and(|nvml| nvml.failure().is_some())
}

/// The entry point of NVML's helper process, whose stdin is a socket.
pub fn nvml_main(library: &OsStr) -> ExitCode {
    match serve(library) {
        Ok(()) => ExitCode::SUCCESS,
        Err(_) => ExitCode::FAILURE,
    }
}

fn serve(library: &OsStr) -> io::Result<()> {
    // Die with the parent: inside a call that hangs, the closing of the socket would go unnoticed.
    set_pdeathsig(Signal::SIGKILL)?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let started = std::cell::LazyCell::new(|| Nvml::builder().lib_path(library).init());
    for line in BufReader::new(&socket).lines() {
        let reply = match &*started {
            Ok(nvml) => answer(nvml, serde_json::from_str(&line?)?)
                .map_or_else(|error| Reply::Failed(error.to_string()), Reply::Answer),
            Err(NvmlError::LibloadingError(_)) => Reply::NotInstalled,
            Err(error) => Reply::Failed(error.to_string()),
        };
        (&socket).write_all(format!("{}\n", json!(reply)).as_bytes())?;
    }
    Ok(())
}

fn answer(nvml: &Nvml, query: Query) -> Result<Value, NvmlError> {
    Ok(match query {
        Query::Gpus => json!(nvml::gpus(nvml)?),
        Query::NvLinks => json!(nvml::links(nvml, P2pCapabilitiesIndex::NvLink)),
        Query::PeerAccess => json!(nvml::links(nvml, P2pCapabilitiesIndex::Read)),
        Query::UsedMemory(devices) => json!(state::used_memory(nvml, &devices)),
        Query::MemoryByProcess(devices) => json!(state::memory_by_process(nvml, &devices)),
        Query::Faults(devices) => json!(state::faults(nvml, &devices)),
    })
}
