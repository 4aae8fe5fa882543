//! A worker's parts on other hosts, taken together.

use accelrun_core::report::device_on;
use accelrun_hosts::Part;
use accelrun_hosts::protocol::{Control, PartEnd};
use accelrun_lease::keeper::CommandExit;
use nix::poll::PollFd;

/// A worker on one host has no parts.
#[derive(Default)]
pub struct OtherHosts(pub Vec<Part>);

impl OtherHosts {
    pub fn control(&self, control: Control) {
        self.0.iter().for_each(|part| part.control(control));
    }

    pub fn note_test(&self, test: Option<&str>) {
        self.0.iter().for_each(|part| part.note_test(test));
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.0.iter().flat_map(Part::poll_fds)
    }

    pub fn has_pending(&self) -> bool {
        self.0.iter().any(Part::has_pending)
    }

    /// Whether a lease on another host keeps another job waiting.
    pub fn are_in_the_way(&self) -> bool {
        self.0.iter().any(|part| part.is_in_the_way)
    }

    /// The devices on the other hosts, as a report names them. `sees_all` is for a collector, which
    /// books none.
    pub fn devices(&self, sees_all: bool) -> Vec<String> {
        let of_part = |part: &Part| {
            let is_seen =
                |id: &&String| sees_all || part.grant().is_some_and(|it| it.devices.contains(id));
            let ids = part.pool().devices.iter().map(|device| &device.id);
            Vec::from_iter(ids.filter(is_seen).map(|id| device_on(part.host(), id)))
        };
        self.0.iter().flat_map(of_part).collect()
    }

    pub fn take_wrong_fork(&mut self) -> Option<String> {
        let named = |part: &mut Part| {
            let why = part.wrong_fork.take()?;
            Some(format!("on host {}, {why}", part.host()))
        };
        self.0.iter_mut().find_map(named)
    }

    /// Why the worker cannot go on, if a part has ended in any way but a gang's orderly one.
    pub fn failure(&self) -> Option<String> {
        self.0.iter().find_map(|part| {
            let (host, end) = (part.host(), part.end.as_ref()?);
            match (&end.error, &end.status) {
                (Some(error), _) => Some(format!("host {host} {error}")),
                (None, Some(CommandExit::Code(0))) => None,
                (None, Some(status)) => Some(format!("its process on host {host} {status}")),
                (None, None) => Some(format!("its keeper on host {host} was killed")),
            }
        })
    }

    pub fn have_ended(&self) -> bool {
        self.0.iter().all(|part| part.end.is_some())
    }

    /// How each part has ended, with the name of its host.
    pub fn into_ends(self) -> Vec<(String, PartEnd)> {
        let named = |mut part: Part| Some((part.host().to_owned(), part.end.take()?));
        self.0.into_iter().filter_map(named).collect()
    }
}
