//! The ledger records that each release wrote.

use accelrun_lease::Record;
use serde_json::{Value, json};

#[test]
fn records_are_read_whole() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/released");
    let ledger = |release| (0..4).map(move |slot| format!("{release}/ledger/{slot}.json"));
    let worker = "0.2/worker/0.json".to_owned();
    for name in ledger("0.1").chain(ledger("0.2")).chain([worker]) {
        let bytes = &std::fs::read(format!("{folder}/{name}")).unwrap();
        let written: Value = serde_json::from_slice(bytes).unwrap();
        assert_eq!(json!(Record::parse(bytes).unwrap()), written);
    }
}
