//! Starts an agent on each other host, and checks that the hosts can run a test together.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use accelrun_core::hosts::{Facts, HostCommand, HostList, Problem};
use accelrun_lease::Client;
use accelrun_sys::{Error, clock};

use crate::connection::{Connection, Lost};
use crate::facts::{self, ProbePort};
use crate::hosts::{Agent, Hosts};
use crate::launcher::Launcher;
use crate::member::Member;
use crate::protocol::{FromAgent, Join, ToAgent};
use crate::slurm;

const VERSION: &str = concat!("accelrun ", env!("CARGO_PKG_VERSION"));
/// A last resort, since each step of an agent has a shorter timeout of its own.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(300);

pub struct JoinRequest<'a> {
    pub list: &'a HostList,
    pub command: &'a HostCommand,
    pub client: &'a Client,
    pub python: &'a str,
    pub settings_folders: &'a [PathBuf],
}

/// The result of checking one host.
pub struct CheckedHost {
    pub name: String,
    /// `None` if the host's agent did not answer.
    pub facts: Option<Facts>,
    pub problems: Vec<Problem>,
}

impl CheckedHost {
    /// One error that lists every problem which keeps these hosts from running a test.
    pub fn error(hosts: &[Self]) -> Option<Error> {
        let mut found = Self::problems(hosts)
            .filter(|(_, it)| !it.is_warning)
            .peekable();
        let hint = found.peek()?.1.hint.clone();
        let lines = Vec::from_iter(found.map(|(line, _)| line));
        Some(Error::failure(lines.join("\n")).with_hint(hint))
    }

    pub fn warnings(hosts: &[Self]) -> impl Iterator<Item = String> {
        let found = Self::problems(hosts).filter(|(_, it)| it.is_warning);
        found.map(|(line, problem)| format!("{line}; {}", problem.hint))
    }

    fn problems(hosts: &[Self]) -> impl Iterator<Item = (String, &Problem)> {
        hosts.iter().flat_map(|host| {
            (host.problems.iter()).map(|it| (format!("host {} {}", host.name, it.text), it))
        })
    }
}

/// An agent that has not finished the handshake yet.
struct JoiningAgent {
    launcher: Launcher,
    connection: Connection,
}

/// Starts and checks all hosts at once. They may be used only if [`CheckedHost::error`] is `None`.
pub fn join(request: &JoinRequest) -> Result<(Hosts, Vec<CheckedHost>), Error> {
    let client = request.client;
    let timeout = client.host.tool_timeout();
    let (names, command) = match request.list {
        HostList::Names(names) => (names.clone(), request.command.clone()),
        HostList::Slurm => (
            slurm::nodes(client.host.env(), timeout)?,
            HostCommand::srun(),
        ),
    };
    if names.len() == 1 {
        return Ok((Hosts::default(), Vec::new()));
    }
    let started = Vec::from_iter(
        names[1..]
            .iter()
            .map(|name| JoiningAgent::start(&command, name, timeout)),
    );
    let deadline = Instant::now() + timeout;
    let first = facts::gather(client, &names[0], request.python)?;
    let own_port = ProbePort::open(client, "hosts")?;
    let current_folder = std::env::current_dir().map_err(Error::io("find the current folder"))?;
    let greet = |(name, agent): (&String, Result<JoiningAgent, Problem>)| {
        let agent = agent?.greeted(deadline, timeout)?;
        agent.connection.sender.send(&ToAgent::Join(Box::new(Join {
            name: name.clone(),
            env: client.host.env().clone(),
            current_folder: current_folder.clone(),
            settings_folders: request.settings_folders.to_vec(),
            python: request.python.to_owned(),
            vendor: client.pool.chosen.then_some(client.pool.vendor),
            first_pool: client.pool.clone(),
            first_ledger: first.ledger.clone(),
        })));
        Ok(agent)
    };
    let greeted = Vec::from_iter(names[1..].iter().zip(started).map(greet));

    let mut checked = vec![check(&names[0], Ok(first.clone()), &[])];
    let mut ports = vec![(0, own_port.port)];
    let mut agents = Vec::new();
    for (name, agent) in names[1..].iter().zip(greeted) {
        let facts = match agent.and_then(JoiningAgent::joined) {
            Ok((agent, facts, port)) => {
                ports.push((checked.len(), port));
                agents.push(agent);
                Ok(facts)
            }
            Err(problem) => Err(problem),
        };
        checked.push(check(name, facts, &checked));
    }
    check_ports(&mut checked, &ports, &agents);

    let members = checked.iter().filter_map(|host| {
        Some(Member {
            name: host.name.clone(),
            facts: host.facts.clone()?,
        })
    });
    let agents = (agents.into_iter()).map(|it| Agent::new(it.launcher, it.connection));
    Ok((Hosts::new(members.collect(), agents.collect()), checked))
}

/// Checks one host against the first. `earlier` are the hosts before it in the list.
fn check(name: &str, facts: Result<Facts, Problem>, earlier: &[CheckedHost]) -> CheckedHost {
    let (facts, problems) = match facts {
        Ok(facts) => {
            let first = earlier.first().and_then(|it| it.facts.as_ref());
            let is_twin =
                |other: &&CheckedHost| other.facts.iter().any(|it| it.is_same_host(&facts));
            let twin = earlier.iter().find(is_twin).map(|twin| {
                Problem::new(
                    format!(
                        "is the same host as {}: both have one lock folder and the same devices",
                        twin.name
                    ),
                    "name the host that runs pytest first, and each host once",
                )
            });
            let problems = facts.problems(first.unwrap_or(&facts));
            (Some(facts), twin.into_iter().chain(problems).collect())
        }
        Err(problem) => (None, vec![problem]),
    };
    CheckedHost {
        name: name.to_owned(),
        facts,
        problems,
    }
}

/// Has every host that answered connect to every other. `ports` has each such host's index and
/// port, beginning with the first host.
fn check_ports(checked: &mut [CheckedHost], ports: &[(usize, u16)], agents: &[JoiningAgent]) {
    let target = |&(host, port): &(usize, u16)| Some((checked[host].facts.clone()?.address, port));
    let targets = Vec::from_iter(ports.iter().filter_map(target));
    for agent in agents {
        let (targets, clock) = (targets.clone(), clock::monotonic_seconds());
        (agent.connection.sender).send(&ToAgent::Probe { targets, clock });
    }
    let own = Ok(facts::probe(&targets));
    let answers = [own]
        .into_iter()
        .chain(agents.iter().map(JoiningAgent::probed));
    for (&(host, _), errors) in ports.iter().zip(answers) {
        let unreachable = |errors: Vec<Option<String>>| {
            let (at, error) =
                (errors.into_iter().enumerate()).find_map(|(at, it)| Some((at, it?)))?;
            let ((address, port), name) = (targets.get(at)?, &checked[ports[at].0].name);
            Some(Problem::new(
                format!("cannot connect to {name} at {address}, port {port}: {error}"),
                "name the host that runs pytest first, by names that all hosts resolve, \
                 and let them reach each other on the ports from 20000 to 28799",
            ))
        };
        let problem = errors.map_or_else(Some, unreachable);
        checked[host].problems.extend(problem);
    }
    for agent in agents {
        agent.connection.sender.send(&ToAgent::Begin);
    }
}

impl JoiningAgent {
    fn start(command: &HostCommand, name: &str, timeout: Duration) -> Result<Self, Problem> {
        let (launcher, connection) =
            Launcher::start(command, name, timeout).map_err(unreachable)?;
        Ok(Self {
            launcher,
            connection,
        })
    }

    fn greeted(self, deadline: Instant, timeout: Duration) -> Result<Self, Problem> {
        let line = (self.connection.wait_until(deadline))
            .then(|| self.connection.take_line())
            .flatten();
        let problem = match line {
            Some(Ok(line)) if line.trim_ascii() == VERSION.as_bytes() => return Ok(self),
            Some(Ok(line)) if line.starts_with(b"accelrun ") => Problem::new(
                format!(
                    "has another version: {}, but this is {VERSION}",
                    Lost::garbled(&line)
                ),
                "install the same accelrun at the same path on every host",
            ),
            Some(Ok(line)) => Problem::new(
                format!(
                    "prints a banner: {} before its agent began",
                    Lost::garbled(&line)
                ),
                "its shell's start-up files must print nothing when they only run a command",
            ),
            Some(Err(lost)) => unreachable(self.explain(&lost)),
            None => {
                let silence = format!(
                    "it gave no answer in {} s (ACCELRUN_TOOL_TIMEOUT)",
                    timeout.as_secs_f64()
                );
                unreachable(
                    format!("{silence} {}", self.launcher.stderr_tail())
                        .trim()
                        .into(),
                )
            }
        };
        self.launcher.kill();
        Err(problem)
    }

    fn joined(self) -> Result<(Self, Facts, u16), Problem> {
        match self.answer()? {
            FromAgent::Joined { facts, port } => Ok((self, *facts, port)),
            _ => Err(self.failed(&Lost::Closed)),
        }
    }

    fn probed(&self) -> Result<Vec<Option<String>>, Problem> {
        match self.answer()? {
            FromAgent::Probed(errors) => Ok(errors),
            _ => Err(self.failed(&Lost::Closed)),
        }
    }

    fn answer(&self) -> Result<FromAgent, Problem> {
        self.connection.wait_until(Instant::now() + ANSWER_TIMEOUT);
        let answer = self.connection.take().unwrap_or(Err(Lost::Silent));
        answer.map_err(|lost| self.failed(&lost))
    }

    fn failed(&self, lost: &Lost) -> Problem {
        Problem::new(
            format!("cannot take part: {}", self.explain(lost)),
            "paths, the settings and the Python environment must be the same on every host",
        )
    }

    /// Ends the launcher, and says why the connection was lost. The launcher's stderr usually has
    /// the cause.
    fn explain(&self, lost: &Lost) -> String {
        self.launcher.end(Duration::from_secs(1));
        let words = Some(self.launcher.stderr_tail()).filter(|it| !it.is_empty());
        (words.filter(|_| *lost == Lost::Closed)).unwrap_or(lost.to_string())
    }
}

fn unreachable(why: String) -> Problem {
    Problem::new(
        format!("cannot be reached: {why}"),
        "host-command must run a command there without asking for a password, \
         and accelrun must be at the same path as here",
    )
}
