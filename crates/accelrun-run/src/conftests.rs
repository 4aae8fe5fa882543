//! The deadline of the user's own pytest, while that imports the conftests as workers do.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use accelrun_core::model::timeout::Timeout;
use accelrun_sys::stacks;
use accelrun_sys::tree::{self, GRACE, Process, UNKILLABLE_AFTER};

use crate::worker::Stacks;

pub struct ConftestDeadline {
    pytest: Process,
    /// The run's private folder.
    folder: PathBuf,
    stacks: PathBuf,
    seconds: f64,
    pub deadline: Instant,
}

impl ConftestDeadline {
    /// Returns `None` if there is no limit.
    pub fn begin(folder: PathBuf, stacks: PathBuf, seconds: f64) -> Option<Self> {
        let limit = Duration::try_from_secs_f64(seconds).ok()?;
        Some(Self {
            pytest: Process::read(tree::parent_pid())?,
            deadline: Instant::now().checked_add(limit)?,
            folder,
            stacks,
            seconds,
        })
    }

    /// Prints where pytest hangs, which it cannot do itself. Then ends it, and all that the
    /// conftests have started.
    pub fn time_out(self) {
        let mut processes = tree::descendants(self.pytest.pid, &[tree::own_pid()]);
        processes.insert(0, self.pytest);
        let tree = stacks::describe(&processes, true);
        let own = fs::read(self.stacks).unwrap_or_default();
        let _ = writeln!(
            io::stderr(),
            "accelrun: pytest timed out after {} (the setting start-timeout) while loading the conftests\n{}",
            Timeout::from_seconds(self.seconds),
            Stacks::new(String::from_utf8_lossy(&own).into_owned(), &tree).text(),
        );
        let _ = fs::remove_dir_all(self.folder);
        // pytest goes last, since whoever started it takes its end for the end of the job.
        let (pytest, started) = processes.split_at(1);
        end(started);
        end(pytest);
    }
}

fn end(processes: &[Process]) {
    tree::end(GRACE, Some(GRACE + UNKILLABLE_AFTER), || {
        let left = Vec::from_iter(processes.iter().filter(|it| it.is_running()).cloned());
        (!left.is_empty()).then_some(left)
    });
}
