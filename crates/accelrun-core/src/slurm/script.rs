//! The batch script that runs one shard of a pytest command.

use crate::model::env::{quote, shell_line};

/// The script puts its own options between the two parts of the command. It takes the number of
/// the try as its argument, and makes a folder named `INDEX.TRY.RESTART`: processes on a node that
/// Slurm has given up may live on, and still write their report and their journal. So a try resumes
/// from a copy of the last journal.
pub fn batch_script(
    (before, after): (&[String], &[String]),
    jobs: usize,
    cwd: &str,
    folder: &str,
    history: Option<&str>,
) -> String {
    let (before, after) = (shell_line(before), shell_line(after));
    let history = history
        .map(|path| quote(&format!("--accel-history={path}")))
        .unwrap_or_default();
    let (cwd, folder) = (quote(cwd), quote(folder));
    format!(
        r#"#!/bin/sh
set -eu
folder={folder}
test -f "$folder/job.sh"
own="$folder/$SLURM_ARRAY_TASK_ID.$1.${{SLURM_RESTART_COUNT:-0}}"
mkdir -p "$own"
last=$(cd "$folder" && ls -t "$SLURM_ARRAY_TASK_ID".*/journal.jsonl 2>/dev/null | head -n 1)
[ -z "$last" ] || cp "$folder/$last" "$own/journal.jsonl" || rm -f "$own/journal.jsonl"
cd {cwd}
exec {before} --accel "--accel-shard=$SLURM_ARRAY_TASK_ID/{jobs}" "--accel-report=$own/report.json" "--accel-resume=$own/journal.jsonl" {history} {after}
"#
    )
}
