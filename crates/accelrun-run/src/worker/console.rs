//! Passes workers' output on to the user, without blocking when nobody reads it.

use std::collections::VecDeque;
use std::io::{self, Stderr, Stdout};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use accelrun_lease::output::Stream;
use nix::libc::PIPE_BUF;
use nix::poll::{PollFd, PollFlags};

/// Beyond this, workers' pipes are left to fill, so that they wait as plain pytest would.
const MAX_BYTES: usize = 4 << 20;

pub struct Console {
    streams: (Stdout, Stderr),
    /// Each chunk is small enough for a ready descriptor to take it whole.
    chunks: VecDeque<(Stream, Vec<u8>)>,
    bytes: usize,
}

impl Default for Console {
    fn default() -> Self {
        Self {
            streams: (io::stdout(), io::stderr()),
            chunks: VecDeque::new(),
            bytes: 0,
        }
    }
}

impl Console {
    pub fn write(&mut self, stream: Stream, bytes: &[u8]) {
        let chunks = bytes.chunks(PIPE_BUF).map(|chunk| (stream, chunk.to_vec()));
        self.chunks.extend(chunks);
        self.bytes += bytes.len();
        self.flush();
    }

    /// Writes as much as can be without waiting.
    pub fn flush(&mut self) {
        self.write_within(Some(Duration::ZERO));
    }

    /// Writes the rest, for as long as that takes.
    pub fn finish(&mut self) {
        self.write_within(None);
    }

    pub fn is_full(&self) -> bool {
        self.bytes > MAX_BYTES
    }

    /// Becomes ready when [`Self::flush`] can go on.
    pub fn poll_fd(&self) -> Option<PollFd<'_>> {
        let (stream, _) = self.chunks.front()?;
        Some(PollFd::new(self.fd(*stream), PollFlags::POLLOUT))
    }

    fn fd(&self, stream: Stream) -> BorrowedFd<'_> {
        match stream {
            Stream::Stdout => self.streams.0.as_fd(),
            Stream::Stderr => self.streams.1.as_fd(),
        }
    }

    fn is_ready(&self, timeout: Option<Duration>) -> bool {
        let polled = self
            .poll_fd()
            .map(|fd| accelrun_sys::poll(&mut [fd], timeout));
        polled.is_some_and(|ready| ready.is_ok_and(|ready| ready[0]))
    }

    fn write_within(&mut self, timeout: Option<Duration>) {
        while self.is_ready(timeout)
            && let Some((stream, chunk)) = self.chunks.pop_front()
        {
            self.bytes -= chunk.len();
            let _ = stream.pass_on(&chunk);
        }
    }
}
