//! The stamp beside a build's outputs: what they were built from, and what they are.

pub mod targets;
pub mod verify;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::RangeInclusive;
use std::path::Path;

use accelrun_core::model::env::Env;
use accelrun_core::schema::Versioned;
use accelrun_sys::Error;
use accelrun_sys::files::read_text;
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};

use self::targets::Target;
use crate::abi::{self, StringAbi};
use crate::files;
use crate::lock::{self, Lock};
use crate::pin::git;
use crate::project::Project;

/// The stamp's file name. It is not hidden, since tools that upload artifacts leave hidden files
/// out.
pub const FILE: &str = "accelrun-stamp.json";
const SCHEMA: u32 = 1;
const MAX_BYTES: u64 = 128 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    schema: u32,
    pub lock: Lock,
    /// The upstreams that had no checkout, so that their commits were not compared with the lock.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unchecked_upstreams: BTreeSet<String>,
    /// The architectures that the build was compiled for. Empty if they are unknown.
    #[serde(default)]
    pub architectures: Vec<String>,
    pub cxx_abi: Option<StringAbi>,
    pub files: BTreeMap<String, String>,
}

impl Versioned for Stamp {
    const READABLE: RangeInclusive<u64> = SCHEMA as u64..=SCHEMA as u64;

    fn schema(&self) -> u64 {
        self.schema.into()
    }
}

impl Stamp {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut stamp: Self = files::parse(text)?;
        stamp.lock = stamp.lock.checked()?;
        targets::list(&stamp.architectures.join(" "))?;
        Ok(stamp)
    }

    fn read(path: &Path) -> Result<Self, Error> {
        let text = read_text(path, MAX_BYTES).map_err(|error| files::unreadable(path, error))?;
        Self::parse(&text).map_err(|why| files::unreadable(path, why))
    }
}

/// Writes the stamp of `folder`. `given` targets replace those of the environment. `note` is called
/// for each fact that stays unknown.
pub fn write(
    project: &Project,
    folder: &Path,
    env: &Env,
    given: Option<BTreeSet<Target>>,
    note: impl Fn(String),
) -> Result<Stamp, Error> {
    if !folder.is_dir() {
        return Err(Error::usage(format!("{folder:?} is not a folder"))
            .with_inline_hint("name the one that holds the build's outputs"));
    }
    let lock = project.read_lock()?.ok_or_else(|| {
        Error::failure(format!("there is no {} in {:?}", lock::FILE, project.root))
            .with_inline_hint("run `accelrun pin` before the build")
    })?;
    let unchecked_upstreams = check_checkouts(project, &lock, &note)?;
    let files = hashes(folder)?;
    if files.is_empty() {
        return Err(Error::failure(format!(
            "{folder:?} is empty, so the build made nothing there"
        )));
    }
    let targets = given.map_or_else(|| targets::from_env(&build_env(project, folder, env)), Ok);
    let targets = targets.unwrap_or_else(|why| {
        note(format!(
            "no architecture is recorded: {why}; --arch names them"
        ));
        BTreeSet::new()
    });
    let cxx_abi = abi::string_abi(folder).unwrap_or_else(|why| {
        note(format!("no C++ ABI is recorded: {why}"));
        None
    });
    let stamp = Stamp {
        schema: SCHEMA,
        lock,
        unchecked_upstreams,
        architectures: targets.iter().map(Target::to_string).collect(),
        cxx_abi,
        files,
    };
    files::replace(&folder.join(FILE), &files::json(&stamp))?;
    Ok(stamp)
}

/// The environment, on top of the `env` of the build in the settings whose outputs are in `folder`,
/// if there is exactly one.
fn build_env(project: &Project, folder: &Path, env: &Env) -> Env {
    let real = |path: &Path| path.canonicalize().ok();
    let builds = project.settings.pipeline.builds.values();
    let ours: Vec<_> = builds
        .filter(|build| real(&project.root.join(build.outputs.get_ref())) == real(folder))
        .collect();
    match ours[..] {
        [build] => build.env.iter().chain(env.iter()).collect(),
        _ => env.clone(),
    }
}

/// Checks that each upstream's checkout is at its pinned commit. Returns the upstreams that have no
/// checkout.
fn check_checkouts(
    project: &Project,
    lock: &Lock,
    note: impl Fn(String),
) -> Result<BTreeSet<String>, Error> {
    let upstreams = &project.settings.pipeline.upstreams;
    if let Some(name) = upstreams
        .keys()
        .find(|name| !lock.upstreams.contains_key(name.get_ref()))
    {
        return Err(
            Error::failure(format!("upstream {name} is not in {}", lock::FILE))
                .with_inline_hint("run `accelrun pin`"),
        );
    }
    let mut unchecked = BTreeSet::new();
    for (name, pinned) in &lock.upstreams {
        let path = upstreams
            .get(name.as_str())
            .map_or(name.as_str(), |it| it.path(name));
        let head = git::head(&project.root.join(path)).map_err(|why| {
            Error::failure(format!("cannot tell which commit {path:?} is at: {why}"))
        })?;
        let Some(head) = head else {
            note(format!(
                "the commit of upstream {name} was not checked: there is no git checkout at {path:?}"
            ));
            unchecked.insert(name.clone());
            continue;
        };
        if head != pinned.commit {
            return Err(Error::failure(format!(
                "upstream {name} is pinned at {}, but {path:?} is at {head}",
                pinned.commit
            ))
            .with_inline_hint("check out the pinned commit, and build again"));
        }
    }
    Ok(unchecked)
}

/// The hash of each file, by relative path. A link to a file counts as that file, since copying
/// often turns one into the other.
fn hashes(folder: &Path) -> Result<BTreeMap<String, String>, Error> {
    let mut hashes = BTreeMap::new();
    for path in files::below(folder)? {
        let name = path.strip_prefix(folder).ok().and_then(Path::to_str);
        let name = name.ok_or_else(|| files::unreadable(&path, "its name is not UTF-8"))?;
        if name == FILE {
            continue;
        }
        let hash = if path.is_file() {
            sha256(&path)
        } else if path.is_symlink() {
            fs::read_link(&path).map(|target| format!("link:{}", target.display()))
        } else {
            Err(io::Error::other("it is not a file"))
        };
        hashes.insert(
            name.to_owned(),
            hash.map_err(|e| files::unreadable(&path, e))?,
        );
    }
    Ok(hashes)
}

fn sha256(path: &Path) -> io::Result<String> {
    let (mut file, mut context) = (File::open(path)?, Context::new(&SHA256));
    let mut buffer = vec![0; 1 << 16];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(format!("sha256:{}", files::hex(context.finish().as_ref()))),
            length => context.update(&buffer[..length]),
        }
    }
}
