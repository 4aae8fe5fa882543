//! An agent's handshake: it takes on the caller's environment, and reports the facts about its
//! host.

use std::time::{Duration, Instant};

use accelrun_core::hosts::{environment_there, like_devices};
use accelrun_core::model::env::Env;
use accelrun_hosts::connection::Connection;
use accelrun_hosts::facts::{self, ProbePort};
use accelrun_hosts::protocol::{FromAgent, Join, ToAgent};
use accelrun_lease::Client;
use accelrun_sys::{Error, clock};

use crate::context::{Context, JOB_NAME};
use crate::protocol::query::Hello;

/// How long to wait for the first host, which goes on only when its slowest agent has answered.
const QUESTION_TIMEOUT: Duration = Duration::from_secs(600);

pub struct Joined {
    /// The context's pool has one device for each of the first host's, in the same order.
    pub context: Context,
    pub shares_first_ledger: bool,
    /// What to add to this host's monotonic clock to get the first host's.
    pub clock_offset: f64,
}

/// Returns `None` if the first host has gone.
pub fn join(connection: &Connection, own_env: &Env) -> Result<Option<Joined>, Error> {
    let receive = || {
        connection.wait_until(Instant::now() + QUESTION_TIMEOUT);
        connection.take().and_then(Result::ok)
    };
    let Some(ToAgent::Join(join)) = receive() else {
        return Ok(None);
    };
    let mut context = enter(&join, own_env)?;
    keep_like_devices(&mut context.client, &join);
    let facts = facts::gather(&context.client, &join.name, &join.python)?;
    let shares_first_ledger = facts.ledger == join.first_ledger;
    let probe_port = ProbePort::open(&context.client, JOB_NAME)?;
    let (facts, port) = (Box::new(facts), probe_port.port);
    connection.sender.send(&FromAgent::Joined { facts, port });

    let Some(ToAgent::Probe { targets, clock }) = receive() else {
        return Ok(None);
    };
    let clock_offset = clock - clock::monotonic_seconds();
    (connection.sender).send(&FromAgent::Probed(facts::probe(&targets)));
    Ok(matches!(receive(), Some(ToAgent::Begin)).then_some(Joined {
        context,
        shares_first_ledger,
        clock_offset,
    }))
}

/// Gives this process the caller's folder and variables, which all its children then inherit.
#[allow(unsafe_code)]
fn enter(join: &Join, own_env: &Env) -> Result<Context, Error> {
    let folder = &join.current_folder;
    std::env::set_current_dir(folder)
        .map_err(|error| Error::failure(format!("cannot enter {folder:?}: {error}")))?;
    let env = environment_there(&join.env, own_env, &accelrun_devices::all_mask_variables());
    let is_changed = |&(name, value): &(&str, &str)| own_env.get(name) != Some(value);
    let is_name = |(name, _): &(&str, &str)| !name.is_empty() && !name.contains('=');
    for (name, value) in env.iter().filter(is_changed).filter(is_name) {
        // SAFETY: the only other threads are the connection's, which never read the environment.
        unsafe { std::env::set_var(name, value) };
    }
    let hello = Hello {
        folders: join.settings_folders.clone(),
        vendor: join.vendor.map(|vendor| vendor.to_string()),
        ..Hello::default()
    };
    Context::new(&env, &hello)
}

/// Keeps one healthy device for each of the first host's, so that a shape names the same models on
/// both. A pool with too few is left as it is, for the first host to report.
fn keep_like_devices(Client { host, pool, .. }: &mut Client, join: &Join) {
    let faults = accelrun_devices::faults(host, pool);
    (pool.devices).retain(|device| !faults.get(&device.id).is_some_and(|it| it.is_unfit()));
    if let Some(like) = like_devices(&join.first_pool, pool) {
        pool.devices = like.iter().map(|&it| pool.devices[it].clone()).collect();
    }
}
