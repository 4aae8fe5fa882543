//! The file that GitHub reads: writing it, and checking that it is current.

use std::path::PathBuf;

use accelrun_core::settings::MAX_BYTES;
use accelrun_core::settings::pipeline::Pipeline;
use accelrun_core::text::printable;
use accelrun_sys::Error;
use accelrun_sys::files::read_text;
use indexmap::IndexMap;

use super::syntax::{
    Access, Branches, Defaults, Events, Job, NoFilter, Permissions, Value, Workflow,
};
use super::{compare, jobs, lane};
use crate::files;
use crate::pin::redact;
use crate::project::Project;

const FILE: &str = ".github/workflows/accelrun.yml";
const HEADER: &str = "# Written by `accelrun ci github`. To change it, change accelrun's settings and run that again.\n";

/// Writes the workflow, and gives its path. A file that accelrun did not write is left alone.
pub fn write(project: &Project) -> Result<PathBuf, Error> {
    let (path, text) = (project.root.join(FILE), render(&project.settings.pipeline)?);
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
    let wanted = serde_json::json!(workflow(&project.settings.pipeline)?);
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

pub fn render(settings: &Pipeline) -> Result<String, Error> {
    Ok(format!("{HEADER}{}", workflow(settings)?.yaml()))
}

fn workflow(settings: &Pipeline) -> Result<Workflow, Error> {
    refuse_the_unworkable(settings)?;
    let branches = settings.ci.branches.clone().unwrap_or(vec!["main".into()]);
    Ok(Workflow {
        name: "accelrun",
        on: Events {
            push: (!branches.is_empty()).then(|| Branches {
                branches: branches.iter().map(Value::from).collect(),
            }),
            pull_request: NoFilter {},
            workflow_dispatch: NoFilter {},
        },
        permissions: Permissions {
            contents: Access::Read,
            packages: None,
        },
        defaults: Defaults::Run { shell: "bash" },
        jobs: all_jobs(settings),
    })
}

fn all_jobs(settings: &Pipeline) -> IndexMap<String, Job> {
    let mut all = IndexMap::from([("pin".into(), jobs::pin(settings))]);
    for (name, image) in &settings.images {
        if let Some(dockerfile) = &image.dockerfile {
            let job = jobs::image(settings, name.get_ref(), dockerfile.get_ref());
            all.insert(format!("image-{name}"), job);
        }
    }
    for (name, build) in &settings.builds {
        let job = jobs::build(settings, name.get_ref(), build);
        all.insert(format!("build-{name}"), job);
    }
    all.extend(jobs::check(settings).map(|job| ("check".into(), job)));
    for (name, lane) in &settings.lanes {
        let job = lane::job(settings, name.get_ref(), lane);
        all.insert(format!("lane-{name}"), job);
    }
    all.extend(lane::merge(settings).map(|job| ("merge".into(), job)));
    all
}

fn refuse_the_unworkable(settings: &Pipeline) -> Result<(), Error> {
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
