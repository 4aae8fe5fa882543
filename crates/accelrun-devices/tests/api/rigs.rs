//! Simulated pools, and the other settings that a host reads.

use accelrun_core::model::device::{Grouping, Vendor};
use accelrun_devices::{Host, discover, place, probe_capabilities, used_memory};

use crate::machine::*;

#[track_caller]
fn refused(name: &str, value: &str, parts: &[&str]) {
    let error = Host::new([(name, value)].into_iter().collect()).unwrap_err();
    assert!(error.is_usage());
    assert!(!error.to_string().contains(char::is_control));
    assert_says(&error, &[name]);
    assert_says(error, parts);
}

#[test]
fn a_short_rig_is_simulated_and_follows_its_vendors_rules() {
    let host = rig("nvidia:2:16G", &[]);
    let mut nvidia = pool(&host);
    probe_capabilities(&host, &mut nvidia);
    assert_eq!(ids(&nvidia), ["sim-nvidia-0", "sim-nvidia-1"]);
    assert_eq!(memory(&nvidia), [Some(16384); 2]);
    assert!(nvidia.simulated && nvidia.chosen && !nvidia.has_exclusive());
    assert!(nvidia.devices[0].capabilities.is_empty() && used_memory(&host, &nvidia).is_empty());

    let tpu = pool(&rig("tpu:4096", &[]));
    assert!(tpu.has_exclusive() && tpu.devices.len() == 4096);
    assert_eq!(tpu.grouping, Grouping::Aligned(vec![1, 2, 4, 8]));
    assert_eq!(pool(&rig("neuron:2", &[])).grouping, Grouping::Consecutive);
    assert!(pool(&rig("amd:0", &[])).devices.is_empty());
}

#[test]
fn a_simulated_socket_sets_no_affinity() {
    let host = rig("cpu:4", &[]);
    assert_eq!(place(&host, &pool(&host), &[3]).cpus, None);
    assert_eq!(place(&host, &pool(&host), &[]), Default::default());
}

#[test]
fn a_vendor_that_contradicts_the_rig_is_a_usage_error() {
    let error = discover(&rig("amd:2", &[]), Some(Vendor::Nvidia)).unwrap_err();
    assert!(error.is_usage());
    assert_says(error, &["nvidia", "amd"]);
}

#[test]
fn bad_settings_are_refused_by_name_and_empty_ones_are_unset() {
    refused(
        "ACCELRUN_RIG",
        "nvdia:2",
        &["nvdia", "nearest is \"nvidia\""],
    );
    refused("ACCELRUN_RIG", "nvidia:4097", &["4097", "4096"]);
    refused("ACCELRUN_RIG", "nvidia:-1", &["-1"]);
    refused("ACCELRUN_RIG", "nvidia:2:16", &["\"16\""]);
    refused("ACCELRUN_RIG", "nvidia\x1b[2J", &["VENDOR:COUNT"]);
    refused("ACCELRUN_RIG", "/", &["regular file"]);
    refused("ACCELRUN_ROOT", "/dev/null", &["/dev/null"]);
    for timeout in ["soon", "0", "-1", "nan", "1e300", "100years"] {
        refused("ACCELRUN_TOOL_TIMEOUT", timeout, &[timeout]);
    }
    let empty = [("ACCELRUN_RIG", ""), ("ACCELRUN_TOOL_TIMEOUT", "")];
    assert!(!Machine::with_nodes(&[]).pool(&empty).simulated);
}

#[test]
fn a_pool_written_under_a_mask_is_a_rig_in_any_encoding() {
    let machine = crate::nvidia::cards(4);
    let real = machine.pool(&[("CUDA_VISIBLE_DEVICES", "3,1")]);
    let mut json = serde_json::to_value(&real).unwrap();
    (json["schema"], json["state"]) = (1.into(), "ok".into());
    let text = format!("\u{feff}{json:#}").replace('\n', "\r\n");
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        machine.write("rig.json", bytes);
        let host = rig(machine.path("rig.json").to_str().unwrap(), &[]);
        assert!(pool(&host).simulated);
        assert_eq!(pool(&host).devices, real.devices);
        assert_eq!(placed(&host, &[1]).set["CUDA_VISIBLE_DEVICES"], "1");
    }
}

#[test]
fn a_bad_rig_file_is_refused_with_its_name_and_the_value() {
    let machine = Machine::with_nodes(&[]);
    let path = machine.path("rig.json");
    let with =
        |devices: &str| format!(r#"{{"schema": 1, "vendor": "tpu", "devices": [{devices}]}}"#);
    for (text, part) in [
        (
            r#"{"schema": 2, "devices": 5}"#.to_owned(),
            "schema is \"2\"",
        ),
        ("{".to_owned(), "line 1"),
        (" ".repeat(9 << 20), "8 MiB"),
        (with(r#"{"id": "a"}, {"id": "a"}"#), "\"a\" is a duplicate"),
        (with(r#"{"id": ""}"#), "id \"\""),
        (with(r#"{"id": "a,b"}"#), "a,b"),
        (with(r#"{"id": "a\nb"}"#), "a\\nb"),
        (with(r#"{"id": "a", "selector": "0,1"}"#), "0,1"),
        (
            with(r#"{"id": "a", "selector": 1}, {"id": "b"}"#),
            "selector \"1\"",
        ),
        (
            with(r#"{"id": "a", "memory_mib": 99999999999999}"#),
            "99999999999999",
        ),
        (with(r#"{"id": "a", "memory_mib": -5}"#), "-5"),
    ] {
        machine.write("rig.json", text);
        refused("ACCELRUN_RIG", path.to_str().unwrap(), &["rig.json", part]);
    }
}
