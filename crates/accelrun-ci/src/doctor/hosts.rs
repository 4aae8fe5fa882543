//! The checks that a run makes of its hosts before it starts a test on them.

use accelrun_core::hosts::{HostList, Problem};
use accelrun_core::model::device::Vendor;
use accelrun_core::model::env::Env;
use accelrun_hosts::{CheckedHost, JoinRequest};
use accelrun_lease::Client;
use accelrun_sys::Error;

use super::finding::Finding;
use super::python::Python;
use crate::project::Project;

const CHECK: &str = "hosts";

pub fn check(
    list: &HostList,
    project: &Project,
    (env, vendor): (Env, Option<Vendor>),
    python: &Python,
) -> Vec<Finding> {
    let join = || -> Result<_, Error> {
        accelrun_hosts::join(&JoinRequest {
            list,
            command: &project.settings.host_command,
            client: &Client::open(env, vendor)?,
            python: &python.program.to_string_lossy(),
            settings_folders: std::slice::from_ref(&project.root),
        })
    };
    match join() {
        Ok((_, checked)) => checked.iter().flat_map(findings).collect(),
        Err(error) => {
            let hint = error.hint().unwrap_or("repair this host first");
            vec![Finding::failure(CHECK, error.message(), hint)]
        }
    }
}

fn findings(
    CheckedHost {
        name,
        facts,
        problems,
    }: &CheckedHost,
) -> Vec<Finding> {
    let of_problem = |problem: &Problem| match problem.is_warning {
        true => Finding::warning(CHECK, format!("{name} {}", problem.text), &problem.hint),
        false => Finding::failure(CHECK, format!("{name} {}", problem.text), &problem.hint),
    };
    let is_usable = problems.iter().all(|it| it.is_warning);
    let summary = facts.iter().filter(|_| is_usable).map(|facts| {
        let python = facts.python.as_ref().map_or("", |it| &it.version);
        let checkout = match &facts.checkout {
            Some(checkout) => format!("commit {:.12}", checkout.commit),
            None => "no git checkout to compare".into(),
        };
        let (address, pool) = (&facts.address, &facts.pool);
        Finding::ok(
            CHECK,
            format!("{name} is reached at {address}: {pool}, Python {python}, {checkout}"),
        )
    });
    summary.chain(problems.iter().map(of_problem)).collect()
}
