//! JSON lines over a socket, without ever blocking on the other side.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use nix::poll::{PollFd, PollFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;

const CHUNK: usize = 64 << 10;

pub struct Channel {
    socket: UnixStream,
    inbox: Vec<u8>,
    /// How many bytes at the start of the inbox are known to hold no line break.
    searched: usize,
    outbox: VecDeque<u8>,
    closed: bool,
}

impl Channel {
    pub fn new(socket: UnixStream) -> Result<Self, Error> {
        socket
            .set_nonblocking(true)
            .map_err(Error::io("set up a socket"))?;
        Ok(Self {
            socket,
            inbox: Vec::new(),
            searched: 0,
            outbox: VecDeque::new(),
            closed: false,
        })
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// Whether every queued message has been sent.
    pub fn is_flushed(&self) -> bool {
        self.outbox.is_empty()
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    pub fn poll_fd(&self) -> Option<PollFd<'_>> {
        let writes = if self.outbox.is_empty() {
            PollFlags::empty()
        } else {
            PollFlags::POLLOUT
        };
        (!self.closed).then(|| PollFd::new(self.fd(), PollFlags::POLLIN | writes))
    }

    /// Queues a message for the next [`Self::flush`].
    pub fn send(&mut self, message: &impl Serialize) {
        if !self.closed {
            serde_json::to_writer(&mut self.outbox, message).expect("messages are plain data");
            self.outbox.push_back(b'\n');
        }
    }

    pub fn flush(&mut self) {
        while !self.outbox.is_empty() {
            match self.socket.write(self.outbox.as_slices().0) {
                Ok(written) => drop(self.outbox.drain(..written)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(_) => self.outbox.clear(),
            }
        }
    }

    /// Reads all available bytes into the inbox.
    pub fn fill(&mut self) {
        let mut chunk = [0; CHUNK];
        while !self.closed {
            match self.socket.read(&mut chunk) {
                Ok(read @ 1..) => {
                    self.inbox.extend_from_slice(&chunk[..read]);
                    if read < CHUNK {
                        return;
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Ok(0) | Err(_) => self.closed = true,
            }
        }
    }

    /// Removes the next complete message from the inbox.
    pub fn take<T: DeserializeOwned>(&mut self) -> Option<io::Result<T>> {
        let end = self.end_of_message()?;
        let rest = self.inbox.split_off(end + 1);
        let line = std::mem::replace(&mut self.inbox, rest);
        self.searched = 0;
        Some(serde_json::from_slice(&line).map_err(io::Error::from))
    }

    /// Sends the queued messages, and waits until [`Self::receive`] would not block. Returns false
    /// if `deadline` comes first.
    pub fn wait_until(&mut self, deadline: Option<Instant>) -> Result<bool, Error> {
        loop {
            self.flush();
            if self.end_of_message().is_some() {
                return Ok(true);
            }
            let Some(fd) = self.poll_fd() else {
                return Ok(true);
            };
            let left = deadline.map(|it| it.saturating_duration_since(Instant::now()));
            if left.is_some_and(|it| it.is_zero()) {
                return Ok(false);
            }
            crate::poll(&mut [fd], left)?;
            self.fill();
        }
    }

    /// Sends the queued messages and waits for an incoming one. Returns `None` once the other side
    /// has closed the socket.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Error> {
        self.wait_until(None)?;
        let message = self.take().transpose();
        message.map_err(Error::io("understand a message"))
    }

    fn end_of_message(&mut self) -> Option<usize> {
        let unread = &self.inbox[self.searched..];
        let newline = unread.iter().position(|&byte| byte == b'\n');
        self.searched += newline.unwrap_or(unread.len());
        newline.map(|_| self.searched)
    }
}
