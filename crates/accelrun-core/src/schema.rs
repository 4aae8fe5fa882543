//! The one check of a stored file's format version.

use std::ops::RangeInclusive;

use serde::Deserialize;
use serde::de::DeserializeOwned;

/// A JSON document with a top-level `schema`.
pub trait Versioned: DeserializeOwned {
    /// The versions that this accelrun reads.
    const READABLE: RangeInclusive<u64>;

    fn schema(&self) -> u64;
}

#[derive(Debug)]
pub enum Error {
    OtherVersion(u64),
    Malformed(serde_json::Error),
}

/// Reads a document. One of another version may have any shape, so it is never called malformed.
/// Files can be large, so only one that is refused is read twice.
pub fn parse<T: Versioned>(text: &str) -> Result<T, Error> {
    #[derive(Deserialize)]
    struct Version {
        schema: u64,
    }
    let parsed = serde_json::from_str::<T>(text);
    let schema = match &parsed {
        Ok(document) => document.schema(),
        Err(_) => {
            serde_json::from_str::<Version>(text)
                .map_err(Error::Malformed)?
                .schema
        }
    };
    if !T::READABLE.contains(&schema) {
        return Err(Error::OtherVersion(schema));
    }
    parsed.map_err(Error::Malformed)
}

/// For `skip_serializing_if`, which keeps files short.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
