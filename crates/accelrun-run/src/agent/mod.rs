//! The agent: what the binary is on each host but the first.
//!
//! It takes leases in this host's ledger, and runs processes under them for the first host. The
//! end of its input, or silence on it, ends all of them.

mod joining;
mod leases;
mod parts;
mod ranks;
mod running;
mod server;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Duration;

use accelrun_core::model::env::Env;
use accelrun_hosts::connection::Connection;
use accelrun_hosts::protocol::ToAgent;
use accelrun_sys::signals::Signals;
use accelrun_sys::{Error, descriptors, poll, readable, strays, tree};
use nix::sys::signal::Signal;

use self::parts::Parts;

/// `folder` is the agent's temporary folder, which its parent shell removes.
pub fn serve(env: &Env, folder: PathBuf) -> Result<(), Error> {
    let signals = Signals::catch(&[Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP])?;
    let stream = |fd: io::Result<_>| fd.map(File::from).map_err(Error::io("set up a pipe"));
    let connection = Connection::new(
        Duration::ZERO,
        stream(io::stdin().as_fd().try_clone_to_owned())?,
        stream(io::stdout().as_fd().try_clone_to_owned())?,
    )?;
    descriptors::raise_limit();
    tree::adopt_orphans()?;
    let Some(joined) = joining::join(&connection, env)? else {
        return Ok(());
    };
    let mut parts = Parts::new(joined, connection.sender.clone(), folder)?;
    'serving: loop {
        let mut fds = vec![readable(signals.fd()), readable(connection.fd())];
        fds.extend(parts.poll_fds());
        if poll(&mut fds, parts.timeout())?[0] {
            break;
        }
        while let Some(message) = connection.take() {
            match message {
                Ok(ToAgent::Part(id, message)) => parts.handle(id, message),
                _ => break 'serving,
            }
        }
        parts.update();
    }
    drop(parts);
    strays::wait_for_left_behind();
    Ok(())
}
