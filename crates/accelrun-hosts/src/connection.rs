//! JSON lines between two hosts, with a heartbeat in each direction.
//!
//! One thread reads and one writes, so that a caller who is busy does not look dead, and a network
//! that is cut blocks no caller. An empty line is a heartbeat.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use accelrun_core::text::printable;
use accelrun_sys::signals::spawn_thread;
use accelrun_sys::{Error, poll, readable};
use nix::sys::eventfd::{EfdFlags, EventFd};
use serde::Serialize;
use serde::de::DeserializeOwned;

const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long a peer may be silent before it counts as lost. With the keepers' grace period added,
/// devices are free well within 30 s of a network cut.
const MAX_SILENCE: Duration = Duration::from_secs(15);
const MAX_UNREAD_LINES: usize = 64;
const MAX_UNSENT_BYTES: usize = 1 << 20;
const QUOTED_CHARACTERS: usize = 200;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Lost {
    Closed,
    Silent,
    /// The peer sent a line that is no message. This is the start of that line.
    Garbled(String),
}

impl std::fmt::Display for Lost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Closed => f.write_str("its connection ended"),
            Self::Silent => write!(f, "it was silent for {} s", MAX_SILENCE.as_secs()),
            Self::Garbled(line) => write!(f, "it printed \"{line}\""),
        }
    }
}

impl Lost {
    pub fn garbled(line: &[u8]) -> Self {
        let text = String::from_utf8_lossy(line);
        let start = String::from_iter(text.trim().chars().take(QUOTED_CHARACTERS));
        Self::Garbled(printable(&start))
    }
}

/// Queues messages for the other side.
#[derive(Clone)]
pub struct Sender {
    /// The queue of the writing thread. `None` ends the output.
    lines: mpsc::Sender<Option<Vec<u8>>>,
    unsent_bytes: Arc<AtomicUsize>,
}

impl Sender {
    pub fn send(&self, message: &impl Serialize) {
        let mut line = serde_json::to_vec(message).expect("messages are plain data");
        line.push(b'\n');
        self.unsent_bytes.fetch_add(line.len(), Ordering::Relaxed);
        let _ = self.lines.send(Some(line));
    }

    /// Whether so much waits to be sent that the caller should stop reading its sources.
    pub fn is_congested(&self) -> bool {
        self.unsent_bytes.load(Ordering::Relaxed) > MAX_UNSENT_BYTES
    }

    /// Ends the output after what is queued.
    pub fn close(&self) {
        let _ = self.lines.send(None);
    }
}

pub struct Connection {
    pub sender: Sender,
    lines: Receiver<Result<Vec<u8>, Lost>>,
    /// Counts the lines that have not been taken.
    unread: Arc<EventFd>,
}

impl Connection {
    /// The peer has `start_time` more for its first byte than for any later one.
    pub fn new(
        start_time: Duration,
        input: impl Read + AsFd + Send + 'static,
        output: impl Write + Send + 'static,
    ) -> Result<Self, Error> {
        let flags = EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_SEMAPHORE;
        let unread = Arc::new(EventFd::from_flags(flags).map_err(Error::io("make an eventfd"))?);
        let ((to_caller, lines), (to_writer, outgoing)) =
            (mpsc::sync_channel(MAX_UNREAD_LINES), mpsc::channel());
        let sender = Sender {
            lines: to_writer,
            unsent_bytes: Arc::default(),
        };
        let (counter, unsent_bytes) = (unread.clone(), sender.unsent_bytes.clone());
        let timeout = MAX_SILENCE.saturating_add(start_time);
        spawn_thread(move || read_lines(TimeoutReader { input, timeout }, &to_caller, &counter))?;
        spawn_thread(move || write_lines(output, &outgoing, &unsent_bytes))?;
        Ok(Self {
            sender,
            lines,
            unread,
        })
    }

    /// A descriptor that is readable while there is a line to take.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.unread.as_fd()
    }

    /// The next line, if one has arrived. Nothing follows an error.
    pub fn take_line(&self) -> Option<Result<Vec<u8>, Lost>> {
        self.unread.read().ok()?;
        self.lines.try_recv().ok()
    }

    pub fn take<T: DeserializeOwned>(&self) -> Option<Result<T, Lost>> {
        let parse = |line: Vec<u8>| serde_json::from_slice(&line).map_err(|_| Lost::garbled(&line));
        Some(self.take_line()?.and_then(parse))
    }

    /// Waits for a line to take. Returns false if the `deadline` comes first.
    pub fn wait_until(&self, deadline: Instant) -> bool {
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            let is_ready = poll(&mut [readable(self.fd())], Some(left)).is_ok_and(|it| it[0]);
            if is_ready || left.is_zero() {
                return is_ready;
            }
        }
    }
}

/// A reader that fails if its input is silent for too long.
struct TimeoutReader<R> {
    input: R,
    /// The limit for the next read. After the first, it is [`MAX_SILENCE`].
    timeout: Duration,
}

impl<R: Read + AsFd> Read for TimeoutReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let timeout = std::mem::replace(&mut self.timeout, MAX_SILENCE);
        match poll(&mut [readable(self.input.as_fd())], Some(timeout)) {
            Ok(ready) if ready[0] => self.input.read(buffer),
            _ => Err(io::ErrorKind::TimedOut.into()),
        }
    }
}

fn read_lines(input: impl Read, caller: &SyncSender<Result<Vec<u8>, Lost>>, unread: &EventFd) {
    let mut input = BufReader::with_capacity(64 << 10, input);
    loop {
        let mut line = Vec::new();
        let received = match input.read_until(b'\n', &mut line) {
            Ok(_) if line == b"\n" => continue,
            Ok(_) if line.ends_with(b"\n") => Ok(line),
            Err(error) if error.kind() == io::ErrorKind::TimedOut => Err(Lost::Silent),
            _ => Err(Lost::Closed),
        };
        let is_last = received.is_err();
        if caller.send(received).is_err() || unread.write(1).is_err() || is_last {
            return;
        }
    }
}

fn write_lines(mut output: impl Write, lines: &Receiver<Option<Vec<u8>>>, unsent: &AtomicUsize) {
    loop {
        let written = match lines.recv_timeout(HEARTBEAT) {
            Ok(Some(line)) => {
                unsent.fetch_sub(line.len(), Ordering::Relaxed);
                output.write_all(&line)
            }
            Err(RecvTimeoutError::Timeout) => output.write_all(b"\n"),
            Ok(None) | Err(RecvTimeoutError::Disconnected) => return,
        };
        if written.is_err() {
            return;
        }
    }
}
