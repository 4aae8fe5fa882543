//! A registry's `WWW-Authenticate` header.

use std::collections::BTreeMap;

#[derive(Debug, PartialEq, Eq)]
pub struct Challenge {
    /// In lower case, as are the parameters' names.
    pub scheme: String,
    pub parameters: BTreeMap<String, String>,
}

impl Challenge {
    pub fn parse(header: &str) -> Self {
        let header = header.trim();
        let (scheme, mut rest) = header.split_once(' ').unwrap_or((header, ""));
        let mut parameters = BTreeMap::new();
        while let Some((name, after)) = rest.split_once('=') {
            let value;
            (value, rest) = first_value(after.trim_start());
            let name = name.trim_matches([' ', ',']).to_ascii_lowercase();
            parameters.entry(name).or_insert(value);
        }
        Self {
            scheme: scheme.to_ascii_lowercase(),
            parameters,
        }
    }
}

/// A quoted value may hold commas, as a scope of `pull,push` does.
fn first_value(text: &str) -> (String, &str) {
    let Some(quoted) = text.strip_prefix('"') else {
        let (value, rest) = text.split_once(',').unwrap_or((text, ""));
        return (value.trim().to_owned(), rest);
    };
    let (mut value, mut chars) = (String::new(), quoted.chars());
    while let Some(c) = chars.next() {
        match c {
            '"' => break,
            '\\' => value.extend(chars.next()),
            _ => value.push(c),
        }
    }
    (value, chars.as_str())
}
