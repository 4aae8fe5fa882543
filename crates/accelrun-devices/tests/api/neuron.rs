//! Neuron's logical cores, from the tool and from sysfs.

use crate::machine::*;

const CORES: &str = "NEURON_RT_VISIBLE_CORES";
const LNC: &str = "NEURON_LOGICAL_NC_CONFIG";

fn answering(answer: (&str, &str)) -> Machine {
    let machine = Machine::with_nodes(&["neuron0"]);
    machine.tool_at("opt/aws/neuron/bin/neuron-ls", &[answer]);
    machine
}

fn chips(entries: &[&str]) -> Machine {
    let entry = |(n, fields)| format!(r#"{{"neuron_device": {n}, "bdf": "00:1{n}.0", {fields}}}"#);
    let entries: Vec<String> = entries.iter().enumerate().map(entry).collect();
    answering(("--json-output", &format!("[{}]", entries.join(","))))
}

#[test]
fn the_first_process_does_not_take_every_core() {
    let machine = chips(&[r#""nc_count": 2, "memory_size": 34359738368"#; 4]);
    let host = machine.host(&[(CORES, "2-5"), ("NEURON_RT_NUM_CORES", "4")]);
    let pool = pool(&host);
    assert_eq!(memory(&pool), [Some(16384); 4]);
    assert!(pool.devices.iter().all(|core| core.exclusive));
    let (server, client) = (placed(&host, &[0]), placed(&host, &[3, 2]));
    assert_eq!([&server.set[CORES], &client.set[CORES]], ["2", "4,5"]);
    assert!(server.unset.contains("NEURON_RT_NUM_CORES"));
}

#[test]
fn the_tools_own_core_ids_win_and_one_bad_chip_is_left_out() {
    let good = r#""nc_count": 2, "neuroncore_ids": [48, 49], "logical_neuroncore_config": 2"#;
    let machine = chips(&[good, r#""nc_count": "N/A""#]);
    let pool = machine.pool(&[]);
    assert_eq!(selectors(&pool), "48,49");
    assert_says(&pool.problems[0], &["device 1"]);
    assert_eq!(placed(&machine.host(&[]), &[1]).set[LNC], "2");
}

#[test]
fn an_older_tool_is_read_from_its_table() {
    let table = "\
+--------+--------+--------+---------+
| NEURON | NEURON | NEURON |   PCI   |
| DEVICE | CORES  | MEMORY |   BDF   |
+--------+--------+--------+---------+
| 1      | 4      | 8 GB   | 00:1d.0 |
";
    let pool = answering(("''", table)).pool(&[]);
    assert_eq!(
        (&*selectors(&pool), memory(&pool)[0]),
        ("4,5,6,7", Some(2048))
    );
}

#[test]
fn sysfs_counts_physical_cores_and_ids_follow_the_silicon() {
    let machine = Machine::with_nodes(&["neuron0"]);
    assert_says(machine.error(&[]), &["neuron-ls"]);
    let chip = "sys/devices/virtual/neuron_device/neuron0";
    machine.write(&format!("{chip}/info/serial_number"), "00aa\n");
    for core in 0..8 {
        machine.write(&format!("{chip}/neuron_core{core}/stats"), "");
    }
    let (paired, single) = (machine.pool(&[]), machine.pool(&[(LNC, "1")]));
    assert_eq!((paired.devices.len(), single.devices.len()), (4, 8));
    assert_eq!([ids(&paired)[1], ids(&single)[2]], ["neuron-00aa-core2"; 2]);
}
