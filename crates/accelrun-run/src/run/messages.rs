//! Handles what a worker sends: its messages, and its output.

use accelrun_core::scheduling::fixtures::FixtureTime;
use accelrun_core::scheduling::{Activity, EarlyStart, Event, WorkerId};

use super::awaited::Awaited;
use super::collection::Collection;
use super::leases::Leases;
use super::state::Run;
use super::{checks, endings, fallback, forking};
use crate::protocol::worker::{FromWorker, ToWorker};
use crate::reporter::RunEvent;

pub fn handle(
    run: &mut Run,
    leases: &mut Leases,
    collection: &mut Collection,
    awaited: &mut Awaited,
    id: WorkerId,
    message: FromWorker,
) {
    if matches!(message, FromWorker::Ready { .. } | FromWorker::Finished(_)) {
        read_output(run, id);
    }
    let Some(worker) = run.workers.get(id) else {
        return;
    };
    match message {
        FromWorker::Infer(question) => {
            let (rank, keywords) = (worker.link.speaker(), run.context.infer(&question));
            (worker.link).send_to(rank.unwrap_or(0), &ToWorker::Inferred { keywords });
        }
        FromWorker::Collecting { many_unmarked } => {
            let early = EarlyStart::during_collection(many_unmarked);
            collection.expect(run, Some(early));
        }
        FromWorker::Collected(listing) => collection.listing = Some((id, listing)),
        FromWorker::Loaded {} => worker.observed.is_in_head_start = false,
        FromWorker::Settled { snapshot, is_ready } => {
            collection.settled(run, id, snapshot, is_ready)
        }
        FromWorker::Forked { keeper } => worker.process.set_root_pid(keeper),
        FromWorker::Unforkable { unknown } => forking::unforkable(run, &unknown),
        FromWorker::DevicesSeen(seen) => {
            let event = fallback::of(&seen, worker, &run.context);
            // An agent checks its own forks.
            let rank = worker.link.speaker().unwrap_or(0);
            let is_own = worker.own_ranks.numbers.contains(&rank);
            if let Some(event) = event {
                run.emit(event);
            }
            if is_own {
                forking::check_fork(run, id, &seen)
            }
        }
        FromWorker::Ready { pid, missed, .. } => {
            worker.note_ready(pid);
            run.judge.ready(worker);
            run.workers.ready(id);
            let method = run.options.launch.method;
            if let Some(notice) = missed.and_then(|it| forking::missed_imports(&it, method)) {
                forking::announce(run, notice);
            }
            run.emit(RunEvent::WorkerReady(id));
            run.schedule(Event::Ready(id));
            checks::memory(run);
            collection.worker_ready(run, id);
        }
        FromWorker::Fixture {
            key,
            phase,
            seconds,
            has_teardown,
        } => {
            let fixture = run.judge.suite().fixture(&key);
            let time = FixtureTime {
                fixture,
                phase,
                seconds,
            };
            run.schedule(Event::Fixture(id, time));
            run.emit(RunEvent::Fixture {
                worker: id,
                key,
                time,
                has_teardown,
            });
        }
        FromWorker::Imported { files } => run.emit(RunEvent::Imported(files)),
        FromWorker::Next {} => {
            checks::waiters(run, leases);
            run.schedule(Event::AsksNext(id));
        }
        FromWorker::Finished(finished) => {
            awaited.add_attempt(id, worker, finished, &run.host.driver);
            run.schedule(Event::Asking(id));
        }
        FromWorker::Answers(answers) => awaited.add_answers(id, answers),
        FromWorker::Failing(failing) => {
            worker.observed.failing.get_or_insert(failing);
            run.schedule(Event::Failing(id));
        }
        FromWorker::RankFailed(_) | FromWorker::RankExited { .. } => {
            run.schedule(Event::RankFailed(id))
        }
        FromWorker::Joined { .. } => {}
        FromWorker::MaskRewritten { text } if run.options.strict => run.emit(RunEvent::Error(text)),
        FromWorker::LateReports { reports } => {
            let (rank, worker) = (worker.link.speaker(), id);
            run.emit(RunEvent::LateReports {
                worker,
                rank,
                reports,
            })
        }
        FromWorker::Warn { text } | FromWorker::MaskRewritten { text } => {
            run.emit(RunEvent::Warning(text))
        }
        FromWorker::Abort(abort) => endings::aborted(run, id, abort),
        FromWorker::Exiting { output, error } => {
            (worker.observed.plugin_output, worker.observed.session_error) = (Some(output), error);
            run.schedule(Event::Exiting(id));
        }
        FromWorker::WaitsToCleanUp { location } => endings::waits_to_clean_up(run, id, &location),
    }
}

/// What a worker writes outside its tests is shown only under `-s`, since every worker repeats it.
pub fn read_output(run: &mut Run, id: WorkerId) {
    if let Some(state) = run.scheduler.worker_state(id) {
        let is_cut_short = state.is_stopping() && state.activity() == Activity::Start;
        let is_testing = state.activity() == Activity::Test;
        let show = is_testing || (run.options.uncaptured && !is_cut_short);
        run.workers.read_output(id, show);
    }
}
