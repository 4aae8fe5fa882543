//! The steps that jobs are made of. Values from the settings enter scripts only as quoted words.

use accelrun_core::model::env::quote;
use accelrun_core::settings::pipeline::{Text, Upstream};

use super::syntax::{Inputs, Step, Value, Work, expression};
use crate::lock;

/// The folder of unpacked builds. It is hidden, so that pytest collects nothing in it.
pub const BUILDS: &str = ".accelrun/builds";
pub const REPORTS: &str = ".accelrun/reports";
pub const ARCHIVES: &str = ".accelrun/archives";

pub fn run(name: &str, lines: &[&str]) -> Step {
    let (name, run) = (name.into(), lines.join("\n").into());
    Work::Script { name, run }.into()
}

pub fn action(uses: &'static str, with: Inputs) -> Step {
    Work::Action { uses, with }.into()
}

pub fn checkout() -> Step {
    let inputs = Inputs::Checkout {
        persist_credentials: false,
    };
    action("actions/checkout@v5", inputs)
}

pub fn upload(name: impl Into<Value>, path: impl Into<Value>) -> Step {
    let inputs = Inputs::Upload {
        name: name.into(),
        path: path.into(),
        if_no_files_found: "error",
        include_hidden_files: true,
        // A job that is run again uploads under the same name.
        overwrite: true,
    };
    action("actions/upload-artifact@v4", inputs)
}

pub fn download(inputs: Inputs) -> Step {
    action("actions/download-artifact@v5", inputs)
}

pub fn download_lock() -> Step {
    download(Inputs::Download {
        name: lock::FILE.into(),
        path: None,
    })
}

pub fn upstream(name: &str, upstream: &Upstream) -> Step {
    let path = upstream.path(name);
    let (folder, git_dir) = (quote(path), quote(&format!("{path}/.git")));
    let lines = [
        &format!("git init --quiet {folder}"),
        // With no change of folder, a relative address means what it meant to `pin`.
        &format!(
            "git --git-dir {git_dir} config remote.origin.url {}",
            quote(upstream.git.get_ref())
        ),
        &format!("git --git-dir {git_dir} fetch --quiet --depth 1 origin \"$COMMIT\""),
        &format!("git -C {folder} checkout --quiet --force --detach \"$COMMIT\""),
        &format!("git -C {folder} submodule update --quiet --init --recursive --depth 1"),
    ];
    let commit = expression(format!("needs.pin.outputs.upstream-{name}"));
    let title = format!("Check out {name} at its pinned commit");
    Step {
        env: [("COMMIT".into(), commit)].into(),
        ..run(&title, &lines.map(String::as_str))
    }
}

/// Stamps a build's outputs and uploads them as one archive, since an artifact keeps neither
/// permissions nor links.
pub fn stamp_and_keep(build: &str, outputs: &str) -> [Step; 2] {
    let (outputs, archive) = (quote(outputs), format!("{ARCHIVES}/{build}.tar"));
    let lines = [
        &format!("accelrun stamp {outputs}"),
        &format!("mkdir -p {ARCHIVES}"),
        &format!("tar -cf {archive} -C {outputs} ."),
    ];
    [
        run("Stamp the outputs", &lines.map(String::as_str)),
        upload(format!("build.{build}"), archive),
    ]
}

pub fn folders(builds: &[Text]) -> String {
    let folders: Vec<String> = builds
        .iter()
        .map(|name| format!("{BUILDS}/{name}"))
        .collect();
    folders.join(" ")
}

/// Downloads and unpacks builds.
pub fn fetch(builds: &[Text]) -> Vec<Step> {
    let one = |name| {
        download(Inputs::Download {
            name: format!("build.{name}").into(),
            path: Some(ARCHIVES),
        })
    };
    let unpack = |name| format!("tar -xf {ARCHIVES}/{name}.tar --no-same-owner -C {BUILDS}/{name}");
    let mut lines = vec![format!("mkdir -p {}", folders(builds))];
    lines.extend(builds.iter().map(unpack));
    let unpacking = run("Unpack the builds", &[&lines.join("\n")]);
    builds.iter().map(one).chain([unpacking]).collect()
}

pub fn verify(builds: &[Text]) -> Step {
    run(
        "Verify the builds",
        &[&format!("accelrun verify {}", folders(builds))],
    )
}

/// Installs the builds' wheels by force, since pip would keep an installed wheel of the same
/// version, as images often have. The second call installs their dependencies.
pub fn install_wheels(builds: &[Text]) -> Step {
    let find = format!(
        "find {} -name '*.whl' -exec python3 -m pip install",
        folders(builds)
    );
    let lines = [
        &format!("{find} --force-reinstall --no-deps {{}} +"),
        &format!("{find} {{}} +"),
    ];
    run("Install the builds' wheels", &lines.map(String::as_str))
}

/// Builds and pushes an image. Its name is known only at run time, from the repository and the
/// chosen candidate's tag.
pub fn build_image(name: &str, dockerfile: &str) -> Step {
    let lines = [
        &format!(
            "image=\"ghcr.io/${{GITHUB_REPOSITORY,,}}/${{TAG:-{}:latest}}\"",
            name.to_lowercase()
        ),
        r#"printf %s "$TOKEN" | docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin"#,
        &format!(
            r#"docker buildx build --push --tag "$image" --file {} \"#,
            quote(dockerfile)
        ),
        r#"  --build-arg BASE_IMAGE="$BASE_IMAGE" --metadata-file "$RUNNER_TEMP/image.json" ."#,
        r#"digest=$(grep -oP '"containerimage.digest": *"\K[^"]+' "$RUNNER_TEMP/image.json")"#,
        r#"echo "image=$image@$digest" >>"$GITHUB_OUTPUT""#,
    ];
    let env = [
        ("BASE_IMAGE", format!("needs.pin.outputs.image-{name}")),
        ("TAG", format!("needs.pin.outputs.tag-{name}")),
        ("TOKEN", "github.token".into()),
    ];
    Step {
        id: Some("image"),
        env: env
            .map(|(name, code)| (name.into(), expression(code)))
            .into(),
        ..run("Build on the pinned base, and push", &lines)
    }
}
