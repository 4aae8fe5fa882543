//! Amounts of memory as people write them. Everything is counted in whole MiB.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer};

/// One PiB: far above any device, and low enough that sums cannot overflow.
pub const MAX_MIB: u64 = 1 << 30;

/// An amount of memory, in MiB.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mib(pub u64);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0:?} is not an amount of memory; write a positive number and a unit, such as 512M or 12G"
)]
pub struct BadSize(pub String);

impl FromStr for Mib {
    type Err = BadSize;

    /// Reads an amount, and rounds it up. `G`, `GB` and `GiB` all mean 1024 MiB, as on a card's
    /// label.
    fn from_str(text: &str) -> Result<Self, BadSize> {
        let bad = || BadSize(text.to_owned());
        let lower = text.trim().to_ascii_lowercase();
        let digits = lower.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        let scale = match &lower[digits.len()..] {
            "k" | "kb" | "ki" | "kib" => 1.0 / 1024.0,
            "m" | "mb" | "mi" | "mib" => 1.0,
            "g" | "gb" | "gi" | "gib" => 1024.0,
            "t" | "tb" | "ti" | "tib" => 1024.0 * 1024.0,
            _ => return Err(bad()),
        };
        let number: f64 = digits.trim_end().parse().map_err(|_| bad())?;
        let mib = (number * scale).ceil();
        if (1.0..=MAX_MIB as f64).contains(&mib) {
            Ok(Self(mib as u64))
        } else {
            Err(bad())
        }
    }
}

impl<'de> Deserialize<'de> for Mib {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text,
            other => other.to_string(),
        };
        text.parse().map_err(serde::de::Error::custom)
    }
}

impl fmt::Display for Mib {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            mib if mib > 0 && mib % 1024 == 0 => write!(f, "{} GiB", mib / 1024),
            mib => write!(f, "{mib} MiB"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_binary_and_round_up() {
        for (text, mib) in [("12G", 12288), ("1.5 GiB", 1536), ("512mb", 512), ("1K", 1)] {
            assert_eq!(text.parse(), Ok(Mib(mib)), "{text}");
        }
    }

    #[test]
    fn a_bare_number_or_nonsense_is_refused() {
        for text in ["12", "", "G", "0G", "-1G", "nanG", "inf G", "1e30G", "12X"] {
            assert_eq!(text.parse::<Mib>(), Err(BadSize(text.into())));
        }
    }
}
