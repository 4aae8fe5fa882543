//! How long each state of a worker may last, and what is done when it has lasted too long.

use serde::Deserialize;

use crate::model::gang::SECONDS_AFTER_FAILURE;
use crate::model::timeout::Timeout;

/// How long fixtures may be torn down after an interrupt, before the process tree is killed.
const SECONDS_AFTER_INTERRUPT: f64 = 5.0;
/// How long the interpreter may take to exit after pytest has ended. A stray thread or child can
/// block it.
const SECONDS_TO_EXIT: f64 = 10.0;
/// How long a killed worker may take to go. Its keeper takes stacks, sends SIGTERM and SIGKILL, and
/// names the survivors well within this.
const SECONDS_TO_KILL: f64 = 30.0;
/// pytest-timeout is given this much longer, so that its own report comes first where it can.
const SECONDS_FOR_PLUGIN: f64 = 10.0;
const SLOW_SECONDS: f64 = 60.0;
const START_SECONDS: f64 = 600.0;

/// The stage in which a worker has missed its deadline.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Overdue {
    /// The worker's imports and its collection.
    Start,
    Test,
    /// One rank has failed, and the others are still in the test.
    Ranks,
    /// accelrun's own questions to a framework, after a test.
    Questions,
    /// The end of the worker's pytest session.
    Session,
    /// The interpreter's exit.
    Exit,
    /// The teardown after an interrupt.
    Teardown,
    /// The worker has been killed, and is still there.
    Kill,
}

impl Overdue {
    /// Whether the suite's code is likely to be at work, and to hold something such as a build's
    /// lock, which its `finally` blocks would give back.
    pub fn may_unwind(self) -> bool {
        matches!(self, Self::Start | Self::Test | Self::Session)
    }
}

/// A run's time limits, in seconds. An infinite limit never expires.
#[derive(Debug, Clone, Copy)]
pub struct Timeouts {
    /// The limit for a worker's start, and for the end of its session.
    pub start: f64,
    /// The limit for the questions to a framework after a test.
    pub questions: f64,
    /// A test is reported as slow once it has run this long, and again at each doubling.
    pub slow: f64,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self::NONE
    }
}

impl Timeouts {
    pub const NONE: Self = Self {
        start: f64::INFINITY,
        questions: f64::INFINITY,
        slow: f64::INFINITY,
    };

    pub fn new(start: Option<Timeout>, questions: f64) -> Self {
        Self {
            start: start.map_or(START_SECONDS, Timeout::seconds),
            questions,
            slow: SLOW_SECONDS,
        }
    }
}

/// A test's limit under pytest-timeout, which cannot end a call that holds the interpreter.
#[derive(Debug, Clone, Copy, Deserialize)]
pub struct PluginTimeout {
    pub seconds: f64,
    /// Whether the limit comes from a marker, and not from the suite's options.
    pub is_own: bool,
    /// Whether the limit leaves the fixtures out.
    pub is_call_only: bool,
}

/// Every source of a test's timeout. The one that is closest to the test wins.
#[derive(Debug, Clone, Copy)]
pub struct TimeoutSources {
    pub marker: Option<Timeout>,
    pub plugin: Option<PluginTimeout>,
    /// `--accel-timeout`, or else the setting.
    pub run: Option<Timeout>,
    pub reruns: usize,
    /// The time that fixtures get where pytest-timeout leaves them out.
    pub fixture_seconds: f64,
}

impl TimeoutSources {
    pub fn chosen(self) -> Option<Timeout> {
        let beyond = |plugin: PluginTimeout| {
            let limit = Timeout::from_seconds(plugin.seconds).seconds();
            let fixtures = plugin.is_call_only.then_some(self.fixture_seconds);
            let tries = limit * (self.reruns + 1) as f64;
            Timeout::from_seconds(tries + fixtures.unwrap_or(0.0) + SECONDS_FOR_PLUGIN)
        };
        let own = self.plugin.filter(|it| it.is_own).map(beyond);
        (self.marker.or(own).or(self.run)).or(self.plugin.map(beyond))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Deadline {
    pub what: Overdue,
    /// How long the stage was allowed to take.
    pub seconds: f64,
    at: f64,
}

/// What is due at a tick.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Due {
    Deadline(Deadline),
    /// The running test has taken this many seconds.
    Slow(f64),
}

/// One worker's next deadline.
#[derive(Debug)]
pub struct Timer {
    timeouts: Timeouts,
    deadline: Option<Deadline>,
    /// When the running test began, and after how many seconds it is next reported as slow.
    slow: Option<(f64, f64)>,
}

impl Timer {
    pub fn new(timeouts: Timeouts) -> Self {
        Self {
            timeouts,
            deadline: None,
            slow: None,
        }
    }

    pub fn expect_test(&mut self, seconds: f64, now: f64) {
        self.set(Overdue::Test, seconds, now);
        self.slow = Some((now, self.timeouts.slow));
    }

    /// Restarts the test's deadline, since a plugin reruns the test and each try has the whole
    /// time.
    pub fn restart_test(&mut self, now: f64) {
        if let Some(test) = self.deadline.filter(|it| it.what == Overdue::Test) {
            self.set(Overdue::Test, test.seconds, now);
        }
    }

    /// Sets the deadline for a stage. Once a worker is being ended, nothing gives it more time.
    pub fn expect(&mut self, what: Overdue, now: f64) {
        let seconds = match what {
            Overdue::Start | Overdue::Session => self.timeouts.start,
            Overdue::Test => f64::INFINITY,
            Overdue::Ranks => SECONDS_AFTER_FAILURE,
            Overdue::Questions => self.timeouts.questions,
            Overdue::Exit => SECONDS_TO_EXIT,
            Overdue::Teardown => SECONDS_AFTER_INTERRUPT,
            Overdue::Kill => SECONDS_TO_KILL,
        };
        let stays = |it: Deadline| match it.what {
            Overdue::Kill => true,
            Overdue::Ranks => what == Overdue::Ranks,
            Overdue::Teardown | Overdue::Exit => what != Overdue::Kill && it.at <= now + seconds,
            _ => false,
        };
        if !self.deadline.is_some_and(stays) {
            self.set(what, seconds, now);
        }
        self.slow = None;
    }

    /// Stops the timer while the worker waits for the run.
    pub fn pause(&mut self) {
        self.deadline.take_if(|it| it.what != Overdue::Kill);
        self.slow = None;
    }

    pub fn next(&self) -> Option<f64> {
        let slow = self.slow.map(|(since, seconds)| since + seconds);
        let times = self.deadline.map(|it| it.at).into_iter().chain(slow);
        times.filter(|time| time.is_finite()).reduce(f64::min)
    }

    /// Returns what is due, each thing only once.
    pub fn take_due(&mut self, now: f64) -> Option<Due> {
        if let Some(deadline) = self.deadline.take_if(|it| it.at <= now) {
            return Some(Due::Deadline(deadline));
        }
        let (_, seconds) = self.slow.as_mut().filter(|it| it.0 + it.1 <= now)?;
        Some(Due::Slow(std::mem::replace(seconds, 2.0 * *seconds)))
    }

    fn set(&mut self, what: Overdue, seconds: f64, now: f64) {
        let at = now + seconds;
        self.deadline = Some(Deadline { what, seconds, at });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plugin(seconds: f64, is_own: bool, is_call_only: bool) -> Option<PluginTimeout> {
        Some(PluginTimeout {
            seconds,
            is_own,
            is_call_only,
        })
    }

    #[test]
    fn the_limit_closest_to_the_test_wins_and_pytest_timeout_gets_its_reruns_and_ten_seconds() {
        let seconds = |marker: Option<f64>, plugin, run: Option<f64>| {
            let sources = TimeoutSources {
                marker: marker.map(Timeout::from_seconds),
                plugin,
                run: run.map(Timeout::from_seconds),
                reruns: 2,
                fixture_seconds: 600.0,
            };
            sources.chosen().map(Timeout::seconds)
        };
        let (own, suites) = (plugin(20.0, true, false), plugin(20.0, false, false));
        assert_eq!(seconds(Some(1.0), own, Some(5.0)), Some(1.0));
        assert_eq!(seconds(None, own, Some(5.0)), Some(70.0));
        assert_eq!(seconds(None, suites, Some(5.0)), Some(5.0));
        assert_eq!(seconds(None, suites, None), Some(70.0));
        assert_eq!(seconds(None, plugin(20.0, true, true), None), Some(670.0));
        let switched_off = plugin(0.0, true, false);
        assert_eq!(seconds(None, switched_off, Some(5.0)), Some(f64::INFINITY));
        assert_eq!(seconds(None, None, None), None);
    }

    #[test]
    fn a_slow_test_is_named_after_a_minute_and_at_each_doubling_until_its_deadline() {
        let mut timer = Timer::new(Timeouts::new(None, 10.0));
        timer.expect_test(300.0, 5.0);
        let mut seen = Vec::new();
        while seen.len() < 4 {
            let now = timer.next().unwrap();
            seen.push(match timer.take_due(now).unwrap() {
                Due::Slow(seconds) => (now, None, seconds),
                Due::Deadline(it) => (now, Some(it.what), it.seconds),
            });
        }
        let named = [
            (65.0, None, 60.0),
            (125.0, None, 120.0),
            (245.0, None, 240.0),
        ];
        assert_eq!(seen[..3], named);
        assert_eq!(seen[3], (305.0, Some(Overdue::Test), 300.0));
    }

    #[test]
    fn an_interrupt_shortens_the_end_of_a_session_and_nothing_lengthens_it_again() {
        let mut timer = Timer::new(Timeouts::new(None, 10.0));
        timer.expect(Overdue::Session, 1.0);
        assert_eq!(timer.next(), Some(601.0));
        timer.expect(Overdue::Teardown, 2.0);
        timer.expect(Overdue::Exit, 3.0);
        assert_eq!(timer.next(), Some(7.0));
    }
}
