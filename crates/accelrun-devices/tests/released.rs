//! The rig file that each release wrote.

use accelrun_core::model::device::Vendor;
use accelrun_core::model::env::Env;
use accelrun_devices::{Host, discover, mask_variables, place};

const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/released");

#[test]
fn a_rig_is_read_whole_and_masked() {
    for release in ["0.1", "0.2"] {
        let rig = format!("{RELEASED}/{release}/rig.json");
        let host = Host::new(Env::from_iter([("ACCELRUN_RIG", rig.as_str())])).unwrap();
        let pool = discover(&host, None).unwrap();
        let written: serde_json::Value =
            serde_json::from_slice(&std::fs::read(&rig).unwrap()).unwrap();
        assert_eq!(serde_json::json!(pool.devices), written["devices"]);
        let placement = place(&host, &pool, &[1, 0]);
        assert_eq!(placement.env.set[mask_variables(pool.vendor)[0]], "1,0");
        let error = discover(&host, Some(Vendor::Amd)).unwrap_err();
        assert!(error.is_usage());
    }
}
