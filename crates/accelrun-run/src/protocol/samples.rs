//! The sample messages, which the plugin's tests read too.

use std::collections::BTreeSet;

use serde::de::{self, DeserializeOwned, Visitor};
use serde::{Deserializer, Serialize};
use serde_json::{Map, Value};

use super::controller::{FromController, ToController};
use super::query::{Answer, Query};
use super::worker::{FromWorker, ToWorker};

/// A deserializer that reads nothing, and records the names of an enum's variants.
struct Kinds<'a>(&'a mut BTreeSet<String>);

impl<'de> Deserializer<'de> for Kinds<'_> {
    type Error = de::value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("there is no input"))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &[&str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        self.0.extend(variants.iter().map(|&name| name.to_owned()));
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}

/// Parses each sample in a file, and checks that every kind of message has one.
fn read<T: DeserializeOwned>(name: &str) -> Vec<(Value, T)> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/data/protocol");
    let text = std::fs::read_to_string(format!("{folder}/{name}.jsonl")).unwrap();
    let (mut kinds, mut samples) = (BTreeSet::new(), Vec::new());
    let _ = T::deserialize(Kinds(&mut kinds));
    assert!(!kinds.is_empty());
    for line in text.lines() {
        let sample: Map<String, Value> = serde_json::from_str(line).unwrap();
        kinds.retain(|kind| !sample.contains_key(kind));
        let message = serde_json::from_str(line).unwrap_or_else(|error| panic!("{line}: {error}"));
        samples.push((sample.into(), message));
    }
    assert!(kinds.is_empty(), "{name} has no sample of {kinds:?}");
    samples
}

fn write<T: DeserializeOwned + Serialize>(name: &str) {
    for (sample, message) in read::<T>(name) {
        assert_eq!(serde_json::to_value(message).unwrap(), sample);
    }
}

#[test]
fn every_field_that_the_plugin_sends_is_known() {
    read::<Query>("query-to-binary");
    read::<FromController>("controller-to-binary");
    read::<FromWorker>("worker-to-binary");
}

#[test]
fn the_binary_writes_just_what_the_plugin_reads() {
    write::<Answer>("binary-to-query");
    write::<ToController>("binary-to-controller");
    write::<ToWorker>("binary-to-worker");
}
