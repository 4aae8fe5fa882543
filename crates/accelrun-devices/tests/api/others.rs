//! Discovery for Ascend, Biren and TPU.

use accelrun_core::model::device::Vendor;

use crate::machine::*;

fn ascend(nodes: &[&str], answers: &[(&str, &str)]) -> Machine {
    let machine = Machine::with_nodes(nodes);
    machine.tool_at("usr/local/bin/npu-smi", answers);
    machine
}

#[test]
fn ascend_counts_chips_in_each_layout_and_never_controllers() {
    for map in [
        "NPU ID  Chip ID  Chip Logic ID  Chip Name\n4 0 0 Ascend 310P3\n4 1 1 Ascend 310P3\n4 2 - Mcu\n",
        "\tNPU ID  Chip ID  Chip Logic ID  Chip Phy-ID  Chip Name\n-1 0 - - Mcu\n4 0 0 0 A3\n4 1 1 1 A3\n",
        "NPU ID  Slot ID  Chip ID  Chip Phy-ID  Chip Name\n4 0 0 0 A950\n5 1 0 1 A950\n",
    ] {
        let usages = "DDR Capacity(MB) : 0\nHBM Capacity(MB) : 65536\n";
        let answers = [("'info -m'", map), ("'info -t usages -i 4'", usages)];
        let pool = ascend(&["davinci0", "davinci1"], &answers).pool(&[]);
        assert_eq!(ids(&pool), ["ascend-0", "ascend-1"], "{map}");
        assert_eq!(memory(&pool), [Some(65536); 2]);
    }
    let cards = "Total Count : 2\nNPU ID : 8\nChip Count : 4\nNPU ID : 9\n";
    assert_eq!(
        ascend(&["davinci0"], &[("'info -l'", cards)])
            .pool(&[])
            .devices
            .len(),
        5
    );
}

#[test]
fn an_ascend_container_counts_from_zero_but_locks_the_hosts_chips() {
    let nodes = ["davinci10", "davinci6", "davinci_manager"];
    let map = "NPU ID  Chip ID  Chip Logic ID  Chip Name\n6 0 0 Ascend\n10 0 1 Ascend\n";
    for machine in [
        Machine::with_nodes(&nodes),
        ascend(&nodes, &[("'info -m'", map)]),
    ] {
        let pool = machine.pool(&[("ASCEND_VISIBLE_DEVICES", "6,10")]);
        assert_eq!(
            (&*selectors(&pool), ids(&pool)),
            ("0,1", vec!["ascend-6", "ascend-10"])
        );
    }
}

#[test]
fn biren_counts_nodes_and_takes_detail_from_the_table() {
    let table = "\
|  GPU      Name |           Bus-Id | Volatile Uncorr. ECC |
|    0  Biren110 | 00000000:41:00.0 |                    0 |
| 31 P0 30W / 300W | 0MiB / 16256MiB |     0%      Default |
| GPU  SVI Dev  PID  GPU Memory Usage |
";
    let machine = Machine::with_nodes(&["biren/card_3"]);
    machine.tool("brsmi", &[("''", table)]);
    let pool = machine.pool(&[]);
    assert_eq!(
        (ids(&pool), memory(&pool)),
        (vec!["biren-card-3"], vec![Some(16256)])
    );
    machine.write("dev/biren/card_4", "");
    assert_eq!(memory(&machine.pool(&[])), [None; 2]);
    machine.tool("brsmi", &[]);
    assert_eq!(machine.error(&[]).vendor(), Some(Vendor::Biren));
}

fn pci(machine: &Machine, address: &str, model: &str, group: u32) {
    let folder = format!("sys/bus/pci/devices/{address}");
    machine.write(&format!("{folder}/vendor"), "0x1ae0\n");
    machine.write(&format!("{folder}/device"), model);
    machine.link(
        &format!("{folder}/iommu_group"),
        &format!("../../iommu_groups/{group}"),
    );
}

#[test]
fn tpus_are_known_pci_ids_whose_nodes_are_here() {
    let machine = Machine::with_nodes(&["vfio/vfio", "vfio/1", "vfio/2", "vfio/9"]);
    pci(&machine, "0000:00:03.0", "0x0042", 9);
    assert!(machine.pool(&[]).is_fallback());
    for group in 0..3 {
        pci(&machine, &format!("0000:00:1{group}.0"), "0x006f", group);
    }
    let pool = machine.pool(&[]);
    assert_eq!(ids(&pool), ["tpu-0000:00:11.0", "tpu-0000:00:12.0"]);
    assert!(memory(&pool) == [Some(32768); 2] && pool.has_exclusive());
}

#[test]
fn two_functions_of_a_tpu_are_one_chip() {
    let machine = Machine::with_nodes(&["vfio/0", "vfio/1"]);
    pci(&machine, "0000:00:04.0", "0x0076", 0);
    pci(&machine, "0000:00:04.1", "0x0076", 1);
    assert_eq!(ids(&machine.pool(&[])), ["tpu-0000:00:04.0"]);
}
