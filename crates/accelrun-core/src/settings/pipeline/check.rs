//! Checks the CI chain's settings beyond their types, with the line of each fault.

use std::collections::BTreeSet;

use toml::Spanned;

use super::{Build, FRAMEWORKS, Image, Lane, Table, Text, Upstream, is_name};
use crate::allocation::policy::Requirement;
use crate::settings::image::Reference;
use crate::settings::{Error, Settings, Source};
use crate::text::Unknown;
use crate::variant::Name;

/// The most jobs that GitHub makes of one matrix.
const MAX_SHARDS: u32 = 256;
const MAX_ENTRIES: usize = 256;

impl Source<'_> {
    pub(crate) fn check_pipeline(&self, settings: &Settings) -> Result<(), Error> {
        let all = &settings.pipeline;
        self.names("upstream", &all.upstreams)?;
        self.names("image", &all.images)?;
        self.names("build", &all.builds)?;
        self.names("lane", &all.lanes)?;
        for upstream in all.upstreams.values() {
            self.upstream(upstream)?;
        }
        for (name, image) in &all.images {
            self.image(name, image)?;
        }
        for build in all.builds.values() {
            self.job(&build.run, &build.secrets)?;
            self.inside(&build.outputs)?;
            self.known("image", build.image.as_slice(), &all.images)?;
            self.known("upstream", &build.upstreams, &all.upstreams)?;
            self.known("build", &build.builds, &all.builds)?;
        }
        for lane in all.lanes.values() {
            self.job(&lane.run, &lane.secrets)?;
            self.known("image", lane.image.as_slice(), &all.images)?;
            self.known("upstream", &lane.upstreams, &all.upstreams)?;
            self.known("build", &lane.builds, &all.builds)?;
            self.lane(lane, settings)?;
        }
        self.no_circle(&all.builds)
    }

    fn demand<T>(&self, holds: bool, at: &Spanned<T>, message: impl ToString) -> Result<(), Error> {
        match holds {
            true => Ok(()),
            false => Err(self.error(at.span(), message)),
        }
    }

    fn names<T>(&self, kind: &str, table: &Table<T>) -> Result<(), Error> {
        let mut seen = BTreeSet::new();
        for name in table.keys() {
            let text = name.get_ref();
            let rule = "a name has up to 64 letters, digits, '-' and '_', and starts with a letter or a digit";
            self.demand(is_name(text), name, format!("{kind} {text:?}: {rule}"))?;
            let twice = format!("{kind} {text:?} differs from another only in case");
            self.demand(seen.insert(text.to_lowercase()), name, twice)?;
            let many = format!("there are more than the limit of {MAX_ENTRIES} {kind}s");
            self.demand(seen.len() <= MAX_ENTRIES, name, many)?;
        }
        Ok(())
    }

    fn known<T>(&self, kind: &'static str, names: &[Text], table: &Table<T>) -> Result<(), Error> {
        for (index, name) in names.iter().enumerate() {
            let known = table.keys().map(|key| key.get_ref());
            let unknown = Unknown::new(kind, name.get_ref(), known);
            self.demand(table.contains_key(name), name, unknown)?;
            let twice = format!("{kind} {:?} is listed twice", name.get_ref());
            self.demand(!names[..index].contains(name), name, twice)?;
        }
        Ok(())
    }

    fn inside(&self, path: &Text) -> Result<(), Error> {
        let text = path.get_ref();
        let holds = !text.starts_with(['/', '-'])
            && !text.contains(|c: char| c.is_control() || c == '*')
            && text.split('/').all(|part| part != "..")
            && text.split('/').any(|part| !matches!(part, "" | "."));
        let message = format!(
            "{text:?} is not a path below the folder of the settings, such as \"torch/dist\"; patterns are not read"
        );
        self.demand(holds, path, message)
    }

    fn upstream(&self, upstream: &Upstream) -> Result<(), Error> {
        // The address is not quoted, since it may hold a password.
        let git = upstream.git.get_ref();
        let holds = !git.is_empty() && !git.starts_with('-') && !git.contains(char::is_control);
        let message = "git is not a repository's address: it is empty, starts with '-' or holds a control character";
        self.demand(holds, &upstream.git, message)?;
        if let Some(reference) = &upstream.reference {
            let text = reference.get_ref();
            let barred = |c: char| c.is_control() || " ~^:?*[\\".contains(c);
            let holds = !text.is_empty() && !text.starts_with('-') && !text.contains(barred);
            let message = format!("{text:?} is not a branch, a tag, HEAD or a whole commit id");
            self.demand(holds, reference, message)?;
        }
        upstream.path.iter().try_for_each(|path| self.inside(path))
    }

    fn image(&self, name: &Text, image: &Image) -> Result<(), Error> {
        let none = format!("image {:?} has no candidates", name.get_ref());
        self.demand(!image.candidates.is_empty(), name, none)?;
        for (entry, (candidate, tag)) in image.candidates.iter().zip(image.candidates()) {
            let read = |text: &str| text.parse().map_err(|why| self.error(entry.span(), why));
            let _: Reference = read(candidate)?;
            let plain = !tag.map(read).transpose()?.is_some_and(|t| t.has_digest());
            self.demand(plain, entry, "a tag has no digest")?;
        }
        image.dockerfile.iter().try_for_each(|p| self.inside(p))
    }

    fn job(&self, run: &Text, secrets: &[Text]) -> Result<(), Error> {
        let holds = !run.get_ref().trim().is_empty() && !run.get_ref().contains('\0');
        self.demand(holds, run, "run is empty, or holds a NUL character")?;
        for secret in secrets {
            Name::try_from(secret.get_ref().clone())
                .map_err(|why| self.error(secret.span(), why))?;
        }
        Ok(())
    }

    fn lane(&self, lane: &Lane, settings: &Settings) -> Result<(), Error> {
        if let Some(require) = &lane.require {
            let parsed = require.get_ref().parse::<Requirement>();
            parsed.map_err(|why| self.error(require.span(), why))?;
        }
        for name in &lane.variants {
            let variant = settings.variant(name.get_ref());
            variant.map_err(|why| self.error(name.span(), why))?;
        }
        for name in &lane.frameworks {
            let unknown = Unknown::new("framework", name.get_ref(), FRAMEWORKS);
            self.demand(FRAMEWORKS.contains(&name.get_ref().as_str()), name, unknown)?;
        }
        lane.shards.iter().try_for_each(|shards| {
            let n = shards.get_ref();
            let message = format!("shards = {n} is not a number from 1 to {MAX_SHARDS}");
            self.demand((1..=MAX_SHARDS).contains(n), shards, message)
        })
    }

    fn no_circle(&self, builds: &Table<Build>) -> Result<(), Error> {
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
                    return Err(self.error(first.span(), message));
                }
            }
        }
    }
}
