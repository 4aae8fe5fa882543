//! The capabilities that belong to the host, and so to every device: `rdma` and `efa`.

use std::collections::BTreeSet;
use std::path::Path;

use nix::unistd::{AccessFlags, access};

use crate::files;
use crate::machine::Machine;

const AMAZON: u64 = 0x1d0f;

pub fn capabilities(machine: &Machine) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    let class = machine.path("sys/class/infiniband");
    for name in files::names(&class) {
        let nic = class.join(&name);
        if has_active_port(&nic) && has_node(machine, &name) {
            found.insert("rdma".to_owned());
            // udev may rename the adapter, so its PCI vendor counts too.
            if name.starts_with("efa") || files::number(&nic.join("device/vendor")) == Some(AMAZON)
            {
                found.insert("efa".to_owned());
            }
        }
    }
    found
}

fn has_active_port(nic: &Path) -> bool {
    let ports = nic.join("ports");
    files::names(&ports)
        .iter()
        .filter_map(|port| files::text(&ports.join(port).join("state")))
        // Match the whole word, since ACTIVE_DEFER is a state too.
        .any(|state| state.split_whitespace().any(|word| word == "ACTIVE"))
}

/// Whether this process may open the adapter's device node. A container sees the host's adapters in
/// sysfs, whether or not it was given their nodes.
fn has_node(machine: &Machine, nic: &str) -> bool {
    let class = machine.path("sys/class/infiniband_verbs");
    let verbs = files::names(&class);
    if verbs.is_empty() {
        return machine.is_rooted();
    }
    verbs
        .iter()
        .filter(|name| files::text(&class.join(name).join("ibdev")).as_deref() == Some(nic))
        .map(|name| machine.path("dev/infiniband").join(name))
        .any(|node| access(&node, AccessFlags::R_OK | AccessFlags::W_OK).is_ok())
}
