//! A run's hosts, once they have joined, and the routing of each agent's messages to its parts.

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use accelrun_core::hosts::Facts;
use accelrun_sys::tree;

use crate::connection::{Connection, Lost};
use crate::launcher::Launcher;
use crate::member::Member;
use crate::part::{Inbox, Part};
use crate::protocol::{FromAgent, FromPart, PartEnd, PartId};

/// The most messages that one turn of a loop takes from one agent, so that a flood of output cannot
/// stall the loop.
const MAX_MESSAGES_PER_TURN: usize = 64;

pub struct Agent {
    launcher: Launcher,
    connection: Connection,
    parts: BTreeMap<PartId, Weak<Inbox>>,
    /// Set once the agent is lost. Each of its parts ends with this.
    loss: Option<PartEnd>,
}

impl Agent {
    pub fn new(launcher: Launcher, connection: Connection) -> Self {
        Self {
            launcher,
            connection,
            parts: BTreeMap::new(),
            loss: None,
        }
    }

    fn read(&mut self) {
        for _ in 0..MAX_MESSAGES_PER_TURN {
            match self.connection.take().filter(|_| self.loss.is_none()) {
                Some(Ok(FromAgent::Part(id, message))) => {
                    if let Some(inbox) = self.parts.get(&id).and_then(Weak::upgrade) {
                        inbox.borrow_mut().push_back(message);
                    }
                }
                Some(Ok(_)) => {}
                Some(Err(lost)) => self.lose(&lost),
                None => return,
            }
        }
    }

    fn lose(&mut self, lost: &Lost) {
        self.connection.sender.close();
        self.launcher.kill();
        let words = Some(self.launcher.stderr_tail()).filter(|it| !it.is_empty());
        let words = words.map(|it| format!(": {it}")).unwrap_or_default();
        let end = PartEnd {
            is_lost: true,
            ..PartEnd::failed(format!("was lost ({lost}{words})"))
        };
        for inbox in self.parts.values().filter_map(Weak::upgrade) {
            inbox.borrow_mut().push_back(FromPart::Ended(end.clone()));
        }
        self.loss = Some(end);
    }
}

/// The hosts of a run. The default is this host alone.
#[derive(Default)]
pub struct Hosts {
    /// This host comes first. The agent of member `n` is `agents[n - 1]`.
    members: Vec<Rc<Member>>,
    agents: Vec<Agent>,
    parts_made: usize,
}

impl Hosts {
    pub(crate) fn new(members: Vec<Member>, agents: Vec<Agent>) -> Self {
        Self {
            members: members.into_iter().map(Rc::new).collect(),
            agents,
            parts_made: 0,
        }
    }

    /// The number of hosts, including this one and any that are lost.
    pub fn count(&self) -> usize {
        self.agents.len() + 1
    }

    /// Each host's name and facts. There are none in a run on this host alone.
    pub fn members(&self) -> impl Iterator<Item = (&str, &Facts)> {
        (self.members.iter()).map(|it| (it.name.as_str(), &it.facts))
    }

    /// Makes the parts of a worker that spans this many `hosts`: one on each host but this one. It
    /// takes the first hosts in the list that are not lost. If too few are left, some of the parts
    /// have ended already.
    pub fn parts(&mut self, hosts: usize) -> Vec<Part> {
        let mut chosen = Vec::from_iter(0..self.agents.len());
        chosen.sort_by_key(|&index| self.agents[index].loss.is_some());
        chosen.truncate(hosts.saturating_sub(1));
        chosen
            .into_iter()
            .map(|index| self.part_on(index))
            .collect()
    }

    fn part_on(&mut self, index: usize) -> Part {
        let (agent, id) = (&mut self.agents[index], PartId(self.parts_made));
        self.parts_made += 1;
        let inbox = Rc::new(Inbox::default());
        (inbox.borrow_mut()).extend(agent.loss.clone().map(FromPart::Ended));
        agent.parts.retain(|_, inbox| inbox.strong_count() > 0);
        agent.parts.insert(id, Rc::downgrade(&inbox));
        let (first, own) = (self.members[0].clone(), self.members[index + 1].clone());
        Part::new(id, first, own, agent.connection.sender.clone(), inbox)
    }

    /// Descriptors that become readable when [`Self::read`] has something to do.
    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let live = self.agents.iter().filter(|agent| agent.loss.is_none());
        live.map(|agent| agent.connection.fd())
    }

    /// Passes the agents' messages to their parts. Returns a warning for each newly lost host.
    pub fn read(&mut self) -> Vec<String> {
        let agents = self.members.iter().skip(1).zip(&mut self.agents);
        let live = agents.filter(|(_, agent)| agent.loss.is_none());
        let read = |(member, agent): (&Rc<Member>, &mut Agent)| {
            agent.read();
            let error = agent.loss.as_ref()?.error.as_ref()?;
            Some(format!("host {} {error}", member.name))
        };
        live.filter_map(read).collect()
    }
}

impl Drop for Hosts {
    /// Closes each agent's input and waits for the agent, which ends once its processes have.
    fn drop(&mut self) {
        for agent in &self.agents {
            agent.connection.sender.close();
        }
        let deadline = Instant::now() + tree::GRACE + Duration::from_secs(2);
        for agent in &self.agents {
            while agent.loss.is_none()
                && agent.connection.wait_until(deadline)
                && agent
                    .connection
                    .take_line()
                    .is_some_and(|line| line.is_ok())
            {}
            (agent.launcher).end(deadline.saturating_duration_since(Instant::now()));
        }
    }
}
