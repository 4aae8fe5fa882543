//! A lane's job, and the job that joins the lanes' reports.

use accelrun_core::allocation::policy::Requirement;

use accelrun_core::model::env::quote;
use accelrun_core::model::gate::Capability;
use accelrun_core::settings::Settings;
use accelrun_core::settings::pipeline::{Lane, Pipeline, Text};
use serde_saphyr::FlowSeq;

use super::steps::{self, REPORTS};
use super::syntax::{Inputs, Job, Matrix, Step, Strategy, Value, expression, needs};
use super::{caches, history, jobs, journals};

pub fn job(settings: &Settings, name: &str, lane: &Lane) -> Job {
    let pipeline = &settings.pipeline;
    let (shards, mut env) = (lane.shards(), jobs::variables(&lane.env));
    if shards > 1 {
        env.insert("SHARD".into(), expression("matrix.shard"));
        env.insert("SHARDS".into(), Value::Number(shards));
    }
    let mut all = jobs::prepare(pipeline, &lane.upstreams, &lane.builds);
    all.extend(lane.is_accel().then(history::download));
    all.push(doctor(lane));
    let stem = stem(name, lane, "${{ matrix.shard }}");
    if lane.is_accel() {
        all.extend([caches::restore(&stem), journals::restore(&stem)]);
    }
    all.extend(tests(name, lane).into_iter().map(|step| Step {
        env: jobs::secrets(&lane.secrets),
        ..step
    }));
    if lane.is_accel() {
        all.extend([
            keep_reports(&stem),
            journals::save(&stem),
            caches::save(&stem),
        ]);
    }

    let after = (!lane.builds.is_empty()).then(|| "check".to_owned());
    let options = lane.container_options.clone();
    let options = options.unwrap_or_else(|| container_options(settings, lane));
    Job {
        runs_on: jobs::runner(pipeline, lane.runs_on.as_ref()),
        strategy: (shards > 1).then(|| Strategy {
            fail_fast: false,
            matrix: Matrix {
                shard: FlowSeq((1..=shards).collect()),
            },
        }),
        env,
        steps: all,
        ..jobs::in_image(pipeline, after.into_iter(), lane.image.as_ref(), &options)
    }
}

fn doctor(lane: &Lane) -> Step {
    let require = (lane.require.iter()).map(|it| format!(" --require {}", quote(it.get_ref())));
    let frameworks = (lane.frameworks.iter()).map(|it| format!(" --framework {it}"));
    let flags: String = require.chain(frameworks).collect();
    steps::run("Check the host", &[&format!("accelrun doctor{flags}")])
}

fn keep_reports(stem: &str) -> Step {
    let name = format!("report.{stem}");
    Step {
        // A job that runs out of time counts as cancelled, and its report shows where it hung.
        condition: Some(expression("always()")),
        ..steps::upload(Value::Template(name), REPORTS)
    }
}

/// The job that merges the lanes' reports. `None` if no lane writes one.
pub fn merge(settings: &Pipeline) -> Option<Job> {
    let lanes = settings.lanes.iter().filter(|(_, lane)| lane.is_accel());
    let stems = lanes.clone().flat_map(|(name, lane)| {
        (1..=lane.shards()).map(|shard| stem(name.get_ref(), lane, &shard.to_string()))
    });
    let stems: Vec<String> = stems.collect();
    if stems.is_empty() {
        return None;
    }
    // Every job is named: a pattern alone would pass over the one that never got to write a report.
    let check = [
        &format!("lanes=({})", stems.join(" ")),
        "missing=0",
        r#"for lane in "${lanes[@]}"; do"#,
        &format!(r#"  reports=({REPORTS}/"$lane".*.json)"#),
        r#"  [ -s "${reports[0]}" ] || { echo "::error::Lane $lane left no report"; missing=1; }"#,
        "done",
        r#"[ "$missing" = 0 ]"#,
    ];
    let merge = format!(
        "accelrun merge {REPORTS}/*.json --junit junit.xml --history {}",
        history::FILE
    );
    let once_merged = |step| Step {
        condition: Some(expression("!cancelled() && hashFiles('junit.xml') != ''")),
        ..step
    };
    let mut all = jobs::setup_steps(settings);
    all.extend([
        steps::download(Inputs::DownloadMatching {
            pattern: "report.*",
            path: REPORTS,
            merge_multiple: true,
        }),
        steps::run("Check that every lane left a report", &check),
        history::download(),
        steps::run("Merge the lanes' reports", &[&merge]),
        once_merged(steps::upload("junit", "junit.xml")),
        once_merged(history::save()),
    ]);
    Some(Job {
        condition: Some(expression("!cancelled()")),
        needs: needs(lanes.map(|(name, _)| format!("lane-{name}"))),
        runs_on: jobs::runner(settings, None),
        steps: all,
        ..Job::default()
    })
}

/// The name of a lane's shard in file names and cache keys. A lane's name has no dot, so these are
/// unique.
fn stem(name: &str, lane: &Lane, shard: &str) -> String {
    match lane.shards() {
        1 => name.to_owned(),
        _ => format!("{name}.{shard}"),
    }
}

/// The default options of a lane's container. It shares the host's `/dev/shm`, which is large, and
/// holds the lock folder that all jobs on the host must share.
fn container_options(settings: &Settings, lane: &Lane) -> String {
    let require = lane
        .require
        .as_ref()
        .and_then(|it| it.get_ref().parse::<Requirement>().ok());
    let mut options = vec!["--ipc host"];
    if let Some(require) = require {
        options.extend(accelrun_devices::container_options(require.vendor));
    }
    let mut variants = (lane.variants.iter()).filter_map(|it| settings.variant(it.get_ref()).ok());
    let is_adapter = |need: &Capability| matches!(need.name(), "rdma" | "efa");
    // An RDMA adapter can send only from locked memory.
    if variants.any(|variant| variant.needs().iter().any(is_adapter)) {
        options.extend(["--device /dev/infiniband", "--ulimit memlock=-1"]);
    }
    options.join(" ")
}

/// The steps that run a lane's tests. The lane's own `run` is never edited: pytest takes its
/// options from the environment, and any other command is run once under each variant.
fn tests(name: &str, lane: &Lane) -> Vec<Step> {
    let run = lane.run.get_ref().as_str();
    if lane.is_accel() {
        // `run` may start pytest several times, and each start gets a report and a journal of its own.
        let stem = stem(name, lane, "$SHARD");
        let mut options = vec![
            format!("--accel-report='$PWD/{REPORTS}/{stem}.{{run}}.json'"),
            format!("--accel-history='$PWD/{}'", history::FILE),
            format!("--accel-cache-dir='$PWD/{}'", caches::FOLDER),
            format!("--accel-resume='$PWD/{}/{{start}}.jsonl'", journals::FOLDER),
        ];
        if lane.shards() > 1 {
            options.push("--accel-shard=$SHARD/$SHARDS".into());
        }
        // `require` and `variants` need no quoting: they were checked to be plain words when the
        // settings were read.
        options.extend(
            lane.require
                .iter()
                .map(|it| format!("--accel-require={it}")),
        );
        options.extend(
            lane.variants
                .iter()
                .map(|it| format!("--accel-variant={it}")),
        );
        let export = format!(
            "export PYTEST_ADDOPTS=\"${{PYTEST_ADDOPTS:-}} {}\"",
            options.join(" ")
        );
        return vec![steps::run(
            "Test",
            &[&format!("mkdir -p {REPORTS}"), &export, run],
        )];
    }
    if lane.variants.is_empty() {
        return vec![steps::run("Test", &[run])];
    }
    let under = |variant: &Text| {
        let line = format!(
            "accelrun exec --devices all --variant={variant} -- bash -eo pipefail -c {}",
            quote(run)
        );
        steps::run(&format!("Test under {variant}"), &[&line])
    };
    lane.variants.iter().map(under).collect()
}
