//! Reads the reports that the jobs left, and says what is wrong with each job.

use accelrun_core::model::device::{Pool, Vendor};
use accelrun_core::report::merge::Merger;
use accelrun_core::slurm::ShardJob;
use accelrun_core::text::count;
use accelrun_report::report_file;

use crate::folder::Folder;
use crate::quote;

/// The most jobs whose logs are quoted.
const QUOTED_LOGS: usize = 3;

pub fn gather(
    jobs: &[ShardJob],
    devices: usize,
    folder: &Folder,
    say: &dyn Fn(&str),
    problems: &mut Vec<String>,
) -> Merger {
    let (mut merger, names, mut quoted) = (Merger::default(), folder.list(), 0);
    for job in jobs {
        let path = folder.report(job, &names).filter(|path| path.exists());
        let read = path.map(|path| report_file::read(&path)).transpose();
        let report = read.unwrap_or_else(|error| {
            problems.push(error.to_string());
            None
        });
        let exit_code = report.as_ref().and_then(|report| report.runs[0].exit_code);
        let name = format!(
            "shard {}/{} (job {}_{})",
            job.index,
            jobs.len(),
            job.array.id,
            job.index
        );
        problems.extend(
            job.fault(report.is_some(), exit_code)
                .map(|fault| format!("{name} {fault}")),
        );
        let lack =
            (report.as_ref()).and_then(|report| lack_of_devices(&report.runs[0].pool, devices));
        problems.extend(lack.map(|lack| format!("{name} {lack}")));
        // If no failed test explains a job's failure, the end of its log may.
        let explained = report
            .as_ref()
            .is_some_and(|report| report.tests.iter().any(|test| test.outcome.is_failure()));
        if job.status.state == "FAILED"
            && !explained
            && quoted < QUOTED_LOGS
            && let Ok(tail) = folder.log_tail(job)
        {
            quoted += 1;
            say(&format!(
                "the log of {name} ends:\n{}",
                quote::quoted(&tail)
            ));
        }
        if let Some(report) = report {
            merger.add(report);
        }
    }
    merger
}

/// Reports a job that found too few accelerators. Otherwise its tests would skip or fall back to
/// the CPU, and nothing would fail.
fn lack_of_devices(pool: &Pool, asked: usize) -> Option<String> {
    let found = match pool.vendor {
        Vendor::Cpu => 0,
        _ => pool.devices.len(),
    };
    (found < asked).then(|| {
        let found = count(found, "accelerator");
        format!("found {found}, though --devices asked for {asked}")
    })
}
