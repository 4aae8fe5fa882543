//! The need and the gang that a test gets, given its markers, the run's options and the pool.

use super::shape::Shape;
use crate::model::device::Pool;
use crate::model::gang::{Gang, Launcher};
use crate::model::need::{Count, Need};

/// Where a test that has not declared its ranks gets them from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct ImpliedRanks {
    pub ranks: Option<usize>,
    /// Also for ranks that are declared without one.
    pub launcher: Launcher,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fit {
    pub need: Need,
    pub gang: Option<Gang>,
}

impl Fit {
    /// The first need that the pool can meet, of those that the test can do with. If there is none,
    /// it is the one to explain the skip by.
    pub fn of(declared: &Need, implied: ImpliedRanks, pool: &Pool) -> Self {
        let launcher = declared.launcher.unwrap_or(implied.launcher);
        let ranks = declared.ranks.or(implied.ranks);
        let ranks = ranks.filter(|_| declared.roles.is_empty());
        let with = |devices| Need {
            devices: declared.devices.or(devices),
            ..declared.clone()
        };
        let mut choices = vec![with(ranks.map(Count::Exactly))];
        // A launcher starts its ranks however few devices there are.
        if ranks.is_some() && declared.ranks.is_none() {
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
        let is_met = |need: &Need| Shape::of(need, pool).is_ok();
        let chosen = choices.iter().position(is_met);
        Self {
            need: choices.swap_remove(chosen.unwrap_or(choices.len() - 1)),
            gang: ranks.map(|ranks| Gang { ranks, launcher }),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::device::{Device, Vendor};

    /// On two cards: the lease, and the number of ranks.
    fn fit(keywords: Value, implied: Option<usize>) -> (Option<String>, Option<usize>) {
        let card = |number: usize| Device {
            id: number.to_string(),
            selector: number.to_string(),
            memory_mib: Some(16384),
            ..Device::default()
        };
        let pool = Pool::new(Vendor::Nvidia, vec![card(0), card(1)]);
        let keywords = keywords.as_object().unwrap();
        let need = Need::from_keywords(keywords).unwrap();
        let implied = ImpliedRanks {
            ranks: implied,
            ..ImpliedRanks::default()
        };
        let fit = Fit::of(&need, implied, &pool);
        let lease = Shape::of(&fit.need, &pool).ok().map(|it| it.to_string());
        (lease, fit.gang.map(|it| it.ranks))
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
