//! The architectures that a build was compiled for, and the devices that can run them.

use std::collections::BTreeSet;
use std::fmt;

use accelrun_core::model::env::Env;

/// The variables by which build systems are told their targets.
const VARIABLES: [&str; 9] = [
    "TORCH_CUDA_ARCH_LIST",
    "CUDAARCHS",
    "CMAKE_CUDA_ARCHITECTURES",
    "TF_CUDA_COMPUTE_CAPABILITIES",
    "HERMETIC_CUDA_COMPUTE_CAPABILITIES",
    "PYTORCH_ROCM_ARCH",
    "GPU_TARGETS",
    "AMDGPU_TARGETS",
    "GPU_ARCHS",
];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Cuda {
        version: (u32, u32),
        /// `a` ties the code to this one version, and `f` to its family.
        suffix: Option<char>,
        /// Whether PTX is included, which the driver can compile for any later card.
        ptx: bool,
    },
    Amd(String),
}

impl Target {
    /// Parses `8.6`, `8.6+PTX`, `9.0a`, `sm_86`, `compute_86`, CMake's `86` and `86-real`, or
    /// `gfx942`.
    pub fn parse(word: &str) -> Option<Self> {
        let word = word.to_ascii_lowercase();
        if let Some(rest) = word.strip_prefix("gfx") {
            let digits = rest.split(':').next().unwrap_or_default();
            let plain = digits.len() >= 3 && digits.chars().all(|c| c.is_ascii_hexdigit());
            return plain.then(|| Self::Amd(format!("gfx{digits}")));
        }
        let with_ptx = word.strip_suffix("+ptx").or(word.strip_suffix("-virtual"));
        let without = word.strip_prefix("sm_").or(word.strip_suffix("-real"));
        let (number, ptx) = match (with_ptx.or(word.strip_prefix("compute_")), without) {
            (Some(number), _) => (number, true),
            (None, Some(number)) => (number, false),
            (None, None) => (word.as_str(), !word.contains('.')),
        };
        let suffix = number.chars().last().filter(|c| matches!(c, 'a' | 'f'));
        let number = number.strip_suffix(['a', 'f']).unwrap_or(number);
        let undotted = || number.split_at_checked(number.len().checked_sub(1)?);
        let (major, minor) = number.split_once('.').or_else(undotted)?;
        Some(Self::Cuda {
            version: (major.parse().ok()?, minor.parse().ok()?),
            suffix,
            ptx,
        })
    }

    pub fn runs_on(&self, device: &Self) -> bool {
        match (self, device) {
            (
                Self::Cuda {
                    version,
                    suffix,
                    ptx,
                },
                Self::Cuda { version: card, .. },
            ) => match suffix {
                Some('a') => card == version,
                None if *ptx => card >= version,
                _ => card.0 == version.0 && card >= version,
            },
            _ => self == device,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Amd(name) => f.write_str(name),
            Self::Cuda {
                version: (major, minor),
                suffix,
                ptx,
            } => {
                let suffix = suffix.map(String::from).unwrap_or_default();
                write!(
                    f,
                    "{major}.{minor}{suffix}{}",
                    if *ptx { "+PTX" } else { "" }
                )
            }
        }
    }
}

/// Parses a list of targets. Fails at a word that names no single architecture, such as `native` or
/// `Ampere`.
pub fn list(text: &str) -> Result<BTreeSet<Target>, String> {
    let words = text.split([' ', ';', ',']).filter(|word| !word.is_empty());
    words
        .map(|word| {
            Target::parse(word).ok_or_else(|| {
                format!("{word:?} is not an architecture such as 8.6, 8.6+PTX or gfx942")
            })
        })
        .collect()
}

/// The targets that the environment names. One bad word fails the whole list, since a partial list
/// would make `verify` refuse a build that can run.
pub fn from_env(env: &Env) -> Result<BTreeSet<Target>, String> {
    let mut targets = BTreeSet::new();
    for name in VARIABLES {
        let listed = list(env.get(name).unwrap_or_default());
        targets.extend(listed.map_err(|why| format!("in {name}, {why}"))?);
    }
    Ok(targets)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_runs_within_its_family_and_ptx_on_any_later_card() {
        for (target, card, runs) in [
            ("8.6", "8.9", true),
            ("8.6", "8.0", false),
            ("8.6", "9.0", false),
            ("8.9+PTX", "8.6", false),
            ("8.9+PTX", "12.0", true),
            ("9.0a+PTX", "10.0", false),
            ("100f", "10.3", true),
            ("100f", "12.0", false),
            ("86", "9.0", true),
            ("86-real", "9.0", false),
            ("sm_120", "12.1", true),
            ("compute_75", "9.0", true),
            ("gfx942:xnack-", "gfx942", true),
            ("gfx90a", "gfx942", false),
            ("8.0+PTX", "gfx942", false),
        ] {
            let [target, card] = [target, card].map(|word| Target::parse(word).unwrap());
            assert_eq!(target.runs_on(&card), runs, "{target} on {card}");
        }
    }
}
