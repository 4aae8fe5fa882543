//! Seeded properties: masks read back and only narrow, and no output can cause a panic.

use std::collections::BTreeSet;

use accelrun_core::model::device::{Grouping, Pool, Vendor};
use accelrun_devices::{discover, mask_variables, probe_capabilities, used_memory};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::amd::NODES;
use crate::machine::*;

fn check<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value)) {
    let mut runner = TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    });
    let outcome = runner.run(&strategy, |value| {
        test(value);
        Ok(())
    });
    outcome.unwrap();
}

/// Generates mask values, mostly realistic ones, so that most masks leave some devices.
fn mask() -> impl Strategy<Value = Option<String>> {
    let odd = [
        "",
        " 1",
        "-1",
        "010",
        "0x2",
        "1-3",
        "1.1",
        "4294967295",
        "0-4294967295",
        "GPU-",
        "GPU-a1",
        "GPU-é",
        "MIG-1",
        "default",
        "COMPOSITE",
        "PCI_BUS_ID",
        "level_zero:1",
        "!*:0",
        "opencl:*",
    ];
    let token = prop_oneof![
        8 => (0..8_u32).prop_map(|n| n.to_string()),
        4 => select(odd.to_vec()).prop_map(str::to_owned),
        1 => any::<String>(),
    ];
    proptest::option::weighted(0.4, vec(token, 1..5).prop_map(|tokens| tokens.join(",")))
}

/// Positions that the pool's grouping allows, in any order.
fn choose(pool: &Pool, picks: &[Index]) -> Vec<usize> {
    let mut free: Vec<usize> = (0..pool.devices.len()).collect();
    let picks = &picks[..picks.len().min(free.len())];
    if let (Grouping::Consecutive, Some(first)) = (&pool.grouping, picks.first()) {
        let start = first.index(free.len() - picks.len() + 1);
        return (start..start + picks.len()).rev().collect();
    }
    picks
        .iter()
        .map(|pick| free.remove(pick.index(free.len())))
        .collect()
}

/// `placed` asserts that the child sees the chosen devices and no other, and those are from the
/// parent's pool, so it never leaves the inherited mask. The second round is a nested run.
fn reads_back(vendor: Vendor, spec: &str) {
    let names = mask_variables(vendor);
    let rounds = vec(
        vec(any::<Index>(), usize::from(vendor == Vendor::Cpu)..6),
        2,
    );
    check(
        300,
        (vec(mask(), names.len()), any::<bool>(), rounds),
        |(masks, slurm, rounds)| {
            let set = names.iter().zip(&masks);
            let mut variables: Vec<_> =
                set.filter_map(|(n, m)| Some((*n, m.as_deref()?))).collect();
            variables.extend(slurm.then_some(("SLURM_JOB_ID", "1")));
            let mut host = rig(spec, &variables);
            for picks in rounds {
                let parent = pool(&host);
                assert!(!parent.devices.is_empty() || !parent.problems.is_empty());
                let change = placed(&host, &choose(&parent, &picks));
                host = accelrun_devices::Host::new(host.env().with(&change)).unwrap();
            }
        },
    );
}

#[test]
fn a_written_mask_reads_back_and_stays_inside_the_inherited_one() {
    for vendor in Vendor::ALL {
        reads_back(vendor, &format!("{vendor}:12"));
    }
}

#[test]
fn so_it_does_where_selectors_are_sparse_or_uuids() {
    let machine = Machine::with_nodes(&[]);
    let sparse = Vendor::ALL.map(|vendor| match vendor {
        Vendor::Neuron => (vendor, ["3", "4", "5", "6"]),
        _ => (vendor, ["5", "2", "11", "3"]),
    });
    let named = [
        (Vendor::Nvidia, ["GPU-a1", "GPU-a12", "MIG-1", "2"]),
        (Vendor::Amd, ["GPU-a1", "GPU-a12", "1", "GPU-b"]),
    ];
    for (vendor, selectors) in sparse.into_iter().chain(named) {
        let devices =
            selectors.map(|s| serde_json::json!({"id": format!("id-{s}"), "selector": s}));
        let file = serde_json::json!({"schema": 1, "vendor": vendor, "devices": devices});
        machine.write("rig.json", file.to_string());
        reads_back(vendor, machine.path("rig.json").to_str().unwrap());
    }
}

/// Generates damaged copies of valid output, since random bytes would not get past a parser's first
/// check.
fn damaged(good: &'static str) -> impl Strategy<Value = Vec<u8>> {
    let words = [
        "4294967295",
        "18446744073709551615",
        "0",
        "-1",
        "é",
        "\n",
        ",",
        "|",
        ":",
        " ",
        "N/A",
        "",
    ];
    let insert = prop_oneof![
        3 => select(words.to_vec()).prop_map(|word| word.as_bytes().to_vec()),
        1 => vec(any::<u8>(), 0..40),
    ];
    vec((any::<Index>(), 0..4_usize, insert), 1..8).prop_map(|edits| {
        let mut bytes = good.as_bytes().to_vec();
        for (at, length, insert) in edits {
            let at = at.index(bytes.len() + 1);
            bytes.splice(at..bytes.len().min(at + length), insert);
        }
        bytes
    })
}

fn assert_sane(machine: &Machine, vendor: Vendor) {
    let host = machine.host(&[]);
    let messages = match discover(&host, Some(vendor)) {
        Ok(mut pool) => {
            probe_capabilities(&host, &mut pool);
            assert!(used_memory(&host, &pool).len() <= pool.devices.len());
            let distinct: BTreeSet<&str> = ids(&pool).into_iter().collect();
            assert_eq!(distinct.len(), pool.devices.len());
            assert!(
                distinct
                    .iter()
                    .all(|id| !id.is_empty() && !id.contains(','))
            );
            ids(&pool).concat() + &pool.problems.concat() + &pool.notes.concat()
        }
        Err(error) => error.to_string(),
    };
    assert!(!messages.contains(char::is_control), "{messages:?}");
}

#[rustfmt::skip]
const OUTPUTS: [(Vendor, &str, &str, &str); 15] = [
    (Vendor::Nvidia, "nvidia0", "nvidia-smi", "0, GPU-a, X, 0000:01:00.0, 10, 1, 9.0, Default, Disabled, 5\n2, GPU-b, X, 0000:02:00.0, 10, 1, 9.0, Default, N/A, 5\nUnable to determine the device handle for GPU1: 0\nGPU0 GPU2\nGPU0 X NV18\n"),
    (Vendor::Nvidia, "nvidia0", "nvidia-smi", "GPU 0: X (UUID: GPU-a)\n MIG 1g.5gb Device 0: (UUID: MIG-a)\n| 0 1 0 0 | 1MiB / 5MiB |\n"),
    (Vendor::Nvidia, "nvidia0", "nvidia-smi", "GPU 0: X (UUID: GPU-a)\n MIG 1g.5gb Device 0: (UUID: MIG-a)\n<nvidia_smi_log><gpu><uuid>GPU-a</uuid><mig_device><index>0</index></mig_device></gpu></nvidia_smi_log>"),
    (Vendor::Amd, "kfd", "amd-smi", r#"[{"gpu":0,"bdf":"0:1:0.0","node_id":1,"vram":{"size":{"value":5}}}]"#),
    (Vendor::Amd, "kfd", "amd-smi", "GPU: 0\n BDF: 0:1:0.0\nGPU: 1\n NODE_ID: 2\n"),
    (Vendor::Amd, "kfd", "rocm-smi", "device,Unique ID,Node ID\ncard0,0x1,2\nGPU[0] : Node ID: 1\n{\"card0\":{}}"),
    (Vendor::Neuron, "neuron0", "neuron-ls", r#"[{"neuron_device":1,"nc_count":2,"memory_size":9,"neuroncore_ids":[2,3]}]"#),
    (Vendor::Neuron, "neuron0", "neuron-ls", "| NEURON | NEURON | NEURON |\n| DEVICE | CORES | CORE IDS |\n| 0 | 2 | 0-1 |\n| 1 | 2 | 2-3 |\n"),
    (Vendor::Xpu, "dri/renderD128", "xpu-smi", r#"{"device_list":[{"device_id":0,"pci_device_id":"0xbd5"}],"number_of_tiles":2}"#),
    (Vendor::Xpu, "dri/renderD128", "clinfo", "Platform Name  P\nDevice Name  Intel GPU Max\nMax number of sub-devices  2\n`-- Device #0: Intel Arc\n"),
    (Vendor::Gaudi, "accel/accel0", "hl-smi", "index, module_id\n0, 1\n1, 2\n"),
    (Vendor::Gaudi, "accel/accel0", "hl-smi", "[0] AIP\nModule ID : 1\nTotal : 5 MB\n"),
    (Vendor::Ascend, "davinci0", "npu-smi", "NPU ID Chip Logic ID Chip Name\n0 0 A\n0 1 A\nHBM Capacity(MB) : 5\n"),
    (Vendor::Ascend, "davinci0", "npu-smi", "NPU ID : 1\nChip Count : 2\n"),
    (Vendor::Biren, "biren/card_0", "brsmi", "| 0 B | 0:1:0.0 | 0 |\n| 1 | 0MiB / 5MiB | Default |\n"),
];

#[test]
fn no_tool_output_causes_a_panic_or_an_unsafe_id() {
    for (vendor, node, tool, good) in OUTPUTS {
        let machine = Machine::with_nodes(&[node]);
        machine.script(&format!("bin/{tool}"), "exec cat output");
        check(40, damaged(good), |bytes| {
            machine.write("output", bytes);
            assert_sane(&machine, vendor);
        });
    }
}

#[test]
fn no_file_causes_a_panic() {
    let machine = crate::amd::host_with(&[(1, 1, ""), (2, 2, "")]);
    let properties = "simd_count 4\nlocation_id 256\ndrm_render_minor 129\ngfx_target_version 90402\nhive_id 1\n";
    let rig =
        r#"{"schema":1,"vendor":"xpu","devices":[{"id":"a","selector":"0.1","memory_mib":5}]}"#;
    check(
        300,
        (damaged(properties), damaged("0-3,8"), damaged(rig)),
        |(node, cpus, rig)| {
            machine.write(&format!("{NODES}/1/properties"), node);
            machine.write("sys/devices/system/node/node0/cpulist", cpus);
            assert_sane(&machine, Vendor::Amd);
            assert_sane(&machine, Vendor::Cpu);
            machine.write("rig.json", rig);
            let file = [(
                "ACCELRUN_RIG",
                machine.path("rig.json").display().to_string(),
            )];
            match accelrun_devices::Host::new(file.into_iter().collect()) {
                Ok(host) => assert!(pool(&host).simulated),
                Err(error) => assert!(error.is_usage()),
            }
        },
    );
}
