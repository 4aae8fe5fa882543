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
#[cfg(test)]
use crate::model::one_or_many::OneOrMany;
use crate::model::one_or_many::one_or_many;
use crate::model::variable::{VariableName, VariableValue};

/// The frameworks that `accelrun doctor` can compute with.
pub const CHECKED_FRAMEWORKS: [&str; 4] = ["torch", "jax", "cupy", "torch_xla"];

/// The most jobs that GitHub makes of one matrix.
const MAX_SHARDS: u32 = 256;

/// A string with its position in the settings file, so that an error can name the line.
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

/// A repository whose commit `accelrun pin` fixes for a run of the chain.
#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(deny_unknown_fields))]
#[serde(remote = "Self")]
pub struct Upstream {
    /// The repository's address.
    #[cfg_attr(test, schemars(with = "String"))]
    pub git: Text,
    /// A branch, a tag, or a whole commit id. The default is `HEAD`.
    #[serde(rename = "ref")]
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    reference: Option<Text>,
    /// Where the repository is checked out, below the folder of the settings. The default is the
    /// upstream's name.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    path: Option<Text>,
}

impl Upstream {
    pub fn reference(&self) -> &str {
        self.reference
            .as_ref()
            .map_or("HEAD", |text| text.get_ref())
    }

    /// Where the upstream is checked out, below the folder of the settings.
    pub fn path<'a>(&'a self, name: &'a str) -> &'a str {
        self.path.as_ref().map_or(name, |path| path.get_ref())
    }
}

/// A container image whose digest `accelrun pin` fixes for a run of the chain.
#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(deny_unknown_fields))]
#[serde(remote = "Self")]
pub struct Image {
    /// The images to try, in order. The first that exists is used.
    #[cfg_attr(test, schemars(with = "Vec<StringOr<Tagged>>", length(min = 1)))]
    candidates: Vec<Spanned<StringOr<Tagged>>>,
    /// A Dockerfile that the generated workflow builds on top of the pinned candidate.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub dockerfile: Option<Text>,
}

/// A candidate image, with the tag under which the image built on it is pushed.
#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(deny_unknown_fields))]
#[serde(remote = "Self")]
struct Tagged {
    /// The image, such as `registry.example/team/name:tag`.
    image: String,
    /// The name under which the image that is built on this candidate is pushed.
    tag: Option<String>,
}

impl Image {
    /// Each candidate's image and tag, in order.
    pub fn candidates(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.candidates.iter().map(|entry| match entry.get_ref() {
            StringOr::Text(image) => (image.as_str(), None),
            StringOr::Full(full) => (full.image.as_str(), full.tag.as_deref()),
        })
    }
}

/// A job that builds something for other builds and for lanes.
#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(deny_unknown_fields))]
#[serde(remote = "Self", rename_all = "kebab-case")]
pub struct Build {
    /// A bash script, which runs at the top of the repository.
    #[cfg_attr(test, schemars(with = "String"))]
    pub run: Text,
    /// The folder that is stamped and passed on.
    #[cfg_attr(test, schemars(with = "String"))]
    pub outputs: Text,
    /// The runner's label, or a list of labels. The default is that of `[ci]`.
    pub runs_on: Option<Labels>,
    /// The name of the entry of `[images]` in which the job runs.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub image: Option<Text>,
    /// The upstreams to check out at their pinned commits.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    pub upstreams: Vec<Text>,
    /// The other builds to unpack and install first.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    pub builds: Vec<Text>,
    /// Environment variables for the whole job.
    #[serde(default)]
    pub env: Variables,
    /// The names of the repository's secrets that `run` gets as environment variables.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Vec<VariableName>"))]
    pub secrets: Vec<Text>,
}

/// A job that tests on one kind of hardware.
#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(deny_unknown_fields))]
#[serde(remote = "Self", rename_all = "kebab-case")]
pub struct Lane {
    /// A bash script, which runs at the top of the repository.
    #[cfg_attr(test, schemars(with = "String"))]
    pub run: Text,
    /// The runner's label, or a list of labels. The default is that of `[ci]`.
    pub runs_on: Option<Labels>,
    /// The name of the entry of `[images]` in which the job runs.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub image: Option<Text>,
    /// Docker's options for `image`. They replace the defaults.
    pub container_options: Option<String>,
    /// The upstreams to check out at their pinned commits.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    pub upstreams: Vec<Text>,
    /// The builds to unpack and install. List each one: a build does not bring those that it was
    /// built on.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    pub builds: Vec<Text>,
    /// Environment variables for the whole job.
    #[serde(default)]
    pub env: Variables,
    /// The names of the repository's secrets that `run` gets as environment variables.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Vec<VariableName>"))]
    pub secrets: Vec<Text>,
    /// The devices that the runner must have, as `VENDOR[:N]`.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub require: Option<Text>,
    /// The frameworks that `accelrun doctor` must see compute on a device.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Vec<String>", extend("items" = {"enum": CHECKED_FRAMEWORKS})))]
    pub frameworks: Vec<Text>,
    /// The variants under which the tests run.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    pub variants: Vec<Text>,
    /// The time limit of each of the lane's jobs, set-up included, such as `"90m"`.
    pub timeout: Option<Minutes>,
    /// The number of parallel jobs.
    #[cfg_attr(test, schemars(with = "Option<u32>", range(min = 1, max = MAX_SHARDS)))]
    shards: Option<Spanned<u32>>,
    /// Whether `run` starts `pytest --accel`. The default is true if `run` has the word `--accel`.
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

/// What applies to the whole generated workflow.
#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(deny_unknown_fields))]
#[serde(remote = "Self", default, rename_all = "kebab-case")]
pub struct Ci {
    /// The shell line by which every job gets accelrun. Leave it empty if the runners and images
    /// have it already.
    pub install: Option<String>,
    /// The runner for jobs that need no accelerator. The default is `ubuntu-latest`.
    pub runs_on: Option<Labels>,
    /// The branches on which a push starts the workflow. The default is `main`.
    pub branches: Option<Vec<String>>,
    /// The time limit of every job that has none of its own, from `"1m"` to `"5d"`.
    pub timeout: Option<Minutes>,
    /// When the workflow also starts by itself: a cron line in UTC, or a list of them.
    #[serde(deserialize_with = "one_or_many")]
    #[cfg_attr(test, schemars(with = "OneOrMany<Cron>"))]
    pub schedule: Vec<Cron>,
}

only_known_keys!(Upstream, Image, Tagged, Build, Lane, Ci);

/// Environment variables, by name.
#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Variables(BTreeMap<VariableName, VariableValue>);

impl Variables {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let pairs = self.0.iter();
        pairs.map(|(name, value)| (name.0.as_str(), value.0.as_str()))
    }
}

/// A runner's labels. One may be written without a list.
#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(try_from = "StringOr<Vec<String>>")]
pub struct Labels(pub Vec<String>);

impl TryFrom<StringOr<Vec<String>>> for Labels {
    type Error = &'static str;

    fn try_from(written: StringOr<Vec<String>>) -> Result<Self, Self::Error> {
        let labels = match written {
            StringOr::Text(label) => vec![label],
            StringOr::Full(labels) => labels,
        };
        if labels.is_empty() || labels.iter().any(|label| label.trim().is_empty()) {
            return Err("runs-on needs at least one label, and none may be empty");
        }
        Ok(Self(labels))
    }
}

/// A value, or one string that stands for it. serde's `untagged` is not used, since its errors do
/// not name a wrong key.
#[derive(Debug, Clone)]
#[cfg_attr(
    test,
    derive(schemars::JsonSchema),
    schemars(untagged, description = "")
)]
enum StringOr<T> {
    Text(String),
    Full(T),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for StringOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<T>(std::marker::PhantomData<T>);

        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Either<T> {
            type Value = StringOr<T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("text in quotes")
            }

            fn visit_str<E>(self, text: &str) -> Result<StringOr<T>, E> {
                Ok(StringOr::Text(text.to_owned()))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<StringOr<T>, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map)).map(StringOr::Full)
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<StringOr<T>, A::Error> {
                T::deserialize(SeqAccessDeserializer::new(list)).map(StringOr::Full)
            }
        }

        deserializer.deserialize_any(Either(std::marker::PhantomData))
    }
}

/// Whether a name can serve as a job's id, a step's output and a folder.
pub fn is_name(name: &str) -> bool {
    name.len() <= 64
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}
