//! The jobs that come before the lanes, and the parts that all jobs share.

use std::collections::BTreeSet;

use accelrun_core::settings::pipeline::{Build, Labels, Lane, Pipeline, Text, Variables};

use super::syntax::{
    Access, Container, Credentials, Job, Permissions, Runner, Step, Value, Values, expression,
    needs,
};
use super::{history, steps};
use crate::lock;

const INSTALL: &str = concat!(
    "python3 -m pip install accelrun==",
    env!("CARGO_PKG_VERSION")
);

pub fn pin(settings: &Pipeline) -> Job {
    let upstreams = settings
        .upstreams
        .keys()
        .map(|name| format!("upstream-{name}"));
    let images =
        (settings.images.keys()).flat_map(|name| [format!("image-{name}"), format!("tag-{name}")]);
    let output = |name: String| {
        (
            name.clone(),
            expression(format!("steps.pin.outputs.{name}")),
        )
    };
    let mut all = setup_steps(settings);
    all.extend([
        steps::run(
            "Check that this file is up to date",
            &["accelrun ci github --check"],
        ),
        Step {
            id: Some("pin"),
            ..steps::run("Pin upstreams and images", &["accelrun pin"])
        },
        steps::upload(lock::FILE, lock::FILE),
    ]);
    if settings.lanes.values().any(Lane::is_accel) {
        all.extend(history::restore_and_share());
    }
    Job {
        runs_on: runner(settings, None),
        outputs: upstreams.chain(images).map(output).collect(),
        steps: all,
        ..Job::default()
    }
}

pub fn image(settings: &Pipeline, name: &str, dockerfile: &str) -> Job {
    Job {
        needs: needs(["pin"]),
        runs_on: runner(settings, None),
        permissions: Some(on_packages(Access::Write)),
        outputs: [("image".into(), expression("steps.image.outputs.image"))].into(),
        steps: vec![steps::checkout(), steps::build_image(name, dockerfile)],
        ..Job::default()
    }
}

pub fn build(settings: &Pipeline, name: &str, build: &Build) -> Job {
    let mut all = prepare(settings, &build.upstreams, &build.builds);
    all.push(Step {
        env: secrets(&build.secrets),
        ..steps::run("Build", &[build.run.get_ref()])
    });
    all.extend(steps::stamp_and_keep(name, build.outputs.get_ref()));
    let after = build.builds.iter().map(|name| format!("build-{name}"));
    Job {
        runs_on: runner(settings, build.runs_on.as_ref()),
        env: variables(&build.env),
        steps: all,
        ..in_image(settings, after, build.image.as_ref(), "")
    }
}

/// The job that verifies the builds, and checks symbols among those that one lane installs
/// together. Two lanes may well use two builds of one library.
pub fn check(settings: &Pipeline) -> Option<Job> {
    let builds: Vec<Text> = settings.builds.keys().cloned().collect();
    if builds.is_empty() {
        return None;
    }
    let lanes = settings.lanes.values().map(|lane| &lane.builds);
    let mut sets: BTreeSet<&Vec<Text>> = lanes.filter(|set| !set.is_empty()).collect();
    if sets.is_empty() {
        sets.insert(&builds);
    }
    let lines: Vec<String> = sets
        .iter()
        .map(|set| format!("accelrun abi {}", steps::folders(set)))
        .collect();
    let mut all = prepare(settings, &[], &[]);
    all.extend(steps::fetch(&builds));
    all.extend([
        steps::verify(&builds),
        steps::run("Check the symbols", &[&lines.join("\n")]),
    ]);
    Some(Job {
        needs: needs(builds.iter().map(|name| format!("build-{name}"))),
        runs_on: runner(settings, None),
        steps: all,
        ..Job::default()
    })
}

pub fn runner(settings: &Pipeline, own: Option<&Labels>) -> Runner {
    let labels = own.or(settings.ci.runs_on.as_ref());
    match labels.map(|labels| &labels.0[..]) {
        None => Runner::default(),
        Some([label]) => Runner::Label(label.into()),
        Some(labels) => Runner::Labels(labels.iter().map(Value::from).collect()),
    }
}

/// A job that waits for the pin, the jobs in `after` and its image, and runs in that image.
pub fn in_image(
    settings: &Pipeline,
    after: impl Iterator<Item = String>,
    image: Option<&Text>,
    options: &str,
) -> Job {
    let built = image.filter(|&name| settings.images[name].dockerfile.is_some());
    let earlier = ["pin".to_owned()].into_iter().chain(after);
    let container = image.map(|name| Container {
        image: expression(match built {
            Some(_) => format!("needs.image-{name}.outputs.image"),
            None => format!("needs.pin.outputs.image-{name}"),
        }),
        credentials: built.map(|_| Credentials {
            username: expression("github.actor"),
            password: expression("github.token"),
        }),
        options: (!options.is_empty()).then(|| options.into()),
    });
    Job {
        needs: needs(earlier.chain(built.map(|name| format!("image-{name}")))),
        permissions: built.map(|_| on_packages(Access::Read)),
        container,
        ..Job::default()
    }
}

fn on_packages(access: Access) -> Permissions {
    Permissions {
        contents: Access::Read,
        packages: Some(access),
    }
}

/// The steps that open a job: check out the project, and install accelrun.
pub fn setup_steps(settings: &Pipeline) -> Vec<Step> {
    let install = settings.ci.install.as_deref().unwrap_or(INSTALL);
    let install = Some(install).filter(|line| !line.trim().is_empty());
    let install = install.map(|line| steps::run("Install accelrun", &[line]));
    [steps::checkout()].into_iter().chain(install).collect()
}

/// The steps that bring a job the lock, its upstreams and its builds.
pub fn prepare(settings: &Pipeline, upstreams: &[Text], builds: &[Text]) -> Vec<Step> {
    let mut all = setup_steps(settings);
    all.push(steps::download_lock());
    let check_out = |name: &Text| steps::upstream(name.get_ref(), &settings.upstreams[name]);
    all.extend(upstreams.iter().map(check_out));
    if !builds.is_empty() {
        all.extend(steps::fetch(builds));
        all.extend([steps::verify(builds), steps::install_wheels(builds)]);
    }
    all
}

pub fn variables(variables: &Variables) -> Values {
    let pairs = variables.iter();
    pairs
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

pub fn secrets(names: &[Text]) -> Values {
    let secret = |name: &Text| (name.to_string(), expression(format!("secrets.{name}")));
    names.iter().map(secret).collect()
}
