//! AMD through KFD's files, and through its two tools.

use std::collections::BTreeMap;

use accelrun_core::model::device::Vendor;
use accelrun_core::model::fault::Fault;
use accelrun_devices::{faults, memory_by_process, probe_capabilities, used_memory};

use crate::machine::*;

pub const NODES: &str = "sys/class/kfd/kfd/topology/nodes";
const ROCR: &str = "ROCR_VISIBLE_DEVICES";

/// Adds a KFD node and its render node. Lines in `extra` override the default properties.
pub fn add_gpu(machine: &Machine, node: u32, bus: u32, extra: &str) {
    let (minor, location) = (128 + node, bus << 8);
    let properties = format!(
        "simd_count 304\ngfx_target_version 90402\ndomain 0\nlocation_id {location}\n\
         drm_render_minor {minor}\nunique_id {}\nnum_sdma_engines 2\n{extra}",
        0xab00 + node
    );
    machine.write(&format!("{NODES}/{node}/properties"), properties);
    machine.write(&format!("{NODES}/{node}/gpu_id"), format!("70{node}"));
    let bank = format!("heap_type 1\nsize_in_bytes {}\n", 64_u64 << 30);
    machine.write(&format!("{NODES}/{node}/mem_banks/0/properties"), bank);
    machine.write(&format!("dev/dri/renderD{minor}"), "");
}

pub fn host_with(gpus: &[(u32, u32, &str)]) -> Machine {
    let machine = Machine::with_nodes(&["kfd"]);
    machine.write(
        &format!("{NODES}/0/properties"),
        "cpu_cores_count 8\nsimd_count 0\n",
    );
    for (node, bus, extra) in gpus {
        add_gpu(&machine, *node, *bus, extra);
    }
    machine
}

#[test]
fn gpus_follow_numeric_node_order_and_not_the_bus() {
    let pool = host_with(&[(10, 0x05, "gfx_target_version 90010"), (2, 0xc1, "")]).pool(&[]);
    assert_eq!(ids(&pool), ["amd-0000:c1:00.0", "amd-0000:05:00.0"]);
    assert_eq!(memory(&pool), [Some(65536); 2]);
    let arches: Vec<_> = pool.devices.iter().map(|gpu| gpu.arch.as_deref()).collect();
    assert_eq!(arches, [Some("gfx942"), Some("gfx90a")]);
    assert_eq!(having(&pool, "sdma"), [true; 2]);
}

#[test]
fn a_container_numbers_only_the_render_nodes_that_it_has() {
    let machine = host_with(&[(1, 1, ""), (2, 2, ""), (3, 3, "")]);
    std::fs::remove_file(machine.path("dev/dri/renderD129")).unwrap();
    let pool = machine.pool(&[]);
    assert_eq!(selectors(&pool), "0,1");
    assert_eq!(ids(&pool), ["amd-0000:02:00.0", "amd-0000:03:00.0"]);

    for node in ["dev/dri/renderD130", "dev/dri/renderD131"] {
        std::fs::remove_file(machine.path(node)).unwrap();
    }
    assert_says(machine.error(&[]), &["unreadable", "/dev/dri"]);
}

#[test]
fn partitions_that_share_a_uuid_have_ids_of_their_own() {
    let machine = host_with(&[
        (1, 1, "unique_id 5"),
        (2, 1, "unique_id 5\nlocation_id 257"),
        (3, 2, ""),
    ]);
    assert_eq!(
        ids(&machine.pool(&[]))[..2],
        ["amd-0000:01:00.0", "amd-0000:01:00.1"]
    );
    assert_eq!(
        selectors(&machine.pool(&[(ROCR, "GPU-0000000000000005")])),
        ""
    );
    assert_eq!(
        selectors(&machine.pool(&[(ROCR, "gpu-000000000000AB03,0")])),
        "2,0"
    );
    let by_hip = machine.pool(&[("HIP_VISIBLE_DEVICES", "GPU-000000000000ab03")]);
    assert_eq!(selectors(&by_hip), "2");
}

#[test]
fn one_garbled_node_leaves_the_others_usable() {
    let machine = host_with(&[(1, 1, ""), (2, 2, "")]);
    machine.write(&format!("{NODES}/1/properties"), b"\xff\xfe");
    let pool = machine.pool(&[]);
    assert_eq!(ids(&pool), ["amd-0000:02:00.0"]);
    assert_says(&pool.problems[0], &["node 1", "properties"]);
}

#[test]
fn an_integrated_gpu_takes_an_index_and_is_pointed_out() {
    let pool = host_with(&[(1, 1, "gfx_target_version 100306"), (2, 2, "")]).pool(&[]);
    assert_eq!(selectors(&pool), "0,1");
    assert_says(pool.notes.concat(), &["device 0", "integrated", ROCR]);
}

#[test]
fn hives_are_islands_of_xgmi_while_p2p_may_span_them() {
    let hives = [
        (1, 1, "hive_id 7"),
        (2, 2, "hive_id 7"),
        (3, 3, "hive_id 9"),
        (4, 4, "hive_id 9"),
    ];
    let machine = host_with(&hives);
    add_gpu(&machine, 5, 5, "hive_id 0");
    for (from, to) in [(1, 3), (1, 4), (2, 3), (2, 4), (5, 0)] {
        let link = format!("{NODES}/{from}/p2p_links/{to}/properties");
        machine.write(&link, format!("type 2\nnode_to {to}\n"));
    }
    let mut pool = machine.pool(&[]);
    probe_capabilities(&machine.host(&[]), &mut pool);
    assert_eq!(
        islands(&pool, "xgmi"),
        [Some(0), Some(0), Some(1), Some(1), None]
    );
    assert_eq!(having(&pool, "p2p"), [true, true, true, true, false]);
    assert_eq!(islands(&pool, "p2p"), [None; 5]);
}

#[test]
fn memory_in_use_comes_from_sysfs() {
    let machine = host_with(&[(1, 1, ""), (2, 2, "")]);
    let mib = |n: u64| (n << 20).to_string();
    machine.write(
        "sys/class/drm/renderD129/device/mem_info_vram_used",
        mib(900),
    );
    for (file, size) in [
        ("41/vram_701", 300),
        ("41/vram_702", 500),
        ("42/vram_702", 0),
    ] {
        machine.write(&format!("sys/class/kfd/kfd/proc/{file}"), mib(size));
    }
    let (host, pool) = (machine.host(&[]), machine.pool(&[]));
    assert_eq!(
        Vec::from_iter(used_memory(&host, &pool).into_values()),
        [900, 500]
    );
    assert_eq!(
        Vec::from_iter(memory_by_process(&host, &pool).into_values()),
        [(41, 300), (41, 500)].map(|held| BTreeMap::from([held]))
    );
}

#[test]
fn amd_smi_is_joined_on_node_ids_past_its_warnings() {
    let list = r#"[WARNING] User is missing the render group
[{"gpu": 0, "bdf": "0000:03:00.0", "node_id": 5}, {"gpu": 1, "bdf": "0000:83:00.0", "node_id": 4}]"#;
    let detail = r#"{"gpu_data": [
        {"gpu": 0, "asic": {"market_name": "First"}, "vram": {"size": {"value": 65520, "unit": "MB"}}},
        {"gpu": 1, "asic": {"market_name": "N/A"}, "vram": {"size": "N/A"}}]}"#;
    let machine = Machine::with_nodes(&["kfd"]);
    machine.tool(
        "amd-smi",
        &[("'list --json'", list), ("'static --json'", detail)],
    );
    let pool = machine.pool(&[]);
    assert_eq!(ids(&pool), ["amd-0000:83:00.0", "amd-0000:03:00.0"]);
    assert_eq!(memory(&pool), [None, Some(65520)]);
}

#[test]
fn rocm_smi_is_read_in_each_of_its_forms() {
    let json = r#"WARNING: low power
{"card0": {"Unique ID": "0xabc", "VRAM Total Memory (B)": "17179869184"}, "card1": {"Unique ID": "0xdef"}, "system": {}}"#;
    let csv = "device,Card Vendor,Node ID\ncard0,Advanced Micro Devices, Inc.,3\ncard1,AMD,2\n";
    let text = "GPU[0]\t: Device ID: \t0x74a0\nGPU[0]\t: GUID: \t1\nGPU[1]\t: Device ID: \tN/A\n";
    for (answer, expected, first) in [
        (
            ("*--json", json),
            "GPU-0000000000000abc,GPU-0000000000000def",
            "amd-GPU-0000000000000abc",
        ),
        (("*--csv", csv), "0,1", "amd-node2"),
        (("--showid", text), "0,1", "amd-0"),
    ] {
        let machine = Machine::with_nodes(&["kfd"]);
        machine.tool("amd-smi", &[]);
        machine.tool_at("opt/rocm/bin/rocm-smi", &[answer]);
        let pool = machine.pool(&[]);
        assert_eq!((&*selectors(&pool), ids(&pool)[0]), (expected, first));
        assert_eq!(
            placed(&machine.host(&[]), &[1]).set[ROCR],
            pool.devices[1].selector
        );
    }
}

#[test]
fn a_tool_that_fails_with_status_zero_is_still_broken() {
    let machine = Machine::with_nodes(&["kfd"]);
    machine.script("bin/rocm-smi", "echo 'Driver not initialized' >&2");
    let error = machine.error(&[]);
    assert_eq!(
        (error.state(), error.vendor()),
        ("broken", Some(Vendor::Amd))
    );
    assert_says(error, &["Driver not initialized"]);
}

#[test]
fn only_uncorrectable_memory_errors_are_a_fault() {
    let machine = host_with(&[(1, 1, ""), (2, 2, ""), (3, 3, "")]);
    let counts = |minor| format!("sys/class/drm/renderD{minor}/device/ras/umc_err_count");
    machine.write(&counts(129), "ue: 0\nce: 7\n");
    machine.write(&counts(130), "ue: 2\nce: 0\nde: 1\n");
    let host = machine.host(&[]);
    let fault = Fault::EccErrors(2);
    assert_eq!(
        faults(&host, &pool(&host)),
        BTreeMap::from([("amd-0000:02:00.0".into(), fault)])
    );
}

#[test]
fn a_child_sees_no_nvidia_card_that_its_caller_had_hidden() {
    const CUDA: &str = "CUDA_VISIBLE_DEVICES";
    let machine = host_with(&[(1, 1, ""), (2, 2, "")]);
    assert_eq!(placed(&machine.host(&[(CUDA, "1")]), &[0]).set[CUDA], "0");
    machine.write("dev/nvidiactl", "");
    assert_eq!(placed(&machine.host(&[(CUDA, "1")]), &[0]).set[CUDA], "");
    assert!(placed(&machine.host(&[]), &[0]).unset.contains(CUDA));
}
