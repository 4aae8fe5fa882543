//! The GitHub workflow for a pipeline: pin, images, builds, one check, lanes, and their merge.

mod lane;
mod steps;
pub(crate) mod yaml;

use std::collections::BTreeSet;
use std::path::PathBuf;

use accelrun_core::settings::MAX_BYTES;
use accelrun_core::settings::pipeline::{Build, Labels, Pipeline, Text, Variables};
use accelrun_sys::ReleasedError as Error;
use accelrun_sys::files::read_text;

use self::yaml::{Map, Node, expression};
use crate::pin::redact;
use crate::project::Project;
use crate::{files, lock};

const FILE: &str = ".github/workflows/accelrun.yml";
const HEADER: &str = "# Written by `accelrun ci github`. To change it, change accelrun's settings and run that again.\n";
const INSTALL: &str = concat!(
    "python3 -m pip install accelrun==",
    env!("CARGO_PKG_VERSION")
);

/// Writes the workflow, and gives its path. A file that accelrun did not write is left alone.
pub fn write(project: &Project) -> Result<PathBuf, Error> {
    let (path, text) = (project.root.join(FILE), render(&project.settings.pipeline)?);
    if path.exists() {
        let old = read_text(&path, MAX_BYTES).map_err(|error| files::unreadable(&path, error))?;
        if !old.trim().is_empty() && !old.contains("`accelrun ci github`") {
            return Err(Error::Failure(format!(
                "{path:?} was not written by accelrun; move it away first"
            )));
        }
    }
    files::replace(&path, &text).map(|()| path)
}

/// Fails if the file is not what [`write`] would write. Line endings do not count.
pub fn check(project: &Project) -> Result<PathBuf, Error> {
    let (path, text) = (project.root.join(FILE), render(&project.settings.pipeline)?);
    let stale = |why: String| {
        Error::Failure(format!(
            "{path:?} is stale: {why}; run `accelrun ci github`"
        ))
    };
    let old = read_text(&path, MAX_BYTES).map_err(|error| stale(error.to_string()))?;
    let (old, new) = (old.trim_end().lines(), text.lines());
    let same = old
        .clone()
        .zip(new.clone())
        .take_while(|(a, b)| a == b)
        .count();
    match [old, new].map(|mut lines| lines.nth(same)) {
        [None, None] => Ok(path),
        lines => {
            let [old, new] = lines.map(|line| line.unwrap_or_default().trim());
            Err(stale(format!(
                "line {} is {old:?}, and the settings give {new:?}",
                same + 1
            )))
        }
    }
}

pub fn render(settings: &Pipeline) -> Result<String, Error> {
    refuse_the_unworkable(settings).map_err(Error::Usage)?;
    let branches = settings.ci.branches.clone().unwrap_or(vec!["main".into()]);
    let no_filter = || Node::Bare("{}".into());
    let events = Map::of("push", Map::of("branches", branches))
        .with("pull_request", no_filter())
        .with("workflow_dispatch", no_filter());
    let workflow = Map::of("name", "accelrun")
        .with("on", events)
        .with("permissions", Map::of("contents", "read"))
        .with("defaults", Map::of("run", Map::of("shell", "bash")))
        .with("jobs", Jobs { settings }.all());
    Ok(format!("{HEADER}{}", workflow.document()))
}

fn refuse_the_unworkable(settings: &Pipeline) -> Result<(), String> {
    if settings.builds.is_empty() && settings.lanes.is_empty() {
        return Err("the settings have no [builds.NAME] and no [lanes.NAME], so there is no workflow to write".into());
    }
    for (name, upstream) in &settings.upstreams {
        if redact::address(upstream.git.get_ref()) != *upstream.git.get_ref() {
            return Err(format!(
                "upstream {name}: its address holds a login, which would be written into the workflow; give git the login on the runner"
            ));
        }
    }
    for (name, lane) in &settings.lanes {
        if lane.shards() > 1 && !lane.is_accel() && !lane.run.get_ref().contains("SHARD") {
            return Err(format!(
                "lane {name}: every shard would run everything; run `pytest --accel`, set accel = true if `run` starts that indirectly, or use $SHARD and $SHARDS in `run`"
            ));
        }
    }
    Ok(())
}

struct Jobs<'a> {
    settings: &'a Pipeline,
}

/// When and where a build or a lane runs.
struct Place<'a> {
    after: Vec<String>,
    runs_on: Option<&'a Labels>,
    image: Option<&'a Text>,
    options: &'a str,
}

impl Jobs<'_> {
    fn all(&self) -> Map {
        let mut jobs = Map::of("pin", self.pin());
        for (name, image) in &self.settings.images {
            if let Some(dockerfile) = &image.dockerfile {
                jobs = jobs.with(
                    &format!("image-{name}"),
                    self.image(name.get_ref(), dockerfile.get_ref()),
                );
            }
        }
        for (name, build) in &self.settings.builds {
            jobs = jobs.with(&format!("build-{name}"), self.build(name.get_ref(), build));
        }
        jobs = jobs.with("check", self.check().unwrap_or_default());
        for (name, lane) in &self.settings.lanes {
            jobs = jobs.with(&format!("lane-{name}"), self.lane(name.get_ref(), lane));
        }
        jobs.with("merge", self.merge().unwrap_or_default())
    }

    fn runner(&self, own: Option<&Labels>) -> Node {
        match own
            .or(self.settings.ci.runs_on.as_ref())
            .map(|labels| &labels.0[..])
        {
            None => "ubuntu-latest".into(),
            Some([label]) => label.as_str().into(),
            Some(labels) => labels.to_vec().into(),
        }
    }

    /// The one place that says how a job gets accelrun.
    fn opening(&self) -> Vec<Map> {
        let install = self.settings.ci.install.as_deref().unwrap_or(INSTALL);
        let install = Some(install).filter(|line| !line.trim().is_empty());
        let install = install.map(|line| steps::run("Install accelrun", &[line]));
        [steps::checkout()].into_iter().chain(install).collect()
    }

    fn pin(&self) -> Map {
        let upstreams = self
            .settings
            .upstreams
            .keys()
            .map(|name| format!("upstream-{name}"));
        let images = self
            .settings
            .images
            .keys()
            .flat_map(|name| [format!("image-{name}"), format!("tag-{name}")]);
        let outputs = upstreams
            .chain(images)
            .fold(Map::default(), |outputs, name| {
                outputs.with(&name, expression(format!("steps.pin.outputs.{name}")))
            });
        let mut all = self.opening();
        all.extend([
            steps::run(
                "Check that this file is up to date",
                &["accelrun ci github --check"],
            ),
            steps::run("Pin upstreams and images", &["accelrun pin"]).with("id", "pin"),
            steps::upload(lock::FILE, lock::FILE),
        ]);
        Map::of("runs-on", self.runner(None))
            .with("outputs", outputs)
            .with("steps", all)
    }

    fn image(&self, name: &str, dockerfile: &str) -> Map {
        Map::of("needs", vec!["pin"])
            .with("runs-on", self.runner(None))
            .with(
                "permissions",
                Map::of("contents", "read").with("packages", "write"),
            )
            .with(
                "outputs",
                Map::of("image", expression("steps.image.outputs.image")),
            )
            .with(
                "steps",
                vec![steps::checkout(), steps::build_image(name, dockerfile)],
            )
    }

    /// The keys that come before a job's variables and steps.
    fn start(&self, place: Place) -> Map {
        let mut needs = [vec!["pin".to_owned()], place.after].concat();
        let (mut container, mut permissions) = (Map::default(), Map::default());
        if let Some(name) = place.image {
            if self.settings.images[name].dockerfile.is_some() {
                needs.push(format!("image-{name}"));
                permissions = Map::of("contents", "read").with("packages", "read");
                let login = Map::of("username", expression("github.actor"))
                    .with("password", expression("github.token"));
                container = Map::of(
                    "image",
                    expression(format!("needs.image-{name}.outputs.image")),
                )
                .with("credentials", login);
            } else {
                container = Map::of(
                    "image",
                    expression(format!("needs.pin.outputs.image-{name}")),
                );
            }
            if !place.options.is_empty() {
                container = container.with("options", place.options);
            }
        }
        Map::of("needs", needs)
            .with("runs-on", self.runner(place.runs_on))
            .with("permissions", permissions)
            .with("container", container)
    }

    /// The steps that bring a job the lock, its upstreams and its builds.
    fn prepare(&self, upstreams: &[Text], builds: &[Text]) -> Vec<Map> {
        let mut all = self.opening();
        all.push(steps::download_lock());
        all.extend(
            upstreams
                .iter()
                .map(|name| steps::upstream(name.get_ref(), &self.settings.upstreams[name])),
        );
        if !builds.is_empty() {
            all.extend(steps::fetch(builds));
            all.extend([steps::verify(builds), steps::install_wheels(builds)]);
        }
        all
    }

    fn build(&self, name: &str, build: &Build) -> Map {
        let mut all = self.prepare(&build.upstreams, &build.builds);
        all.push(steps::run("Build", &[build.run.get_ref()]).with("env", secrets(&build.secrets)));
        all.extend(steps::stamp_and_keep(name, build.outputs.get_ref()));
        let job = self.start(Place {
            after: build
                .builds
                .iter()
                .map(|name| format!("build-{name}"))
                .collect(),
            runs_on: build.runs_on.as_ref(),
            image: build.image.as_ref(),
            options: "",
        });
        job.with("env", variables(&build.env)).with("steps", all)
    }

    /// Symbols are checked among the builds that one lane installs together: two lanes may well
    /// use two builds of one library.
    fn check(&self) -> Option<Map> {
        let builds: Vec<Text> = self.settings.builds.keys().cloned().collect();
        if builds.is_empty() {
            return None;
        }
        let lanes = self.settings.lanes.values().map(|lane| &lane.builds);
        let mut sets: BTreeSet<&Vec<Text>> = lanes.filter(|set| !set.is_empty()).collect();
        if sets.is_empty() {
            sets.insert(&builds);
        }
        let lines: Vec<String> = sets
            .iter()
            .map(|set| format!("accelrun abi {}", steps::folders(set)))
            .collect();
        let mut all = self.prepare(&[], &[]);
        all.extend(steps::fetch(&builds));
        all.extend([
            steps::verify(&builds),
            steps::run("Check the symbols", &[&lines.join("\n")]),
        ]);
        let needs: Vec<String> = builds.iter().map(|name| format!("build-{name}")).collect();
        Some(
            Map::of("needs", needs)
                .with("runs-on", self.runner(None))
                .with("steps", all),
        )
    }
}

fn variables(variables: &Variables) -> Map {
    variables
        .iter()
        .fold(Map::default(), |env, (name, value)| env.with(name, value))
}

fn secrets(names: &[Text]) -> Map {
    names.iter().fold(Map::default(), |env, name| {
        env.with(name.get_ref(), expression(format!("secrets.{name}")))
    })
}
