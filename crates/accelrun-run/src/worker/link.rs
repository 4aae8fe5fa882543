//! The connection to a worker: its own channel and, for a gang, its ranks' channels.

use std::io;

use accelrun_sys::channel::Channel;
use nix::poll::PollFd;

use super::gang::Ranks;
use crate::protocol::worker::{FromWorker, ToWorker};

pub struct Link {
    /// The channel to the process that the keeper has started.
    pub channel: Channel,
    pub ranks: Option<Box<Ranks>>,
}

impl Link {
    pub fn send(&mut self, message: &ToWorker) {
        match &mut self.ranks {
            Some(ranks) => ranks.send(message),
            None => self.channel.send(message),
        }
    }

    /// Sends to one rank. A worker that is no gang counts as its own rank 0.
    pub fn send_to(&mut self, rank: usize, message: &ToWorker) {
        match &mut self.ranks {
            Some(ranks) => ranks.send_to(rank, message),
            None => self.channel.send(message),
        }
    }

    /// In a gang: the rank whose message was taken last.
    pub fn speaker(&self) -> Option<usize> {
        self.ranks.as_deref().map(Ranks::speaker)
    }

    pub fn flush(&mut self) {
        self.channel.flush();
        self.ranks.iter_mut().for_each(|ranks| ranks.flush());
    }

    pub fn fill(&mut self) {
        self.channel.fill();
        self.ranks.iter_mut().for_each(|ranks| ranks.fill());
    }

    pub fn take(&mut self) -> Option<io::Result<FromWorker>> {
        self.channel.take().or_else(|| self.ranks.as_mut()?.take())
    }

    /// Whether [`Self::take`] has something that no socket will announce.
    pub fn has_pending(&self) -> bool {
        self.ranks.as_deref().is_some_and(Ranks::has_pending)
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        let ranks = self.ranks.iter().flat_map(|ranks| ranks.poll_fds());
        self.channel.poll_fd().into_iter().chain(ranks)
    }
}
