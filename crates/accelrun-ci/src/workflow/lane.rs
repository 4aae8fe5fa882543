//! A lane's job, and the job that joins the lanes' reports.

use accelrun_core::allocation::policy::Requirement;
use accelrun_core::model::device::Vendor;
use accelrun_core::model::env::quote;
use accelrun_core::settings::pipeline::{Lane, Pipeline, Text};
use serde_saphyr::FlowSeq;

use super::jobs;
use super::steps::{self, REPORTS};
use super::syntax::{Inputs, Job, Matrix, Step, Strategy, Value, expression, needs};

pub fn job(settings: &Pipeline, name: &str, lane: &Lane) -> Job {
    let (shards, mut env) = (lane.shards(), jobs::variables(&lane.env));
    if shards > 1 {
        env.insert("SHARD".into(), expression("matrix.shard"));
        env.insert("SHARDS".into(), Value::Number(shards));
    }
    let mut all = jobs::prepare(settings, &lane.upstreams, &lane.builds);
    all.push(doctor(lane));
    all.extend(tests(name, lane).into_iter().map(|step| Step {
        env: jobs::secrets(&lane.secrets),
        ..step
    }));
    all.extend(lane.is_accel().then(|| keep_report(name, lane)));

    let after = (!lane.builds.is_empty()).then(|| "check".to_owned());
    let options = (lane.container_options.clone()).unwrap_or_else(|| container_options(lane));
    Job {
        runs_on: jobs::runner(settings, lane.runs_on.as_ref()),
        strategy: (shards > 1).then(|| Strategy {
            fail_fast: false,
            matrix: Matrix {
                shard: FlowSeq((1..=shards).collect()),
            },
        }),
        env,
        steps: all,
        ..jobs::in_image(settings, after.into_iter(), lane.image.as_ref(), &options)
    }
}

fn doctor(lane: &Lane) -> Step {
    let require = (lane.require.iter()).map(|it| format!(" --require {}", quote(it.get_ref())));
    let frameworks = (lane.frameworks.iter()).map(|it| format!(" --framework {it}"));
    let flags: String = require.chain(frameworks).collect();
    steps::run("Check the host", &[&format!("accelrun doctor{flags}")])
}

fn keep_report(name: &str, lane: &Lane) -> Step {
    let stem = stem(name, lane, "${{ matrix.shard }}");
    let (name, path) = (format!("report.{stem}"), format!("{REPORTS}/{stem}.json"));
    Step {
        condition: Some(expression("!cancelled()")),
        ..steps::upload(Value::Template(name), Value::Template(path))
    }
}

/// None where no lane writes a report.
pub fn merge(settings: &Pipeline) -> Option<Job> {
    let lanes = settings.lanes.iter().filter(|(_, lane)| lane.is_accel());
    let reports = lanes.clone().flat_map(|(name, lane)| {
        let shards = 1..=lane.shards();
        shards.map(move |shard| {
            format!(
                "  {REPORTS}/{}.json",
                stem(name.get_ref(), lane, &shard.to_string())
            )
        })
    });
    let reports: Vec<String> = reports.collect();
    if reports.is_empty() {
        return None;
    }
    // Every file is named: a pattern would pass over the lane that never got to write one.
    let merge = [
        "reports=(",
        &reports.join("\n"),
        ")",
        "missing=0",
        r#"for report in "${reports[@]}"; do"#,
        r#"  [ -s "$report" ] || { echo "::error::A lane left no report: $report"; missing=1; }"#,
        "done",
        r#"[ "$missing" = 0 ]"#,
        r#"accelrun merge "${reports[@]}" --junit junit.xml"#,
    ];
    let mut all = jobs::opening(settings);
    all.extend([
        steps::download(Inputs::DownloadMatching {
            pattern: "report.*",
            path: REPORTS,
            merge_multiple: true,
        }),
        steps::run("Merge the lanes' reports", &merge),
        Step {
            condition: Some(expression("!cancelled() && hashFiles('junit.xml') != ''")),
            ..steps::upload("junit", "junit.xml")
        },
    ]);
    Some(Job {
        condition: Some(expression("!cancelled()")),
        needs: needs(lanes.map(|(name, _)| format!("lane-{name}"))),
        runs_on: jobs::runner(settings, None),
        steps: all,
        ..Job::default()
    })
}

/// A name holds no dot, so no two lanes' reports can have one name.
fn stem(name: &str, lane: &Lane, shard: &str) -> String {
    match lane.shards() {
        1 => name.to_owned(),
        _ => format!("{name}.{shard}"),
    }
}

/// The host's `/dev/shm` is large, and holds the lock folder that all its jobs must share.
fn container_options(lane: &Lane) -> String {
    let require = lane
        .require
        .as_ref()
        .and_then(|it| it.get_ref().parse::<Requirement>().ok());
    let devices = match require.map(|it| it.vendor) {
        Some(Vendor::Nvidia) => " --gpus all",
        Some(Vendor::Amd) => " --device /dev/kfd --device /dev/dri --group-add video",
        Some(Vendor::Xpu) => " --device /dev/dri",
        _ => "",
    };
    format!("--ipc host{devices}")
}

/// The lane's own `run` is never edited. pytest takes its options from the environment, and any
/// other command is run once under each variant.
fn tests(name: &str, lane: &Lane) -> Vec<Step> {
    let run = lane.run.get_ref().as_str();
    if lane.is_accel() {
        let mut options = vec![format!(
            "--accel-report='$PWD/{REPORTS}/{}.json'",
            stem(name, lane, "$SHARD")
        )];
        if lane.shards() > 1 {
            options.push("--accel-shard=$SHARD/$SHARDS".into());
        }
        // Both were checked to be plain words when the settings were read.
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
