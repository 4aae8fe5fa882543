//! The ledger records that each release wrote.

use accelrun_lease::Record;
use serde_json::{Value, json};

#[test]
fn records_are_read_whole() {
    for bytes in [
        &include_bytes!("../../../tests/released/ledger/0.json")[..],
        include_bytes!("../../../tests/released/ledger/1.json"),
        include_bytes!("../../../tests/released/ledger/2.json"),
        include_bytes!("../../../tests/released/ledger/3.json"),
    ] {
        let written: Value = serde_json::from_slice(bytes).unwrap();
        assert_eq!(json!(Record::parse(bytes).unwrap()), written);
    }
}
