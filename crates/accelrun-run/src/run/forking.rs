//! What a run says of forks that cannot be made, or have turned out wrong.

use accelrun_core::model::device::Vendor;
use accelrun_core::scheduling::snapshots::{Missed, Seen, StartMethod};
use accelrun_core::text::count;
use accelrun_lease::environment;
use accelrun_sys::Error;

use crate::context::Context;
use crate::reporter::RunEvent;
use crate::worker::Handle;

/// An error ends the run.
pub type News = Result<RunEvent, Error>;

pub fn snapshot_lost() -> RunEvent {
    RunEvent::Warning("a snapshot was lost, so its imports were made again".into())
}

pub fn missed_imports(missed: &Missed, method: StartMethod) -> Option<News> {
    let (cause, cure) = missed.explain()?;
    Some(match method {
        StartMethod::Fork if missed.is_most() => Err(refusal(&cause, &cure)),
        _ => Ok(RunEvent::ImportsMissed { cause, cure }),
    })
}

pub fn wrong_fork(why: &str, method: StartMethod) -> News {
    match method {
        StartMethod::Fork => Err(refusal(why, "use --accel-start spawn")),
        _ => Ok(RunEvent::Warning(format!(
            "{why}; its work was discarded, and later workers were spawned"
        ))),
    }
}

fn refusal(cause: &str, cure: &str) -> Error {
    Error::usage(format!("--accel-start fork: {cause}")).with_hint(cure)
}

/// Why nothing that this fork has seen of its devices can be trusted.
pub fn contradiction(seen: &Seen, worker: &Handle, context: &Context) -> Option<String> {
    let leased = environment::ids(context.pool(), &worker.holder.devices);
    // A lease of CPUs says nothing about a framework's accelerators.
    let is_leased = seen.on_host || context.pool().vendor != Vendor::Cpu;
    (is_leased && seen.contradicts(&leased, context.settings.host_devices)).then(|| {
        format!(
            "{} in a forked worker did not see its lease, [{}], but {} {:?}",
            seen.framework,
            leased.join(", "),
            count(seen.count, "device"),
            seen.uuids,
        )
    })
}
