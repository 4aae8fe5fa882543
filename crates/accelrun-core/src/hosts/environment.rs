//! Which of the caller's variables a process on another host gets.

use crate::model::env::Env;

/// The variable that tells a replay's pytest how to start processes on the test's other hosts.
pub const ROUTES_VARIABLE: &str = "ACCELRUN_ROUTES";
const LEASE_VARIABLES: [&str; 4] = [
    "ACCELRUN_DEVICES",
    "ACCELRUN_DEVICE_NUMBERS",
    "ACCELRUN_LEASE",
    ROUTES_VARIABLE,
];

/// Whether a variable says which devices of one host a process has. `masks` are the vendors'.
pub fn is_of_the_lease(name: &str, masks: &[&str]) -> bool {
    masks.contains(&name) || LEASE_VARIABLES.contains(&name)
}

/// Whether a host's own value of a variable beats the caller's.
fn describes_the_host(name: &str) -> bool {
    ["HOSTNAME", "TMPDIR"].contains(&name)
        || ["ACCELRUN_", "SLURM", "SSH_"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
        || ["_IFNAME", "_IB_HCA"]
            .iter()
            .any(|suffix| name.ends_with(suffix))
}

/// The environment of a process on another host, given the caller's and that host's `own`.
pub fn environment_there(caller: &Env, own: &Env, masks: &[&str]) -> Env {
    let travels = |(name, _): &(&str, &str)| {
        !(is_of_the_lease(name, masks) || (describes_the_host(name) && own.get(name).is_some()))
    };
    own.iter().chain(caller.iter().filter(travels)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_callers_variables_travel_unless_they_describe_its_host() {
        let caller = Env::from_iter([
            ("PATH", "/venv/bin"),
            ("MASK", "2"),
            ("ACCELRUN_LEASE", "1-a"),
            ("ACCELRUN_RIG", "cpu:2"),
            ("ACCELRUN_LOCK_DIR", "/a"),
            ("NCCL_SOCKET_IFNAME", "eth0"),
        ]);
        let own = Env::from_iter([
            ("PATH", "/bin"),
            ("HOME", "/home/b"),
            ("ACCELRUN_LOCK_DIR", "/b"),
            ("NCCL_SOCKET_IFNAME", "ib0"),
        ]);
        let expected = Env::from_iter([
            ("PATH", "/venv/bin"),
            ("HOME", "/home/b"),
            ("ACCELRUN_RIG", "cpu:2"),
            ("ACCELRUN_LOCK_DIR", "/b"),
            ("NCCL_SOCKET_IFNAME", "ib0"),
        ]);
        assert_eq!(environment_there(&caller, &own, &["MASK"]), expected);
    }
}
