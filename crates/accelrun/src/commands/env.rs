//! `accelrun env`: prints a worker's device mask under a policy.

use accelrun_core::allocation::policy::Policy;
use accelrun_core::model::env::Env;
use accelrun_devices::{Host, discover};
use accelrun_lease::environment;
use accelrun_sys::Error;
use clap::Args;

use super::shared::{self, VendorFlag};
use crate::output;

#[derive(Args)]
#[command(after_help = "\
Examples:
  eval \"$(accelrun env --worker 3 --policy pin)\"")]
pub struct Flags {
    /// The worker's number, from 0; gw3 is 3
    #[arg(long, value_name = "N", value_parser = worker_number, allow_negative_numbers = true)]
    worker: usize,
    /// pin: one device. rotate: the whole pool, with the worker's own device first
    #[arg(long, default_value = "pin")]
    policy: Policy,
    /// Print {"set": {...}, "unset": [...]} in place of shell lines
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    choice: VendorFlag,
}

fn worker_number(text: &str) -> Result<usize, &'static str> {
    text.strip_prefix("gw")
        .unwrap_or(text)
        .parse()
        .map_err(|_| "write a whole number from 0")
}

pub fn run(env: Env, args: &Flags) -> Result<(), Error> {
    let settings = shared::settings()?.settings;
    let host = Host::new(env)?;
    let pool = discover(&host, args.choice.vendor)?;
    let placement = environment::by_policy(
        &host,
        &pool,
        args.policy,
        args.worker,
        settings.host_devices,
    )?;
    for problem in &pool.problems {
        output::note(problem);
    }
    if args.json {
        return output::json(&placement);
    }
    let mut lines = placement.env.shell_lines();
    // CPU sockets have no mask variable, so the shell that reads these lines sets its own affinity.
    if let Some(cpus) = placement.cpus {
        let cpus: Vec<String> = cpus.iter().map(usize::to_string).collect();
        lines += &format!("taskset -cp {} $$ >/dev/null\n", cpus.join(","));
    }
    output::text(&lines)
}
