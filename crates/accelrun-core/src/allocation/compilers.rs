//! The compilers that tests use: where each keeps its cache, and how large a pool it starts.

use std::collections::BTreeSet;
use std::path::Path;

use crate::model::env::{Env, EnvChange};

/// Inductor reads this variable as it is imported. The plugin gives a forked worker its own value
/// afterwards.
pub const INDUCTOR_POOL: &str = "TORCHINDUCTOR_COMPILE_THREADS";
/// Each pool's variable, and the largest size that its compiler would choose.
const POOLS: [(&str, usize); 2] = [(INDUCTOR_POOL, 32), ("MAX_JOBS", usize::MAX)];
/// By default JAX keeps only what took a second to compile, and a suite's time is in the rest.
const JAX_THRESHOLD: &str = "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cache {
    Jax,
    Triton,
    Inductor,
    Cupy,
    Warp,
    Cuda,
    TorchExtensions,
}

impl Cache {
    pub const ALL: [Self; 7] = [
        Self::Jax,
        Self::Triton,
        Self::Inductor,
        Self::Cupy,
        Self::Warp,
        Self::Cuda,
        Self::TorchExtensions,
    ];

    /// The cache's subfolder within the folder of all caches, which may hold the user's files too.
    pub fn folder(self) -> &'static str {
        match self {
            // Earlier releases kept JAX's cache under this name, and its keys depend on its path.
            Self::Jax => "accelrun-jax",
            Self::Triton => "accelrun-triton",
            Self::Inductor => "accelrun-inductor",
            Self::Cupy => "accelrun-cupy",
            Self::Warp => "accelrun-warp",
            Self::Cuda => "accelrun-cuda",
            Self::TorchExtensions => "accelrun-torch-extensions",
        }
    }

    /// The variables by which a user can move the cache. accelrun sets the first.
    fn variables(self) -> &'static [&'static str] {
        match self {
            Self::Jax => &["JAX_COMPILATION_CACHE_DIR"],
            Self::Triton => &["TRITON_CACHE_DIR", "TRITON_HOME"],
            Self::Inductor => &["TORCHINDUCTOR_CACHE_DIR"],
            Self::Cupy => &["CUPY_CACHE_DIR"],
            Self::Warp => &["WARP_CACHE_PATH"],
            Self::Cuda => &["CUDA_CACHE_PATH"],
            Self::TorchExtensions => &["TORCH_EXTENSIONS_DIR"],
        }
    }

    /// Whether what lies in this subfolder can be evicted piece by piece. Any other subfolder is
    /// one entry. `names` is its path below the cache's folder.
    pub fn is_divisible(self, names: &[&str]) -> bool {
        match (self, names) {
            // The driver keeps an index of its files.
            (Self::Cuda, _) => false,
            (Self::Jax | Self::Cupy, _) | (_, []) => true,
            (Self::TorchExtensions, [_versions]) => true,
            (Self::Warp, [version]) => version.starts_with(|c: char| c.is_ascii_digit()),
            (Self::Inductor, ["aotautograd" | "precompiled_headers" | "fxgraph"]) => true,
            (Self::Inductor, ["fxgraph", start_of_hash] | [start_of_hash]) => {
                start_of_hash.len() == 2
            }
            _ => false,
        }
    }

    /// Whether this path below the cache's folder is a build's lock.
    pub fn is_lock(self, names: &[&str]) -> bool {
        matches!(
            (self, names),
            (Self::TorchExtensions, [_, _, "lock"]) | (Self::Inductor, [.., "locks", _])
        )
    }
}

/// The compilers' variables that a run sets: all those that the user has not set.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Compilers {
    caches: Vec<Cache>,
    pools: Vec<(&'static str, usize)>,
    jax_threshold: bool,
}

impl Compilers {
    /// `by_suite` names the variables that the conftests set.
    pub fn new(wanted: &[Cache], env: &Env, by_suite: &BTreeSet<String>) -> Self {
        let is_set = |name: &&str| env.get(name).is_some() || by_suite.contains(*name);
        let is_free = |cache: &&Cache| !cache.variables().iter().any(is_set);
        let caches: Vec<Cache> = wanted.iter().filter(is_free).copied().collect();
        let has_size = |name| env.non_empty(name).is_some() || by_suite.contains(name);
        Self {
            jax_threshold: caches.contains(&Cache::Jax) && !is_set(&JAX_THRESHOLD),
            pools: POOLS.into_iter().filter(|it| !has_size(it.0)).collect(),
            caches,
        }
    }

    /// The variables that put the caches in `root`. `versions` names the versions of Python and
    /// PyTorch.
    pub fn caches(&self, root: &Path, versions: &str) -> EnvChange {
        let mut change = EnvChange::default();
        for &cache in &self.caches {
            let mut folder = root.join(cache.folder());
            // PyTorch keeps the builds of different versions apart only in its default folder.
            if cache == Cache::TorchExtensions {
                folder.push(versions);
            }
            change.set(cache.variables()[0], folder.to_string_lossy());
        }
        if self.jax_threshold {
            change.set(JAX_THRESHOLD, "0");
        }
        change
    }

    /// The names of JAX's variables among [`Self::caches`].
    pub fn jax_variables(&self) -> impl Iterator<Item = &'static str> {
        let folder = (self.caches.contains(&Cache::Jax)).then(|| Cache::Jax.variables()[0]);
        (folder.into_iter()).chain(self.jax_threshold.then_some(JAX_THRESHOLD))
    }

    /// Gives each pool one process's part of the cores.
    pub fn pools(&self, cores: usize, processes: usize) -> EnvChange {
        let mut change = EnvChange::default();
        for &(name, max) in &self.pools {
            change.set(name, (cores / processes.max(1)).clamp(1, max).to_string());
        }
        change
    }

    pub fn pool_variables(&self) -> impl Iterator<Item = &'static str> {
        self.pools.iter().map(|&(name, _)| name)
    }
}
