//! CPU sockets, and the affinity that confines a child to some.

use accelrun_core::model::device::Vendor;
use accelrun_devices::{Host, discover, place};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::machine::*;

const THIS_THREAD: Pid = Pid::from_raw(0);

fn packages(cpus: impl IntoIterator<Item = (usize, i32)>) -> Machine {
    let machine = Machine::with_nodes(&[]);
    for (cpu, id) in cpus {
        let file = format!("sys/devices/system/cpu/cpu{cpu}/topology/physical_package_id");
        machine.write(&file, format!("{id}\n"));
    }
    machine
}

fn allowed() -> Vec<usize> {
    let set = sched_getaffinity(THIS_THREAD).unwrap();
    (0..CpuSet::count())
        .filter(|cpu| set.is_set(*cpu).unwrap())
        .collect()
}

#[test]
fn sockets_are_distinct_package_ids() {
    let pool = packages((9000..9008).zip([0, 3].into_iter().cycle())).pool(&[]);
    assert_eq!(ids(&pool), ["cpu-socket-0", "cpu-socket-3"]);
    assert!(pool.is_fallback());
}

#[test]
fn package_ids_are_not_trusted_off_x86() {
    let arm = packages([(9000, 0), (9001, 1), (9002, 2)]);
    arm.write("proc/cpuinfo", "processor\t: 0\nBogoMIPS\t: 38.40\n");
    assert_eq!(arm.pool(&[]).devices.len(), 1);

    let power = packages([(9000, -1), (9001, -1)]);
    for (node, cpus) in [(0, "9000"), (1, "\n"), (8, "9001")] {
        power.write(&format!("sys/devices/system/node/node{node}/cpulist"), cpus);
    }
    assert_eq!(ids(&power.pool(&[])), ["cpu-node-0", "cpu-node-8"]);
}

#[test]
fn an_affinity_reads_back_as_its_socket() {
    let cpus = allowed();
    let machine = packages(cpus.iter().copied().zip(0..));
    let (host, last) = (machine.host(&[]), cpus.len() - 1);
    let parent = pool(&host);
    assert_eq!(place(&host, &parent, &[]), Default::default());
    assert_eq!(place(&host, &parent, &[last]).cpus, Some(vec![cpus[last]]));

    let mut set = CpuSet::new();
    set.set(cpus[last]).unwrap();
    sched_setaffinity(THIS_THREAD, &set).unwrap();
    assert_eq!(pool(&host).devices, parent.devices[last..]);
}

#[test]
fn this_machines_sockets_cover_the_cpus_that_we_may_use() {
    let host = Host::new(Default::default()).unwrap();
    let pool = discover(&host, Some(Vendor::Cpu)).unwrap();
    let all: Vec<usize> = (0..pool.devices.len()).collect();
    assert_eq!(place(&host, &pool, &all).cpus, Some(allowed()));
}
