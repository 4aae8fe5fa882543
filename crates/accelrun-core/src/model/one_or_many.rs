//! Lists in the settings and in markers for which one item may stand by itself.

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// Reads a list, or one item that stands for a list of one.
pub(crate) fn one_or_many<'de, D, T>(deserializer: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned,
{
    match Value::deserialize(deserializer)? {
        Value::Null => Ok(Vec::new()),
        list @ Value::Array(_) => Vec::deserialize(list),
        item => T::deserialize(item).map(|item| vec![item]),
    }
    .map_err(D::Error::custom)
}

/// What [`one_or_many`] accepts, for the settings' JSON Schema.
#[cfg(test)]
pub(crate) struct OneOrMany<T>(std::marker::PhantomData<T>);
