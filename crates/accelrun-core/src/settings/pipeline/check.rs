//! Checks the CI chain's settings beyond their types, and keeps the position of each mistake.

use std::collections::BTreeSet;
use std::ops::Range;

use toml::Spanned;

use super::{Build, CHECKED_FRAMEWORKS, Image, Lane, MAX_SHARDS, Table, Text, Upstream, is_name};
use crate::allocation::policy::Requirement;
use crate::model::variable::VariableName;
use crate::settings::Settings;
use crate::settings::image::Reference;
use crate::text::Unknown;

/// The limit on the entries of each table.
const MAX_ENTRIES: usize = 256;

pub struct Invalid {
    pub span: Range<usize>,
    pub message: String,
}

fn invalid<T>(at: &Spanned<T>, message: impl ToString) -> Invalid {
    Invalid {
        span: at.span(),
        message: message.to_string(),
    }
}

pub fn check(settings: &Settings) -> Result<(), Invalid> {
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
        check_path(&build.outputs)?;
        check_references("image", build.image.as_slice(), &all.images)?;
        check_references("upstream", &build.upstreams, &all.upstreams)?;
        check_references("build", &build.builds, &all.builds)?;
    }
    for lane in all.lanes.values() {
        check_job(&lane.run, &lane.secrets)?;
        check_references("image", lane.image.as_slice(), &all.images)?;
        check_references("upstream", &lane.upstreams, &all.upstreams)?;
        check_references("build", &lane.builds, &all.builds)?;
        check_lane(lane, settings)?;
    }
    check_no_cycle(&all.builds)
}

fn ensure<T>(holds: bool, at: &Spanned<T>, message: impl ToString) -> Result<(), Invalid> {
    match holds {
        true => Ok(()),
        false => Err(invalid(at, message)),
    }
}

fn check_names<T>(kind: &str, table: &Table<T>) -> Result<(), Invalid> {
    let mut seen = BTreeSet::new();
    for name in table.keys() {
        let text = name.get_ref();
        let rule =
            "a name has up to 64 letters, digits, '-' and '_', and starts with a letter or a digit";
        ensure(is_name(text), name, format!("{kind} {text:?}: {rule}"))?;
        let twice = format!("{kind} {text:?} differs from another only in case");
        ensure(seen.insert(text.to_lowercase()), name, twice)?;
        let many = format!("there are more than the limit of {MAX_ENTRIES} {kind}s");
        ensure(seen.len() <= MAX_ENTRIES, name, many)?;
    }
    Ok(())
}

fn check_references<T>(
    kind: &'static str,
    names: &[Text],
    table: &Table<T>,
) -> Result<(), Invalid> {
    for (index, name) in names.iter().enumerate() {
        let known = table.keys().map(|key| key.get_ref());
        let unknown = Unknown::new(kind, name.get_ref(), known);
        ensure(table.contains_key(name), name, unknown)?;
        let twice = format!("{kind} {:?} is listed twice", name.get_ref());
        ensure(!names[..index].contains(name), name, twice)?;
    }
    Ok(())
}

fn check_path(path: &Text) -> Result<(), Invalid> {
    let text = path.get_ref();
    let holds = !text.starts_with(['/', '-'])
        && !text.contains(|c: char| c.is_control() || c == '*')
        && text.split('/').all(|part| part != "..")
        && text.split('/').any(|part| !matches!(part, "" | "."));
    let message = format!(
        "{text:?} is not a path below the folder of the settings, such as \"torch/dist\"; patterns are not read"
    );
    ensure(holds, path, message)
}

fn check_upstream(upstream: &Upstream) -> Result<(), Invalid> {
    // The address is not quoted, since it may hold a password.
    let git = upstream.git.get_ref();
    let holds = !git.is_empty() && !git.starts_with('-') && !git.contains(char::is_control);
    let message = "git is not a repository's address: it is empty, starts with '-' or holds a control character";
    ensure(holds, &upstream.git, message)?;
    if let Some(reference) = &upstream.reference {
        let text = reference.get_ref();
        let barred = |c: char| c.is_control() || " ~^:?*[\\".contains(c);
        let holds = !text.is_empty() && !text.starts_with('-') && !text.contains(barred);
        let message = format!("{text:?} is not a branch, a tag, HEAD or a whole commit id");
        ensure(holds, reference, message)?;
    }
    upstream.path.iter().try_for_each(check_path)
}

fn check_image(name: &Text, image: &Image) -> Result<(), Invalid> {
    let none = format!("image {:?} has no candidates", name.get_ref());
    ensure(!image.candidates.is_empty(), name, none)?;
    for (entry, (candidate, tag)) in image.candidates.iter().zip(image.candidates()) {
        let read = |text: &str| text.parse().map_err(|why| invalid(entry, why));
        let _: Reference = read(candidate)?;
        let plain = !tag.map(read).transpose()?.is_some_and(|t| t.has_digest());
        ensure(plain, entry, "a tag has no digest")?;
    }
    image.dockerfile.iter().try_for_each(check_path)
}

fn check_job(run: &Text, secrets: &[Text]) -> Result<(), Invalid> {
    let holds = !run.get_ref().trim().is_empty() && !run.get_ref().contains('\0');
    ensure(holds, run, "run is empty, or holds a NUL character")?;
    for secret in secrets {
        VariableName::try_from(secret.get_ref().clone()).map_err(|why| invalid(secret, why))?;
    }
    Ok(())
}

fn check_lane(lane: &Lane, settings: &Settings) -> Result<(), Invalid> {
    if let Some(require) = &lane.require {
        let parsed = require.get_ref().parse::<Requirement>();
        parsed.map_err(|why| invalid(require, why))?;
    }
    for name in &lane.variants {
        let variant = settings.variant(name.get_ref());
        variant.map_err(|why| invalid(name, why))?;
    }
    for name in &lane.frameworks {
        let unknown = Unknown::new("framework", name.get_ref(), CHECKED_FRAMEWORKS);
        let is_known = CHECKED_FRAMEWORKS.contains(&name.get_ref().as_str());
        ensure(is_known, name, unknown)?;
    }
    lane.shards.iter().try_for_each(|shards| {
        let n = shards.get_ref();
        let message = format!("shards = {n} is not a number from 1 to {MAX_SHARDS}");
        ensure((1..=MAX_SHARDS).contains(n), shards, message)
    })
}

fn check_no_cycle(builds: &Table<Build>) -> Result<(), Invalid> {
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
                return Err(invalid(first, message));
            }
        }
    }
}
