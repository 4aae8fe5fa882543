//! `accelrun status`: prints the ledger, once or at every change.

mod snapshot;

use std::io::IsTerminal;
use std::time::Duration;

use accelrun_core::model::env::Env;
use accelrun_devices::{Host, discover, driver_failure, used_memory};
use accelrun_lease::Ledger;
use accelrun_lease::wait::LedgerWatch;
use accelrun_sys::{Error, poll, readable};
use clap::Args;

use self::snapshot::Snapshot;
use super::shared::VendorFlag;
use crate::output;

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Args)]
#[command(after_help = "\
Examples:
  accelrun status --watch
  accelrun status --json | jq .queue")]
pub struct Flags {
    #[arg(long, help = "Print JSON; with --watch, one line for each change")]
    json: bool,
    /// Keep showing changes until interrupted
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    choice: VendorFlag,
}

pub fn run(env: Env, args: &Flags) -> Result<(), Error> {
    let host = Host::new(env)?;
    let ledger = Ledger::open(host.env())?;
    let pool = discover(&host, args.choice.vendor)?;
    let mut last_failure = None;
    let mut take_snapshot = || {
        let (entries, used) = (ledger.entries()?, used_memory(&host, &pool));
        let failure = driver_failure(&host);
        if let Some(error) = failure.as_ref().filter(|_| failure != last_failure) {
            output::note(error);
        }
        last_failure = failure;
        Ok::<_, Error>(Snapshot::of(&pool, &ledger, &entries, &used))
    };
    if !args.watch {
        let status = take_snapshot()?;
        return if args.json {
            output::json(&status)
        } else {
            output::text(&status.text(&pool))
        };
    }
    let (mut watch, mut shown) = (LedgerWatch::new(&ledger), None);
    let redraws = std::io::stdout().is_terminal() && !args.json;
    loop {
        let status = take_snapshot()?;
        let changed = shown.replace(status.without_ages()) != Some(status.without_ages());
        if redraws {
            output::text(&format!("{CLEAR_SCREEN}{}", status.text(&pool)))?;
        } else if changed && args.json {
            output::text(&format!(
                "{}\n",
                serde_json::to_string(&status).expect("plain data")
            ))?;
        } else if changed {
            output::text(&format!("{}\n", status.text(&pool)))?;
        }
        let mut fds: Vec<_> = watch.fd().map(readable).into_iter().collect();
        poll(&mut fds, Some(Duration::from_secs(1)))?;
        // Let a burst of changes finish, so that it is drawn once.
        std::thread::sleep(Duration::from_millis(50));
        watch.changed([].into_iter());
    }
}
