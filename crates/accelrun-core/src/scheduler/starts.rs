//! Which worker to start next. A start costs seconds, so each one must pay for itself.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};

use super::lane::{Asking, Batch};
use super::{COLLECTOR, Command, LaneId, Phase, Scheduler, Start, State, Worker, WorkerId};
use crate::allocation::allocator::{Ask, Claim};

/// Without history, this many attempts must end before their pace is trusted.
const ENOUGH_TO_JUDGE: usize = 20;
/// A decision to wait is looked at again after one start's time, and no sooner than this.
const SHORTEST_WAIT: f64 = 0.05;

impl Scheduler {
    pub(super) fn start_collector(&mut self) {
        let unmarked = self.shapes.unmarked();
        let everything = self.shapes.widened(unmarked).unwrap_or(unmarked);
        if self.shapes.pool().has_exclusive() {
            // Importing a test module may open a device, and these admit one process.
            let whole = self.shapes.whole(everything);
            self.expected = Some((self.lane(whole, false), 1));
        } else {
            let lane = self.lane(everything, false);
            self.start(lane, None);
        }
    }

    /// Starts up to `workers` for unmarked tests while the collector is still at work.
    pub fn expect_unmarked(&mut self, workers: usize) {
        if self.phase == Phase::Collecting && !self.shapes.pool().has_exclusive() {
            let unmarked = self.shapes.unmarked();
            self.expected = Some((self.lane(unmarked, false), workers));
            self.review = true;
        }
    }

    /// Asks for [`Start::families`] to be filled in from now on, where that costs no further starts.
    pub fn name_families(&mut self) {
        self.names_families = true;
    }

    fn seal(&mut self, id: LaneId) -> Option<BTreeSet<usize>> {
        let settled =
            !self.lanes.iter().any(|lane| lane.firsts > 0) && !self.runs_a_first_attempt();
        let lane = &mut self.lanes[id.0];
        lane.sealed |=
            self.names_families && self.phase == Phase::Running && (lane.firsts > 0 || settled);
        lane.sealed.then(|| lane.families.clone())
    }

    /// With the suite known, gives work to the workers that were started for it, or ends them.
    pub(super) fn assign_early_workers(&mut self) {
        let booked = self
            .workers
            .iter()
            .filter(|(_, worker)| worker.claims.is_some());
        let booked = booked.filter(|(_, worker)| !matches!(worker.state, State::Leaving));
        for id in booked.map(|(&id, _)| id).collect::<Vec<_>>() {
            if !self.commit(id) {
                self.dismiss(id);
            }
        }
    }

    /// Asks for one lease, if one is called for; the answer brings the next review.
    pub(super) fn review_starts(&mut self) {
        self.deadline = None;
        let mut lanes: Vec<LaneId> = (0..self.lanes.len()).map(LaneId).collect();
        lanes.sort_by_key(|&lane| self.priority(lane));
        for lane in lanes {
            let adopt = self.adoptable(lane);
            let ask = self.wanted_lease(lane, adopt.is_some());
            let asking = &mut self.lanes[lane.0].asking;
            match (ask, *asking) {
                (None, Asking::No) | (Some(_), Asking::Refused) => {}
                (None, _) => {
                    *asking = Asking::No;
                    self.commands.push_back(Command::Withdraw(lane));
                }
                (Some(ask), _) => {
                    self.asked = Some((lane, adopt));
                    let is_guess = self.is_collecting() && !self.workers.is_empty();
                    let queue =
                        !is_guess && self.serving(lane).all(|worker| worker.claims.is_none());
                    self.commands.push_back(Command::Lease {
                        lane,
                        ask,
                        adopt,
                        queue,
                    });
                    return;
                }
            }
        }
        self.review = false;
        for id in self.workers.keys().copied().collect::<Vec<_>>() {
            let worker = &self.workers[&id];
            match (self.phase, worker.state) {
                (Phase::Stopping, _) => self.dismiss(id),
                (Phase::Running, _) if worker.claims.is_none() => self.dismiss(id),
                (Phase::Running, State::Idle) => self.feed(id),
                _ => {}
            }
        }
    }

    /// Wide and large work first: it is the hardest to fit in later.
    fn priority(&self, id: LaneId) -> impl Ord + use<> {
        let lane = &self.lanes[id.0];
        let shape = self.shapes.shape(lane.shape);
        let size = (
            shape.width() > 0,
            shape.amount,
            shape.width(),
            Reverse(shape.eligible.len()),
        );
        (!self.has_urgent(id), lane.firsts == 0, Reverse(size), id)
    }

    /// The collector is a warm worker that sees every device. It can stay for a lane like that.
    fn adoptable(&self, lane: LaneId) -> Option<WorkerId> {
        let collector = self.workers.get(&COLLECTOR)?;
        let free = collector.claims.is_none() && matches!(collector.state, State::Idle);
        (free && collector.lane == lane && self.phase == Phase::Running).then_some(COLLECTOR)
    }

    fn wanted_lease(&mut self, lane: LaneId, adopting: bool) -> Option<Ask> {
        let wanted = match self.phase {
            Phase::Collecting => self
                .expected
                .is_some_and(|(expected, n)| expected == lane && self.serving(lane).count() < n),
            Phase::Running if !self.undecided.is_empty() => self.has_urgent(lane),
            Phase::Running => self.lanes[lane.0].units > 0,
            Phase::Stopping => false,
        };
        if !wanted || !(adopting || self.workers.len() < self.limits.workers) {
            return None;
        }
        let mut ask = self.shapes.ask(self.lanes[lane.0].shape).clone();
        if let Some(most) = self.limits.per_device {
            ask.candidates
                .retain(|candidate| self.load.of(&candidate.claim.device).holders < most);
        }
        ask.allocate(&self.load)?;
        if self.phase == Phase::Running
            && self.undecided.is_empty()
            && !adopting
            && !self.pays(lane)
        {
            self.deadline = Some(self.now + self.start_seconds.max(SHORTEST_WAIT));
            return None;
        }
        Some(ask)
    }

    fn serving(&self, lane: LaneId) -> impl Iterator<Item = &Worker> {
        let workers = self
            .workers
            .values()
            .filter(move |worker| worker.lane == lane);
        workers.filter(|worker| match worker.state {
            State::Running { told_last, .. } => !told_last,
            State::Starting | State::Idle => true,
            State::Leaving => false,
        })
    }

    fn pays(&self, id: LaneId) -> bool {
        let lane = &self.lanes[id.0];
        if lane.firsts == 0 && self.more_retries_may_come() {
            return false;
        }
        let serving = self.serving(id).count();
        let judged = self.informed || lane.pace.attempts >= ENOUGH_TO_JUDGE;
        if serving == 0 || lane.fresh || self.limits.exact || !judged {
            return true;
        }
        // It pays if the others would still have tests to begin when it is ready.
        let pace = match lane.pace.attempts {
            0..ENOUGH_TO_JUDGE => 1.0,
            _ => lane.pace.real / lane.pace.estimated,
        };
        let ready = self.now + self.start_seconds;
        let spare = |worker: &Worker| {
            let committed: f64 = worker
                .steps
                .iter()
                .map(|step| self.estimates[step.test])
                .sum();
            let free = match worker.state {
                State::Starting => self.now.max(worker.started + self.start_seconds),
                // A test that is overdue may take as long again.
                State::Running { step, since, .. } => {
                    (since + pace * self.estimates[step.test]).max(2.0 * self.now - since)
                }
                State::Idle | State::Leaving => self.now,
            };
            (ready - free - pace * committed).max(0.0)
        };
        pace * lane.seconds > self.serving(id).map(spare).sum()
    }

    /// Second attempts are gathered into one round, and not served one by one as they turn up.
    /// The round does not wait for a long last test.
    fn more_retries_may_come(&self) -> bool {
        let recent = self.now - self.firsts_begun < self.start_seconds;
        self.lanes.iter().any(|lane| lane.firsts > 0) || (recent && self.runs_a_first_attempt())
    }

    fn runs_a_first_attempt(&self) -> bool {
        let first = |state| matches!(state, State::Running { step, .. } if self.attempts.is_first(step.test));
        self.workers.values().any(|worker| first(worker.state))
    }

    /// How many workers of a lane could run at once on an empty pool.
    pub(super) fn room_for(&self, lane: LaneId) -> usize {
        let ask = self.shapes.ask(self.lanes[lane.0].shape);
        let width: usize = ask.groups.iter().sum();
        let most = self.limits.per_device.unwrap_or(self.limits.workers);
        let places = ask
            .candidates
            .iter()
            .map(|c| c.claim.mib.map_or(1, |mib| c.capacity / mib.max(1)) as usize);
        let places: usize = places.map(|places| places.min(most)).sum();
        places
            .checked_div(width)
            .unwrap_or(usize::MAX)
            .clamp(1, self.limits.workers)
    }

    pub(super) fn granted(&mut self, claims: Vec<Claim>) {
        let Some((lane, adopt)) = self.asked.take() else {
            return;
        };
        self.lanes[lane.0].asking = Asking::No;
        self.load.add(&claims);
        let id = match adopt.and_then(|id| self.workers.get_mut(&id)) {
            Some(collector) => {
                collector.claims = Some(claims);
                COLLECTOR
            }
            None => self.start(lane, Some(claims)),
        };
        // A worker has its first test from the start, so that none is started in vain.
        if self.phase == Phase::Running && !self.commit(id) {
            self.dismiss(id);
        }
    }

    pub(super) fn refused(&mut self) {
        let Some((lane, adopt)) = self.asked.take() else {
            return;
        };
        self.lanes[lane.0].asking = Asking::Refused;
        if let Some(collector) = adopt {
            self.lanes[lane.0].asking = Asking::MayRetry;
            self.dismiss(collector);
        }
    }

    fn start(&mut self, lane: LaneId, claims: Option<Vec<Claim>>) -> WorkerId {
        let id = WorkerId(self.workers_started);
        self.workers_started += 1;
        let taken: BTreeSet<usize> = self.workers.values().map(|worker| worker.slot).collect();
        let slot = (0..taken.len())
            .find(|slot| !taken.contains(slot))
            .unwrap_or(taken.len());
        let (shape, booked) = (self.lanes[lane.0].shape, claims.is_some());
        let (peers, families) = (self.room_for(lane), self.seal(lane));
        self.commands.push_back(Command::Start(Start {
            worker: id,
            slot,
            shape,
            booked,
            peers,
            families,
        }));
        let worker = Worker {
            slot,
            lane,
            claims,
            state: State::Starting,
            started: self.now,
            working_since: None,
            steps: VecDeque::new(),
            batch: Batch::default(),
            in_the_way: false,
            recent: VecDeque::new(),
        };
        self.workers.insert(id, worker);
        id
    }
}
