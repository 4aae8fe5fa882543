//! Gaudi's module ids, which are not its indices.

use crate::machine::*;

fn cards(indices: &[u32]) -> Machine {
    let machine = Machine::with_nodes(&[]);
    for index in indices {
        machine.write(&format!("dev/accel/accel{index}"), "");
        describe(&machine, *index, "vendor", "0x1da3");
    }
    machine
}

fn describe(machine: &Machine, index: u32, file: &str, value: &str) {
    machine.write(
        &format!("sys/class/accel/accel{index}/device/{file}"),
        value,
    );
}

#[test]
fn cards_are_selected_by_module_id() {
    let rows = "1, 7, 0000:1a:00.0, X1, HL-225, 98304\n0, 2, 0000:19:00.0, X0, HL-225, 98304\n\
                2, N/A, 0000:1b:00.0, X2, HL-225, N/A\n";
    let machine = cards(&[0, 1, 2]);
    machine.tool("hl-smi", &[("-Q*", rows)]);
    let pool = machine.pool(&[]);
    assert_eq!(
        (&*selectors(&pool), memory(&pool)),
        ("2,7", vec![Some(98304); 2])
    );
    assert!(pool.has_exclusive());
    assert_says(&pool.problems[0], &["card 2"]);
}

#[test]
fn smaller_requests_give_the_same_ids() {
    let report = "Attached AIPs : 8\n[0] AIP (accel0) 0000:19:00.0\n\tModule ID : 6\n";
    for answer in [
        ("'-Q index,module_id -f csv'", "index, module_id\n0, 6\n"),
        ("-L", report),
    ] {
        let machine = cards(&[0]);
        machine.tool("hl-smi", &[answer]);
        assert_eq!(ids(&machine.pool(&[])), ["gaudi-module-6"]);
    }
}

#[test]
fn without_the_tool_sysfs_speaks_for_the_nodes_that_are_here() {
    let machine = cards(&[0, 1]);
    assert_says(machine.error(&[]), &["unreadable", "module ids"]);
    describe(&machine, 0, "module_id", "5\n");
    describe(&machine, 0, "device", "0x1020\n");
    describe(&machine, 1, "pci_addr", "0000:1a:00.0\n");
    machine.write(
        "sys/bus/pci/drivers/habanalabs/0000:1a:00.0/module_id",
        "4\n",
    );
    describe(&machine, 2, "module_id", "0\n");
    let pool = machine.pool(&[]);
    assert_eq!(
        (&*selectors(&pool), memory(&pool)),
        ("4,5", vec![None, Some(98304)])
    );
}

#[test]
fn another_makers_accelerator_is_not_a_gaudi() {
    let machine = cards(&[0]);
    describe(&machine, 0, "vendor", "0x8086");
    machine.tool("hl-smi", &[]);
    assert!(machine.pool(&[]).is_fallback());
}
