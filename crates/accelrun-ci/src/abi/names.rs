//! Reads mangled C++ names: their demangled form, their namespace and their string ABI.

use std::fmt;

use cpp_demangle::{DemangleOptions, Symbol};
use serde::{Deserialize, Serialize};

/// The length limit of a demangled name. Substitutions let a short name expand to any length.
const MAX_DEMANGLED: usize = 8 << 10;
pub const TAG: &str = "[abi:cxx11]";
const NEW_STRING: &str =
    "std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >";

/// Which `std::string` a library was compiled with: `_GLIBCXX_USE_CXX11_ABI` 1 or 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StringAbi {
    Cxx11,
    PreCxx11,
}

impl fmt::Display for StringAbi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cxx11 => "the C++11 string ABI",
            Self::PreCxx11 => "the old string ABI",
        })
    }
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        (self.0.len() <= MAX_DEMANGLED)
            .then_some(())
            .ok_or(fmt::Error)
    }
}

fn demangle_with(symbol: &str, options: &DemangleOptions) -> String {
    let mut text = Bounded(String::new());
    let parsed = symbol.starts_with("_Z").then(|| Symbol::new(symbol).ok());
    match parsed
        .flatten()
        .map(|it| it.structured_demangle(&mut text, options))
    {
        Some(Ok(())) => text.0,
        _ => symbol.to_owned(),
    }
}

/// Demangles a name. One that is not C++, or cannot be parsed, is returned unchanged.
pub fn demangle(symbol: &str) -> String {
    demangle_with(symbol, &DemangleOptions::new())
}

/// Normalises a demangled name, so that it is the same for both string ABIs.
pub fn without_abi(demangled: &str) -> String {
    let text = demangled
        .replace(TAG, "")
        .replace(NEW_STRING, "std::string");
    text.replace("__cxx11::", "").replace(" >", ">")
}

/// The qualified name alone, which a changed signature keeps.
pub fn stem(symbol: &str) -> String {
    without_abi(&demangle_with(
        symbol,
        &DemangleOptions::new().no_params().no_return_type(),
    ))
}

/// A mangled name from its first scope on, past the marks of vtables, guards and qualifiers.
fn scoped(symbol: &str) -> Option<&str> {
    let rest = symbol.strip_prefix("_Z")?;
    let special = ["TV", "TI", "TS", "TT", "TH", "TW", "GV"]
        .iter()
        .find_map(|mark| rest.strip_prefix(mark));
    Some(
        special
            .unwrap_or(rest)
            .trim_start_matches(['Z', 'N', 'K', 'V', 'R', 'O', 'P']),
    )
}

/// The outermost namespace or class, as in `3c10`.
pub fn namespace(symbol: &str) -> Option<&str> {
    let rest = scoped(symbol)?;
    let digits = rest.find(|c: char| !c.is_ascii_digit())?;
    rest.get(..digits.checked_add(rest[..digits].parse().ok()?)?)
}

/// Whether the C++ runtime supplies this symbol. It is imported without a version if the library
/// that was linked against had a copy of its own.
pub fn is_runtime(symbol: &str) -> bool {
    let starts = |text: &str, starts: &[&str]| starts.iter().any(|start| text.starts_with(start));
    let scopes = ["S", "nw", "na", "dl", "da", "9__gnu_cxx", "10__cxxabiv1"];
    starts(symbol, &["__cxa_", "__gxx_", "_Unwind_", "__once_proxy", "__dynamic_cast"])
        // The type information of a built-in type, such as `_ZTIi`, has no name of its own.
        || scoped(symbol).is_some_and(|rest| starts(rest, &scopes) || rest.len() <= 2 && symbol.starts_with("_ZT"))
}

/// The string ABI that a symbol uses, if any. Exports in `std` prove nothing: a library with the
/// old ABI may carry parts of the runtime for both.
pub fn string_abi(symbol: &str, is_export: bool) -> Option<StringAbi> {
    if !symbol.starts_with("_Z") || (is_export && is_runtime(symbol)) {
        None
    } else if symbol.contains("St7__cxx11") || symbol.contains("B5cxx11") {
        Some(StringAbi::Cxx11)
    } else {
        let old = ["RKSs", "ESs", "_ZNSs", "_ZNKSs"]
            .iter()
            .any(|mark| symbol.contains(mark));
        old.then_some(StringAbi::PreCxx11)
    }
}
