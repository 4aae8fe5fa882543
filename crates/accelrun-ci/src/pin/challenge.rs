//! A registry's `WWW-Authenticate` header.

use std::collections::BTreeMap;

use http_auth::ChallengeParser;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Challenge {
    /// The scheme, in lower case, as are the parameters' names.
    pub scheme: String,
    pub parameters: BTreeMap<String, String>,
}

impl Challenge {
    /// Parses the header's first challenge. A malformed header gives an empty scheme.
    pub fn parse(header: &str) -> Self {
        let Some(Ok(first)) = ChallengeParser::new(header.trim()).next() else {
            return Self::default();
        };
        // Of two parameters with one name, the first counts.
        let parameters = first.params.iter().rev();
        Self {
            scheme: first.scheme.to_ascii_lowercase(),
            parameters: parameters
                .map(|(name, value)| (name.to_ascii_lowercase(), value.to_unescaped()))
                .collect(),
        }
    }
}
