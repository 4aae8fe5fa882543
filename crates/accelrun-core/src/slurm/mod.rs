//! The shards of a run on Slurm: what a job's state means, and which shards to submit again.
//!
//! Exit codes are never asked for. Slurm gives 0 for a job that was cancelled while it waited,
//! and for one whose node died.

pub(crate) mod script;

use std::collections::BTreeMap;

/// A shard that was lost with its node is submitted again, once.
const MAX_TRIES: usize = 2;
/// accelrun's own state for a job that neither Slurm's queue nor its accounts know.
pub const FORGOTTEN: &str = "FORGOTTEN";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Waiting,
    Running,
    /// The job's script ended by itself, so its report says the rest.
    Ended,
    /// The job ended through no fault of its own, as when its node failed.
    Lost,
    /// The job was cancelled, ran out of time or memory, or is forgotten.
    Stopped,
}

impl Phase {
    pub fn of(state: &str) -> Self {
        match state {
            "PENDING" | "CONFIGURING" | "REQUEUED" | "REQUEUE_HOLD" | "REQUEUE_FED"
            | "RESV_DEL_HOLD" | "SPECIAL_EXIT" => Self::Waiting,
            "COMPLETED" | "FAILED" => Self::Ended,
            "NODE_FAIL" | "BOOT_FAIL" | "PREEMPTED" => Self::Lost,
            "CANCELLED" | "TIMEOUT" | "DEADLINE" | "OUT_OF_MEMORY" | "REVOKED" | FORGOTTEN => {
                Self::Stopped
            }
            // A state that is newer than this list counts as running: the job will leave it, or the
            // queue.
            _ => Self::Running,
        }
    }

    pub fn is_over(self) -> bool {
        !matches!(self, Self::Waiting | Self::Running)
    }
}

/// What `sbatch --parsable` prints.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Array {
    pub id: u64,
    pub cluster: Option<String>,
}

impl Array {
    /// Reads the output of `sbatch`. A site's wrapper may print lines of its own around the id.
    pub fn parse(output: &str) -> Option<Self> {
        output.lines().rev().find_map(|line| {
            let mut fields = line.trim().splitn(2, ';');
            let id = fields.next()?.parse().ok()?;
            Some(Self {
                id,
                cluster: fields.next().map(str::to_owned),
            })
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobStatus {
    pub state: String,
    /// Why the job waits, or its node.
    pub detail: String,
}

/// Lines of `ID_INDEX|STATE|DETAIL`, from `squeue` or `sacct`, by index. A later line wins, as
/// the later run of a job that was requeued.
pub fn statuses(array: &Array, output: &str) -> BTreeMap<usize, JobStatus> {
    let prefix = format!("{}_", array.id);
    let read = |line: &str| {
        let mut fields = line.trim().strip_prefix(&prefix)?.splitn(3, '|');
        let index = fields.next()?.parse().ok()?;
        // sacct writes "CANCELLED by 1000".
        let state = fields.next()?.split_whitespace().next()?.to_owned();
        let detail = fields
            .next()
            .unwrap_or_default()
            .trim_matches(['(', ')'])
            .to_owned();
        Some((index, JobStatus { state, detail }))
    };
    output.lines().filter_map(read).collect()
}

/// The latest submission of one shard.
#[derive(Debug, Clone)]
pub struct ShardJob {
    pub index: usize,
    pub array: Array,
    pub tries: usize,
    pub status: JobStatus,
}

impl ShardJob {
    pub fn new(index: usize, array: Array, tries: usize) -> Self {
        let status = JobStatus {
            state: "PENDING".into(),
            detail: String::new(),
        };
        Self {
            index,
            array,
            tries,
            status,
        }
    }

    pub fn phase(&self) -> Phase {
        Phase::of(&self.status.state)
    }

    pub fn should_resubmit(&self) -> bool {
        self.phase() == Phase::Lost && self.tries < MAX_TRIES
    }

    /// Why the job fails the run whatever its tests did, given the exit code in its report.
    pub fn fault(&self, has_report: bool, exit_code: Option<i32>) -> Option<String> {
        let state = &self.status.state;
        Some(match self.phase() {
            Phase::Ended if !has_report => format!("ended as {state} and left no report"),
            Phase::Ended if state == "FAILED" && exit_code == Some(0) => {
                "ended as FAILED after its tests had passed".into()
            }
            Phase::Ended => return None,
            Phase::Lost if self.tries > 1 => format!("was lost a second time ({state})"),
            Phase::Stopped if state == FORGOTTEN => {
                "is no longer known to Slurm, so how it ended is unknown".into()
            }
            Phase::Lost | Phase::Stopped => format!("ended as {state}"),
            Phase::Waiting | Phase::Running => format!("was last seen as {state}"),
        })
    }
}

pub fn progress(jobs: &[ShardJob]) -> String {
    let number = |phase| jobs.iter().filter(|job| job.phase() == phase).count();
    let (waiting, running) = (number(Phase::Waiting), number(Phase::Running));
    let reasons = jobs
        .iter()
        .filter(|job| job.phase() == Phase::Waiting)
        .map(|job| job.status.detail.as_str());
    let reason = reasons
        .filter(|reason| !matches!(*reason, "" | "None"))
        .min();
    let reason = reason
        .map(|reason| format!(" ({reason})"))
        .unwrap_or_default();
    let over = jobs.len() - waiting - running;
    format!(
        "{waiting} waiting{reason}, {running} running, {over} of {} ended",
        jobs.len()
    )
}
