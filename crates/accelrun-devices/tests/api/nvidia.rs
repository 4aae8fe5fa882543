//! NVIDIA through `nvidia-smi`, and its mask against the driver's measured answers.

use std::collections::BTreeMap;

use accelrun_core::model::device::Vendor;
use accelrun_devices::{probe_capabilities, used_memory};

use crate::machine::*;

const MASK: &str = "CUDA_VISIBLE_DEVICES";
pub const QUERY: &str = "--query-gpu=*mig.mode.current*";

pub fn row(index: usize, mode: &str, mig: &str) -> String {
    let letter = ["a", "b", "c", "d"][index].repeat(8);
    format!(
        "{index}, GPU-{letter}-0001, Card X, 00000000:1{index}:00.0, 81920, 10{index}, 9.0, {mode}, {mig}, 570.1\n"
    )
}

fn rows(count: usize) -> String {
    (0..count).map(|n| row(n, "Default", "Disabled")).collect()
}

pub fn answering(answers: &[(&str, &str)]) -> Machine {
    let machine = Machine::with_nodes(&["nvidia0", "nvidiactl"]);
    machine.tool("nvidia-smi", answers);
    machine
}

pub fn cards(count: usize) -> Machine {
    answering(&[(QUERY, &rows(count))])
}

const SLICED_LIST: &str = "\
GPU 0: Card X (UUID: GPU-aaaaaaaa-0001)
  MIG 2g.20gb     Device  0: (UUID: MIG-11111111)
  MIG 1g.10gb     Device  1: (UUID: MIG-22222222)
GPU 1: Card X (UUID: GPU-bbbbbbbb-0001)
";

fn sliced(sizes: (&str, &str)) -> Machine {
    let query = row(0, "Default", "Enabled") + &row(1, "Default", "Disabled");
    answering(&[(QUERY, &query), ("-L", SLICED_LIST), sizes])
}

const SLICE_TABLE: (&str, &str) = (
    "''",
    "|   0  Card X     On  | 00000000:10:00.0 Off |   On |\n\
     |  0    3   0   0  |    13MiB / 20096MiB    | 28   0 |\n\
     |                  |     0MiB / 32767MiB    |        |\n\
     |  0    9   0   1  |     6MiB /  9984MiB    | 14   0 |\n",
);

#[test]
fn the_captured_h100_is_described_in_one_call() {
    let machine = answering(&[
        (QUERY, include_str!("../data/h100/query.csv")),
        ("'topo -m'", include_str!("../data/h100/topo.txt")),
    ]);
    let mut pool = machine.pool(&[]);
    assert_eq!(machine.read("calls").lines().count(), 1);
    probe_capabilities(&machine.host(&[]), &mut pool);
    assert_eq!(ids(&pool), ["GPU-4aaaaaaa-bbbb-cccc-dddd-eeeeeeeeeeee"]);
    let gpu = &pool.devices[0];
    assert_eq!(
        (gpu.memory_mib, gpu.arch.as_deref()),
        (Some(81559), Some("9.0"))
    );
    assert!(gpu.capabilities.is_empty() && !gpu.exclusive && !pool.simulated && !pool.chosen);
}

#[test]
fn forty_masks_give_the_drivers_own_answers() {
    let machine = answering(&[(QUERY, include_str!("../data/h100/query.csv"))]);
    let measured: serde_json::Value =
        serde_json::from_str(include_str!("../data/h100/masks.json")).unwrap();
    let rows = measured["rows"].as_array().unwrap();
    assert_eq!(rows.len(), 40);
    for row in rows {
        let pool = machine.pool(row["mask"].as_str().map(|mask| (MASK, mask)).as_slice());
        assert_eq!(pool.vendor, Vendor::Nvidia);
        assert_eq!(row["count"], pool.devices.len(), "{row}");
        assert_eq!(pool.problems.is_empty(), row["count"] == 1, "{row}");
    }
}

#[test]
fn an_old_driver_is_asked_for_less_and_then_for_its_listing() {
    let shorter = "0, GPU-aa, Old card, 00000000:10:00.0, 11441, 0, Exclusive_Process\n";
    let pool = answering(&[("*compute_mode\\ --format*", shorter)]).pool(&[]);
    assert!(memory(&pool) == [Some(11441)] && pool.has_exclusive());

    let pool = answering(&[("-L", include_str!("../data/h100/list.txt"))]).pool(&[]);
    assert_eq!(pool.devices[0].name, "NVIDIA H100 80GB HBM3");
    assert_eq!(memory(&pool), [None]);
}

#[test]
fn noisy_output_reads_like_clean_output() {
    let clean = cards(2).pool(&[]);
    let header = "index, uuid, name, pci.bus_id, memory.total [MiB], memory.used [MiB], compute_cap, compute_mode, mig.mode.current, driver_version";
    for noisy in [
        rows(2).replace('\n', "\r\n"),
        rows(2).replace("Card X", "\x1b[1;32mCard X\x1b(B\x1b[m"),
        format!(
            "WARNING: infoROM is corrupted, at gpu 0000:10:00.0\n{}",
            rows(2)
        ),
        format!("{header}\n{}", rows(2).replace("81920", "81920 MiB")),
    ] {
        assert_eq!(answering(&[(QUERY, &noisy)]).pool(&[]), clean, "{noisy:?}");
    }
}

#[test]
fn unified_memory_is_the_hosts_and_never_counted_as_used() {
    let machine = answering(&[(QUERY, &rows(1).replace("81920", "[N/A]"))]);
    machine.write(
        "proc/meminfo",
        "MemTotal:       125829120 kB\nMemFree: 1 kB\n",
    );
    let pool = machine.pool(&[]);
    assert_eq!(memory(&pool), [Some(122880)]);
    assert!(used_memory(&machine.host(&[]), &pool).is_empty());
}

#[test]
fn used_memory_covers_the_pool_alone() {
    let (machine, mask) = (cards(3), [(MASK, "2")]);
    let used = used_memory(&machine.host(&mask), &machine.pool(&mask));
    assert_eq!(used, BTreeMap::from([("GPU-cccccccc-0001".into(), 102)]));
}

#[test]
fn a_lost_gpu_is_a_problem_and_the_others_keep_their_indices() {
    for lost in [
        "GPU1: 0000:11:00.0: Unknown Error",
        "GPU 0000:11:00.0: GPU is lost",
    ] {
        let machine = cards(1);
        machine.write("rows", row(0, "Default", "N/A") + &row(2, "Default", "N/A"));
        let complaint = format!("echo 'Unable to determine the device handle for {lost}' >&2");
        machine.script("bin/nvidia-smi", &format!("cat rows; {complaint}; exit 15"));
        let pool = machine.pool(&[]);
        assert_eq!(selectors(&pool), "0,2");
        assert_says(pool.problems.concat(), &["GPU 1", lost]);
        assert_eq!(selectors(&machine.pool(&[(MASK, "1,2")])), "2");
    }
}

#[test]
fn compute_modes_make_a_gpu_exclusive_or_unusable() {
    let query = row(0, "Prohibited", "N/A") + &row(1, "Exclusive_Process", "N/A");
    let pool = answering(&[(QUERY, &query)]).pool(&[]);
    assert!(selectors(&pool) == "1" && pool.has_exclusive());
    assert_says(&pool.problems[0], &["GPU 0", "Prohibited"]);
}

#[test]
fn mask_entries_need_not_be_integers() {
    let machine = sliced(SLICE_TABLE);
    let pool = machine.pool(&[]);
    assert_eq!(selectors(&pool), "MIG-11111111,MIG-22222222,1");
    assert_eq!(memory(&pool), [Some(20096), Some(9984), Some(81920)]);
    assert!(pool.devices[0].solitary && !pool.devices[2].solitary);
    for (mask, left) in [
        ("MIG-11111111", "MIG-11111111"),
        ("GPU-bbbbbbbb-0001", "1"),
        ("GPU-b", "1"),
        ("0", "MIG-11111111,MIG-22222222"),
        ("GPU-b,0", "1"),
    ] {
        assert_eq!(selectors(&machine.pool(&[(MASK, mask)])), left, "{mask}");
    }
    let unknown = machine.pool(&[(MASK, "GPU-feed")]);
    assert!(unknown.devices.is_empty());
    assert_says(&unknown.problems[0], &[MASK, "GPU-feed"]);

    assert_eq!(
        placed(&machine.host(&[(MASK, "GPU-b")]), &[0]).set[MASK],
        "1"
    );
    assert_eq!(
        placed(&machine.host(&[]), &[2, 1]).set[MASK],
        "GPU-bbbbbbbb-0001,MIG-22222222"
    );
}

#[test]
fn slices_are_sized_from_xml_or_else_below_their_profiles() {
    let slice = |n| {
        format!(
            "<mig_device><index>{n}</index><gpu_instance_id>1</gpu_instance_id><fb_memory_usage><total>19968 MiB</total></fb_memory_usage></mig_device>"
        )
    };
    let xml = format!(
        "<?xml version=\"1.0\" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM \"x.dtd\">\n<nvidia_smi_log><gpu><mig_devices>{}{}</mig_devices><uuid>GPU-aaaaaaaa-0001</uuid></gpu></nvidia_smi_log>",
        slice(0),
        slice(1)
    );
    let pool = sliced(("'-q -x'", &xml)).pool(&[]);
    assert_eq!(memory(&pool), [Some(19968), Some(81920)]);
    assert_says(
        pool.notes.concat(),
        &["MIG-22222222 is left out", "MIG-11111111"],
    );

    let pool = sliced(("never", "")).pool(&[]);
    assert_eq!(memory(&pool)[..2], [Some(18000), Some(9000)]);
    assert_says(pool.notes.concat(), &["estimates"]);
}

#[test]
fn a_privileged_pod_keeps_to_the_gpu_it_was_given() {
    let pool = cards(2).pool(&[("NVIDIA_VISIBLE_DEVICES", "GPU-bbbbbbbb-0001")]);
    assert_eq!(selectors(&pool), "1");
    assert_says(
        pool.notes.concat(),
        &["NVIDIA_VISIBLE_DEVICES", "privileged"],
    );
    for already_applied in ["3", "void", "all", "", "GPU-aaaaaaaa-0001"] {
        let pool = cards(1).pool(&[("NVIDIA_VISIBLE_DEVICES", already_applied)]);
        assert!(selectors(&pool) == "0" && pool.notes.is_empty());
    }
}

#[test]
fn an_index_comes_with_its_ordering_rule() {
    let shuffled = rows(2)
        .replace("00000000:10", "00000000:F0")
        .replacen("Card X", "Card Y", 1);
    let machine = answering(&[(QUERY, &shuffled)]);
    assert_eq!(
        ids(&machine.pool(&[])),
        ["GPU-bbbbbbbb-0001", "GPU-aaaaaaaa-0001"]
    );
    assert_eq!(
        placed(&machine.host(&[]), &[1]).set["CUDA_DEVICE_ORDER"],
        "PCI_BUS_ID"
    );
    assert_says(
        machine.pool(&[(MASK, "0")]).notes.concat(),
        &["CUDA_DEVICE_ORDER"],
    );
}

#[test]
fn under_mps_gpus_are_named_by_uuid() {
    let machine = cards(2);
    let host = machine.host(&[("CUDA_MPS_PIPE_DIRECTORY", "/run/mps")]);
    assert_eq!(placed(&host, &[1]).set[MASK], "GPU-bbbbbbbb-0001");
}

#[test]
fn wsl_and_jetson_have_no_nvidia_nodes() {
    let wsl = Machine::with_nodes(&["dxg"]);
    assert_eq!(wsl.pool(&[]).vendor, Vendor::Cpu);
    wsl.tool_at("usr/lib/wsl/lib/nvidia-smi", &[(QUERY, &rows(1))]);
    assert_eq!(ids(&wsl.pool(&[])), ["GPU-aaaaaaaa-0001"]);

    let jetson = Machine::with_nodes(&[]);
    jetson.write("etc/nv_tegra_release", "# R36");
    assert_eq!(ids(&jetson.pool(&[])), ["nvidia-0"]);
    jetson.tool(
        "nvidia-smi",
        &[("-L", "GPU 0: Orin (nvgpu) (UUID: 12ab-34)\n")],
    );
    assert_eq!(ids(&jetson.pool(&[])), ["12ab-34"]);
}

#[test]
fn without_the_utilities_the_drivers_files_are_read() {
    let machine = Machine::with_nodes(&["nvidia0"]);
    assert_says(machine.error(&[]), &["broken", "nvidia-smi"]);
    let information = include_str!("../data/h100/information");
    machine.write(
        "proc/driver/nvidia/gpus/0000:00:06.0/information",
        information,
    );
    let not_ours = information.replace("Minor: \t 0", "Minor: \t 1");
    machine.write("proc/driver/nvidia/gpus/0000:00:07.0/information", not_ours);
    assert_eq!(
        ids(&machine.pool(&[])),
        ["GPU-4aaaaaaa-bbbb-cccc-dddd-eeeeeeeeeeee"]
    );
}

fn probed(cell: impl Fn(usize, usize) -> &'static str) -> accelrun_core::model::device::Pool {
    let mut matrix = "\t\x1b[4mGPU0\tGPU1\tGPU2\tGPU3\tNIC0\tCPU Affinity\x1b[0m\n".to_owned();
    for a in 0..4 {
        let cells: Vec<&str> = (0..4)
            .map(|b| if a == b { " X " } else { cell(a, b) })
            .collect();
        matrix += &format!("GPU{a}\t{}\tPXB\t0-15\n", cells.join("\t"));
    }
    let machine = answering(&[(QUERY, &rows(4)), ("'topo -m'", &matrix)]);
    let mut pool = machine.pool(&[]);
    probe_capabilities(&machine.host(&[]), &mut pool);
    pool
}

#[test]
fn bridged_pairs_are_islands_and_only_a_switch_suggests_multicast() {
    let pairs = probed(|a, b| if a / 2 == b / 2 { "NV18" } else { "SYS" });
    assert_eq!(islands(&pairs, "nvlink"), [0, 0, 1, 1].map(Some));
    assert_eq!(having(&pairs, "multicast"), [false; 4]);

    let switched = probed(|_, _| "NV18");
    assert_eq!(islands(&switched, "nvlink"), [None; 4]);
    for capability in ["nvlink", "p2p", "multicast"] {
        assert_eq!(having(&switched, capability), [true; 4]);
    }
    assert_says(switched.notes.concat(), &["guess"]);
    assert_eq!(having(&probed(|_, _| "PIX"), "p2p"), [false; 4]);
}
