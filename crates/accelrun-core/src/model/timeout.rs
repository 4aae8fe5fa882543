//! Lengths of time as users write them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// Reads `10m`, `1h 30m`, or a number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let parsed = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    parsed.ok_or_else(|| format!("{text:?} is not a duration; write it like 30s or 10m"))
}

/// How long something may take. Zero is no limit, as in pytest-timeout.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Timeout(Duration);

impl Timeout {
    /// A negative, infinite or NaN number of seconds gives no limit.
    pub fn from_seconds(seconds: f64) -> Self {
        Self(Duration::try_from_secs_f64(seconds).unwrap_or_default())
    }

    /// The limit in seconds, which is infinite where there is none.
    pub fn seconds(self) -> f64 {
        match self.0.is_zero() {
            true => f64::INFINITY,
            false => self.0.as_secs_f64(),
        }
    }
}

impl FromStr for Timeout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_duration(text).map(Self)
    }
}

impl<'de> Deserialize<'de> for Timeout {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
        .map_err(D::Error::custom)
    }
}

impl fmt::Display for Timeout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = u64::try_from(self.0.as_millis()).unwrap_or(u64::MAX);
        humantime::format_duration(Duration::from_millis(millis)).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_timeout_is_a_number_of_seconds_or_a_time_with_units() {
        let read = |value| Timeout::deserialize(value).map(Timeout::seconds).ok();
        assert_eq!(read(json!(90)), Some(90.0));
        assert_eq!(read(json!("0.5")), Some(0.5));
        assert_eq!(read(json!("1h 30m")), Some(5400.0));
        assert_eq!(read(json!(0)), Some(f64::INFINITY));
        for bad in [
            json!(-1),
            json!("soon"),
            json!(true),
            json!("nan"),
            json!([]),
        ] {
            assert_eq!(read(bad), None);
        }
    }
}
