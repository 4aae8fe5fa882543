//! A test run. The event loop waits, the dispatcher acts, and the scheduler decides.

mod attempt;
mod awaited;
mod checks;
mod collection;
mod commands;
mod compile_cache;
mod dispatcher;
mod endings;
mod event_loop;
mod exits;
mod fallback;
mod forking;
mod host;
mod judge;
mod leases;
mod memory_watch;
mod messages;
mod multi_host;
mod notices;
mod observer;
mod ranks;
mod setup;
mod sources;
mod state;
#[cfg(test)]
mod tests;

use accelrun_core::scheduling::history::pool_kind;
use accelrun_report::history_file::HistoryFile;
use accelrun_sys::Error;
use accelrun_sys::channel::Channel;

use self::dispatcher::Dispatcher;
use self::event_loop::EventLoop;
pub use self::setup::Setup;
use crate::context::Context;
use crate::protocol::controller::RunOptions;

pub fn run(
    context: Context,
    options: &RunOptions,
    setup: Setup,
    controller: &mut Channel,
) -> Result<(), Error> {
    let event_loop = EventLoop::new()?;
    let Setup {
        began,
        cache,
        workers,
        ..
    } = setup;
    let mut history = options.history.as_ref().map(|path| {
        let mut file = HistoryFile::new(path, pool_kind(context.pool()));
        // The other shards must find the history as this one did, so only `merge` updates it.
        file.read_only = options.shard.as_ref().is_some_and(|s| s.history.is_some());
        file
    });
    let mut dispatcher = Dispatcher::start(context, options, workers, began, controller)?;
    // The collector is starting meanwhile.
    dispatcher.remember(history.as_mut().map(HistoryFile::load).unwrap_or_default());
    event_loop.run(&mut dispatcher)?;
    if let Some(cache) = cache {
        cache.close();
    }
    let reported = dispatcher.end(history);
    let _ = std::fs::remove_dir_all(&options.launch.folder);
    reported
}
