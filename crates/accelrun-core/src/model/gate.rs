//! Gates: which devices a test accepts, by vendor, architecture and capability.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use serde::Deserialize;

use crate::text::Unknown;

pub const CAPABILITIES: [&str; 7] = ["efa", "multicast", "nvlink", "p2p", "rdma", "sdma", "xgmi"];

/// A feature of a device, or a link between devices.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Capability(String);

impl Capability {
    pub fn name(&self) -> &str {
        &self.0
    }
}

impl FromStr for Capability {
    type Err = Unknown;

    fn from_str(text: &str) -> Result<Self, Unknown> {
        if CAPABILITIES.contains(&text) {
            Ok(Self(text.to_owned()))
        } else {
            Err(Unknown::new("capability", text, CAPABILITIES))
        }
    }
}

impl TryFrom<String> for Capability {
    type Error = Unknown;

    fn try_from(text: String) -> Result<Self, Unknown> {
        text.parse()
    }
}

/// A condition on a device's architecture: `9.0`, `10.*`, `gfx942`, `>=9.0`, or several of these
/// joined by commas, which must all hold.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Arch {
    text: String,
    clauses: Vec<Clause>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Clause {
    /// An architecture's name, or a prefix if it ends in `*`. It is excluded unless it is `wanted`.
    Named { name: String, wanted: bool },
    Compared {
        with: Version,
        /// Whether a lower, an equal and a higher version are accepted.
        accepts: [bool; 3],
    },
}

/// An architecture as a number. Only those of one family compare: `gfx942` is neither above nor
/// below `9.0`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Version {
    family: &'static str,
    number: (u32, u32),
}

impl Version {
    fn parse(text: &str) -> Option<Self> {
        let (family, number) = if let Some(digits) = text.strip_prefix("gfx") {
            // The last two digits are hexadecimal, so gfx90a lies between gfx908 and gfx940.
            let (major, minor) = digits.split_at_checked(digits.len().checked_sub(2)?)?;
            let minor = u32::from_str_radix(minor, 16).ok()?;
            ("gfx", (major.parse().ok()?, minor))
        } else {
            let (major, minor) = text.split_once('.').unwrap_or((text, "0"));
            ("", (major.parse().ok()?, minor.parse().ok()?))
        };
        Some(Self { family, number })
    }
}

impl Clause {
    fn parse(text: &str) -> Option<Self> {
        let value = text.trim_start_matches(['<', '>', '=', '!']);
        let operator = &text[..text.len() - value.len()];
        let value = value.trim().to_ascii_lowercase();
        let accepts = match operator {
            "<" => [true, false, false],
            "<=" => [true, true, false],
            ">=" => [false, true, true],
            ">" => [false, false, true],
            "" | "==" | "!=" => {
                let stem = value.strip_suffix('*').unwrap_or(&value);
                let plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
                // `sm_90` is the compiler's name for 9.0. No device reports it, so it would skip for ever.
                let valid =
                    !value.is_empty() && stem.chars().all(plain) && !stem.starts_with("sm_");
                let wanted = operator != "!=";
                return valid.then_some(Self::Named {
                    name: value,
                    wanted,
                });
            }
            _ => return None,
        };
        Version::parse(&value).map(|with| Self::Compared { with, accepts })
    }

    fn accepts(&self, arch: &str) -> bool {
        let version = Version::parse(arch);
        match self {
            Self::Named { name, wanted } => {
                let same = match name.strip_suffix('*') {
                    Some(stem) => arch.starts_with(stem),
                    None => arch == name || (version.is_some() && version == Version::parse(name)),
                };
                same == *wanted
            }
            Self::Compared { with, accepts } => version
                .filter(|version| version.family == with.family)
                .is_some_and(|version| match version.number.cmp(&with.number) {
                    Ordering::Less => accepts[0],
                    Ordering::Equal => accepts[1],
                    Ordering::Greater => accepts[2],
                }),
        }
    }
}

impl Arch {
    /// An unknown architecture meets no gate.
    pub fn accepts(&self, arch: Option<&str>) -> bool {
        arch.map(str::to_ascii_lowercase)
            .is_some_and(|arch| self.clauses.iter().all(|clause| clause.accepts(&arch)))
    }
}

impl FromStr for Arch {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let clauses = text.split(',').map(|clause| Clause::parse(clause.trim()));
        match clauses.collect() {
            Some(clauses) => Ok(Self {
                text: text.to_owned(),
                clauses,
            }),
            None => Err(format!(
                "{text:?} is not an architecture; write it like \"9.0\", \">=9.0\", \"10.*\" or \"gfx942\""
            )),
        }
    }
}

impl TryFrom<String> for Arch {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn architectures_compare_as_numbers_within_their_family() {
        for (gate, arch, met) in [
            (">=9.0", "10.0", true),
            (">=9.0", "8.9", false),
            (">=9.0", "gfx942", false),
            ("<9", "gfx90a", false),
            ("10.*", "10.3", true),
            ("1.*", "10.3", false),
            ("9", "9.0", true),
            (">=8.0, <10", "9.0", true),
            (">=8.0,!=8.6", "8.6", false),
            ("GFX942", "gfx942", true),
            (">=gfx90a", "gfx942", true),
            (">=gfx90a", "gfx908", false),
            (">gfx950", "gfx1100", true),
            ("gfx9*", "gfx1100", false),
        ] {
            let gate: Arch = gate.parse().unwrap();
            assert_eq!(gate.accepts(Some(arch)), met, "{gate} on {arch}");
            assert!(!gate.accepts(None));
        }
    }

    #[test]
    fn a_gate_that_could_never_be_met_is_refused() {
        for text in [
            "", ">=", "=>9.0", ">=hopper", "9.*.1", "sm_90", "9.0,", "~9", ">=gfxé",
        ] {
            assert!(text.parse::<Arch>().is_err(), "{text}");
        }
    }
}
