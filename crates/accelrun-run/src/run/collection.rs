//! A run's first part: from the collector's start until its list is queued.

use std::time::Instant;

use accelrun_core::scheduling::history::Entries;
use accelrun_core::scheduling::{EarlyStart, Event, WorkerId};
use accelrun_sys::Error;

use super::ranks;
use super::state::Run;
use crate::context::Context;
use crate::driver::Question;
use crate::protocol::controller::RunOptions;
use crate::protocol::worker::{Listing, Snapshot};
use crate::reporter::RunEvent;
use crate::suite;

#[derive(Default)]
pub struct Collection {
    pub history: Entries,
    /// The collector and its list, from which the suite is planned once the collector is ready.
    pub listing: Option<(WorkerId, Listing)>,
    /// Since when the planning has waited for the driver to find the devices' capabilities.
    probing_since: Option<Instant>,
    /// Workers that would gain from the collector's snapshot, and so wait for it.
    held: Option<EarlyStart>,
}

impl Collection {
    pub fn expect(&mut self, run: &mut Run, early: Option<EarlyStart>) {
        let collector = run
            .workers
            .iter()
            .find(|&(id, _)| run.scheduler.was_collector(id));
        let must_wait = collector.is_some_and(|(id, _)| run.workers.forks.is_pending(id));
        match early.filter(|_| !run.options.launch.selective && run.context.ranks.gang().is_none())
        {
            Some(early) if must_wait => self.held = Some(early),
            Some(early) => run.schedule(Event::ExpectUnmarked(early)),
            None => {}
        }
    }

    pub fn settled(
        &mut self,
        run: &mut Run,
        id: WorkerId,
        snapshot: Option<Snapshot>,
        is_ready: bool,
    ) {
        let age = snapshot.as_ref().map(|it| it.age);
        run.workers.settled(id, snapshot);
        if run.scheduler.was_collector(id) {
            if let Some(age) = age {
                run.schedule(Event::Snapshot {
                    age,
                    is_complete: is_ready,
                });
            }
            let held = self.held.take();
            self.expect(run, held.filter(|_| !is_ready));
        }
    }

    fn plan(&mut self, run: &mut Run) {
        if let Some((collector, listing)) = self.listing.take() {
            (self.queue_suite(run, collector, listing)).unwrap_or_else(|error| run.fail(&error));
        }
    }

    fn queue_suite(
        &mut self,
        run: &mut Run,
        collector: WorkerId,
        mut listing: Listing,
    ) -> Result<(), Error> {
        if run.scheduler.may_collect_again() && run.judge.lacked_memory(&listing, &run.context) {
            run.schedule(Event::CollectAgain);
            return Ok(());
        }
        if let Some(taken) = take_shard(&mut listing, run.options, &run.context)? {
            run.emit(taken);
        }
        run.workers.starter.learn_from(&listing);
        let resumption = run.reporters.resume(&listing, &run.context)?;
        let history = std::mem::take(&mut self.history);
        let collected = run.judge.plan(
            (collector, listing),
            (&history, resumption),
            run.options,
            &run.context,
        )?;
        drop(history);
        run.emit_judged();
        if collected.failures > 0 && !run.options.keep_going_after_collection_errors {
            run.schedule(Event::Stop);
        }
        ranks::check_collected(run, collector);
        run.schedule(Event::Collected(Box::new(collected)));
        if !run.scheduler.was_stopped() {
            let unmet = 0..run.judge.suite().unmet.len();
            unmet.for_each(|index| run.emit(RunEvent::TestUnmet(index)));
        }
        Ok(())
    }

    /// The suite is planned once its collector is ready, and the devices' capabilities are known.
    pub fn worker_ready(&mut self, run: &mut Run, id: WorkerId) {
        if !run.scheduler.is_collecting() {
            ranks::check_collected(run, id);
        }
        if let Some((_, listing)) = self.listing.as_ref().filter(|it| it.0 == id) {
            match suite::needs_capabilities(listing, &run.context) {
                true => self.probing_since = Some(Instant::now()),
                false => self.plan(run),
            }
        }
    }

    /// Plans the suite if the driver has answered by now, and returns whether it did.
    pub fn plan_if_probed(&mut self, run: &mut Run) -> bool {
        let driver = &mut run.host.driver;
        let is_probed = |since: &mut Instant| driver.has_answered(Question::Capabilities, *since);
        let is_due = self.probing_since.take_if(is_probed).is_some();
        if is_due {
            self.plan(run);
        }
        is_due
    }
}

/// In a shard, leaves only the shard's own tests in the list.
fn take_shard(
    listing: &mut Listing,
    options: &RunOptions,
    context: &Context,
) -> Result<Option<RunEvent>, Error> {
    let Some(request) = &options.shard else {
        return Ok(None);
    };
    let tests = listing.tests.iter().map(|test| {
        (
            test.id.as_str(),
            test.group,
            listing.fixtures.set(test.fixtures),
        )
    });
    let (own, part) = request.take(
        tests,
        &listing.fixtures.keys,
        context.pool().vendor,
        context.env(),
    )?;
    listing.keep(&own);
    Ok(Some(RunEvent::ShardTaken { own, part }))
}
