//! One worker's lease on another host, and its processes there. Dropping it ends both.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use accelrun_core::allocation::shape::Shape;
use accelrun_core::hosts::Layout;
use accelrun_core::model::device::Pool;
use accelrun_lease::output::Stream;
use accelrun_lease::wait::Urgency;
use accelrun_sys::Error;
use nix::poll::PollFd;
use serde_json::Value;

use crate::connection::Sender;
use crate::member::Member;
use crate::protocol::{Control, FromPart, Grant, LeaseAnswer, PartEnd, PartId, ToAgent, ToPart};
use crate::tunnel::Tunnel;
use crate::{mirror, process};

pub(crate) type Inbox = RefCell<VecDeque<FromPart>>;

pub struct Part {
    id: PartId,
    pub(crate) first_host: Rc<Member>,
    /// The host that this part is on.
    pub(crate) own_host: Rc<Member>,
    sender: Sender,
    inbox: Rc<Inbox>,
    /// The shape that was last requested, and the answer once it has come.
    pub(crate) lease: Option<(Shape, Option<LeaseAnswer>)>,
    /// The urgency that the agent was last given for that request.
    pub(crate) urgency: Urgency,
    /// The stem of the worker's files on the first host.
    stem: PathBuf,
    tunnel: Tunnel,
    pub is_in_the_way: bool,
    /// The reason from [`FromPart::WrongFork`], until the run takes it.
    pub wrong_fork: Option<String>,
    pub end: Option<PartEnd>,
}

/// The hosts of a worker with these parts.
pub fn layout(parts: &[Part]) -> Layout {
    let first = parts.first().map(|part| &part.first_host);
    let members = first.into_iter().chain(parts.iter().map(|it| &it.own_host));
    Layout {
        hosts: members.map(|member| member.host()).collect(),
        own: 0,
    }
}

impl Part {
    pub(crate) fn new(
        id: PartId,
        first_host: Rc<Member>,
        own_host: Rc<Member>,
        sender: Sender,
        inbox: Rc<Inbox>,
    ) -> Self {
        Self {
            id,
            first_host,
            own_host,
            sender,
            inbox,
            lease: None,
            urgency: Urgency::IfFree,
            stem: PathBuf::new(),
            tunnel: Tunnel::default(),
            is_in_the_way: false,
            wrong_fork: None,
            end: None,
        }
    }

    pub fn host(&self) -> &str {
        &self.own_host.name
    }

    /// The pool of the part's host, with one device for each of the first host's.
    pub fn pool(&self) -> &Pool {
        &self.own_host.facts.pool
    }

    /// `None` until the lease is granted, and for good if the host was lost before that.
    pub fn grant(&self) -> Option<&Grant> {
        match &self.lease {
            Some((_, Some(LeaseAnswer::Granted(grant)))) => Some(grant),
            _ => None,
        }
    }

    pub(crate) fn send(&self, message: ToPart) {
        self.sender.send(&ToAgent::Part(self.id, message));
    }

    /// Has the agent start ranks, whose connections lead to the gang's `socket` on this host.
    /// Copies of their files are kept beside the worker's own files, which have this `stem`.
    pub fn start_ranks(&mut self, order: Value, stem: &Path, socket: PathBuf) {
        (self.stem, self.tunnel) = (stem.to_owned(), Tunnel::leading_to(socket));
        self.send(ToPart::StartRanks(order));
    }

    /// Lets processes on this host start others on the part's host, whose index is `layout.own`.
    pub fn serve(
        &mut self,
        stem: &Path,
        layout: Layout,
        variant: Option<String>,
    ) -> Result<(), Error> {
        self.tunnel = Tunnel::listening(&process::socket(stem, layout.own))?;
        self.stem = stem.to_owned();
        self.send(ToPart::Serve { layout, variant });
        Ok(())
    }

    pub fn note_test(&self, test: Option<&str>) {
        self.send(ToPart::NoteTest(test.map(String::from)));
    }

    pub fn control(&self, control: Control) {
        self.send(ToPart::Control(control));
    }

    pub fn poll_fds(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.tunnel.poll_fds()
    }

    /// Whether [`Self::update`] has something to do that no descriptor will announce.
    pub fn has_pending(&self) -> bool {
        !self.inbox.borrow().is_empty()
    }

    /// Handles what the agent has sent, and forwards what the tunnel has read. `show` gets the
    /// output of the part's processes.
    pub fn update(&mut self, mut show: impl FnMut(Stream, &[u8])) {
        for message in self.inbox.take() {
            match message {
                _ if self.end.is_some() => {}
                FromPart::Answer(answer) => {
                    if let Some((_, slot)) = &mut self.lease {
                        *slot = Some(answer);
                    }
                }
                FromPart::InTheWay(is_in_the_way) => self.is_in_the_way = is_in_the_way,
                FromPart::Tunnel(frame) => self.tunnel.deliver(frame),
                FromPart::Output(stream, bytes) => show(stream, &bytes.0),
                FromPart::File {
                    name,
                    offset,
                    bytes,
                } => {
                    if let Err(error) = mirror::write_copy(&self.stem, &name, offset, &bytes.0) {
                        self.end = Some(PartEnd::failed(format!(
                            "sent a file that cannot be kept: {error}"
                        )));
                    }
                }
                FromPart::WrongFork(why) => self.wrong_fork = Some(why),
                FromPart::Ended(end) => self.end = Some(end),
            }
        }
        for frame in self.tunnel.exchange() {
            self.send(ToPart::Tunnel(frame));
        }
        if self.end.is_some() {
            self.tunnel = Tunnel::default();
        }
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.send(ToPart::Release);
    }
}
