//! Intel's cards and tiles.

use accelrun_core::model::device::Vendor;

use crate::machine::*;

const MASK: &str = "ZE_AFFINITY_MASK";
const HIERARCHY: &str = "ZE_FLAT_DEVICE_HIERARCHY";

fn render_nodes(addresses: &[&str]) -> Machine {
    let machine = Machine::with_nodes(&[]);
    for (minor, address) in (128..).zip(addresses) {
        let folder = format!("sys/class/drm/renderD{minor}/device");
        machine.write(&format!("dev/dri/renderD{minor}"), "");
        machine.write(&format!("{folder}/vendor"), "0x8086\n");
        machine.write(
            &format!("{folder}/uevent"),
            format!("PCI_SLOT_NAME={address}\n"),
        );
    }
    machine
}

/// Two cards of two tiles, and a third that the tool lists but that has no node here.
fn max_cards() -> Machine {
    let card = |(id, bus)| {
        format!(
            r#"{{"device_id": {id}, "pci_bdf_address": "0000:{bus}:00.0", "pci_device_id": "0xbd5"}}"#
        )
    };
    let cards = [(0, "9a"), (1, "29"), (2, "10")].map(card).join(",");
    let listing = format!(r#"{{"device_list": [{cards}]}}"#);
    let detail = r#"{"number_of_tiles": "2", "memory_physical_size_byte": 137438953472}"#;
    let machine = render_nodes(&["0000:9a:00.0", "0000:29:00.0"]);
    machine.tool(
        "xpu-smi",
        &[("'discovery -j'", &listing), ("discovery*-d*", detail)],
    );
    machine
}

#[test]
fn tiles_are_devices_unless_the_hierarchy_is_composite() {
    let machine = max_cards();
    let flat = machine.pool(&[(HIERARCHY, "composite")]);
    assert_eq!(memory(&flat), [Some(65536); 4]);
    assert_eq!(
        ids(&flat)[1..3],
        ["xpu-0000:29:00.0-tile1", "xpu-0000:9a:00.0-tile0"]
    );
    assert_eq!(placed(&machine.host(&[]), &[3]).set[HIERARCHY], "FLAT");
    assert_eq!(
        memory(&machine.pool(&[(HIERARCHY, "COMPOSITE")])),
        [Some(131072); 2]
    );
}

#[test]
fn a_mask_of_one_tile_is_not_widened_to_its_card() {
    let machine = max_cards();
    let host = machine.host(&[(HIERARCHY, "COMPOSITE"), (MASK, "1.1,0.0,0.1")]);
    assert_eq!(selectors(&pool(&host)), "0,1.1");
    assert_eq!(placed(&host, &[1]).set[MASK], "1.1");
}

#[test]
fn clinfo_counts_intel_gpus_once_and_integrated_ones_last() {
    let device = |name, vendor, kind| {
        format!(
            "  Device Name    {name}\n  Device Vendor ID    {vendor}\n  Device Type    {kind}\n  Global memory size    8589934592 (8GiB)\n"
        )
    };
    let (platform, arc) = (
        "  Platform Name    P\n",
        device("Intel(R) Arc(TM) A750", "0x8086", "GPU"),
    );
    let report = [
        platform,
        &device("Intel(R) UHD Graphics", "0x8086", "GPU"),
        &arc,
        platform,
        &arc,
        &device("Intel(R) Xeon(R)", "0x8086", "CPU"),
        &device("Another GPU", "0x10de", "GPU"),
    ];
    let list = "Platform #0: P\n +-- Device #0: Intel(R) UHD Graphics\n `-- Device #1: Intel(R) Arc(TM) A750\n";
    for answer in [("''", &*report.concat()), ("-l", list)] {
        let machine = render_nodes(&["0000:00:02.0", "0000:03:00.0"]);
        machine.tool("clinfo", &[answer]);
        let pool = machine.pool(&[]);
        assert_eq!(ids(&pool), ["xpu-0000:03:00.0", "xpu-0000:00:02.0"]);
        assert_says(&pool.devices[0].name, &["Arc"]);
        let by_address = machine.pool(&[("ZE_ENABLE_PCI_ID_DEVICE_ORDER", "1")]);
        assert_eq!(ids(&by_address)[0], "xpu-0000:00:02.0");
    }
}

#[test]
fn a_laptops_graphics_is_no_pool_but_a_card_with_a_failing_tool_is_broken() {
    let laptop = render_nodes(&["0000:00:02.0"]);
    assert!(laptop.pool(&[]).is_fallback());
    assert_eq!(selectors(&laptop.pool_of(Vendor::Xpu)), "0");
    laptop.tool("clinfo", &[("*", "Number of platforms    0\n")]);
    assert!(laptop.pool(&[]).is_fallback());

    let server = render_nodes(&["0000:29:00.0"]);
    server.tool("xpu-smi", &[]);
    assert_eq!(server.error(&[]).state(), "broken");
}
