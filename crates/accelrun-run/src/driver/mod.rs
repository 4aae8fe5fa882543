//! What the driver says of the pool, without ever waiting for it.

mod helper;

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use accelrun_core::model::device::Vendor;
use accelrun_core::model::timeout::Timeout;
use accelrun_lease::Client;
use accelrun_sys::channel::Channel;
use accelrun_sys::{Error, strays, tree};
use nix::poll::PollFd;

use self::helper::REUSE_FACTOR;
pub use self::helper::{COMMAND, Question, Reading, serve};

/// Health is checked regularly, since a lost device may make its test hang and not fail.
const HEALTH_CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// The helper keeps the same deadline and can name the cause, so it gets this long to speak first.
const DEADLINE_MARGIN: Duration = Duration::from_secs(1);

struct Helper {
    process: Child,
    channel: Channel,
    /// The question that is open, and when it was asked.
    asked: Option<(Question, Instant)>,
}

impl Drop for Helper {
    fn drop(&mut self) {
        // The helper's children end with it, and are then this process's to reap.
        let below = tree::descendants(self.process.id(), &[]);
        let _ = self.process.kill();
        strays::leave_behind(self.process.id());
        below.iter().for_each(|it| strays::leave_behind(it.pid));
    }
}

pub struct Driver {
    /// `None` where there is no driver, or no way to ask it any more.
    helper: Option<Helper>,
    timeout: Duration,
    reading: Reading,
    /// When each question that has been answered was last asked.
    answered: BTreeMap<Question, Instant>,
    /// How long the last answer took.
    cost: Duration,
    /// The open question is past its deadline, so nothing waits for answers.
    is_stuck: bool,
}

impl Driver {
    pub fn start(client: &Client) -> Result<Self, Error> {
        let pool = &client.pool;
        let has_driver = !pool.simulated && pool.vendor != Vendor::Cpu && !pool.devices.is_empty();
        let mut driver = Self {
            helper: has_driver.then(|| spawn(client)).transpose()?,
            timeout: client.host.tool_timeout(),
            reading: Reading::default(),
            answered: BTreeMap::new(),
            cost: Duration::ZERO,
            is_stuck: false,
        };
        driver.ask(Question::Memory);
        Ok(driver)
    }

    pub fn reading(&self) -> &Reading {
        &self.reading
    }

    pub fn pid(&self) -> Option<u32> {
        self.helper.as_ref().map(|helper| helper.process.id())
    }

    /// Whether the driver has answered a `question` asked after `since`, or never will. If not,
    /// this asks it; call again after each event.
    pub fn has_answered(&mut self, question: Question, since: Instant) -> bool {
        let mut answers = self.answered.range(question..);
        let is_done = self.helper.is_none() || self.is_stuck || answers.any(|(_, &at)| at >= since);
        if !is_done {
            self.ask(question);
        }
        is_done
    }

    /// The oldest time of asking that is good enough for an answer on which little depends.
    pub fn recently(&self) -> Instant {
        let now = Instant::now();
        now.checked_sub(REUSE_FACTOR * self.cost).unwrap_or(now)
    }

    pub fn poll_fd(&self) -> Option<PollFd<'_>> {
        self.helper.as_ref()?.channel.poll_fd()
    }

    pub fn deadline(&self) -> Option<Instant> {
        let helper = self.helper.as_ref().filter(|_| !self.is_stuck)?;
        Some(match helper.asked {
            // The helper runs one tool for the memory, and then others for the capabilities.
            Some((Question::Capabilities, at)) => at + 3 * self.timeout,
            Some((_, at)) => at + self.timeout + DEADLINE_MARGIN,
            None => {
                *self
                    .answered
                    .range(Question::Health..)
                    .map(|it| it.1)
                    .max()?
                    + HEALTH_CHECK_INTERVAL
            }
        })
    }

    /// Call when [`Self::poll_fd`] is ready. Returns true if there is a new reading.
    pub fn read(&mut self) -> bool {
        let Some(helper) = &mut self.helper else {
            return false;
        };
        helper.channel.flush();
        helper.channel.fill();
        match (helper.channel.take(), helper.asked) {
            (Some(Ok(reading)), Some((question, at))) => {
                (helper.asked, self.reading, self.is_stuck) = (None, reading, false);
                self.answered.insert(question, at);
                self.cost = at.elapsed().min(Duration::from_millis(100));
            }
            (None, _) if !helper.channel.is_closed() => return false,
            _ => {
                self.helper = None;
                self.clear_reading("the process that asks the driver has ended".into());
            }
        }
        true
    }

    /// Call after every wait. Returns true if there is a new reading.
    pub fn on_time(&mut self) -> bool {
        if self.deadline().is_none_or(|time| time > Instant::now()) {
            return false;
        }
        self.is_stuck = self.helper.as_ref().is_some_and(|it| it.asked.is_some());
        self.ask(Question::Health);
        if self.is_stuck {
            let timeout = Timeout::from_seconds(self.timeout.as_secs_f64());
            self.clear_reading(format!(
                "the driver is stuck: it gave no answer in {timeout}"
            ));
        }
        self.is_stuck
    }

    fn clear_reading(&mut self, why: String) {
        self.reading = Reading {
            stuck: Some(why),
            ..Reading::default()
        };
    }

    fn ask(&mut self, question: Question) {
        if let Some(helper) = self.helper.as_mut().filter(|it| it.asked.is_none()) {
            helper.asked = Some((question, Instant::now()));
            helper.channel.send(&question);
            helper.channel.flush();
        }
    }
}

fn spawn(client: &Client) -> Result<Helper, Error> {
    let (ours, theirs) = UnixStream::pair().map_err(Error::io("make a socket pair"))?;
    let mut command = Command::new(tree::own_binary());
    command
        .arg0("accelrun")
        .arg(COMMAND)
        .stdin(OwnedFd::from(theirs));
    let process = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    let mut helper = Helper {
        process: process.map_err(Error::io("start a process to ask the driver"))?,
        channel: Channel::new(ours)?,
        asked: None,
    };
    helper.channel.send(&client.pool);
    Ok(helper)
}
