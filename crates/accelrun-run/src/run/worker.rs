//! One worker process: its start under a lease, and its end.

use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::rc::Rc;
use std::time::{Duration, Instant};

use accelrun_core::allocation::frameworks;
use accelrun_core::allocation::shape::Shape;
use accelrun_core::scheduler::{AttemptId, Start};
use accelrun_lease::Ticket;
use accelrun_lease::environment::{self, Holder};
use accelrun_lease::keeper::{CommandExit, Keeper, Launch};
use accelrun_lease::output::{LogFolder, Scan};
use accelrun_sys::Error;
use nix::sys::signal::Signal;

use super::Run;
use super::output::Output;
use crate::channel::Channel;
use crate::protocol::View;

/// For fixtures to be torn down after an interrupt, before the keeper ends the tree.
const AFTER_INTERRUPT: Duration = Duration::from_secs(5);
/// For the interpreter to exit once pytest has finished, which a stray thread or child can prevent.
const AFTER_GOODBYE: Duration = Duration::from_secs(10);

pub struct Worker {
    pub keeper: Keeper,
    pub channel: Channel,
    pub output: Output,
    pub slot: usize,
    pub devices: Rc<[usize]>,
    pub holder: Holder,
    pub lease: View,
    pub spool: String,
    pub leave_out: Vec<String>,
    pub pid: Option<u32>,
    pub attempt: Option<AttemptId>,
    /// A forbidden line that it wrote before its first test. A new worker would do the same.
    pub tainted: Option<String>,
    /// The most device memory that the driver has shown for it.
    pub driver_mib: u64,
    pub cancelled: bool,
    /// What its plugins left for the controller's.
    pub farewell: Option<String>,
    pub end_at: Option<Instant>,
}

impl Worker {
    pub fn name(&self) -> String {
        format!("gw{}", self.slot)
    }

    pub fn cancel(&mut self) {
        if !std::mem::replace(&mut self.cancelled, true) {
            self.keeper.signal(Signal::SIGINT);
        }
        self.end_at.get_or_insert(Instant::now() + AFTER_INTERRUPT);
    }

    pub fn said_goodbye(&mut self, output: String) {
        self.farewell = Some(output);
        self.end_at.get_or_insert(Instant::now() + AFTER_GOODBYE);
    }
}

/// How a worker ended, to follow its name in a sentence.
pub fn describe(status: Option<&CommandExit>) -> String {
    match status {
        Some(CommandExit::Code(code)) => format!("exited with status {code}"),
        Some(&CommandExit::Signal(number)) => {
            let name = Signal::try_from(number).map_or("a signal", Signal::as_str);
            format!("crashed with {name} (signal {number})")
        }
        Some(&CommandExit::NotStarted(errno)) => format!(
            "could not be run: {}",
            std::io::Error::from_raw_os_error(errno)
        ),
        None => "was ended because its keeper was killed".to_owned(),
    }
}

impl Run<'_> {
    pub(super) fn spawn(
        &mut self,
        start: &Start,
        shape: &Shape,
        ticket: Ticket,
    ) -> Result<Worker, Error> {
        let (id, slot) = (start.worker, start.slot);
        let site = &self.context.site;
        let variant = shape
            .variant
            .as_deref()
            .map(|name| self.results.variants.get(name));
        let mut holder = Holder::new(site, &ticket, shape, variant, slot, self.terms);
        let devices = holder.devices.clone();
        self.record.journal.started(self.now(), id, slot, &devices);
        let mut scan = None;
        if let Some(variant) = variant.filter(|variant| variant.is_watched()) {
            let folder = self.start.folder.join(format!("{}.logs", id.0));
            let logs = LogFolder::new(folder, variant, &mut holder.placement.env)?;
            scan = Some(Scan::new(variant.clone(), Some(logs)));
        }
        let mut placement = holder.placement.clone();
        let lease = View {
            devices: environment::ids(&site.pool, &devices),
            ports: ticket.ports().to_vec(),
            variant: shape.variant.clone(),
            own: placement.env.clone().into(),
            roles: Default::default(),
        };
        let mut env = self.common_env.clone();
        env.set("PYTEST_XDIST_WORKER", format!("gw{slot}"));
        env.extend(frameworks::threads(
            site.host.env(),
            self.context.cores,
            start.peers,
        ));
        env.extend(placement.env);
        placement.env = env;

        let (ours, theirs) = UnixStream::pair().map_err(Error::io("make a socket pair"))?;
        let theirs = accelrun_sys::descriptors::inheritable(theirs.as_fd())?;
        let socket = theirs.as_raw_fd().to_string();
        let command: Vec<OsString> = self
            .start
            .command
            .iter()
            .chain([&socket])
            .map(OsString::from)
            .collect();
        let (output, [stdout, stderr]) = Output::new(scan)?;
        let channel = Channel::new(ours)?;
        let launch = Launch {
            command: &command,
            placement: &placement,
            own_group: true,
            stdio: Some([Stdio::null(), stdout, stderr]),
        };
        let unneeded = |(family, _): &&(usize, String)| {
            start
                .families
                .as_ref()
                .is_some_and(|only| !only.contains(family))
        };
        Ok(Worker {
            keeper: Keeper::start(ticket, launch)?,
            channel,
            output,
            slot,
            devices: devices.into(),
            holder,
            lease,
            spool: self
                .start
                .folder
                .join(format!("{}.spool", id.0))
                .to_string_lossy()
                .into_owned(),
            leave_out: self
                .inert
                .iter()
                .filter(unneeded)
                .map(|(_, path)| path.clone())
                .collect(),
            pid: None,
            attempt: None,
            tainted: None,
            driver_mib: 0,
            cancelled: false,
            farewell: None,
            end_at: None,
        })
    }
}
