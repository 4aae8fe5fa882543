//! Refuses a key that a struct does not have, and names the nearest one that it has.
//!
//! serde's `deny_unknown_fields` gives the known keys only inside its message, so they are taken
//! from the struct on their way to the format's reader.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};

use crate::text::Unknown;

/// Completes `Deserialize` for structs that derive it with `#[serde(remote = "Self")]`.
macro_rules! only_known_keys {
    ($($table:ty),+) => {$(
        impl<'de> serde::Deserialize<'de> for $table {
            fn deserialize<D: serde::Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
                Self::deserialize($crate::known_keys::KnownKeys(reader))
            }
        }
    )+};
}
pub(crate) use only_known_keys;

/// A deserializer for one struct.
pub struct KnownKeys<D>(pub D);

/// Carries the keys from the struct's visitor to its map, and on to the reader of each key.
struct WithKeys<T>(&'static [&'static str], T);

impl<'de, D: Deserializer<'de>> Deserializer<'de> for KnownKeys<D> {
    type Error = D::Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.0
            .deserialize_struct(name, keys, WithKeys(keys, visitor))
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_any(visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for WithKeys<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a table")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<V::Value, A::Error> {
        self.1.visit_map(WithKeys(self.0, map))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<V::Value, A::Error> {
        self.1.visit_seq(list)
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for WithKeys<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        self.1.next_key_seed(WithKeys(self.0, seed))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.1.next_value_seed(seed)
    }
}

/// Checks each key while it is read, since only an error that is raised then has the key's line.
impl<'de, K: DeserializeSeed<'de>> DeserializeSeed<'de> for WithKeys<K> {
    type Value = K::Value;

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<K::Value, D::Error> {
        let key = String::deserialize(reader)?;
        if !self.0.contains(&key.as_str()) {
            let unknown = Unknown::new("key", &key, self.0.iter().copied());
            return Err(de::Error::custom(unknown));
        }
        self.1.deserialize(key.into_deserializer())
    }
}
