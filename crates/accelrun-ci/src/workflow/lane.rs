//! A lane's job, and the job that joins the lanes' reports.

use accelrun_core::allocation::policy::Requirement;
use accelrun_core::model::device::Vendor;
use accelrun_core::model::env::quote;
use accelrun_core::settings::pipeline::{Lane, Text};

use super::steps::{self, REPORTS};
use super::yaml::{Map, Node, expression};
use super::{Jobs, Place};

impl Jobs<'_> {
    pub(super) fn lane(&self, name: &str, lane: &Lane) -> Map {
        let options = lane
            .container_options
            .clone()
            .unwrap_or_else(|| container_options(lane));
        let mut job = self.start(Place {
            after: if lane.builds.is_empty() {
                Vec::new()
            } else {
                vec!["check".into()]
            },
            runs_on: lane.runs_on.as_ref(),
            image: lane.image.as_ref(),
            options: &options,
        });
        let (shards, mut env) = (lane.shards(), super::variables(&lane.env));
        if shards > 1 {
            let matrix = Map::of("shard", (1..=shards).collect::<Vec<_>>());
            job = job.with(
                "strategy",
                Map::of("fail-fast", false).with("matrix", matrix),
            );
            env = env
                .with("SHARD", expression("matrix.shard"))
                .with("SHARDS", shards);
        }

        let mut all = self.prepare(&lane.upstreams, &lane.builds);
        let require = lane
            .require
            .iter()
            .map(|it| format!(" --require {}", quote(it.get_ref())));
        let frameworks = lane
            .frameworks
            .iter()
            .map(|it| format!(" --framework {it}"));
        let flags: String = require.chain(frameworks).collect();
        all.push(steps::run(
            "Check the host",
            &[&format!("accelrun doctor{flags}")],
        ));
        let secrets = super::secrets(&lane.secrets);
        all.extend(
            tests(name, lane)
                .into_iter()
                .map(|step| step.with("env", secrets.clone())),
        );
        if lane.is_accel() {
            let stem = stem(name, lane, "${{ matrix.shard }}");
            let (name, path) = (format!("report.{stem}"), format!("{REPORTS}/{stem}.json"));
            let upload = steps::upload(Node::Text(name), Node::Text(path));
            all.push(Map::of("if", expression("!cancelled()")).and(upload));
        }
        job.with("env", env).with("steps", all)
    }

    /// None where no lane writes a report.
    pub(super) fn merge(&self) -> Option<Map> {
        let lanes = self
            .settings
            .lanes
            .iter()
            .filter(|(_, lane)| lane.is_accel());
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
        let always = || Map::of("if", expression("!cancelled()"));
        let inputs = Map::of("pattern", "report.*")
            .with("path", REPORTS)
            .with("merge-multiple", true);
        let written = Map::of(
            "if",
            expression("!cancelled() && hashFiles('junit.xml') != ''"),
        );
        let mut all = self.opening();
        all.extend([
            steps::download(inputs),
            steps::run("Merge the lanes' reports", &merge),
            written.and(steps::upload("junit", "junit.xml")),
        ]);
        let needs: Vec<String> = lanes.map(|(name, _)| format!("lane-{name}")).collect();
        Some(
            always()
                .with("needs", needs)
                .with("runs-on", self.runner(None))
                .with("steps", all),
        )
    }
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
fn tests(name: &str, lane: &Lane) -> Vec<Map> {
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
