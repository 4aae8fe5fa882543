//! Which vendor becomes the pool, and what the whole host adds to it.

use accelrun_core::model::device::Vendor;

use crate::machine::*;
use crate::{amd, nvidia};

fn nvidia_beside_amd(gpus: u32, extra: &str) -> Machine {
    let machine = nvidia::cards(1);
    machine.write("dev/kfd", "");
    for node in 1..=gpus {
        amd::add_gpu(&machine, node, node, extra);
    }
    machine
}

const INTEGRATED: &str = "gfx_target_version 110501";

#[test]
fn the_vendor_with_most_memory_wins_and_the_others_are_named() {
    let machine = nvidia_beside_amd(2, "");
    let pool = machine.pool(&[]);
    assert_eq!(pool.vendor, Vendor::Amd);
    assert_says(pool.notes.concat(), &["1 nvidia device"]);
    let asked = machine.pool_of(Vendor::Nvidia);
    assert!(asked.chosen && asked.devices.len() == 1);
}

#[test]
fn integrated_gpus_come_last_even_when_the_card_is_masked() {
    let machine = nvidia_beside_amd(2, INTEGRATED);
    assert_eq!(machine.pool(&[]).vendor, Vendor::Nvidia);
    let masked = machine.pool(&[("CUDA_VISIBLE_DEVICES", "")]);
    assert!(masked.vendor == Vendor::Nvidia && masked.devices.is_empty());
}

#[test]
fn only_another_card_can_stand_in_for_a_broken_one() {
    let broken = |extra| {
        let machine = nvidia_beside_amd(1, extra);
        machine.script("bin/nvidia-smi", "echo 'no driver'; exit 9");
        machine
    };
    assert_eq!(broken(INTEGRATED).error(&[]).vendor(), Some(Vendor::Nvidia));
    let pool = broken("").pool(&[]);
    assert_eq!(pool.vendor, Vendor::Amd);
    assert_says(&pool.problems[0], &["nvidia", "no driver"]);
}

#[test]
fn an_absent_vendor_is_an_empty_pool_and_not_an_error() {
    let machine = Machine::with_nodes(&[]);
    for vendor in Vendor::ALL.into_iter().filter(|v| *v != Vendor::Cpu) {
        let pool = machine.pool_of(vendor);
        assert!(pool.vendor == vendor && pool.devices.is_empty());
        assert_says(&pool.problems[0], &[vendor.name()]);
    }
    assert!(!machine.pool_of(Vendor::Cpu).is_fallback());
}

#[test]
fn rdma_needs_an_active_port_and_its_node() {
    let machine = Machine::with_nodes(&[]);
    let has = |capability| having(&machine.pool(&[]), capability) == [true];
    let state = "sys/class/infiniband/rdmap0/ports/1/state";
    machine.write(state, "4: ACTIVE\n");
    machine.write("sys/class/infiniband_verbs/uverbs0/ibdev", "rdmap0\n");
    assert!(!has("rdma"));
    machine.write("dev/infiniband/uverbs0", "");
    assert!(has("rdma") && !has("efa"));
    machine.write("sys/class/infiniband/rdmap0/device/vendor", "0x1d0f\n");
    assert!(has("efa"));
    machine.write(state, "5: ACTIVE_DEFER\n");
    assert!(!has("rdma"));
}
