//! The recheck: the one experiment by which a failure with no known sign can be set aside. In turn,
//! the test must pass as plain pytest would run it (the *reference*), and fail again as it ran here
//! (the *replay*).

use super::attempt::{Attempt, Retry};
use super::conditions::Condition;
use super::verdict::{Cause, Reason, Resolution};
use crate::scheduling::ids::TestId;
use crate::scheduling::plan::Plan;
use crate::scheduling::shapes::Shapes;

/// The number of references and replays. A test that tosses a coin gets through them once in 128
/// times.
const ALTERNATIONS: usize = 7;

pub enum Progress {
    Open,
    Stands(Resolution),
    SetAside,
}

#[derive(Debug)]
pub struct Recheck {
    pub failure: Attempt,
    pub had_fewer_devices: bool,
    /// The reference with all the earlier tests of the file.
    whole: Condition,
    reference: Condition,
    replay: Condition,
    /// Whether the test passes with no test ahead of it. `None` while that attempt is still to
    /// come.
    passes_by_itself: Option<bool>,
    /// How many of the alternations have been made.
    done: usize,
}

impl Recheck {
    /// Plans a recheck, or returns `None` if the failure's conditions cannot be recreated.
    /// `earlier` are the tests of the same file and group that plain pytest runs before the failed
    /// one.
    pub fn new(
        failure: Attempt,
        earlier: Vec<TestId>,
        may_widen: bool,
        plan: &Plan,
        shapes: &mut Shapes,
    ) -> Option<Self> {
        let (test, devices) = (failure.test, &failure.devices);
        let replay = Condition::replay(&failure, shapes)?;
        let narrow = Condition::of(test, earlier.iter().copied(), replay.shape, plan, shapes);
        // The first device stays, so that one which computes wrongly cannot pass for another cause.
        let wider = (shapes.more_devices(failure.shape, devices.len()))
            .filter(|_| may_widen && narrow.has_a_guess(test, plan))
            .map(|it| shapes.starting_at(it, devices.first().copied()));
        let whole = wider.map_or(narrow, |it| Condition::of(test, earlier, it, plan, shapes));
        let is_worth_it = failure.order.has_its_file || wider.is_some();
        Some(Self {
            had_fewer_devices: wider.is_some(),
            reference: whole.shortened(plan),
            passes_by_itself: (!is_worth_it || whole.ahead.is_empty())
                .then_some(whole.ahead.is_empty()),
            whole,
            replay,
            failure,
            done: 0,
        })
    }

    /// Whether the two conditions are the same, so that nothing could be learnt.
    pub fn is_pointless(&self) -> bool {
        !self.had_fewer_devices && self.last_reference().ahead == self.replay.ahead
    }

    /// The next attempt, and the tests that run ahead of it.
    pub fn next(&self) -> (Retry, Vec<TestId>) {
        let (reason, Condition { shape, ahead }) = match self.done {
            _ if self.passes_by_itself.is_none() => {
                let (shape, ahead) = (self.whole.shape, Vec::new());
                (Reason::ByItself, Condition { shape, ahead })
            }
            done if done == ALTERNATIONS - 1 => (Reason::Reference, self.last_reference()),
            done if done.is_multiple_of(2) => (Reason::Reference, self.reference.clone()),
            _ => (Reason::Replay, self.replay.clone()),
        };
        (Retry::fresh(reason, shape), ahead)
    }

    /// Whether the next attempt is a reference with all the earlier tests of the file.
    pub fn runs_whole_file(&self) -> bool {
        self.is_at_reference() && self.reference == self.whole
    }

    /// Extends a short reference to the whole file, if the `failed` test ran ahead in it. Returns
    /// true if the reference is to start again.
    pub fn lengthen(&mut self, failed: TestId) -> bool {
        let is_in_it = self.is_at_reference() && self.reference.ahead.contains(&failed);
        let is_short = is_in_it && self.reference != self.whole;
        if is_short {
            self.reference = self.whole.clone();
        }
        is_short
    }

    pub fn record(&mut self, attempt: &Attempt) -> Progress {
        let (is_reference, repeats) = (self.is_at_reference(), attempt.repeats(&self.failure));
        if self.passes_by_itself.is_none() {
            self.passes_by_itself = Some(attempt.is_green());
            return match repeats && self.failure.order.has_its_file {
                true => Progress::Stands(Resolution::Direct),
                false => Progress::Open,
            };
        }
        let is_last = self.done == ALTERNATIONS - 1;
        self.done += 1;
        match (is_reference && attempt.is_green()) || (!is_reference && repeats) {
            true if is_last => Progress::SetAside,
            true => Progress::Open,
            false if is_last && repeats && self.last_reference() != self.reference => {
                Progress::Stands(Resolution::AfterOtherFiles)
            }
            // A pass by itself says nothing against a failure after the tests of its file.
            false if self.done > 1 => Progress::Stands(Resolution::Flaky(self.failure.id)),
            false => Progress::Stands(Resolution::Direct),
        }
    }

    /// Which difference between the two conditions has made the test fail.
    pub fn cause(&self) -> Cause {
        let (order, needs_no_other) = (self.failure.order, self.passes_by_itself == Some(true));
        match self.had_fewer_devices {
            _ if !order.has_its_file && !needs_no_other => Cause::SplitFile,
            true => Cause::FewerDevices,
            false => Cause::EarlierTests,
        }
    }

    fn is_at_reference(&self) -> bool {
        self.passes_by_itself.is_some() && self.done.is_multiple_of(2)
    }

    /// The reference, with the worker's tests that plain pytest also runs earlier. One of those may
    /// make the test fail there too.
    fn last_reference(&self) -> Condition {
        let before = self.failure.before.iter().copied();
        (self.reference).with(before.filter(|&it| it < self.failure.test))
    }
}
