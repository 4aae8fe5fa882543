//! The nodes of the Slurm allocation that this process runs in.

use std::process::Command;
use std::time::Duration;

use accelrun_core::hosts::HostList;
use accelrun_core::model::env::Env;
use accelrun_core::text::printable;
use accelrun_sys::{Error, command};

/// The names of the nodes, beginning with this one.
pub fn nodes(env: &Env, timeout: Duration) -> Result<Vec<String>, Error> {
    let (list, own) = (env.non_empty("SLURM_JOB_NODELIST"))
        .zip(env.non_empty("SLURMD_NODENAME"))
        .ok_or_else(|| {
            Error::usage("the hosts are those of a Slurm job, but this is no node of one")
                .with_hint("run it in a batch script, or with accelrun slurm --nodes N")
        })?;
    let mut scontrol = Command::new("scontrol");
    scontrol.args(["show", "hostnames", list]);
    let answer = command::run(scontrol, timeout).ok();
    let answer = answer.filter(command::Output::succeeded).ok_or_else(|| {
        Error::failure(format!(
            "scontrol cannot list the nodes {}",
            printable(list)
        ))
    })?;
    let others = answer.stdout.lines().filter(|node| *node != own);
    match Vec::from_iter([own].into_iter().chain(others))
        .join(",")
        .parse()
    {
        Ok(HostList::Names(names)) => Ok(names),
        Ok(HostList::Slurm) => Ok(vec![own.to_owned()]),
        Err(why) => Err(Error::usage(why)),
    }
}
