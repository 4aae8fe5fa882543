//! Waits for anything to happen, and hands it to the dispatcher. Only this part of a run blocks.

use accelrun_sys::signals::Signals;
use accelrun_sys::{Error, poll, readable};
use nix::sys::signal::Signal;

use super::dispatcher::Dispatcher;
use super::sources::Source;

pub struct EventLoop {
    signals: Signals,
}

impl EventLoop {
    /// Signals are held from this call on, so make it before the first worker starts.
    pub fn new() -> Result<Self, Error> {
        let signals = Signals::catch(&[Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP])?;
        Ok(Self { signals })
    }

    pub fn run(&self, dispatcher: &mut Dispatcher) -> Result<(), Error> {
        while !dispatcher.is_done() {
            let timeout = dispatcher.timeout();
            let (sources, mut fds): (Vec<Source>, Vec<_>) = dispatcher.sources().unzip();
            fds.push(readable(self.signals.fd()));
            let ready = poll(&mut fds, timeout)?;
            if ready[sources.len()] {
                for received in self.signals.pending() {
                    dispatcher.on_signal(received.signal);
                }
            }
            for (source, _) in sources.into_iter().zip(ready).filter(|(_, ready)| *ready) {
                dispatcher.on_ready(source);
            }
            dispatcher.on_time();
        }
        Ok(())
    }
}
