//! The binary as the plugin starts it: one greeting, then single questions, and perhaps a run.

use std::os::fd::RawFd;

use accelrun_core::model::env::Env;
use accelrun_report::report_file;
use accelrun_sys::channel::Channel;
use accelrun_sys::{Error, descriptors, strays, tree};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::conftests::ConftestDeadline;
use crate::context::Context;
use crate::gangs;
use crate::protocol::VERSION;
use crate::protocol::controller::{FromController, LaunchOptions, ToController};
use crate::protocol::query::{Answer, Query};
use crate::query_mode::QueryMode;
use crate::run::{self, Setup};
use crate::worker::KeeperLauncher;

/// The first argument with which the plugin starts the binary.
pub const COMMAND: &str = "serve";

#[derive(Deserialize)]
#[serde(untagged)]
enum Request {
    Query(Query),
    Run(FromController),
}

/// Talks to the plugin on the inherited socket `fd` until it closes.
pub fn serve_plugin(env: Env, fd: RawFd) -> Result<(), Error> {
    let socket = descriptors::inherited(fd)
        .ok_or_else(|| Error::usage("this command is for the pytest plugin"))?;
    descriptors::close_on_exec(&socket).map_err(Error::io("set up a socket"))?;
    let mut plugin = Channel::new(socket.into())?;
    let Some(greeting) = plugin.receive()? else {
        return Ok(());
    };
    if let Err(error) = serve(env, greeting, &mut plugin) {
        if plugin.is_closed() {
            return Err(error);
        }
        plugin.send(&ToController::Error((&error).into()));
        plugin.send(&ToController::Done {
            summary: Vec::new(),
            failed: true,
            reused: 0,
        });
        while plugin.receive::<IgnoredAny>()?.is_some() {}
    }
    Ok(())
}

fn serve(env: Env, greeting: Value, plugin: &mut Channel) -> Result<(), Error> {
    let hello = match serde_json::from_value(greeting) {
        Ok(Query::Hello(hello)) if hello.version == VERSION => hello,
        _ => {
            let skew = "the accelrun binary and its pytest plugin are of different versions";
            return Err(Error::failure(skew).with_hint("install the wheel again"));
        }
    };
    if let Some(world) = gangs::refusing_world(&env, &hello) {
        let (ranks, flags) = (world.ranks, world.flags());
        plugin.send(&Answer::InLauncher { ranks, flags });
        return plugin.receive::<IgnoredAny>().map(drop);
    }
    // If this run cannot even start, an earlier one's report must not pass for its own.
    if let Some(report) = &hello.report {
        report_file::discard_stale(report);
    }
    descriptors::raise_limit();
    let mut context = Context::new(&env, &hello)?;
    let mut queries = QueryMode::new(hello.caller.is_some().then_some(env));
    plugin.send(&Answer::Welcome(context.welcome()));
    let mut early: Option<Setup> = None;
    let mut loading: Option<ConftestDeadline> = None;
    while plugin.wait_until(loading.as_ref().map(|it| it.deadline))?
        && let Some(request) = plugin.receive()?
    {
        match request {
            Request::Run(FromController::LoadingConftests { folder, stacks }) => {
                loading = ConftestDeadline::begin(folder, stacks, context.timeouts().start);
            }
            Request::Run(FromController::ConftestsLoaded {}) => loading = None,
            Request::Query(query) => {
                let answer = queries.answer(query, &mut context, plugin.fd());
                plugin.send(&answer.unwrap_or_else(|error| Answer::Error((&error).into())));
            }
            Request::Run(FromController::HeadStart { launch, data }) => {
                // Any error here recurs when the run starts, and is reported then.
                early = setup(&context, *launch).ok();
                early.take_if(|setup| setup.head_start(&mut context, data).is_err());
            }
            Request::Run(FromController::Start(options)) => {
                // A conftest may have changed the options, and then the collector starts again.
                let early =
                    early.filter(|setup| setup.options.is_like(&options.launch, context.env()));
                let setup = early.map_or_else(|| setup(&context, options.launch.clone()), Ok)?;
                let ran = run::run(context, &options, setup, plugin);
                strays::wait_for_left_behind();
                // The standbys' last keepers are this process's to reap.
                tree::has_children();
                return ran;
            }
            Request::Run(_) => {}
        }
    }
    let folder = early.map(|setup| setup.options.folder.clone());
    if let Some(hung) = loading.filter(|_| !plugin.is_closed()) {
        hung.time_out();
    } else if let Some(folder) = folder {
        let _ = std::fs::remove_dir_all(folder);
    }
    Ok(())
}

fn setup(context: &Context, options: LaunchOptions) -> Result<Setup, Error> {
    tree::adopt_orphans()?;
    let launcher = Box::new(KeeperLauncher::new(options.command.clone()));
    Setup::new(context, options, launcher)
}
