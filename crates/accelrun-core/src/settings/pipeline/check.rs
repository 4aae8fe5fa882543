//! Checks the CI chain's settings beyond their types, and keeps the position of each mistake.

use std::collections::BTreeSet;
use std::ops::Range;

use toml::Spanned;

use super::{Build, CHECKED_FRAMEWORKS, Image, Lane, Table, Text, Upstream, is_name};
use crate::allocation::policy::Requirement;
use crate::settings::Settings;
use crate::settings::image::Reference;
use crate::text::Unknown;
use crate::variant::Name;

/// The most jobs that GitHub makes of one matrix.
const MAX_SHARDS: u32 = 256;
const MAX_ENTRIES: usize = 256;

pub struct Fault {
    pub span: Range<usize>,
    pub message: String,
}

fn fault<T>(at: &Spanned<T>, message: impl ToString) -> Fault {
    Fault {
        span: at.span(),
        message: message.to_string(),
    }
}

pub fn check(settings: &Settings) -> Result<(), Fault> {
    let all = &settings.pipeline;
    check_names("upstream", &all.upstreams)?;
    check_names("image", &all.images)?;
    check_names("build", &all.builds)?;
    check_names("lane", &all.lanes)?;
    for upstream in all.upstreams.values() {
        check_upstream(upstream)?;
    }
    for (name, image) in &all.images {
        check_image(name, image)?;
    }
    for build in all.builds.values() {
        check_job(&build.run, &build.secrets)?;
        inside(&build.outputs)?;
        known("image", build.image.as_slice(), &all.images)?;
        known("upstream", &build.upstreams, &all.upstreams)?;
        known("build", &build.builds, &all.builds)?;
    }
    for lane in all.lanes.values() {
        check_job(&lane.run, &lane.secrets)?;
        known("image", lane.image.as_slice(), &all.images)?;
        known("upstream", &lane.upstreams, &all.upstreams)?;
        known("build", &lane.builds, &all.builds)?;
        check_lane(lane, settings)?;
    }
    no_circle(&all.builds)
}

fn demand<T>(holds: bool, at: &Spanned<T>, message: impl ToString) -> Result<(), Fault> {
    match holds {
        true => Ok(()),
        false => Err(fault(at, message)),
    }
}

fn check_names<T>(kind: &str, table: &Table<T>) -> Result<(), Fault> {
    let mut seen = BTreeSet::new();
    for name in table.keys() {
        let text = name.get_ref();
        let rule =
            "a name has up to 64 letters, digits, '-' and '_', and starts with a letter or a digit";
        demand(is_name(text), name, format!("{kind} {text:?}: {rule}"))?;
        let twice = format!("{kind} {text:?} differs from another only in case");
        demand(seen.insert(text.to_lowercase()), name, twice)?;
        let many = format!("there are more than the limit of {MAX_ENTRIES} {kind}s");
        demand(seen.len() <= MAX_ENTRIES, name, many)?;
    }
    Ok(())
}

fn known<T>(kind: &'static str, names: &[Text], table: &Table<T>) -> Result<(), Fault> {
    for (index, name) in names.iter().enumerate() {
        let known = table.keys().map(|key| key.get_ref());
        let unknown = Unknown::new(kind, name.get_ref(), known);
        demand(table.contains_key(name), name, unknown)?;
        let twice = format!("{kind} {:?} is listed twice", name.get_ref());
        demand(!names[..index].contains(name), name, twice)?;
    }
    Ok(())
}

fn inside(path: &Text) -> Result<(), Fault> {
    let text = path.get_ref();
    let holds = !text.starts_with(['/', '-'])
        && !text.contains(|c: char| c.is_control() || c == '*')
        && text.split('/').all(|part| part != "..")
        && text.split('/').any(|part| !matches!(part, "" | "."));
    let message = format!(
        "{text:?} is not a path below the folder of the settings, such as \"torch/dist\"; patterns are not read"
    );
    demand(holds, path, message)
}

fn check_upstream(upstream: &Upstream) -> Result<(), Fault> {
    // The address is not quoted, since it may hold a password.
    let git = upstream.git.get_ref();
    let holds = !git.is_empty() && !git.starts_with('-') && !git.contains(char::is_control);
    let message = "git is not a repository's address: it is empty, starts with '-' or holds a control character";
    demand(holds, &upstream.git, message)?;
    if let Some(reference) = &upstream.reference {
        let text = reference.get_ref();
        let barred = |c: char| c.is_control() || " ~^:?*[\\".contains(c);
        let holds = !text.is_empty() && !text.starts_with('-') && !text.contains(barred);
        let message = format!("{text:?} is not a branch, a tag, HEAD or a whole commit id");
        demand(holds, reference, message)?;
    }
    upstream.path.iter().try_for_each(inside)
}

fn check_image(name: &Text, image: &Image) -> Result<(), Fault> {
    let none = format!("image {:?} has no candidates", name.get_ref());
    demand(!image.candidates.is_empty(), name, none)?;
    for (entry, (candidate, tag)) in image.candidates.iter().zip(image.candidates()) {
        let read = |text: &str| text.parse().map_err(|why| fault(entry, why));
        let _: Reference = read(candidate)?;
        let plain = !tag.map(read).transpose()?.is_some_and(|t| t.has_digest());
        demand(plain, entry, "a tag has no digest")?;
    }
    image.dockerfile.iter().try_for_each(inside)
}

fn check_job(run: &Text, secrets: &[Text]) -> Result<(), Fault> {
    let holds = !run.get_ref().trim().is_empty() && !run.get_ref().contains('\0');
    demand(holds, run, "run is empty, or holds a NUL character")?;
    for secret in secrets {
        Name::try_from(secret.get_ref().clone()).map_err(|why| fault(secret, why))?;
    }
    Ok(())
}

fn check_lane(lane: &Lane, settings: &Settings) -> Result<(), Fault> {
    if let Some(require) = &lane.require {
        let parsed = require.get_ref().parse::<Requirement>();
        parsed.map_err(|why| fault(require, why))?;
    }
    for name in &lane.variants {
        let variant = settings.variant(name.get_ref());
        variant.map_err(|why| fault(name, why))?;
    }
    for name in &lane.frameworks {
        let unknown = Unknown::new("framework", name.get_ref(), CHECKED_FRAMEWORKS);
        let is_known = CHECKED_FRAMEWORKS.contains(&name.get_ref().as_str());
        demand(is_known, name, unknown)?;
    }
    lane.shards.iter().try_for_each(|shards| {
        let n = shards.get_ref();
        let message = format!("shards = {n} is not a number from 1 to {MAX_SHARDS}");
        demand((1..=MAX_SHARDS).contains(n), shards, message)
    })
}

fn no_circle(builds: &Table<Build>) -> Result<(), Fault> {
    let mut waiting: BTreeSet<&Text> = builds.keys().collect();
    loop {
        let ready = |name: &&Text| builds[*name].builds.iter().all(|b| !waiting.contains(b));
        match (waiting.iter().copied().find(ready), waiting.first()) {
            (Some(name), _) => _ = waiting.remove(name),
            (None, None) => return Ok(()),
            (None, Some(first)) => {
                let names: Vec<&str> = waiting.iter().map(|n| n.get_ref().as_str()).collect();
                let names = names.join(", ");
                let message = format!(
                    "builds need each other in a circle, so these can never start: {names}"
                );
                return Err(fault(first, message));
            }
        }
    }
}
