//! Device memory that the user's own pytest holds, as when a conftest starts a runtime. It has no
//! lease and stays to the end, so a run that took it for an outsider's would wait for itself.

use std::collections::BTreeMap;

/// Who owns a process in the driver's list.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Run,
    Other,
    /// The process id names nothing here, as inside a container.
    Unknown,
}

/// Estimates the controller's device memory. All figures are in MiB, by device id.
#[derive(Debug, Default)]
pub struct OwnUse {
    /// The memory in use before any conftest was loaded.
    before: BTreeMap<String, u64>,
    /// The memory that was added while the conftests loaded, and has stayed in use.
    grown: BTreeMap<String, u64>,
}

impl OwnUse {
    pub fn new(before: BTreeMap<String, u64>) -> Self {
        let grown = BTreeMap::new();
        Self { before, grown }
    }

    /// Records the driver's figure for a device. Call it with every figure once the conftests have
    /// loaded.
    pub fn observe(&mut self, device: &str, used: u64, size: Option<u64>) {
        let more = used.saturating_sub(self.before.get(device).copied().unwrap_or(used));
        // More than half a device is more likely another job that began just then.
        let first = if size.is_some_and(|size| more > size / 2) {
            0
        } else {
            more
        };
        let grown = self.grown.entry(device.to_owned()).or_insert(first);
        *grown = more.min(*grown);
    }

    /// The run's own use of a device. It is exact if the driver's list of processes can be read.
    pub fn of(&self, device: &str, processes: &[(Owner, u64)]) -> u64 {
        let is_readable =
            !processes.is_empty() && processes.iter().all(|it| it.0 != Owner::Unknown);
        match is_readable {
            true => processes
                .iter()
                .filter(|it| it.0 == Owner::Run)
                .map(|it| it.1)
                .sum(),
            false => self.grown.get(device).copied().unwrap_or(0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(figures: &[u64]) -> OwnUse {
        let mut own = OwnUse::new([("a".to_owned(), 1000)].into());
        figures
            .iter()
            .for_each(|&used| own.observe("a", used, Some(16000)));
        own
    }

    #[test]
    fn without_a_list_only_what_came_with_the_conftests_and_stayed_is_the_runs() {
        assert_eq!(after(&[7000, 4000, 15000]).of("a", &[]), 3000);
        assert_eq!(after(&[1000, 5000]).of("a", &[(Owner::Unknown, 4000)]), 0);
        assert_eq!(after(&[12000]).of("a", &[]), 0);
    }

    #[test]
    fn a_list_that_can_be_read_decides() {
        let processes = [(Owner::Run, 500), (Owner::Other, 3000)];
        assert_eq!(after(&[4500]).of("a", &processes), 500);
    }
}
