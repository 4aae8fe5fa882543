//! A gang's sockets, one for each rank. To the rest of the run its ranks speak as one worker.
//!
//! ```text
//! keeper ── leader ─┬─ rank 0        keeper ── mpiexec ─┬─ leader ── rank 0
//!                   └─ rank 1                           └─ leader ── rank 1
//! ```
//!
//! A *leader* connects, forks a rank, and reports on that rank's socket how it has ended. `mpiexec`
//! passes no descriptor on, so they connect by a path in the run's private folder. Each other host
//! has a leader of its own, whose connections a tunnel brings to the same socket.

mod faults;
mod rank_states;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::Path;

use accelrun_core::hosts::RankNames;
use accelrun_sys::channel::Channel;
use accelrun_sys::{Error, readable, socket_file};
use nix::poll::PollFd;
use serde_json::{Value, json};

pub use self::faults::{GangFaults, RankSummary};
use self::rank_states::Effect;
pub use self::rank_states::RankStates;
use crate::protocol::worker::{FromWorker, ToWorker};

enum RankSocket {
    /// The rank has not joined yet. These messages are sent once it has.
    Awaited(Vec<Value>),
    Open(Channel),
    Closed,
}

pub struct Ranks {
    /// The listener is closed once every rank has joined.
    listener: Option<UnixListener>,
    unnamed: Vec<Channel>,
    sockets: Vec<RankSocket>,
    pub states: RankStates,
    /// The messages for the run, each with the rank that it is from.
    messages_for_run: VecDeque<(usize, FromWorker)>,
    speaker: usize,
}

impl Ranks {
    pub fn listen(socket: &Path, ranks: usize, names: RankNames) -> Result<Self, Error> {
        let listener = socket_file::listen(socket);
        let listener = listener.and_then(|it| it.set_nonblocking(true).map(|()| it));
        Ok(Self {
            listener: Some(listener.map_err(Error::io("make a socket for a gang's ranks"))?),
            unnamed: Vec::new(),
            sockets: (0..ranks)
                .map(|_| RankSocket::Awaited(Vec::new()))
                .collect(),
            states: RankStates::new(ranks, names),
            messages_for_run: VecDeque::new(),
            speaker: 0,
        })
    }

    /// The rank whose message was taken last.
    pub fn speaker(&self) -> usize {
        self.speaker
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        let open = self.sockets.iter().filter_map(|socket| match socket {
            RankSocket::Open(channel) => Some(channel),
            _ => None,
        });
        let listener = self.listener.as_ref().map(|it| readable(it.as_fd()));
        (open.chain(&self.unnamed).filter_map(Channel::poll_fd)).chain(listener)
    }

    pub fn fill(&mut self) {
        while let Some(Ok((socket, _))) = self.listener.as_ref().map(UnixListener::accept) {
            self.unnamed.extend(Channel::new(socket));
        }
        self.channels().for_each(Channel::fill);
    }

    pub fn flush(&mut self) {
        self.channels().for_each(Channel::flush);
    }

    /// Sends a message to every rank that it is meant for.
    pub fn send(&mut self, message: &ToWorker) {
        let effects = self.states.on_run_message(message);
        self.apply(effects);
    }

    pub fn send_to(&mut self, rank: usize, message: &ToWorker) {
        self.deliver(rank, json!(message));
    }

    /// Whether [`Self::take`] has something that no socket will announce.
    pub fn has_pending(&self) -> bool {
        !self.messages_for_run.is_empty()
    }

    /// The next message of the gang as a whole.
    pub fn take(&mut self) -> Option<io::Result<FromWorker>> {
        if let Err(error) = self.name_arrivals().and_then(|()| self.read_ranks()) {
            return Some(Err(error));
        }
        let message;
        (self.speaker, message) = self.messages_for_run.pop_front()?;
        Some(Ok(message))
    }

    fn name_arrivals(&mut self) -> io::Result<()> {
        for mut channel in std::mem::take(&mut self.unnamed) {
            let socket = match channel.take().transpose()? {
                Some(FromWorker::Joined { rank }) => self.sockets.get_mut(rank),
                Some(_) => None,
                None => {
                    self.unnamed.push(channel);
                    continue;
                }
            };
            let Some(socket @ RankSocket::Awaited(_)) = socket else {
                return Err(io::ErrorKind::InvalidData.into());
            };
            if let RankSocket::Awaited(messages) = socket {
                messages.iter().for_each(|message| channel.send(message));
            }
            *socket = RankSocket::Open(channel);
        }
        if !self
            .sockets
            .iter()
            .any(|socket| matches!(socket, RankSocket::Awaited(_)))
        {
            self.listener = None;
        }
        Ok(())
    }

    /// Reads every rank's messages at once, so that a failure is compared with every earlier one.
    fn read_ranks(&mut self) -> io::Result<()> {
        for rank in 0..self.sockets.len() {
            while let RankSocket::Open(channel) = &mut self.sockets[rank]
                && let Some(message) = channel.take().transpose()?
            {
                let effects = self.states.on_rank_message(rank, message);
                self.apply(effects);
            }
        }
        // The leaders wait for this, or `mpiexec` would end the others as soon as one rank had gone.
        if self.states.is_gone() {
            self.sockets.fill_with(|| RankSocket::Closed);
        }
        Ok(())
    }

    fn apply(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::Report(rank, message) => self.messages_for_run.push_back((rank, *message)),
                Effect::Send(rank, message) => self.deliver(rank, message),
            }
        }
    }

    fn deliver(&mut self, rank: usize, message: Value) {
        match &mut self.sockets[rank] {
            RankSocket::Awaited(messages) => messages.push(message),
            RankSocket::Open(channel) => channel.send(&message),
            RankSocket::Closed => {}
        }
    }

    fn channels(&mut self) -> impl Iterator<Item = &mut Channel> {
        let open = self.sockets.iter_mut().filter_map(|socket| match socket {
            RankSocket::Open(channel) => Some(channel),
            _ => None,
        });
        open.chain(&mut self.unnamed)
    }
}
