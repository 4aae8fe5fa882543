//! The messages between a proxy and its runner, and the threads that copy the process's streams.
//!
//! A piece of a stream is sent only once the one before it is written, so a reader that is slow
//! holds the writer up as a pipe would, and nothing piles up on the way.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use accelrun_core::model::env::{Env, EnvChange};
use accelrun_lease::keeper::CommandExit;
use accelrun_sys::Error;
use accelrun_sys::signals::spawn_thread;
use serde::{Deserialize, Serialize};

use crate::bytes::Bytes;

const PIECE_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stream {
    Stdin,
    Stdout,
    Stderr,
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// The proxy's first message.
    Job(Box<Job>),
    Piece(Stream, Bytes),
    /// The previous piece of this stream has been written, so the next may be sent.
    Written(Stream),
    /// The reader of this stream has gone, which its writer is to learn as from a closed pipe.
    Closed(Stream),
    End(Stream),
    Signal(i32),
    /// The runner's last message.
    Exited(CommandExit),
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub command: Vec<OsString>,
    pub folder: PathBuf,
    pub env: Env,
    pub mask: EnvChange,
    /// A variable, and the contents of the file that it is to name.
    pub file: Option<(String, Bytes)>,
    /// Stdout and stderr are one file, in which their order matters.
    pub has_one_output: bool,
}

#[derive(Clone)]
pub struct Outbox(Arc<Mutex<UnixStream>>);

impl Outbox {
    /// Ignores errors, since the reading side notices a peer that has gone.
    pub fn send(&self, message: &Message) {
        let mut line = serde_json::to_vec(message).unwrap_or_default();
        line.push(b'\n');
        if let Ok(mut socket) = self.0.lock() {
            let _ = socket.write_all(&line);
        }
    }
}

pub struct Streams {
    pub outbox: Outbox,
    input: BufReader<UnixStream>,
    /// For each stream that this side sends: wakes its thread when a piece has been written.
    sources: BTreeMap<Stream, Sender<()>>,
    /// For each stream that this side receives: passes pieces to its thread.
    sinks: BTreeMap<Stream, Sender<Vec<u8>>>,
}

impl Streams {
    pub fn new(socket: UnixStream) -> Result<Self, Error> {
        let input = socket.try_clone().map_err(Error::io("set up a socket"))?;
        Ok(Self {
            outbox: Outbox(Arc::new(Mutex::new(socket))),
            input: BufReader::new(input),
            sources: BTreeMap::new(),
            sinks: BTreeMap::new(),
        })
    }

    /// Starts a thread that sends `source`, and ends once the other side has written all of it.
    pub fn send_from(
        &mut self,
        stream: Stream,
        mut source: impl Read + Send + 'static,
    ) -> Result<JoinHandle<()>, Error> {
        let (outbox, (wake, written)) = (self.outbox.clone(), mpsc::channel());
        self.sources.insert(stream, wake);
        Ok(spawn_thread(move || {
            let mut piece = vec![0; PIECE_BYTES];
            while let Ok(length @ 1..) = source.read(&mut piece) {
                outbox.send(&Message::Piece(stream, Bytes(piece[..length].to_vec())));
                if written.recv().is_err() {
                    return;
                }
            }
            outbox.send(&Message::End(stream));
        })?)
    }

    /// Starts a thread that writes the stream to `sink`.
    pub fn write_to(
        &mut self,
        stream: Stream,
        mut sink: impl Write + Send + 'static,
    ) -> Result<(), Error> {
        let (outbox, (pass_on, pieces)) = (self.outbox.clone(), mpsc::channel::<Vec<u8>>());
        self.sinks.insert(stream, pass_on);
        spawn_thread(move || {
            for piece in pieces {
                if sink.write_all(&piece).and_then(|()| sink.flush()).is_err() {
                    return outbox.send(&Message::Closed(stream));
                }
                outbox.send(&Message::Written(stream));
            }
        })?;
        Ok(())
    }

    /// Serves the streams until a message comes that is not about them. `None` once the peer has gone.
    pub fn receive(&mut self) -> Option<Message> {
        loop {
            let mut line = Vec::new();
            self.input.read_until(b'\n', &mut line).ok()?;
            match serde_json::from_slice(&line).ok()? {
                Message::Piece(stream, piece) => _ = self.sinks.get(&stream)?.send(piece.0),
                Message::Written(stream) => _ = self.sources.get(&stream)?.send(()),
                Message::Closed(stream) => _ = self.sources.remove(&stream),
                Message::End(stream) => _ = self.sinks.remove(&stream),
                other => return Some(other),
            }
        }
    }
}
