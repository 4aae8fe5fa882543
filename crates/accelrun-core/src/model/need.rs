//! What a test or a command asks for, as the marker, a rule or the flags say it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::hosts::MAX_HOSTS;
use crate::known_keys::KnownKeys;
use crate::model::device::Vendor;
use crate::model::gang::{Launcher, MAX_RANKS};
use crate::model::gate::{Arch, Capability};
#[cfg(test)]
use crate::model::one_or_many::OneOrMany;
use crate::model::one_or_many::one_or_many;
use crate::model::size::Mib;
use crate::model::timeout::Timeout;

pub(crate) const MAX_DEVICES: u64 = 1 << 20;
const MAX_RETRIES: usize = 100;

/// A number of devices.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Count {
    Exactly(usize),
    #[default]
    All,
}

impl FromStr for Count {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<u64>() {
            Ok(n) if n <= MAX_DEVICES => Ok(Self::Exactly(n as usize)),
            _ if text == "all" => Ok(Self::All),
            _ => Err(format!(
                "{text} is not a number of devices; write a whole number from 0, or \"all\""
            )),
        }
    }
}

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) if text == "all" => Ok(Self::All),
            other => other.to_string().parse().map_err(D::Error::custom),
        }
    }
}

/// How many devices unmarked tests get: `--accel-default-devices`, or the setting of that name.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Value")]
pub struct DefaultDevices(pub Count);

impl FromStr for DefaultDevices {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let count = text.parse().ok().filter(|&it| it != Count::Exactly(0));
        count.map(Self).ok_or_else(|| {
            format!("{text:?} is not a number of devices; write a whole number from 1, or \"all\"")
        })
    }
}

impl TryFrom<Value> for DefaultDevices {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        value.as_str().unwrap_or(&value.to_string()).parse()
    }
}

/// What gets a fresh process: each test, or each file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Isolate {
    Test,
    File,
}

/// The hardware that a test needs, and how it is to be run: the keys of the `accel` marker.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, default)]
pub struct Need {
    /// The number of whole devices: `0` hides them all, and `"all"` takes every one.
    pub devices: Option<Count>,
    /// A share of each device in place of the whole, such as `"12G"`. The frameworks are capped at
    /// it.
    pub memory: Option<Mib>,
    /// Named parts of the test's devices, each with its number of devices, such as `{ server = 1,
    /// client = 1 }`. They cannot be combined with `memory` or `ranks`.
    #[serde(deserialize_with = "roles")]
    #[cfg_attr(test, schemars(extend("minProperties" = 1, "additionalProperties" = {"type": "integer", "minimum": 1, "maximum": MAX_DEVICES})))]
    pub roles: BTreeMap<String, usize>,
    /// The vendor whose devices the test needs.
    pub vendor: Option<Vendor>,
    /// The architectures on which the test can run, such as `">=9.0"` or `"gfx942"`.
    pub arch: Option<Arch>,
    /// Capabilities that the devices must have. Several devices must all be connected by that link.
    #[serde(deserialize_with = "one_or_many")]
    #[cfg_attr(test, schemars(with = "OneOrMany<Capability>"))]
    pub needs: Vec<Capability>,
    /// The names of variants. The test runs once under each.
    #[serde(deserialize_with = "one_or_many")]
    #[cfg_attr(test, schemars(with = "OneOrMany<String>"))]
    pub variants: Vec<String>,
    /// Where the pool cannot meet the need, run the test as an unmarked one and do not skip it.
    #[serde(deserialize_with = "flag")]
    pub optional: Option<bool>,
    /// The size is a guess, so the test may run again on more devices. This implies `optional`.
    #[serde(deserialize_with = "flag")]
    pub inferred: Option<bool>,
    /// The number of processes that run the test together. Each has a whole device, unless
    /// `devices` or `memory` says otherwise.
    #[serde(deserialize_with = "ranks")]
    #[cfg_attr(test, schemars(range(min = 1, max = MAX_RANKS)))]
    pub ranks: Option<usize>,
    /// What starts the ranks.
    #[serde(deserialize_with = "launcher")]
    pub launcher: Option<Launcher>,
    /// The number of hosts over which the ranks are split. With `roles`, each role has a host.
    #[serde(deserialize_with = "hosts")]
    #[cfg_attr(test, schemars(range(min = 1, max = MAX_HOSTS)))]
    pub hosts: Option<usize>,
    /// No other test of the run runs at the same time.
    #[serde(deserialize_with = "flag")]
    pub alone: Option<bool>,
    /// The test runs after all other tests.
    #[serde(deserialize_with = "flag")]
    pub last: Option<bool>,
    /// Give each test, or each file, a fresh process.
    #[serde(deserialize_with = "isolate")]
    pub isolate: Option<Isolate>,
    /// How long the test may take, such as `"10m"`. `0` is no limit.
    pub timeout: Option<Timeout>,
    /// How often a failed test runs again. If it then passes, it is reported as flaky.
    #[serde(deserialize_with = "retries")]
    #[cfg_attr(test, schemars(range(max = MAX_RETRIES)))]
    pub retries: Option<usize>,
}

impl Need {
    /// The keys that have no bearing on a lease, so that several rules can give them to one test.
    pub const ADDITIVE_KEYS: [&str; 5] = ["alone", "last", "isolate", "timeout", "retries"];

    /// Reads the keywords of a marker. An error names the keyword and its value.
    pub fn from_keywords(keywords: &Map<String, Value>) -> Result<Self, String> {
        let read = |map| Self::deserialize(KnownKeys(Value::Object(map)));
        match read(keywords.clone()) {
            Ok(need) => need.checked(),
            Err(error) => {
                let alone = |(key, value): (&String, &Value)| {
                    let error = read(Map::from_iter([(key.clone(), value.clone())])).err()?;
                    Some(format!("{key}={value}: {error}"))
                };
                Err(keywords.iter().find_map(alone).unwrap_or(error.to_string()))
            }
        }
    }

    /// Refuses keys that contradict each other.
    pub fn checked(self) -> Result<Self, String> {
        if !self.roles.is_empty() && self.ranks.is_some() {
            return Err(
                "ranks share one view of their devices, and roles divide it; leave one out".into(),
            );
        }
        if !self.roles.is_empty() && self.memory.is_some() {
            return Err("roles take whole devices; leave out memory".into());
        }
        let (largest, all) = (self.roles.values().max(), self.roles.values().sum());
        if let (Some(&largest), Some(devices)) = (largest, self.devices)
            && !matches!(devices, Count::Exactly(n) if n == 0 || (largest..=all).contains(&n))
        {
            return Err(format!(
                "these roles can share from {largest} to {all} devices; write such a number, 0 for none, or leave out devices"
            ));
        }
        if let (Some(Count::Exactly(0)), Some(memory)) = (self.devices, self.memory) {
            return Err(format!(
                "devices=0 hides every device, so it cannot have memory={memory}"
            ));
        }
        Ok(self)
    }

    /// Fills what this need leaves open from the marker of an enclosing class or module.
    pub fn within(mut self, outer: Self) -> Self {
        if !self.declares_size() {
            self.roles = outer.roles;
            self.devices = outer.devices;
        }
        if self.roles.is_empty() {
            let hidden = Some(Count::Exactly(0));
            if self.memory.is_none() || outer.devices != hidden {
                self.devices = self.devices.or(outer.devices);
            }
            if self.devices != hidden {
                self.memory = self.memory.or(outer.memory);
            }
        }
        self.vendor = self.vendor.or(outer.vendor);
        self.arch = self.arch.or(outer.arch);
        self.needs.extend(outer.needs);
        if self.variants.is_empty() {
            self.variants = outer.variants;
        }
        self.optional = self.optional.or(outer.optional);
        self.inferred = self.inferred.or(outer.inferred);
        self.ranks = self.ranks.or(outer.ranks);
        self.launcher = self.launcher.or(outer.launcher);
        self.hosts = self.hosts.or(outer.hosts);
        self.alone = self.alone.or(outer.alone);
        self.last = self.last.or(outer.last);
        self.isolate = self.isolate.or(outer.isolate);
        self.timeout = self.timeout.or(outer.timeout);
        self.retries = self.retries.or(outer.retries);
        self
    }

    /// What each of `hosts` hosts must provide. The devices are split like the ranks, and each host
    /// has room for the largest role.
    pub fn per_host(&self, hosts: usize) -> Self {
        let mut need = self.clone();
        if hosts > 1 {
            let largest = self.roles.iter().max_by_key(|(_, devices)| **devices);
            need.roles = BTreeMap::from_iter(largest.map(|(name, &it)| (name.clone(), it)));
            if let Some(Count::Exactly(devices)) = &mut need.devices {
                *devices = devices.div_ceil(hosts);
            }
        }
        need
    }

    /// Whether the need says how much hardware it takes. If not, a test gets what unmarked tests
    /// get.
    pub fn declares_size(&self) -> bool {
        self.devices.is_some() || self.memory.is_some() || !self.roles.is_empty()
    }

    /// Whether the test runs as an unmarked one where the pool cannot meet the need.
    pub fn is_optional(&self) -> bool {
        self.optional.or(self.inferred) == Some(true)
    }

    /// Whether the size is only a guess, such as one from another project's marker.
    pub fn is_inferred(&self) -> bool {
        self.inferred == Some(true)
    }

    /// Whether no other test of the run may run at the same time as this test.
    pub fn is_alone(&self) -> bool {
        self.alone == Some(true)
    }

    /// Whether the test runs after all other tests.
    pub fn is_last(&self) -> bool {
        self.last == Some(true)
    }
}

fn flag<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<bool>, D::Error> {
    Option::deserialize(reader).map_err(|_| D::Error::custom("write true or false"))
}

fn launcher<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<Launcher>, D::Error> {
    Option::deserialize(reader).map_err(|_| D::Error::custom(r#"write "torch" or "mpi""#))
}

fn isolate<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<Isolate>, D::Error> {
    Option::deserialize(reader).map_err(|_| D::Error::custom(r#"write "test" or "file""#))
}

fn ranks<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<usize>, D::Error> {
    number_in(1..=MAX_RANKS, reader)
}

fn hosts<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<usize>, D::Error> {
    number_in(1..=MAX_HOSTS, reader)
}

fn retries<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<usize>, D::Error> {
    number_in(0..=MAX_RETRIES, reader)
}

fn number_in<'de, D: Deserializer<'de>>(
    range: RangeInclusive<usize>,
    reader: D,
) -> Result<Option<usize>, D::Error> {
    match Option::deserialize(reader) {
        Ok(number) if number.is_none_or(|it| range.contains(&it)) => Ok(number),
        _ => Err(D::Error::custom(format!(
            "write a whole number from {} to {}",
            range.start(),
            range.end()
        ))),
    }
}

fn roles<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, usize>, D::Error> {
    let roles = BTreeMap::<String, usize>::deserialize(deserializer)?;
    let sane = |count: &usize| (1..=MAX_DEVICES as usize).contains(count);
    if roles.is_empty() || !roles.values().all(sane) {
        return Err(D::Error::custom(
            "give each role at least one device, as in {\"server\": 1, \"client\": 1}",
        ));
    }
    Ok(roles)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn need(keywords: Value) -> Result<Need, String> {
        Need::from_keywords(keywords.as_object().unwrap())
    }

    #[test]
    fn an_error_names_the_keyword_and_its_value() {
        for (keywords, expected) in [
            (json!({"devices": -1}), "devices=-1"),
            (json!({"devices": true}), "devices=true"),
            (json!({"devices": 1.5}), "devices=1.5"),
            (json!({"devices": 1, "memory": 12}), "memory=12"),
            (json!({"device": 2}), "the nearest is \"devices\""),
            (
                json!({"needs": ["multicats"]}),
                "the nearest is \"multicast\"",
            ),
            (json!({"vendor": "nvida"}), "the nearest is \"nvidia\""),
            (json!({"roles": {"server": 0}}), "at least one device"),
            (
                json!({"roles": {"a": 1}, "devices": 2}),
                "leave out devices",
            ),
            (json!({"ranks": 0}), "ranks=0: write a whole number from 1"),
            (json!({"alone": 1}), "alone=1: write true or false"),
            (json!({"isolate": "x"}), r#"isolate="x": write "test" or"#),
            (json!({"timeout": "soon"}), r#"timeout="soon": "soon" is"#),
            (json!({"retrys": 1}), "the nearest is \"retries\""),
            (json!({"retries": true}), "retries=true"),
            (json!({"launcher": "srun"}), "launcher=\"srun\""),
            (json!({"ranks": 2, "roles": {"a": 1}}), "leave one out"),
            (json!({"devices": 0, "memory": "1G"}), "devices=0"),
        ] {
            let error = need(keywords).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn the_closer_marker_wins_key_by_key_and_never_contradicts() {
        let merged = |inner, outer| need(inner).unwrap().within(need(outer).unwrap());
        for (inner, outer, expected) in [
            (
                json!({"alone": false, "retries": null}),
                json!({"alone": true, "retries": 2}),
                json!({"alone": false, "retries": 2}),
            ),
            (
                json!({"devices": 2}),
                json!({"devices": 1, "vendor": "amd"}),
                json!({"devices": 2, "vendor": "amd"}),
            ),
            (
                json!({"roles": {"a": 1}}),
                json!({"devices": 2}),
                json!({"roles": {"a": 1}}),
            ),
            (
                json!({"devices": 2}),
                json!({"roles": {"a": 1}}),
                json!({"devices": 2}),
            ),
            (
                json!({}),
                json!({"roles": {"a": 1, "b": 1}, "devices": 1}),
                json!({"roles": {"a": 1, "b": 1}, "devices": 1}),
            ),
            (
                json!({"devices": 0}),
                json!({"memory": "1G"}),
                json!({"devices": 0}),
            ),
            (
                json!({"memory": "1G"}),
                json!({"devices": 0}),
                json!({"memory": "1G"}),
            ),
        ] {
            assert_eq!(merged(inner, outer), need(expected).unwrap());
        }
    }
}
