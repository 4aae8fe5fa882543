//! The crate as release 0.1 offered it, on the files that the release wrote.

use std::path::{Path, PathBuf};

use accelrun_core::env::Env;
use accelrun_run::files::read_text;
use accelrun_run::merge::{self, Outputs, Verdict};
use accelrun_run::settings_file::{self, Found};
use accelrun_run::{Error, slurm};

fn released(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/released");
    folder.join(name)
}

#[test]
fn a_report_is_merged_and_written() {
    let junit = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{}.xml", std::process::id()));
    let outputs = Outputs {
        junit: Some(junit.clone()),
        ..Outputs::default()
    };
    let merged = merge::files(&Env::default(), &[released("merged.json")], &outputs);
    let Verdict { summary, holds, .. } = merged.unwrap();
    assert!(!holds && summary.contains("4 tests failed"), "{summary}");
    assert!(read_text(&junit, 1 << 20).unwrap().contains("arithmetic"));
    std::fs::remove_file(junit).unwrap();
}

#[test]
fn settings_are_found() {
    let Found { settings, root } = settings_file::find(&[released("project")]).unwrap();
    assert_eq!(root, Some(released("project")));
    assert!(settings.allows_skip("test", "not today"));
}

#[test]
fn an_error_is_one_of_two_kinds() {
    let request = slurm::Request {
        jobs: 1,
        options: Vec::new(),
        folder: PathBuf::new(),
        command: vec!["pytest".into(), "--junitxml".into()],
        outputs: Outputs::default(),
    };
    match slurm::run(&Env::default(), request, &|_| {}).err().unwrap() {
        Error::Usage(text) => assert_eq!(text, "--junitxml needs a value"),
        Error::Failure(text) => panic!("{text}"),
    }
}
