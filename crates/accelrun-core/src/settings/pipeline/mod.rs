//! The settings of the CI chain: upstreams, images, builds, lanes and `[ci]`.

mod check;
mod timing;

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, value::MapAccessDeserializer, value::SeqAccessDeserializer};
use toml::Spanned;

pub(super) use self::check::check;
pub use self::timing::{Cron, Minutes};
use crate::known_keys::only_known_keys;
use crate::model::need::one_or_many;
use crate::variant::{Name, Setting};

/// What `accelrun doctor` can compute with.
pub const CHECKED_FRAMEWORKS: [&str; 4] = ["torch", "jax", "cupy", "torch_xla"];

/// Text that remembers its place in the file, so that an error has a line.
pub type Text = Spanned<String>;
pub type Table<T> = BTreeMap<Text, T>;

#[derive(Debug, Clone, Default)]
pub struct Pipeline {
    pub upstreams: Table<Upstream>,
    pub images: Table<Image>,
    pub builds: Table<Build>,
    pub lanes: Table<Lane>,
    pub ci: Ci,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(remote = "Self")]
pub struct Upstream {
    pub git: Text,
    #[serde(rename = "ref")]
    reference: Option<Text>,
    path: Option<Text>,
}

impl Upstream {
    pub fn reference(&self) -> &str {
        self.reference
            .as_ref()
            .map_or("HEAD", |text| text.get_ref())
    }

    /// Where it is checked out, below the folder of the settings.
    pub fn path<'a>(&'a self, name: &'a str) -> &'a str {
        self.path.as_ref().map_or(name, |path| path.get_ref())
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(remote = "Self")]
pub struct Image {
    candidates: Vec<Spanned<Short<Tagged>>>,
    pub dockerfile: Option<Text>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(remote = "Self")]
struct Tagged {
    image: String,
    tag: Option<String>,
}

impl Image {
    /// Each candidate's image and tag, in order.
    pub fn candidates(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.candidates.iter().map(|entry| match entry.get_ref() {
            Short::Text(image) => (image.as_str(), None),
            Short::Full(full) => (full.image.as_str(), full.tag.as_deref()),
        })
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(remote = "Self", rename_all = "kebab-case")]
pub struct Build {
    pub run: Text,
    pub outputs: Text,
    pub runs_on: Option<Labels>,
    pub image: Option<Text>,
    #[serde(default)]
    pub upstreams: Vec<Text>,
    #[serde(default)]
    pub builds: Vec<Text>,
    #[serde(default)]
    pub env: Variables,
    #[serde(default)]
    pub secrets: Vec<Text>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(remote = "Self", rename_all = "kebab-case")]
pub struct Lane {
    pub run: Text,
    pub runs_on: Option<Labels>,
    pub image: Option<Text>,
    pub container_options: Option<String>,
    #[serde(default)]
    pub upstreams: Vec<Text>,
    #[serde(default)]
    pub builds: Vec<Text>,
    #[serde(default)]
    pub env: Variables,
    #[serde(default)]
    pub secrets: Vec<Text>,
    pub require: Option<Text>,
    #[serde(default)]
    pub frameworks: Vec<Text>,
    #[serde(default)]
    pub variants: Vec<Text>,
    pub timeout: Option<Minutes>,
    shards: Option<Spanned<u32>>,
    accel: Option<bool>,
}

impl Lane {
    pub fn shards(&self) -> u32 {
        self.shards.as_ref().map_or(1, |shards| *shards.get_ref())
    }

    /// Whether `run` starts `pytest --accel`, and so takes its options and writes a report.
    pub fn is_accel(&self) -> bool {
        let is_gap = |c: char| c.is_whitespace() || "\"';&|()".contains(c);
        let mut words = self.run.get_ref().split(is_gap);
        self.accel
            .unwrap_or_else(|| words.any(|word| word == "--accel"))
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(remote = "Self", default, rename_all = "kebab-case")]
pub struct Ci {
    pub install: Option<String>,
    pub runs_on: Option<Labels>,
    pub branches: Option<Vec<String>>,
    /// The time limit of every job that has none of its own.
    pub timeout: Option<Minutes>,
    #[serde(deserialize_with = "one_or_many")]
    pub schedule: Vec<Cron>,
}

only_known_keys!(Upstream, Image, Tagged, Build, Lane, Ci);

#[derive(Debug, Clone, Default, Deserialize)]
pub struct Variables(BTreeMap<Name, Setting>);

impl Variables {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let pairs = self.0.iter();
        pairs.map(|(name, value)| (name.0.as_str(), value.0.as_str()))
    }
}

/// A runner's labels. One may be written without a list.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Short<Vec<String>>")]
pub struct Labels(pub Vec<String>);

impl TryFrom<Short<Vec<String>>> for Labels {
    type Error = &'static str;

    fn try_from(written: Short<Vec<String>>) -> Result<Self, Self::Error> {
        let labels = match written {
            Short::Text(label) => vec![label],
            Short::Full(labels) => labels,
        };
        if labels.is_empty() || labels.iter().any(|label| label.trim().is_empty()) {
            return Err("runs-on needs at least one label, and none may be empty");
        }
        Ok(Self(labels))
    }
}

/// A value, or one string that stands for it. serde's `untagged` would lose the name of a wrong key.
#[derive(Debug, Clone)]
enum Short<T> {
    Text(String),
    Full(T),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Short<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<T>(std::marker::PhantomData<T>);

        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Either<T> {
            type Value = Short<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("text in quotes")
            }

            fn visit_str<E>(self, text: &str) -> Result<Short<T>, E> {
                Ok(Short::Text(text.to_owned()))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Short<T>, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map)).map(Short::Full)
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Short<T>, A::Error> {
                T::deserialize(SeqAccessDeserializer::new(list)).map(Short::Full)
            }
        }

        deserializer.deserialize_any(Either(std::marker::PhantomData))
    }
}

/// Fit for a job's id, a step's output and a folder.
pub fn is_name(name: &str) -> bool {
    name.len() <= 64
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}
