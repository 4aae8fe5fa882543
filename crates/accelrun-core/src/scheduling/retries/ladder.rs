//! One test's attempts: what follows each, and which becomes its verdict.
//!
//! A pass is final. Anything else may be accelrun's own doing, so the test runs again as plain
//! pytest would have run it. Each remedy is tried once, so the attempts come to an end.

use super::check::{Ended, Finding, Retry};
use super::crowding_check::CrowdingCheck;
use super::declared::DeclaredRetries;
use super::device_check::DeviceCheck;
use super::order_check::{OrderCheck, Suspicion};
use crate::scheduling::ending::{Ending, Outcome};
use crate::scheduling::history::Escalation;
use crate::scheduling::plan::Traits;
use crate::scheduling::shapes::{ShapeId, Shapes};
use crate::scheduling::verdict::{MOST_ATTEMPTS, Reason, Recheck, Resolution};

pub enum Next {
    Verdict(Ended, Resolution),
    Retry(Retry),
}

impl Next {
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Verdict(ended, _) if ended.is_failure())
    }
}

/// What the rest of the run has to say.
pub struct Rules<'a> {
    pub traits: Traits,
    pub recheck: Recheck,
    /// False once such checks have long been in vain.
    pub checks_order: bool,
    /// False once timeouts have come again and again.
    pub checks_timeouts: bool,
    /// A test that plain pytest runs shortly before this one needs whole devices.
    pub follows_whole: bool,
    pub shapes: &'a mut Shapes,
}

#[derive(Debug, Clone)]
enum Pending {
    /// The next attempt is judged by itself, as this one was.
    Retry(Ended, Retry),
    /// A bad device has spoilt the checks of this failure. After the next attempt they begin anew.
    Anew(Ended),
    Crowding(CrowdingCheck),
    Declared(DeclaredRetries),
    Devices(DeviceCheck),
    Order(OrderCheck),
}

impl Pending {
    /// The attempt that stands if nothing comes of it.
    fn first(&self) -> &Ended {
        match self {
            Self::Retry(first, _) | Self::Anew(first) => first,
            Self::Crowding(check) => &check.first,
            Self::Declared(retries) => &retries.first,
            Self::Devices(check) => &check.first,
            Self::Order(check) => &check.first,
        }
    }

    fn retry(&self) -> Retry {
        match self {
            Self::Retry(_, retry) => retry.clone(),
            Self::Anew(first) => Retry::new(Reason::OtherDevice, first.shape, true),
            Self::Crowding(check) => check.retry(),
            Self::Declared(retries) => retries.retry(),
            Self::Devices(check) => check.retry(),
            Self::Order(check) => check.retry(),
        }
    }
}

#[derive(Debug, Clone, Copy, Default)]
struct Tried {
    more_devices: bool,
    whole_devices: bool,
    fresh_and_whole: bool,
    whole_pool: bool,
    order: bool,
    /// It stays so: what made the kernel kill it once would again.
    alone: bool,
    declared: bool,
}

#[derive(Debug, Clone)]
pub struct Ladder {
    /// Boxed, since most tests have only one attempt.
    pending: Option<Box<Pending>>,
    /// Once it is settled: whether it passed or was skipped.
    is_green: Option<bool>,
    attempts: u8,
    reruns: u8,
    /// Its declared ones.
    retries: u8,
    tried: Tried,
    /// It stands in place of any green attempt, unless a cause has been shown.
    first_failure: Option<Box<Ended>>,
    /// A check has seen it green.
    has_passed: bool,
    /// The lease that it began with.
    remembered: Escalation,
    escalation: Escalation,
    /// What a green verdict would owe to.
    cured_by: Resolution,
}

impl Ladder {
    pub fn new(escalation: Escalation, retries: u8) -> Self {
        Self {
            pending: None,
            is_green: None,
            attempts: 0,
            reruns: 0,
            retries,
            tried: Tried::default(),
            first_failure: None,
            has_passed: false,
            remembered: escalation,
            escalation,
            cured_by: Resolution::Direct,
        }
    }

    pub fn escalation(&self) -> Escalation {
        self.escalation
    }

    pub fn is_settled(&self) -> bool {
        self.is_green.is_some()
    }

    pub fn is_green(&self) -> bool {
        self.is_green == Some(true)
    }

    /// Whether it was green in its first attempt, under the lease that it would have by itself.
    pub fn was_green_at_once(&self) -> bool {
        self.is_green() && self.attempts == 1 && self.escalation == Escalation::Own
    }

    /// Whether an earlier test was shown to break its context.
    pub fn was_poisoned(&self) -> bool {
        matches!(self.cured_by, Resolution::Poisoned(_))
    }

    pub fn is_pending(&self) -> bool {
        self.pending.is_some()
    }

    /// Whether it has a failure that would be lost if it never ran again.
    pub fn holds_failure(&self) -> bool {
        self.is_pending() && self.first_failure.is_some()
    }

    /// Whether its order is to be checked, with nothing to show that this will help.
    pub fn is_speculating(&self) -> bool {
        matches!(self.pending.as_deref(), Some(Pending::Order(check)) if check.is_speculative())
    }

    /// Whether a timeout is to be checked, with nothing to show that this will help.
    pub fn awaits_timeout(&self) -> bool {
        let timed_out =
            |it: &Pending| it.first().ending.signs.timed_out && !matches!(it, Pending::Declared(_));
        !self.has_passed && self.pending.as_deref().is_some_and(timed_out)
    }

    /// Forgets all that a withdrawn device may have swayed. `spoilt` was an attempt on it, and
    /// `failure` is the test's first, if that came on another device.
    pub fn restart(&mut self, spoilt: Ended, failure: Option<Ended>) -> Next {
        *self = Self::new(self.remembered, self.retries);
        self.first_failure = failure.clone().map(Box::new);
        if let Some(failure) = failure {
            return self.wait_for(Pending::Anew(failure));
        }
        self.cured_by = Resolution::BadDevice(spoilt.attempt);
        let retry = Retry::new(Reason::OtherDevice, spoilt.shape, false);
        self.wait_for(Pending::Retry(spoilt, retry))
    }

    /// For one that came in a check of its devices, and that no later pass may hide.
    pub fn note_failure(&mut self, failure: Option<Ended>) {
        self.first_failure = self.first_failure.take().or(failure.map(Box::new));
    }

    /// A spoilt attempt must not stand just because the lease for the next one cannot be had. Gives
    /// that attempt on `shape` instead, unless it was there already.
    pub fn move_restart(&mut self, shape: ShapeId) -> Option<Next> {
        let is_restart = matches!(self.cured_by, Resolution::BadDevice(_)) && self.attempts == 0;
        let Some(Pending::Retry(_, retry)) = self.pending.as_deref_mut() else {
            return None;
        };
        (is_restart && std::mem::replace(&mut retry.shape, shape) != shape)
            .then(|| Next::Retry(retry.clone()))
    }

    /// Whether a skip or `pytest.exit` under this shape would be put down to its size.
    fn would_widen(&self, shape: ShapeId, rules: &mut Rules) -> bool {
        rules.traits.guessed
            && rules.recheck != Recheck::None
            && !self.tried.more_devices
            && rules.shapes.widened(shape).is_some()
    }

    pub fn climb(&mut self, ended: Ended, rules: &mut Rules) -> Next {
        let (pending, Ending { outcome, signs, .. }) = (self.pending.take(), ended.ending);
        if signs.host_memory && !self.tried.alone {
            return self.run_alone(ended, pending);
        }
        if signs.crashed && self.reruns < rules.traits.reruns && self.attempts == 0 {
            self.reruns += 1;
            let retry = Retry::new(Reason::Rerun, ended.shape, false);
            return self.wait_for(Pending::Retry(ended, retry));
        }
        self.attempts += u8::from(!matches!(pending.as_deref(), Some(Pending::Declared(_))));
        // A failure after a cure from outside the test is the test's own, and must be explained anew.
        let is_cured = matches!(
            self.cured_by,
            Resolution::BadDevice(_) | Resolution::NeedsHostMemory(_)
        );
        if ended.is_failure() && is_cured {
            (self.cured_by, self.first_failure) = (Resolution::Direct, None);
        }
        if ended.is_failure() && self.first_failure.is_none() {
            self.first_failure = Some(Box::new(ended.clone()));
        }
        let next = match pending.map(|pending| *pending) {
            _ if outcome == Outcome::Forbidden => self.settle(ended, Resolution::Direct),
            None | Some(Pending::Retry(..)) => self.judge_alone(ended, rules),
            Some(Pending::Anew(first)) => self.judge_alone(first, rules),
            Some(check) if outcome == Outcome::NotStarted => {
                self.settle(check.first().clone(), Resolution::Unconfirmed)
            }
            Some(check) => self.continue_check(check, ended, rules),
        };
        match next {
            _ if usize::from(self.attempts) >= MOST_ATTEMPTS => {
                self.give_up(Resolution::Unconfirmed).unwrap_or(next)
            }
            Next::Verdict(ended, found) if self.may_retry(&ended) => self.retry(ended, Some(found)),
            next => next,
        }
    }

    fn may_retry(&self, ended: &Ended) -> bool {
        ended.is_failure() && self.retries > 0 && !self.tried.declared
    }

    fn retry(&mut self, failure: Ended, found: Option<Resolution>) -> Next {
        (self.tried.declared, self.is_green) = (true, None);
        self.first_failure
            .get_or_insert_with(|| failure.clone().into());
        self.wait_for(Pending::Declared(DeclaredRetries::new(
            failure,
            self.retries,
            found,
        )))
    }

    /// Lets the attempt that awaits a retry stand.
    pub fn give_up(&mut self, resolution: Resolution) -> Option<Next> {
        let first = self.pending.take()?.first().clone();
        Some(self.settle(first, resolution))
    }

    /// For a test that was green, and has now failed in a truer run.
    pub fn overrule(&mut self) {
        self.is_green = Some(false);
    }

    /// Settles it with no verdict, unless it has one.
    pub fn cancel(&mut self) {
        self.pending = None;
        self.is_green.get_or_insert(false);
    }

    fn judge_alone(&mut self, ended: Ended, rules: &mut Rules) -> Next {
        let ended = match &self.first_failure {
            Some(first) => ended.following(first),
            None => ended,
        };
        let (Ending { outcome, signs, .. }, on) = (ended.ending, ended.shape);
        // What the collector has seen skipped with the whole pool in view must not end as a pass.
        let is_final = match rules.traits.skips_on_pool {
            true => Outcome::Skipped,
            false => Outcome::Passed,
        };
        if outcome == is_final || signs.host_memory || (signs.timed_out && !rules.checks_timeouts) {
            return self.settle_cured(ended);
        }
        let may_blame_others = !ended.is_fresh() && !self.tried.order;
        if signs.poisoned && may_blame_others {
            return self.check_order(ended, Suspicion::Poisoned, on);
        }
        let shape = rules.shapes.shape(on);
        let is_share = shape.is_share();
        let had_all_the_memory = shape.width() == 0 || (!is_share && ended.is_fresh());
        if signs.memory && !had_all_the_memory && !self.tried.fresh_and_whole {
            // A skip leaves nothing behind, so skips can share a worker at first.
            let shares_worker =
                outcome == Outcome::Skipped && is_share && !self.tried.whole_devices;
            return self.give_more_memory(ended, !shares_worker, rules);
        }
        if signs.refused_fork && ended.is_failure() && may_blame_others {
            return self.check_order(ended, Suspicion::RefusedFork, on);
        }
        if signs.crowded && is_share && !self.tried.whole_devices && !signs.names_devices {
            if outcome == Outcome::Skipped {
                return self.give_more_memory(ended, false, rules);
            } else if ended.is_failure() {
                self.tried.whole_devices = true;
                return self.wait_for(Pending::Crowding(CrowdingCheck::new(ended, rules.shapes)));
            }
        }
        // Ahead of the checks that nothing speaks for, which would use up a flaky test's failures.
        if self.may_retry(&ended) && !signs.names_devices {
            return self.retry(ended, None);
        }
        let checks_devices = rules.traits.guessed && rules.recheck == Recheck::All;
        // A test that has not run at all goes wide whatever it declared.
        let has_not_run = matches!(outcome, Outcome::Absent | Outcome::NotStarted);
        match rules.shapes.widened(on) {
            Some(wide) if ended.is_failure() && checks_devices && !self.tried.whole_pool => {
                let fresh = self.tried.order || self.tried.fresh_and_whole;
                self.tried.whole_pool = true;
                self.wait_for(Pending::Devices(DeviceCheck::new(
                    ended,
                    wide,
                    fresh,
                    rules.shapes,
                )))
            }
            _ if ended.is_failure() && !ended.in_plain_order => {
                self.suspect_order(ended, on, rules)
            }
            _ if ended.is_failure() => self.settle_cured(ended),
            Some(wide)
                if (has_not_run && !self.tried.more_devices) || self.would_widen(on, rules) =>
            {
                self.give_more_devices(ended, wide)
            }
            _ => self.settle_cured(ended),
        }
    }

    /// The attempt has shown nothing, so a check that it was part of asks for it again.
    fn run_alone(&mut self, ended: Ended, pending: Option<Box<Pending>>) -> Next {
        self.tried.alone = true;
        if let Some(check) = pending.filter(|_| self.first_failure.is_some()) {
            return self.wait_for(*check);
        }
        self.first_failure = Some(Box::new(ended.clone()));
        self.credit(Resolution::NeedsHostMemory(ended.attempt));
        let retry = Retry::new(Reason::Alone, ended.shape, true);
        self.wait_for(Pending::Retry(ended, retry))
    }

    fn give_more_devices(&mut self, ended: Ended, wide: ShapeId) -> Next {
        self.tried.more_devices = true;
        self.escalation = self.escalation.with_every_device();
        if self.cured_by == Resolution::Direct {
            self.cured_by = Resolution::Widened;
        }
        let fresh = self.tried.order || self.tried.fresh_and_whole;
        self.wait_for(Pending::Retry(
            ended,
            Retry::new(Reason::MoreDevices, wide, fresh),
        ))
    }

    fn give_more_memory(&mut self, ended: Ended, fresh: bool, rules: &mut Rules) -> Next {
        (self.tried.whole_devices, self.tried.fresh_and_whole) = (true, fresh);
        self.credit(Resolution::NeedsMemory(ended.attempt));
        let whole = rules.shapes.whole(ended.shape);
        self.wait_for(Pending::Retry(
            ended,
            Retry::new(Reason::MoreMemory, whole, fresh),
        ))
    }

    /// An error in a shared teardown may be another test's, and would be lost with this attempt.
    fn suspect_order(&mut self, first: Ended, shape: ShapeId, rules: &Rules) -> Next {
        let is_own = first.ending.signature.shared_teardown.is_none();
        let is_wanted = rules.checks_order && rules.recheck == Recheck::All;
        let has_to_learn = !first.in_plain_order || (self.has_passed && !first.is_fresh());
        // It has hung in a second worker already, and a third costs as much again.
        let hangs_anywhere =
            first.ending.signs.timed_out && self.tried.whole_pool && !self.has_passed;
        match is_own && is_wanted && has_to_learn && !self.tried.order && !hangs_anywhere {
            true => self.check_order(first, Suspicion::Unsigned, shape),
            false => self.settle_cured(first),
        }
    }

    fn check_order(&mut self, first: Ended, suspicion: Suspicion, shape: ShapeId) -> Next {
        self.tried.order = true;
        self.wait_for(Pending::Order(OrderCheck::new(first, suspicion, shape)))
    }

    fn continue_check(&mut self, mut check: Pending, ended: Ended, rules: &mut Rules) -> Next {
        self.has_passed |= ended.is_green() && !matches!(check, Pending::Declared(_));
        let finding = match &mut check {
            Pending::Retry(..) | Pending::Anew(_) => Finding::OtherCause(ended),
            Pending::Crowding(check) => check.see(ended),
            Pending::Declared(retries) => retries.see(ended),
            Pending::Devices(check) => check.see(ended, rules.shapes),
            Pending::Order(check) => check.see(ended),
        };
        match finding {
            Finding::Open => self.wait_for(check),
            // An earlier test that broke the context still fails the run.
            Finding::Stands(ended, Resolution::PassedOnRetry(_)) if self.was_poisoned() => {
                self.settle_cured(ended)
            }
            Finding::Stands(ended, resolution) => self.settle(ended, resolution),
            Finding::OtherCause(ended) => self.judge_alone(ended, rules),
            Finding::SetAside(cure, resolution) => {
                self.credit(resolution);
                self.has_passed = false;
                match resolution {
                    Resolution::NeedsDevices(_) => self.settle_cured(cure),
                    // A skip may still be for want of devices.
                    _ => self.judge_alone(cure, rules),
                }
            }
            // Shares let several such checks run side by side, where the tests ahead can do with them.
            Finding::NotDevices(ended, shape) => {
                let shape = if rules.follows_whole {
                    ended.shape
                } else {
                    shape
                };
                self.suspect_order(ended, shape, rules)
            }
        }
    }

    /// Notes a cause that was set aside. The one that the user most needs to know of is kept.
    fn credit(&mut self, cause: Resolution) {
        self.escalation = match cause {
            Resolution::NeedsDevices(_) => Escalation::Pool,
            Resolution::NeedsMemory(_) => self.escalation.with_whole_devices(),
            _ => self.escalation,
        };
        self.cured_by = match (self.cured_by, cause) {
            (kept @ Resolution::Poisoned(_), _) => kept,
            (kept, Resolution::NeedsMemory(_)) if kept.set_aside().is_some() => kept,
            _ => cause,
        };
    }

    fn wait_for(&mut self, pending: Pending) -> Next {
        Next::Retry(Retry {
            alone: self.tried.alone,
            ..self.pending.insert(Box::new(pending)).retry()
        })
    }

    /// Makes an attempt the verdict, with whatever it owes to earlier ones.
    fn settle_cured(&mut self, ended: Ended) -> Next {
        let resolution = match (self.cured_by, ended.ending.outcome) {
            (Resolution::Poisoned(_), _) | (_, Outcome::Passed) => self.cured_by,
            (Resolution::BadDevice(_), Outcome::Skipped) => self.cured_by,
            (_, Outcome::Skipped) if self.first_failure.is_some() => self.cured_by,
            _ => Resolution::Direct,
        };
        self.settle(ended, resolution)
    }

    fn settle(&mut self, ended: Ended, resolution: Resolution) -> Next {
        let is_unearned = ended.is_green() && resolution.set_aside().is_none();
        if let Some(failure) = self.first_failure.take().filter(|_| is_unearned) {
            return self.settle(*failure, Resolution::Flaky);
        }
        (self.pending, self.is_green) = (None, Some(ended.is_green()));
        // Which attempt meets the error of a shared teardown is chance.
        let is_flaky = self.has_passed && ended.is_failure() && !ended.ending.signature.in_teardown;
        match resolution {
            Resolution::Direct if is_flaky => Next::Verdict(ended, Resolution::Flaky),
            _ => Next::Verdict(ended, resolution),
        }
    }
}
