//! A test run. The event loop waits, the dispatcher acts, and the scheduler decides.

mod compile_cache;
mod dispatcher;
mod event_loop;
mod exits;
mod judge;
mod leases;
mod observer;
mod sources;
#[cfg(test)]
mod tests;

use accelrun_core::scheduling::history::pool_kind;
use accelrun_report::history_file::HistoryFile;
use accelrun_sys::Error;

use self::compile_cache::CompileCache;
use self::dispatcher::Dispatcher;
use self::event_loop::EventLoop;
use crate::channel::Channel;
use crate::context::Context;
use crate::protocol::controller::RunOptions;
use crate::worker::{Environment, Launcher, WorkerSet};

pub fn run(
    context: Context,
    options: &RunOptions,
    launcher: Box<dyn Launcher>,
    controller: &mut Channel,
) -> Result<(), Error> {
    let event_loop = EventLoop::new()?;
    let cache = CompileCache::new(options.cache.as_deref(), context.env())?;
    let variables = cache.as_ref().map(|cache| cache.variables(context.env()));
    let environment = Environment::new(&context, options, variables.unwrap_or_default());
    let workers = WorkerSet::new(launcher, environment, options.folder.clone());
    let mut history = options.history.as_ref().map(|path| {
        let mut file = HistoryFile::new(path, pool_kind(context.pool()));
        // Siblings must find the history as this shard did, so only `merge` updates it.
        file.read_only = options.shard.as_ref().is_some_and(|s| s.history.is_some());
        file
    });
    let mut dispatcher = Dispatcher::start(context, options, workers, controller)?;
    // The collector is starting meanwhile.
    let (entries, errors) = history.as_mut().map(HistoryFile::load).unwrap_or_default();
    dispatcher.remember(entries, errors);
    event_loop.run(&mut dispatcher)?;
    cache.iter().for_each(CompileCache::trim);
    let reported = dispatcher.end(history);
    let _ = std::fs::remove_dir_all(&options.folder);
    reported
}
