//! Carries the connections to a Unix socket from one host to another, a JSON line at a time.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use accelrun_sys::channel::Channel;
use accelrun_sys::{Error, readable, socket_file};
use nix::poll::PollFd;
use serde_json::Value;

use crate::protocol::Frame;

/// One end of a tunnel. The default is an end that takes no connection.
#[derive(Default)]
pub struct Tunnel {
    /// Set at the end to which processes connect.
    listener: Option<UnixListener>,
    /// Set at the other end: the socket to which their connections lead.
    target: Option<PathBuf>,
    open: BTreeMap<u64, Channel>,
    /// Connections that the other end has closed, kept until their last messages are written.
    closing: Vec<Channel>,
    accepted: u64,
    /// Connections that could not be opened here, until the other end is told.
    refused: Vec<u64>,
}

impl Tunnel {
    pub fn listening(path: &Path) -> Result<Self, Error> {
        let listener = socket_file::listen(path);
        let listener = listener.and_then(|it| it.set_nonblocking(true).map(|()| it));
        Ok(Self {
            listener: Some(listener.map_err(Error::io("make a socket for another host"))?),
            ..Self::default()
        })
    }

    pub fn leading_to(target: PathBuf) -> Self {
        Self {
            target: Some(target),
            ..Self::default()
        }
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        let channels = self.open.values().chain(&self.closing);
        let listener = self.listener.iter().map(|it| readable(it.as_fd()));
        channels.filter_map(Channel::poll_fd).chain(listener)
    }

    /// Takes a frame from the other end.
    pub fn deliver(&mut self, frame: Frame) {
        match frame {
            Frame::Open(id) => {
                let socket = self.target.as_deref().map(socket_file::connect);
                match socket.and_then(|socket| Channel::new(socket.ok()?).ok()) {
                    Some(channel) => _ = self.open.insert(id, channel),
                    None => self.refused.push(id),
                }
            }
            Frame::Message(id, message) => {
                if let Some(channel) = self.open.get_mut(&id) {
                    channel.send(&message);
                    channel.flush();
                }
            }
            Frame::Close(id) => self.closing.extend(self.open.remove(&id)),
        }
    }

    /// Does what can be done without waiting, and gives the frames for the other end.
    pub fn exchange(&mut self) -> Vec<Frame> {
        let mut frames = Vec::from_iter(self.refused.drain(..).map(Frame::Close));
        while let Some(Ok((socket, _))) = self.listener.as_ref().map(UnixListener::accept) {
            if let Ok(channel) = Channel::new(socket) {
                self.accepted += 1;
                self.open.insert(self.accepted, channel);
                frames.push(Frame::Open(self.accepted));
            }
        }
        self.open.retain(|&id, channel| {
            channel.flush();
            channel.fill();
            // A line that is not JSON is sent as `null`, which the receiver rejects too.
            let messages = std::iter::from_fn(|| channel.take::<Value>());
            frames.extend(messages.map(|it| Frame::Message(id, it.unwrap_or_default())));
            frames.extend(channel.is_closed().then_some(Frame::Close(id)));
            !channel.is_closed()
        });
        self.closing.retain_mut(|channel| {
            channel.flush();
            channel.fill();
            !channel.is_flushed() && !channel.is_closed()
        });
        frames
    }
}
