//! The need, the gang and the hosts that a test gets, given its markers, the run's options and the pool.

use super::shape::{Shape, Unmet};
use crate::model::device::Pool;
use crate::model::gang::{Gang, Launcher};
use crate::model::need::{Count, Need};
use crate::text::count;

/// The ranks of a test that declares none, from the run's options.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct ImpliedRanks {
    pub ranks: Option<usize>,
    /// The launcher, which is also the default for declared ranks.
    pub launcher: Launcher,
    /// Whether the implied ranks are split over all the run's hosts.
    pub spans_hosts: bool,
}

/// What one test gets in this run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fit {
    /// What each of the test's hosts must provide.
    pub need: Need,
    pub gang: Option<Gang>,
    pub hosts: usize,
    /// How many hosts the run has.
    run_hosts: usize,
}

impl Fit {
    /// Chooses the best need that the test accepts and the pool can meet. If the pool meets none,
    /// the last is chosen, and explains the skip. An error is the user's mistake, whatever the
    /// pool.
    pub fn of(
        declared: &Need,
        implied: ImpliedRanks,
        pool: &Pool,
        run_hosts: usize,
    ) -> Result<Self, String> {
        let has_roles = !declared.roles.is_empty();
        let is_implied = declared.ranks.is_none() && implied.ranks.is_some() && !has_roles;
        let wanted = match declared.hosts {
            Some(hosts) => hosts,
            None if is_implied && implied.spans_hosts => run_hosts,
            None => 1,
        };
        let shares_devices = declared.devices.is_some_and(|it| it != Count::Exactly(0));
        if has_roles && wanted > 1 && (wanted != declared.roles.len() || shares_devices) {
            return Err(format!(
                "over several hosts each role has its own, so write hosts={}, and leave out any devices but 0",
                declared.roles.len()
            ));
        }
        let ranks = (declared.ranks.or(implied.ranks)).or((wanted > 1).then_some(wanted));
        let gang = ranks.filter(|_| !has_roles).map(|ranks| Gang {
            ranks,
            launcher: declared.launcher.unwrap_or(implied.launcher),
            hosts: wanted,
        });
        gang.map(Gang::check).transpose()?;
        let hosts = match wanted > run_hosts && declared.is_optional() {
            true => 1,
            false => wanted,
        };
        let gang = gang.map(|gang| Gang { hosts, ..gang });
        let mut choices = choices(&declared.per_host(hosts), gang, is_implied);
        let chosen = (choices.iter()).position(|need| Shape::of(need, pool).is_ok());
        Ok(Self {
            need: choices.swap_remove(chosen.unwrap_or(choices.len() - 1)),
            gang,
            hosts,
            run_hosts,
        })
    }

    /// The lease on each of the test's hosts.
    pub fn shape(&self, pool: &Pool) -> Result<Shape, Unmet> {
        if self.hosts > self.run_hosts {
            return Err(Unmet {
                need: count(self.hosts, "host"),
                supply: format!("the run has {} (see --accel-hosts)", self.run_hosts),
            });
        }
        Ok(Shape {
            hosts: self.hosts,
            ..Shape::of(&self.need, pool)?
        })
    }
}

/// The needs that a test accepts, the best first.
fn choices(declared: &Need, gang: Option<Gang>, is_implied: bool) -> Vec<Need> {
    let one_each = gang.map(|gang| Count::Exactly(gang.ranks_per_host()));
    let mut choices = vec![Need {
        devices: declared.devices.or(one_each),
        ..declared.clone()
    }];
    // A launcher starts its ranks however few devices there are.
    if is_implied {
        choices.push(declared.clone());
    }
    if declared.is_optional() {
        let largest = declared.roles.values().max();
        choices.extend(largest.map(|&devices| Need {
            devices: Some(Count::Exactly(devices)),
            ..declared.clone()
        }));
        choices.push(Need::default());
    }
    choices
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::device::{Device, Vendor};

    /// Fits a test to a run whose hosts have two cards each.
    fn fit_on(
        hosts: usize,
        keywords: Value,
        implied: Option<usize>,
    ) -> Result<(Fit, Pool), String> {
        let card = |number: usize| Device {
            id: number.to_string(),
            selector: number.to_string(),
            memory_mib: Some(16384),
            ..Device::default()
        };
        let pool = Pool::new(Vendor::Nvidia, vec![card(0), card(1)]);
        let need = Need::from_keywords(keywords.as_object().unwrap())?;
        let implied = ImpliedRanks {
            ranks: implied,
            spans_hosts: true,
            ..ImpliedRanks::default()
        };
        Ok((Fit::of(&need, implied, &pool, hosts)?, pool))
    }

    /// Fits a test to one host, and gives its lease and its number of ranks.
    fn fit(keywords: Value, implied: Option<usize>) -> (Option<String>, Option<usize>) {
        let (fit, pool) = fit_on(1, keywords, implied).unwrap();
        let lease = fit.shape(&pool).ok().map(|it| it.to_string());
        (lease, fit.gang.map(|it| it.ranks))
    }

    #[test]
    fn ranks_and_their_devices_are_split_over_the_hosts_and_each_role_has_one() {
        let roles = json!({"a": 1, "b": 2});
        // The devices on each host, the hosts, and the ranks.
        for (keywords, implied, expected) in [
            (json!({"ranks": 4, "hosts": 2}), None, Some((2, 2, 4))),
            (json!({"hosts": 2}), None, Some((1, 2, 2))),
            (json!({"hosts": 2, "devices": 3}), None, Some((2, 2, 2))),
            (json!({}), Some(4), Some((2, 2, 4))),
            (json!({"hosts": 1}), Some(2), Some((2, 1, 2))),
            (json!({"ranks": 2}), Some(4), Some((2, 1, 2))),
            (json!({"roles": roles, "hosts": 2}), None, Some((2, 2, 0))),
            (
                json!({"roles": roles, "hosts": 2, "devices": 0}),
                None,
                Some((0, 2, 0)),
            ),
            (json!({"hosts": 3}), None, None),
            (json!({"hosts": 3, "optional": true}), None, Some((1, 1, 3))),
        ] {
            let (fit, pool) = fit_on(2, keywords.clone(), implied).unwrap();
            let ranks = fit.gang.map_or(0, |gang| gang.ranks);
            let found = fit.shape(&pool).map(|it| (it.width(), it.hosts, ranks));
            assert_eq!(found.ok(), expected, "{keywords}");
        }
        for (keywords, expected) in [
            (json!({"ranks": 3, "hosts": 2}), "split evenly"),
            (json!({"hosts": 2, "launcher": "mpi"}), "MPI gang"),
            (json!({"roles": roles, "hosts": 3}), "write hosts=2"),
        ] {
            let error = fit_on(1, keywords, None).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn ranks_take_a_device_each_unless_the_test_says_otherwise() {
        let guess = Some("2 GiB on 1 device");
        let roles = json!({"a": 1, "b": 1, "c": 1});
        for (keywords, implied, lease, ranks) in [
            (
                json!({"ranks": 2}),
                Some(8),
                Some("2 whole devices"),
                Some(2),
            ),
            (
                json!({"ranks": 2, "memory": "4G"}),
                None,
                Some("4 GiB on 2 devices"),
                Some(2),
            ),
            (
                json!({"ranks": 4, "devices": 1}),
                None,
                Some("1 whole device"),
                Some(4),
            ),
            (json!({"ranks": 4}), None, None, Some(4)),
            (json!({"ranks": 4, "optional": true}), None, guess, Some(4)),
            (json!({}), Some(2), Some("2 whole devices"), Some(2)),
            (json!({}), Some(4), guess, Some(4)),
            (json!({"devices": 3}), Some(2), None, Some(2)),
            (json!({"roles": roles}), Some(2), None, None),
            (
                json!({"roles": roles, "devices": 2}),
                None,
                Some("2 whole devices"),
                None,
            ),
            (
                json!({"roles": roles, "optional": true}),
                None,
                Some("1 whole device"),
                None,
            ),
        ] {
            let expected = (lease.map(String::from), ranks);
            assert_eq!(fit(keywords.clone(), implied), expected, "{keywords}");
        }
    }
}
