//! Decides, for each import, whether it is found, missing, or up to a library that was not given.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::elf::Import;
use super::inputs::Library;
use super::names;

/// System libraries. All their exports are versioned, so they supply no unversioned import.
const SYSTEM: [&str; 13] = [
    "libc.so.6",
    "libm.so.6",
    "libmvec.so",
    "libdl.so",
    "librt.so",
    "libpthread.so",
    "libutil.so",
    "libresolv.so",
    "libgcc_s.so",
    "libstdc++.so",
    "ld-linux",
    "ld64.so",
    "libpython",
];
/// Drivers, toolkits and C libraries. They define nothing in a framework's C++ namespace.
const FOREIGN: [&str; 17] = [
    "libcuda",
    "libcublas",
    "libcudnn",
    "libcufft",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libcupti",
    "libnv",
    "libnccl",
    "libamdhip",
    "libhip",
    "libroc",
    "librccl",
    "libgomp",
    "libz.so",
    "libc.musl",
];

fn is_among(name: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| name.starts_with(start))
}

pub struct Links<'a> {
    libraries: &'a [Library],
    by_name: HashMap<&'a str, Vec<usize>>,
    /// For each library, the indices of all that is loaded with it, itself first.
    closures: Vec<Vec<usize>>,
}

/// The imports of one library that nothing in its reach defines.
#[derive(Default)]
pub struct Unresolved<'a> {
    pub missing: Vec<&'a Import>,
    pub unknown: Vec<&'a Import>,
    /// The libraries that were not given, and may define the unknown ones.
    pub absent: BTreeSet<&'a str>,
}

impl<'a> Links<'a> {
    pub fn new(libraries: &'a [Library]) -> Self {
        let mut by_name: HashMap<&str, Vec<usize>> = HashMap::new();
        for (index, library) in libraries.iter().enumerate() {
            let names = library.names.iter().map(String::as_str);
            for name in names
                .chain(library.dynamic.soname.as_deref())
                .collect::<BTreeSet<_>>()
            {
                by_name.entry(name).or_default().push(index);
            }
        }
        let mut links = Self {
            libraries,
            by_name,
            closures: Vec::new(),
        };
        links.closures = (0..libraries.len())
            .map(|index| links.closure(index))
            .collect();
        links
    }

    /// The libraries with this file name or soname. The search path is ignored, since extensions
    /// rely on their framework having been imported first.
    fn named(&self, name: &str) -> impl Iterator<Item = usize> {
        let name = name.rsplit('/').next().unwrap_or(name);
        self.by_name.get(name).into_iter().flatten().copied()
    }

    fn provider(&self, user: &Library, name: &str) -> Option<usize> {
        let fits = |&index: &usize| self.libraries[index].dynamic.target == user.dynamic.target;
        let fitting = self.named(name).filter(fits);
        fitting.min_by_key(|&index| self.libraries[index].source != user.source)
    }

    fn closure(&self, start: usize) -> Vec<usize> {
        let (mut order, mut seen, mut next) = (vec![start], HashSet::from([start]), 0);
        while let Some(library) = order.get(next).map(|&index| &self.libraries[index]) {
            let needed = library.dynamic.needed.iter();
            let providers = needed.filter_map(|name| self.provider(library, name));
            order.extend(providers.filter(|&index| seen.insert(index)));
            next += 1;
        }
        order
    }

    /// The libraries that the one at `index` links to, directly or indirectly.
    pub fn providers(&self, index: usize) -> impl Iterator<Item = &'a Library> + Clone {
        self.closures[index][1..]
            .iter()
            .map(|&index| &self.libraries[index])
    }

    fn absent(&self, library: &'a Library) -> impl Iterator<Item = &'a str> {
        let needed = library.dynamic.needed.iter().map(|name| &**name);
        needed
            .filter(move |name| !is_among(name, &SYSTEM) && self.provider(library, name).is_none())
    }

    pub fn unresolved(&self, index: usize) -> Unresolved<'a> {
        let library = &self.libraries[index];
        let imports = &library.dynamic.imports;
        let versioned: HashSet<&str> = imports
            .iter()
            .filter_map(|it| Some(&*it.version.as_ref()?.0))
            .collect();
        let direct: BTreeSet<&str> = self
            .absent(library)
            .filter(|name| !versioned.contains(name))
            .collect();
        let indirect = self
            .providers(index)
            .flat_map(|provider| self.absent(provider));
        let indirect: BTreeSet<&str> = indirect.collect();
        let only_foreign = direct.iter().all(|name| is_among(name, &FOREIGN));
        let mut namespaces: Option<HashSet<&str>> = None;

        let mut found = Unresolved::default();
        for import in imports {
            let name = &*import.name;
            let is_defined = || self.providers(index).any(|it| it.dynamic.defines(name));
            if let Some((file, version)) = &import.version {
                let named = self
                    .provider(library, file)
                    .map(|at| &self.libraries[at].dynamic);
                let has_version = |known: &[_]| known.is_empty() || known.contains(version);
                if named.is_some_and(|it| !has_version(&it.versions) || !is_defined()) {
                    found.missing.push(import);
                }
                continue;
            }
            if is_among(name, &["Py", "_Py"]) || is_defined() || names::is_runtime(name) {
                continue;
            }
            // Whatever loads this library, or was loaded globally before it, may supply the name.
            let fits = |it: &&Library| it.dynamic.target == library.dynamic.target;
            let is_elsewhere = self
                .libraries
                .iter()
                .filter(fits)
                .any(|it| it.dynamic.defines(name));
            let mut is_a_providers = || {
                let known = namespaces.get_or_insert_with(|| {
                    let exports = self.providers(index).flat_map(|it| &it.dynamic.exports);
                    exports.filter_map(|name| names::namespace(name)).collect()
                });
                names::namespace(name).is_some_and(|namespace| known.contains(namespace))
            };
            let nothing_absent = direct.is_empty() && indirect.is_empty();
            if !is_elsewhere && (nothing_absent || only_foreign && is_a_providers()) {
                found.missing.push(import);
            } else {
                found.unknown.push(import);
            }
        }
        found.absent = if direct.is_empty() { indirect } else { direct };
        found
    }

    /// Returns problems, for libraries built for another machine, and notes, for libraries that
    /// were given twice.
    pub fn problems_and_notes(&self) -> (Vec<String>, Vec<String>) {
        let (mut problems, mut notes) = (BTreeMap::new(), BTreeMap::new());
        for library in self.libraries {
            for name in &library.dynamic.needed {
                let label = |index: usize| &self.libraries[index].label;
                let Some(chosen) = self.provider(library, name) else {
                    if let Some(other) = self.named(name).next() {
                        let text = format!(
                            "{} needs {name}, but {} is for another machine",
                            library.label,
                            label(other)
                        );
                        problems.entry(name).or_insert(text);
                    }
                    continue;
                };
                let source = |index: usize| self.libraries[index].source;
                let duplicate = self
                    .named(name)
                    .find(|&other| source(other) != source(chosen));
                if let Some(duplicate) = duplicate.filter(|_| source(chosen) != library.source) {
                    let text = format!(
                        "{name} was given twice; {} was used, and not {}",
                        label(chosen),
                        label(duplicate)
                    );
                    notes.entry(name).or_insert(text);
                }
            }
        }
        (
            problems.into_values().collect(),
            notes.into_values().collect(),
        )
    }
}
