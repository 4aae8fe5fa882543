//! The lock and the stamp that each release wrote.

use std::path::{Path, PathBuf};

use accelrun_ci::lock::Lock;
use accelrun_ci::stamp::Stamp;
use serde_json::{Value, json};

fn released(name: &str) -> (PathBuf, String, Value) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/released");
    let text = std::fs::read_to_string(folder.join(name)).unwrap();
    let value = serde_json::from_str(&text).unwrap();
    (folder.join(name), text, value)
}

#[test]
fn a_lock_and_a_stamp_are_read_whole() {
    for release in ["0.1", "0.2"] {
        let (path, _, written) = released(&format!("{release}/accelrun.lock"));
        assert_eq!(json!(Lock::load(&path).unwrap()), written);
        let (_, text, written) = released(&format!("{release}/accelrun-stamp.json"));
        assert_eq!(json!(Stamp::parse(&text).unwrap()), written);
    }
}
