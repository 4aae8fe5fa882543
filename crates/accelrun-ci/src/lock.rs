//! `accelrun.lock`: the commit of each upstream and the digest of each image.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::Path;

use accelrun_core::schema::Versioned;
use accelrun_core::settings::image::is_digest;
use accelrun_core::settings::pipeline::is_name;
use accelrun_sys::Error;
use accelrun_sys::files::read_text;
use serde::{Deserialize, Serialize};

use crate::files;
use crate::pin::redact;

pub const FILE: &str = "accelrun.lock";
pub const SCHEMA: u32 = 1;
const MAX_BYTES: u64 = 4 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lock {
    pub schema: u32,
    #[serde(default)]
    pub upstreams: BTreeMap<String, Upstream>,
    #[serde(default)]
    pub images: BTreeMap<String, Image>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Upstream {
    pub git: String,
    #[serde(rename = "ref")]
    pub reference: String,
    pub commit: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    pub image: String,
    pub digest: String,
    pub tag: Option<String>,
}

impl Image {
    /// The image's name with its digest, as `docker pull` takes it.
    pub fn pinned(&self) -> String {
        let name = self.image.split('@').next().unwrap_or_default();
        format!("{name}@{}", self.digest)
    }
}

pub fn is_commit(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.chars().all(|c| c.is_ascii_hexdigit())
}

impl Versioned for Lock {
    const READABLE: RangeInclusive<u64> = SCHEMA as u64..=SCHEMA as u64;

    fn schema(&self) -> u64 {
        self.schema.into()
    }
}

impl Lock {
    pub fn load(path: &Path) -> Result<Self, Error> {
        let text = read_text(path, MAX_BYTES).map_err(|error| error.to_string());
        text.and_then(|text| Self::parse(&text)).map_err(|why| {
            files::unreadable(path, why).with_inline_hint("`accelrun pin` writes it anew")
        })
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        files::parse::<Self>(text)?.checked()
    }

    /// Validates and normalises the lock. It may have been edited by hand, and is copied into
    /// stamps and messages.
    pub(crate) fn checked(mut self) -> Result<Self, String> {
        for (name, upstream) in &mut self.upstreams {
            if !is_name(name) || !is_commit(&upstream.commit) {
                return Err(format!(
                    "upstream {name:?} is not a plain name with a whole commit id"
                ));
            }
            upstream.commit.make_ascii_lowercase();
            upstream.git = redact::address(&upstream.git);
        }
        match self
            .images
            .iter()
            .find(|(_, image)| !is_digest(&image.digest))
        {
            Some((name, _)) => Err(format!("image {name:?} has no whole digest")),
            None => Ok(self),
        }
    }

    /// `NAME=VALUE` lines for `GITHUB_OUTPUT`.
    pub fn step_outputs(&self) -> String {
        let upstreams = self.upstreams.iter();
        let commits = upstreams.map(|(name, it)| format!("upstream-{name}={}\n", it.commit));
        let images = self.images.iter().map(|(name, image)| {
            let tag = image.tag.as_deref().unwrap_or_default();
            format!("image-{name}={}\ntag-{name}={tag}\n", image.pinned())
        });
        commits.chain(images).collect()
    }

    /// For each pin that differs: its name, and the two values. Only commits and digests count,
    /// since a mirror or another ref may well lead to the same ones.
    pub fn differences(&self, other: &Self) -> Vec<[String; 3]> {
        let (ours, theirs) = (self.pins(), other.pins());
        let all: BTreeSet<&String> = ours.keys().chain(theirs.keys()).collect();
        let differing = all.into_iter().filter_map(|what| {
            let [a, b] = [&ours, &theirs].map(|pins| pins.get(what));
            let shown = |pin: Option<&(&str, String)>| {
                pin.map_or("not pinned".to_owned(), |(_, shown)| shown.clone())
            };
            (a.map(|a| a.0) != b.map(|b| b.0)).then(|| [what.clone(), shown(a), shown(b)])
        });
        differing.collect()
    }

    fn pins(&self) -> BTreeMap<String, (&str, String)> {
        let upstreams = self
            .upstreams
            .iter()
            .map(|(name, it)| (format!("upstream {name}"), (&*it.commit, it.commit.clone())));
        let images = self.images.iter();
        let images = images.map(|(name, it)| (format!("image {name}"), (&*it.digest, it.pinned())));
        upstreams.chain(images).collect()
    }
}
