//! A part that runs whatever processes its worker asks for: a role's, or a command's ranks.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Stdio;

use accelrun_core::allocation::shape::Shape;
use accelrun_hosts::process::SERVER_COMMAND;
use accelrun_hosts::protocol::PartEnd;
use accelrun_lease::Ticket;
use accelrun_lease::environment::{FrameworkOptions, Holder};
use accelrun_lease::keeper::{Keeper, KeeperExit, Launch};
use accelrun_lease::output::LogFolder;
use accelrun_sys::tree::Process;
use accelrun_sys::{Error, socket_file};

use super::leases::in_view;
use crate::context::Context;
use crate::worker::{Files, LOGS};

/// Starts a server that listens at `socket`. Only the server's masks and its variant's log matter,
/// since each process brings the rest of its environment from the first host.
pub fn start(
    context: &Context,
    (shape, ticket): (Shape, Ticket),
    variant: Option<&str>,
    files: &Files,
    socket: &Path,
) -> Result<Keeper, Error> {
    let client = &context.client;
    let variant = variant.map(|name| context.settings.variant(name));
    let variant = variant.transpose().map_err(Error::usage)?;
    let (devices, options) = (in_view(client, &ticket), FrameworkOptions::default());
    let mut placement = Holder::seeing(devices, client, &ticket, &shape, None, options).placement;
    let binary = std::env::current_exe().map_err(Error::io("find this program"))?;
    let mut command: Vec<OsString> = vec![binary.into(), SERVER_COMMAND.into()];
    if let Some(variant) = variant.filter(|variant| variant.is_watched()) {
        LogFolder::new(files.path(LOGS), &variant, &mut placement.env)?;
        command.extend(variant.log_file().map(OsString::from));
    }
    let listener = socket_file::listen(socket).map_err(Error::io("make a socket"))?;
    let launch = Launch {
        command: &command,
        placement: &placement,
        own_group: true,
        stdio: Some([OwnedFd::from(listener).into(), Stdio::null(), Stdio::null()]),
    };
    Ok(Keeper::start(ticket, launch)?)
}

/// Reports no leaks, since what ends with a server is its runners, which no test has leaked.
pub fn end(ended: KeeperExit) -> PartEnd {
    PartEnd {
        status: ended.report.map(|report| report.status),
        stacks: (String::new(), ended.stacks),
        survivors: ended.survivors.iter().map(Process::describe).collect(),
        ..PartEnd::default()
    }
}
