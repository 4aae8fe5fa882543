//! For a missing symbol: the nearest one that a provider has, and the likely cause.

use serde::Serialize;

use super::elf::{Import, Name};
use super::inputs::Library;
use super::names::{self, StringAbi};

/// How many exports on each side of a missing name are compared. Mangled names sort by scope and
/// then by name, so overloads are neighbours.
const NEIGHBOURS: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// The provider has nothing of that name.
    Absent,
    /// The provider has that name, with other parameters or another return type.
    Signature,
    /// The provider has that name and those parameters, but for the other `std::string` ABI.
    StringAbi,
    /// The provider has the symbol, but not in the required version.
    Version,
}

#[derive(Debug, Clone, Serialize)]
pub struct Nearest {
    pub symbol: String,
    pub demangled: String,
    pub library: String,
}

impl Cause {
    pub fn describe(self, symbol: &str) -> String {
        match self {
            Self::Absent => "the name was removed, renamed or added later; build both from one commit".into(),
            Self::Signature => "a changed signature; build both from one commit".into(),
            Self::Version => "the provider has another version of this symbol; build against the one that is used".into(),
            Self::StringAbi => {
                let new = names::string_abi(symbol, false) == Some(StringAbi::Cxx11);
                format!(
                    "the C++11 string ABI; it is needed with _GLIBCXX_USE_CXX11_ABI={}, and provided with {}",
                    u8::from(new),
                    u8::from(!new)
                )
            }
        }
    }
}

pub fn explain<'a>(
    import: &Import,
    user: &Library,
    providers: impl Iterator<Item = &'a Library>,
) -> (Cause, Option<Nearest>) {
    let symbol = &*import.name;
    let (stem, wanted_demangled) = (names::stem(symbol), names::demangle(symbol));
    let plain = names::without_abi(&wanted_demangled);
    // A method that gains or loses `const` sorts elsewhere.
    let other_const = match symbol.strip_prefix("_ZNK") {
        Some(rest) => format!("_ZN{rest}"),
        None => symbol.replacen("_ZN", "_ZNK", 1),
    };
    let candidates = providers.flat_map(|library| {
        let exports = &library.dynamic.exports;
        let around = [symbol, &other_const].map(|key| {
            let at = exports.partition_point(|name| **name < *key);
            &exports[at.saturating_sub(NEIGHBOURS)..exports.len().min(at + NEIGHBOURS)]
        });
        let related = |name: &&Name| {
            names::namespace(name) == names::namespace(symbol)
                || shared(name.bytes(), symbol.bytes()) > 3
        };
        around
            .into_iter()
            .flatten()
            .filter(related)
            .map(move |name| (library, name))
    });
    let scored = candidates.map(|(library, name)| {
        let demangled = names::demangle(name);
        let theirs = names::without_abi(&demangled);
        let cause = if **name == *symbol {
            Cause::Version
        } else if theirs == plain && demangled != wanted_demangled {
            // A return type is not mangled, but one that became a string adds a tag to the name.
            let only_tag =
                demangled.replace(names::TAG, "") == wanted_demangled.replace(names::TAG, "");
            let both_new =
                || user.cxx11_string_majority() > 0 && library.cxx11_string_majority() > 0;
            if only_tag && both_new() {
                Cause::Signature
            } else {
                Cause::StringAbi
            }
        } else if theirs != plain && names::stem(name) == stem {
            Cause::Signature
        } else {
            Cause::Absent
        };
        let start = shared(theirs.bytes(), plain.bytes());
        let end = shared(theirs.bytes().rev(), plain.bytes().rev());
        let likeness = if cause == Cause::Absent {
            start
        } else {
            start + end
        };
        (cause, likeness, library, name, demangled)
    });
    match scored.max_by_key(|(cause, likeness, ..)| (*cause, *likeness)) {
        Some((cause, likeness, library, name, demangled))
            if cause != Cause::Absent || likeness > 3 =>
        {
            let nearest = Nearest {
                symbol: name.to_string(),
                demangled,
                library: library.label.clone(),
            };
            (cause, Some(nearest))
        }
        _ => (Cause::Absent, None),
    }
}

fn shared(a: impl Iterator<Item = u8>, b: impl Iterator<Item = u8>) -> usize {
    a.zip(b).take_while(|(a, b)| a == b).count()
}
