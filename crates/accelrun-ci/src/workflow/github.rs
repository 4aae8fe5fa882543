//! The file that GitHub reads: writing it, and checking that it is current.

use std::path::PathBuf;

use accelrun_core::settings::pipeline::{Minutes, Pipeline};
use accelrun_core::settings::{MAX_BYTES, Settings};
use accelrun_core::text::printable;
use accelrun_sys::Error;
use accelrun_sys::files::read_text;
use indexmap::IndexMap;

use super::syntax::{
    Access, Branches, Concurrency, Defaults, Events, Job, NoFilter, Permissions, Schedule, Value,
    Workflow, expression,
};
use super::{compare, jobs, lane};
use crate::files;
use crate::pin::redact;
use crate::project::Project;

const FILE: &str = ".github/workflows/accelrun.yml";
const HEADER: &str = "# Written by `accelrun ci github`. To change it, change accelrun's settings and run that again.\n";

// The jobs' time limits, where the settings give none.
const SMALL_JOB_LIMIT: Minutes = Minutes(30);
const LANE_LIMIT: Minutes = Minutes(2 * 60);
/// The time limit of a build. It is the most that GitHub's own runners allow, and a framework's
/// build may need it all.
const BUILD_LIMIT: Minutes = Minutes(6 * 60);

/// Writes the workflow, and gives its path. A file that accelrun did not write is left alone.
pub fn write(project: &Project) -> Result<PathBuf, Error> {
    let text = render(&project.settings)?;
    let path = project.root.join(FILE);
    if path.exists() {
        let old = read_text(&path, MAX_BYTES).map_err(|error| files::unreadable(&path, error))?;
        if !old.trim().is_empty() && !old.contains("`accelrun ci github`") {
            let error = Error::failure(format!("{path:?} was not written by accelrun"));
            return Err(error.with_inline_hint("move it away first"));
        }
    }
    files::replace(&path, &text).map(|()| path)
}

/// Fails if the file does not mean what [`write`] would write.
pub fn check(project: &Project) -> Result<PathBuf, Error> {
    let wanted = serde_json::json!(workflow(&project.settings)?);
    let path = project.root.join(FILE);
    let difference = match read_text(&path, MAX_BYTES) {
        Ok(text) => compare::difference(&text, &wanted),
        Err(error) => Some(error.to_string()),
    };
    match difference {
        None => Ok(path),
        Some(why) => Err(
            Error::failure(format!("{path:?} is stale: {}", printable(&why)))
                .with_inline_hint("run `accelrun ci github`"),
        ),
    }
}

pub fn render(settings: &Settings) -> Result<String, Error> {
    Ok(format!("{HEADER}{}", workflow(settings)?.yaml()))
}

fn workflow(settings: &Settings) -> Result<Workflow, Error> {
    let pipeline = &settings.pipeline;
    validate(pipeline)?;
    let branches = pipeline.ci.branches.clone().unwrap_or(vec!["main".into()]);
    let schedule = pipeline.ci.schedule.iter().map(|cron| Schedule {
        cron: cron.as_str().into(),
    });
    Ok(Workflow {
        name: "accelrun",
        on: Events {
            push: (!branches.is_empty()).then(|| Branches {
                branches: branches.iter().map(Value::from).collect(),
            }),
            pull_request: NoFilter {},
            schedule: schedule.collect(),
            workflow_dispatch: NoFilter {},
        },
        permissions: Permissions {
            contents: Access::Read,
            packages: None,
        },
        // Only a pull request's runs are cancelled. Under frequent pushes, no run of a branch would
        // ever finish.
        concurrency: Concurrency {
            group: Value::Template("accelrun-${{ github.event_name }}-${{ github.ref }}".into()),
            cancel_in_progress: expression("github.event_name == 'pull_request'"),
        },
        defaults: Defaults::Run { shell: "bash" },
        jobs: all_jobs(settings),
    })
}

fn all_jobs(settings: &Settings) -> IndexMap<String, Job> {
    let (pipeline, mut all) = (&settings.pipeline, IndexMap::new());
    let limit = |default| pipeline.ci.timeout.unwrap_or(default);
    let mut add = |id: String, job, Minutes(timeout_minutes)| {
        all.insert(
            id,
            Job {
                timeout_minutes,
                ..job
            },
        );
    };
    add("pin".into(), jobs::pin(pipeline), limit(SMALL_JOB_LIMIT));
    for (name, image) in &pipeline.images {
        if let Some(dockerfile) = &image.dockerfile {
            let job = jobs::image(pipeline, name.get_ref(), dockerfile.get_ref());
            add(format!("image-{name}"), job, limit(BUILD_LIMIT));
        }
    }
    for (name, build) in &pipeline.builds {
        let job = jobs::build(pipeline, name.get_ref(), build);
        add(format!("build-{name}"), job, limit(BUILD_LIMIT));
    }
    if let Some(job) = jobs::check(pipeline) {
        add("check".into(), job, limit(SMALL_JOB_LIMIT));
    }
    for (name, lane) in &pipeline.lanes {
        let job = lane::job(settings, name.get_ref(), lane);
        let limit = lane.timeout.unwrap_or(limit(LANE_LIMIT));
        add(format!("lane-{name}"), job, limit);
    }
    if let Some(job) = lane::merge(pipeline) {
        add("merge".into(), job, limit(SMALL_JOB_LIMIT));
    }
    all
}

fn validate(settings: &Pipeline) -> Result<(), Error> {
    if settings.builds.is_empty() && settings.lanes.is_empty() {
        return Err(Error::usage(
            "the settings have no [builds.NAME] and no [lanes.NAME], so there is no workflow to write",
        ));
    }
    for (name, upstream) in &settings.upstreams {
        if redact::address(upstream.git.get_ref()) != *upstream.git.get_ref() {
            let error = Error::usage(format!(
                "upstream {name}: its address holds a login, which would be written into the workflow"
            ));
            return Err(error.with_inline_hint("give git the login on the runner"));
        }
    }
    for (name, lane) in &settings.lanes {
        if lane.shards() > 1 && !lane.is_accel() && !lane.run.get_ref().contains("SHARD") {
            let error = Error::usage(format!("lane {name}: every shard would run everything"));
            return Err(error.with_inline_hint(
                "run `pytest --accel`, set accel = true if `run` starts that indirectly, or use $SHARD and $SHARDS in `run`",
            ));
        }
    }
    Ok(())
}
