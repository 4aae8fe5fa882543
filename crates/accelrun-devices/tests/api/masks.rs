//! Each runtime's way of reading its mask, and what is written for it, on rigs.

use accelrun_core::model::device::Vendor;
use accelrun_devices::mask_variables;

use crate::machine::*;

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const ROCR: &str = "ROCR_VISIBLE_DEVICES";
const HIP: &str = "HIP_VISIBLE_DEVICES";
const ZE: &str = "ZE_AFFINITY_MASK";
const ONEAPI: &str = "ONEAPI_DEVICE_SELECTOR";

fn left(spec: &str, variables: Variables) -> String {
    selectors(&pool(&rig(spec, variables)))
}

#[track_caller]
fn reads(spec: &str, variable: &str, cases: &[(&str, &str)]) {
    for (value, expected) in cases {
        assert_eq!(left(spec, &[(variable, value)]), *expected, "{value:?}");
    }
}

#[test]
fn pinning_never_escapes_the_callers_mask() {
    assert_eq!(
        placed(&rig("nvidia:4", &[(CUDA, "1")]), &[0]).set[CUDA],
        "1"
    );
    assert_eq!(
        placed(&rig("nvidia:4", &[(CUDA, "2,3")]), &[1, 0]).set[CUDA],
        "3,2"
    );
    let none = pool(&rig("nvidia:4", &[(CUDA, "")]));
    assert!(none.vendor == Vendor::Nvidia && none.devices.is_empty());
    assert_says(&none.problems[0], &["CUDA_VISIBLE_DEVICES=\"\""]);
}

#[test]
fn cuda_stops_at_a_bad_entry_and_refuses_a_repeat() {
    reads(
        "nvidia:4",
        CUDA,
        &[
            ("3,1", "3,1"),
            ("2,9,1", "2"),
            ("1gpu2,0", "1,0"),
            ("1,2,1", ""),
        ],
    );
}

#[test]
fn rocr_and_hip_read_the_same_text_differently() {
    let rocr = [
        ("0,0,1", "0"),
        ("0, 1", "0,1"),
        ("010,0x1", "8,1"),
        ("08", ""),
        ("0,,1", ""),
        ("2,", "2"),
    ];
    reads("amd:10", ROCR, &rocr);
    let hip = [
        ("0,0,1", "0,1"),
        ("0, 1", "0"),
        ("01", ""),
        ("0,,1", "0"),
        ("", ""),
    ];
    reads("amd:10", HIP, &hip);
    reads("amd:10", CUDA, &hip);
}

#[test]
fn hip_picks_from_what_rocr_leaves() {
    assert_eq!(
        left("amd:8", &[(ROCR, "4,5,6"), (HIP, "2,0"), (CUDA, "1")]),
        "6,4"
    );
    assert_eq!(left("amd:8", &[(HIP, ""), (CUDA, "1")]), "");
    let twice = pool(&rig("amd:8", &[(ROCR, "2"), (CUDA, "2")]));
    assert_says(&twice.problems[0], &[ROCR, CUDA, "\"2\"", "counts from 0"]);
}

#[test]
fn slurms_two_equal_lists_are_one_filter() {
    let host = rig(
        "amd:8",
        &[(ROCR, "2,3"), (CUDA, "2,3"), ("SLURM_JOB_ID", "7")],
    );
    assert_says(pool(&host).notes.concat(), &["Slurm"]);
    assert_eq!(placed(&host, &[1]).set[ROCR], "3");
}

#[test]
fn a_runners_rocr_mask_is_narrowed_and_hip_is_renumbered() {
    let host = rig(
        "amd:8",
        &[
            (ROCR, "4,5,6,7"),
            (HIP, "1,2,3"),
            ("GPU_DEVICE_ORDINAL", "1"),
        ],
    );
    let change = placed(&host, &[2, 0]);
    assert_eq!([ROCR, HIP].map(|name| &change.set[name]), ["7,5", "0,1"]);
    assert!(change.unset.contains(CUDA));
    assert!(change.unset.contains("GPU_DEVICE_ORDINAL"));
    let hidden = placed(&host, &[]);
    assert_eq!(
        [ROCR, HIP, CUDA].map(|name| &hidden.set[name]),
        ["", "", ""]
    );
}

#[test]
fn neuron_takes_only_a_rising_run() {
    let cases = [
        ("2-5", "2,3,4,5"),
        ("3-5,6", "3,4,5,6"),
        ("3,5,6", ""),
        ("1,0", ""),
        ("", ""),
    ];
    reads("neuron:8", "NEURON_RT_VISIBLE_CORES", &cases);
}

#[test]
fn level_zeros_mask_is_a_filter_that_an_empty_value_turns_off() {
    let all = "0,1,2,3";
    reads(
        "xpu:4",
        ZE,
        &[
            ("", all),
            ("default", all),
            ("3,9,1", "1,3"),
            ("0-3", "0"),
            ("0.1", ""),
        ],
    );
    assert_eq!(placed(&rig("xpu:4", &[]), &[]).set[ZE], "65535");
}

#[test]
fn the_sycl_selector_counts_within_the_affinity_mask() {
    let cases = [
        ("level_zero:1,2", "1,2"),
        ("*:gpu;!level_zero:0;!opencl:*", "1,2,3"),
        ("!*:3", "0,1,2"),
        ("opencl:cpu", ""),
        ("1", ""),
    ];
    reads("xpu:4", ONEAPI, &cases);
    assert_eq!(left("xpu:4", &[(ZE, "2"), (ONEAPI, "level_zero:2")]), "");
    let change = placed(
        &rig("xpu:4", &[(ZE, "2,3"), (ONEAPI, "level_zero:1")]),
        &[0],
    );
    assert_eq!(
        [ZE, ONEAPI].map(|name| &change.set[name]),
        ["3", "level_zero:0"]
    );
}

#[test]
fn gaudi_pins_a_module_only_for_one_card() {
    let (list, module) = ("HABANA_VISIBLE_MODULES", "HLS_MODULE_ID");
    reads("gaudi:8", list, &[("5,4", "5,4"), ("0-3", ""), ("", "")]);
    let host = rig("gaudi:8", &[(list, "4,5"), (module, "4")]);
    assert_eq!(placed(&host, &[1]).set[module], "5");
    assert!(placed(&host, &[1, 0]).unset.contains(module));
    assert_eq!(placed(&host, &[]).set[list], "65535");
}

#[test]
fn ascend_refuses_a_rotation_so_it_gets_a_sorted_list() {
    let name = "ASCEND_RT_VISIBLE_DEVICES";
    reads(
        "ascend:4",
        name,
        &[
            ("1,3", "1,3"),
            ("3,1", ""),
            ("1,1", ""),
            ("0,9,2", "0"),
            ("0, 1", "0"),
        ],
    );
    assert_eq!(
        placed(&rig("ascend:12", &[]), &[10, 11, 2]).set[name],
        "2,10,11"
    );
}

#[test]
fn a_tpu_worker_is_a_job_of_its_own() {
    let preset = [
        ("TPU_CHIPS_PER_HOST_BOUNDS", "2,4,1"),
        ("TPU_WORKER_HOSTNAMES", "a,b"),
    ];
    let host = rig("tpu:8", &preset);
    for (chips, bounds) in [
        (&[5][..], "1,1,1"),
        (&[3, 2], "1,2,1"),
        (&[4, 5, 6, 7], "2,2,1"),
    ] {
        let set = placed(&host, chips).set;
        assert_eq!(set["TPU_CHIPS_PER_PROCESS_BOUNDS"], bounds);
        assert_eq!(set["TPU_CHIPS_PER_HOST_BOUNDS"], bounds);
        assert_eq!(set["TPU_PROCESS_BOUNDS"], "1,1,1");
        assert_eq!(set["ALLOW_MULTIPLE_LIBTPU_LOAD"], "true");
        assert_eq!(set["TPU_SKIP_MDS_QUERY"], "1");
    }
    assert_eq!(left("tpu:4", &[("TPU_VISIBLE_DEVICES", "2,3")]), "2,3");
}

#[test]
fn each_vendor_writes_its_own_variable_and_ignores_cudas() {
    for vendor in Vendor::ALL {
        let host = rig(&format!("{vendor}:4"), &[]);
        assert_eq!(placed(&host, &[2]).set[mask_variables(vendor)[0]], "2");
        if !mask_variables(vendor).contains(&CUDA) {
            assert_eq!(left(&format!("{vendor}:2"), &[(CUDA, "")]), "0,1");
        }
    }
    let ordered: Vec<_> = Vendor::ALL
        .into_iter()
        .filter(|v| v.honours_order())
        .collect();
    assert_eq!(ordered, [Vendor::Nvidia, Vendor::Amd, Vendor::Gaudi]);
}
