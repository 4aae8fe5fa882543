//! `accelrun devices`: prints the pool as a table, as JSON or as a resource file for CTest.

use std::collections::BTreeMap;
use std::fmt::Write;

use accelrun_core::model::device::Pool;
use accelrun_core::model::env::Env;
use accelrun_core::model::fault::Fault;
use accelrun_core::model::size::Mib;
use accelrun_devices::{Host, discover, driver_failure, faults, probe_capabilities};
use accelrun_sys::Error;
use clap::Args;
use serde::Serialize;
use serde_json::json;

use super::shared::VendorFlag;
use crate::output;

const SCHEMA: u32 = 1;

#[derive(Args)]
#[command(after_help = "\
Examples:
  accelrun devices --json > rig.json      save this pool, to rehearse with ACCELRUN_RIG=rig.json
  accelrun devices --ctest > gpus.json    for ctest --resource-spec-file")]
pub struct Flags {
    #[arg(long, help = "Print JSON")]
    json: bool,
    /// Print a resource file for CTest
    #[arg(long, conflicts_with = "json")]
    ctest: bool,
    #[command(flatten)]
    choice: VendorFlag,
}

/// The devices' faults, by device id.
type Faults = BTreeMap<String, Fault>;

#[derive(Serialize)]
struct Listing<'a> {
    schema: u32,
    state: &'static str,
    #[serde(flatten)]
    pool: &'a Pool,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    faults: BTreeMap<&'a str, String>,
}

impl<'a> Listing<'a> {
    fn of(pool: &'a Pool, faults: &'a Faults) -> Self {
        let absent = pool.is_fallback() || pool.devices.is_empty();
        Self {
            schema: SCHEMA,
            state: if absent { "absent" } else { "present" },
            pool,
            faults: (faults.iter().map(|(id, it)| (id.as_str(), it.to_string()))).collect(),
        }
    }
}

pub fn run(env: Env, args: &Flags) -> Result<(), Error> {
    let host = Host::new(env)?;
    if args.ctest {
        return ctest(&discover(&host, args.choice.vendor)?);
    }
    let (pool, faults) = match examine(&host, args) {
        Ok(found) => found,
        Err(error) => {
            if args.json && !error.is_usage() {
                let (state, vendor, problems) =
                    (error.state(), error.vendor(), [error.to_string()]);
                output::json(
                    &json!({"schema": SCHEMA, "state": state, "vendor": vendor, "simulated": false, "devices": [], "problems": problems}),
                )?;
            }
            return Err(error.into());
        }
    };
    if args.json {
        output::json(&Listing::of(&pool, &faults))
    } else {
        output::text(&table(&pool, &faults))
    }
}

fn examine(host: &Host, args: &Flags) -> Result<(Pool, Faults), accelrun_devices::Error> {
    let mut pool = discover(host, args.choice.vendor)?;
    let faults = faults(host, &pool);
    probe_capabilities(host, &mut pool);
    // A driver that hung or crashed meanwhile has reported no fault, which must not pass for
    // health.
    driver_failure(host).map_or(Ok((pool, faults)), Err)
}

fn table(pool: &Pool, faults: &Faults) -> String {
    let rows = pool.devices.iter().map(|device| {
        [
            device.selector.clone(),
            device.id.clone(),
            device.name.clone(),
            device
                .memory_mib
                .map_or("unknown".into(), |mib| Mib(mib).to_string()),
            device.arch.clone().unwrap_or("unknown".into()),
            if device.exclusive { "one" } else { "many" }.into(),
            device
                .capabilities
                .iter()
                .cloned()
                .collect::<Vec<_>>()
                .join(","),
        ]
    });
    let header = [
        "SELECTOR",
        "ID",
        "NAME",
        "MEMORY",
        "ARCH",
        "PROCESSES",
        "CAPABILITIES",
    ];
    let fallback = if pool.is_fallback() {
        " (no accelerator was found)"
    } else {
        ""
    };
    let mut text = format!("{pool}{fallback}\n{}", output::table(header, rows));
    for (id, fault) in faults {
        let _ = writeln!(text, "fault: {}", fault.describe(id));
    }
    for (kind, lines) in [("problem", &pool.problems), ("note", &pool.notes)] {
        for line in lines {
            let _ = writeln!(text, "{kind}: {line}");
        }
    }
    text
}

/// Prints the pool as a resource file for CTest, whose ids take only lower-case letters, digits and
/// `_`. If any selector is not a number, such as a slice's UUID, devices are named by their index
/// in the pool.
fn ctest(pool: &Pool) -> Result<(), Error> {
    let plain = pool
        .devices
        .iter()
        .all(|device| device.selector.parse::<u32>().is_ok());
    let devices = pool
        .devices
        .iter()
        .enumerate()
        .filter(|_| !pool.is_fallback());
    let id = |index: usize, selector: &str| {
        if plain {
            selector.to_owned()
        } else {
            format!("device_{index}")
        }
    };
    let gpus: Vec<_> = devices
        .map(|(index, device)| json!({"id": id(index, &device.selector), "slots": 1}))
        .collect();
    if pool.simulated {
        output::note("the pool is simulated");
    }
    output::json(&json!({"version": {"major": 1, "minor": 0}, "local": [{"gpus": gpus}]}))
}
