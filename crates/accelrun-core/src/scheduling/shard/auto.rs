//! `--accel-shard auto`: which shard this job is, by the variables of the service that started it.

use super::{MAX_SHARDS, Shard};
use crate::model::env::Env;
use crate::model::gang::{Parent, World};

/// A service that gives each of its parallel jobs a number, and says how many there are.
struct Service {
    index: &'static str,
    count: &'static str,
    /// The number that the service gives its first job.
    first: usize,
}

const fn service(index: &'static str, count: &'static str, first: usize) -> Service {
    Service {
        index,
        count,
        first,
    }
}

const GITLAB: Service = service("CI_NODE_INDEX", "CI_NODE_TOTAL", 1);
const BUILDKITE: Service = service("BUILDKITE_PARALLEL_JOB", "BUILDKITE_PARALLEL_JOB_COUNT", 0);
const CIRCLECI: Service = service("CIRCLE_NODE_INDEX", "CIRCLE_NODE_TOTAL", 0);
/// The workflow that `accelrun ci github` writes.
const WORKFLOW: Service = service("SHARD", "SHARDS", 1);
const SERVICES: [Service; 4] = [GITLAB, BUILDKITE, CIRCLECI, WORKFLOW];

const SLURM_ID: &str = "SLURM_ARRAY_TASK_ID";
const SLURM_COUNT: &str = "SLURM_ARRAY_TASK_COUNT";
const SLURM_MIN: &str = "SLURM_ARRAY_TASK_MIN";
const SLURM_MAX: &str = "SLURM_ARRAY_TASK_MAX";
const SLURM_STEP: &str = "SLURM_ARRAY_TASK_STEP";

const WHOLE: Shard = Shard { index: 1, count: 1 };
const BY_HAND: &str = "write I/N, such as 2/4";

/// Finds this job's shard. An error names the variable at fault.
pub fn from_env(env: &Env) -> Result<Shard, String> {
    let mut found = Vec::new();
    for service in &SERVICES {
        found.extend(service.shard(env)?.map(|shard| (service.index, shard)));
    }
    found.extend(slurm_array(env)?.map(|shard| (SLURM_ID, shard)));
    // Services nest, as when a job submits a Slurm array, and one that does not split has no say.
    let mut splitting = found.iter().filter(|(_, shard)| *shard != WHOLE);
    let Some(&(name, shard)) = splitting.next().or(found.first()) else {
        let names = SERVICES.map(|service| service.index).join(", ");
        return Err(format!(
            "none of {names} and {SLURM_ID} is set; run this in a parallel job, or {BY_HAND}"
        ));
    };
    if let Some((other, differing)) = splitting.find(|(_, other)| *other != shard) {
        return Err(format!(
            "{name} gives shard {shard}, but {other} gives {differing}; {BY_HAND}"
        ));
    }
    match World::around(env).filter(|it| it.parent == Parent::Srun && it.is_repeated(env)) {
        Some(World { ranks, .. }) => Err(format!(
            "all {ranks} tasks of srun would run shard {shard}; write I/N from each task's SLURM_PROCID"
        )),
        None => Ok(shard),
    }
}

impl Service {
    /// The job's shard, or `None` if this service did not start the job.
    fn shard(&self, env: &Env) -> Result<Option<Shard>, String> {
        match (env.non_empty(self.index), env.non_empty(self.count)) {
            (None, None) => return Ok(None),
            // This is how GitLab starts a job that has no `parallel`.
            (None, Some("1")) => return Ok(Some(WHOLE)),
            _ => {}
        }
        let count = number(env, self.count, 1, MAX_SHARDS)?;
        let index = number(env, self.index, self.first, self.first + count - 1)? + 1 - self.first;
        Ok(Some(Shard { index, count }))
    }
}

/// The shard of a Slurm array's task. An array's ids may start anywhere, and go up in steps:
/// `--array=10-30:10` is three shards.
fn slurm_array(env: &Env) -> Result<Option<Shard>, String> {
    if env.non_empty(SLURM_ID).is_none() {
        return Ok(None);
    }
    let highest = u32::MAX as usize;
    let count = number(env, SLURM_COUNT, 1, MAX_SHARDS)?;
    let min = number(env, SLURM_MIN, 0, highest)?;
    let max = number(env, SLURM_MAX, min, highest)?;
    let step = number(env, SLURM_STEP, 1, highest)?;
    let id = number(env, SLURM_ID, min, max)?;
    // A task of a list such as 1,2,7 cannot learn its index in that list.
    if (max - min) / step + 1 != count || !(id - min).is_multiple_of(step) {
        return Err(format!(
            "{SLURM_ID}={id} has no place among {SLURM_COUNT}={count} ids from {min} to {max} \
             in steps of {step}; give --array one range, such as 1-8, or {BY_HAND}"
        ));
    }
    let index = (id - min) / step + 1;
    Ok(Some(Shard { index, count }))
}

fn number(env: &Env, name: &str, lowest: usize, highest: usize) -> Result<usize, String> {
    let text = env.non_empty(name);
    let text =
        text.ok_or_else(|| format!("{name} is not set; pass it to this job, or {BY_HAND}"))?;
    let number = text.trim().parse().ok();
    number
        .filter(|number| (lowest..=highest).contains(number))
        .ok_or_else(|| format!("{name}={text:?} is not a whole number from {lowest} to {highest}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn auto(variables: &str) -> Result<String, String> {
        let pairs = variables.split(' ').filter_map(|it| it.split_once('='));
        from_env(&pairs.collect()).map(|shard| shard.to_string())
    }

    fn array(id: &str, count: usize, min: usize, max: usize, step: usize) -> String {
        format!(
            "SLURM_ARRAY_TASK_ID={id} SLURM_ARRAY_TASK_COUNT={count} SLURM_ARRAY_TASK_MIN={min} \
             SLURM_ARRAY_TASK_MAX={max} SLURM_ARRAY_TASK_STEP={step}"
        )
    }

    #[test]
    fn each_service_counts_from_its_own_first_job() {
        for (index, count, jobs) in [
            ("CI_NODE_INDEX", "CI_NODE_TOTAL", [1, 2, 3]),
            ("SHARD", "SHARDS", [1, 2, 3]),
            (
                "BUILDKITE_PARALLEL_JOB",
                "BUILDKITE_PARALLEL_JOB_COUNT",
                [0, 1, 2],
            ),
            ("CIRCLE_NODE_INDEX", "CIRCLE_NODE_TOTAL", [0, 1, 2]),
        ] {
            let shards = jobs.map(|job| auto(&format!("{index}={job} {count}=3")).unwrap());
            assert_eq!(shards, ["1/3", "2/3", "3/3"], "{index}");
        }
    }

    #[test]
    fn a_slurm_array_may_start_anywhere_and_have_a_step() {
        for (ids, min, max, step) in [
            (["0", "1", "2"], 0, 2, 1),
            (["1", "2", "3"], 1, 3, 1),
            (["5", "15", "25"], 5, 25, 10),
        ] {
            let shards = ids.map(|id| auto(&array(id, 3, min, max, step)).unwrap());
            assert_eq!(shards, ["1/3", "2/3", "3/3"], "{ids:?}");
        }
    }

    #[test]
    fn a_job_that_is_not_parallel_runs_everything_or_leaves_the_split_to_an_inner_one() {
        for outer in ["CI_NODE_TOTAL=1", "CIRCLE_NODE_INDEX=0 CIRCLE_NODE_TOTAL=1"] {
            assert_eq!(auto(outer).unwrap(), "1/1");
            let nested = format!("{outer} {}", array("2", 4, 1, 4, 1));
            assert_eq!(auto(&nested).unwrap(), "2/4");
        }
        let agreeing = "SHARD=2 SHARDS=4 CIRCLE_NODE_INDEX=1 CIRCLE_NODE_TOTAL=4";
        assert_eq!(auto(agreeing).unwrap(), "2/4");
    }

    #[test]
    fn a_refusal_names_its_variable() {
        for (variables, words) in [
            ("CI=true", "none of CI_NODE_INDEX, "),
            ("SHARD= SHARDS=", "none of "),
            ("CI_NODE_TOTAL=2", "CI_NODE_INDEX is not set"),
            ("CIRCLE_NODE_INDEX=0", "CIRCLE_NODE_TOTAL is not set"),
            ("CI_NODE_INDEX=0 CI_NODE_TOTAL=2", "CI_NODE_INDEX=\"0\""),
            ("CIRCLE_NODE_INDEX=2 CIRCLE_NODE_TOTAL=2", "from 0 to 1"),
            ("SHARD=one SHARDS=2", "SHARD=\"one\""),
            ("SHARD=1 SHARDS=0", "SHARDS=\"0\""),
            ("SHARD=1 SHARDS=10001", "SHARDS=\"10001\""),
            (
                "SHARD=1 SHARDS=2 CI_NODE_INDEX=2 CI_NODE_TOTAL=2",
                "CI_NODE_INDEX gives shard 2/2, but SHARD gives 1/2",
            ),
            (
                "SHARD=1 SHARDS=2 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=4",
                "all 4 tasks of srun would run shard 1/2",
            ),
            ("SLURM_ARRAY_TASK_ID=1", "SLURM_ARRAY_TASK_COUNT is not set"),
            (&array("4", 3, 1, 3, 1), "SLURM_ARRAY_TASK_ID=\"4\""),
            (&array("1", 3, 1, 3, 0), "SLURM_ARRAY_TASK_STEP=\"0\""),
            (&array("2", 3, 1, 7, 1), "give --array one range"),
            (&array("2", 3, 1, 5, 2), "give --array one range"),
        ] {
            let error = auto(variables).unwrap_err();
            assert!(error.contains(words), "{variables}: {error}");
        }
    }
}
