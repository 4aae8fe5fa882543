//! A trial's leases on other hosts, under which its ranks or its roles run there.

use std::path::Path;

use accelrun_core::hosts::Layout;
use accelrun_hosts::protocol::Control;
use accelrun_hosts::{Hosts, Part, Routes};
use accelrun_sys::{Error, poll, readable};
use nix::poll::PollFd;

pub struct OtherHosts<'a> {
    pub hosts: &'a mut Hosts,
    pub parts: Vec<Part>,
}

impl OtherHosts<'_> {
    /// Lets the trial's processes start others on these hosts. `folder` is the trial's temporary
    /// folder.
    pub fn serve(&mut self, folder: &Path) -> Result<Routes, Error> {
        for part in &self.parts {
            if let Some(error) = part.end.as_ref().and_then(|end| end.error.as_ref()) {
                return Err(Error::failure(format!("host {} {error}", part.host())));
            }
        }
        let stem = folder.join("trial");
        let routes = Routes::new(&self.parts, &stem);
        for (own, part) in (1..).zip(&mut self.parts) {
            part.serve(
                &stem,
                Layout {
                    own,
                    ..routes.layout.clone()
                },
                None,
            )?;
        }
        Ok(routes)
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        let tunnels = self.parts.iter().flat_map(Part::poll_fds);
        self.hosts.fds().map(readable).chain(tunnels)
    }

    /// Call after every wait. Returns a message for each newly lost host.
    pub fn update(&mut self) -> Vec<String> {
        let losses = self.hosts.read();
        self.parts
            .iter_mut()
            .for_each(|part| part.update(|_, _| ()));
        losses
    }

    /// Ends the processes on these hosts, and waits until their devices are free.
    pub fn end(mut self) -> Result<(), Error> {
        self.parts
            .iter()
            .for_each(|part| part.control(Control::Kill));
        while self.parts.iter().any(|part| part.end.is_none()) {
            poll(&mut Vec::from_iter(self.poll_fds()), None)?;
            self.update();
        }
        Ok(())
    }
}
