//! `accelrun env`.

use accelrun_core::model::env::Env;
use accelrun_devices::{Host, discover};
use accelrun_lease::environment;
use accelrun_sys::{Error, settings_file};

use crate::{cli, print};

pub fn run(env: Env, args: &cli::Env) -> Result<(), Error> {
    let settings = settings_file::here(&accelrun_devices::all_mask_variables())?.settings;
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
        print::note(problem);
    }
    if args.json {
        return print::json(&placement);
    }
    let mut lines = placement.env.shell_lines();
    // Sockets have no variable, so the shell that reads these lines moves itself.
    if let Some(cpus) = placement.cpus {
        let cpus: Vec<String> = cpus.iter().map(usize::to_string).collect();
        lines += &format!("taskset -cp {} $$ >/dev/null\n", cpus.join(","));
    }
    print::out(&lines)
}
