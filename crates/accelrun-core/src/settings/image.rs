//! References to container images, read as Docker reads them.

use std::fmt;
use std::str::FromStr;

pub const DOCKER_HUB: &str = "docker.io";
const MAX_LENGTH: usize = 512;

/// `[REGISTRY/]REPOSITORY[:TAG][@DIGEST]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reference {
    text: String,
    pub registry: String,
    pub repository: String,
    /// What the registry is asked for: the digest, or else the tag.
    pub version: String,
}

pub fn is_digest(text: &str) -> bool {
    let hex = |c: char| matches!(c, '0'..='9' | 'a'..='f');
    matches!(text.split_once(':'), Some((kind, digits))
        if matches!((kind, digits.len()), ("sha256", 64) | ("sha512", 128)) && digits.chars().all(hex))
}

impl Reference {
    pub fn has_digest(&self) -> bool {
        self.text.contains('@')
    }

    fn parse(text: &str) -> Option<Self> {
        let (named, digest) = match text.split_once('@') {
            Some((named, digest)) => (named, Some(is_digest(digest).then_some(digest)?)),
            None => (text, None),
        };
        let (registry, rest) = match named.split_once('/') {
            Some((host, rest)) if host.contains(['.', ':']) || host == "localhost" => (host, rest),
            _ => (DOCKER_HUB, named),
        };
        let (path, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
        let word = |word: &str, extra: &str| {
            !word.is_empty()
                && !word.starts_with(['-', '.'])
                && word
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
        };
        let valid = text.len() <= MAX_LENGTH
            && word(registry, ".-:[]")
            && word(tag, "._-")
            && path.split('/').all(|part| word(part, "._-"))
            && !path.contains(|c: char| c.is_ascii_uppercase());
        let registry = match registry {
            "index.docker.io" | "registry-1.docker.io" => DOCKER_HUB,
            other => other,
        };
        let official = registry == DOCKER_HUB && !path.contains('/');
        valid.then(|| Self {
            text: text.to_owned(),
            registry: registry.to_owned(),
            repository: format!("{}{path}", if official { "library/" } else { "" }),
            version: digest.unwrap_or(tag).to_owned(),
        })
    }
}

impl FromStr for Reference {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text).ok_or_else(|| {
            // What stands before an `@` may be a password.
            let shown = match text.rsplit_once('@') {
                Some((_, end)) => format!("...@{end}"),
                None => text.chars().take(MAX_LENGTH).collect(),
            };
            format!(
                "{shown:?} is not an image; write it like registry.example/team/name:tag, in lower case before the tag, with no login"
            )
        })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names_mean_what_they_mean_to_docker() {
        for (text, parts) in [
            ("debian", ["docker.io", "library/debian", "latest"]),
            ("rocm/pytorch:7.2_U", ["docker.io", "rocm/pytorch", "7.2_U"]),
            ("localhost:5000/a/b:v1", ["localhost:5000", "a/b", "v1"]),
            ("index.docker.io/a:1", ["docker.io", "library/a", "1"]),
        ] {
            let image: Reference = text.parse().unwrap();
            assert_eq!([image.registry, image.repository, image.version], parts);
        }
        for text in [
            "",
            "A/b",
            "a:",
            "a/../b",
            "-a",
            "a@sha256:1",
            "https://a.b/c",
        ] {
            assert!(text.parse::<Reference>().is_err(), "{text}");
        }
    }
}
