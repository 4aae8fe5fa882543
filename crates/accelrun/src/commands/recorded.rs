//! What `replay` and `explain` share: finding a test in a report, and setting it up on this host.

use std::path::PathBuf;

use accelrun_core::model::device::Vendor;
use accelrun_core::model::env::{Env, quote};
use accelrun_core::replay::{Recording, Trial};
use accelrun_core::text::printable;
use accelrun_hosts::Hosts;
use accelrun_lease::Client;
use accelrun_replay::{Stage, Suite};
use accelrun_report::report_file;
use accelrun_sys::Error;
use clap::Args;

use super::shared::{PythonFlag, VendorFlag};
use super::torch;
use crate::output;

#[derive(Args)]
pub struct RecordedFlags {
    /// A JSON report or an HTML page, of a run or of a merge
    #[arg(value_name = "REPORT")]
    report: PathBuf,
    /// The test's id, such as tests/test_ops.py::test_add[2]
    #[arg(value_name = "TEST")]
    test: String,
    /// In a merged report: the number of the run, from 1 [default: one in which it failed]
    #[arg(long, value_name = "N")]
    run: Option<usize>,
    #[command(flatten)]
    python: PythonFlag,
    #[command(flatten)]
    choice: VendorFlag,
    /// Further arguments for pytest, such as --pdb
    #[arg(last = true, value_name = "PYTEST_ARGS")]
    arguments: Vec<String>,
}

impl RecordedFlags {
    pub fn recording(&self) -> Result<Recording, Error> {
        let report = report_file::read_report_or_page(&self.report)?;
        Recording::find(&report, &self.test, self.run).map_err(Error::usage)
    }

    /// Sets the test up on this host, and moves this process to the folder in which pytest is to
    /// start.
    pub fn stage(self, env: Env, recording: &Recording) -> Result<Stage<'_>, Error> {
        let mut suite = Suite::find(recording, self.python.program()?)?;
        suite.add_arguments(&self.arguments);
        let had_chosen_cpu = recording.pool.vendor == Vendor::Cpu
            && recording.pool.chosen
            && !recording.pool.simulated;
        let client = Client::open(
            env,
            self.choice.vendor.or(had_chosen_cpu.then_some(Vendor::Cpu)),
        )?;
        std::env::set_current_dir(&suite.folder).map_err(Error::io("enter the suite's folder"))?;
        let has_cap = recording.worker.conditions.memory_mib.is_some();
        Ok(Stage {
            torch_cap: has_cap && torch::takes_cap(&client, &suite.python),
            say: &|text| output::note(text),
            signals: None,
            hosts: Hosts::default(),
            recording,
            suite,
            client,
        })
    }
}

/// The conditions of the recorded run that cannot be recreated here, in a few words each.
pub fn not_recreated(stage: &Stage) -> Vec<String> {
    let (recording, pool) = (stage.recording, &stage.client.pool);
    let (recorded, own) = (
        &recording.worker.conditions,
        Trial::as_it_ran(recording, pool).conditions,
    );
    let lease = ((recorded.shared, recorded.memory_mib) != (own.shared, own.memory_mib))
        .then(|| "the memory of its lease, which this pool cannot give".to_owned());
    let variant = recorded
        .variant
        .as_deref()
        .and_then(|name| stage.suite.settings.variant(name).ok());
    let proof = variant
        .filter(|it| it.is_watched())
        .map(|_| "the check of its variant's output".to_owned());
    let unlike = stage
        .suite
        .unlike
        .iter()
        .cloned()
        .chain(recording.unlike_devices(pool));
    unlike.chain(lease).chain(proof).collect()
}

/// Shows the pytest command before it runs, since its arguments come from the report.
pub fn show_command(stage: &Stage) {
    let words = Vec::from_iter(
        stage
            .suite
            .command()
            .iter()
            .map(|it| quote(&it.to_string_lossy())),
    );
    let folder = stage.suite.folder.display();
    output::note(printable(&format!("in {folder}: {}", words.join(" "))));
}
