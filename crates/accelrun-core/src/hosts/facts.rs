//! What each host reports about itself, and how that must agree with the first host.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::model::device::Pool;
use crate::text::count;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Facts {
    pub address: String,
    /// Whether the host's name resolves to a loopback address, which libraries such as Gloo then
    /// offer to peers.
    pub names_itself_loopback: bool,
    /// Identifies the host's lock folder, by whichever name the host is reached.
    pub ledger: String,
    pub pool: Pool,
    pub python: Result<Python, String>,
    /// The state of the checkout, or `None` where git cannot tell.
    pub checkout: Option<Checkout>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Python {
    pub version: String,
    /// The installed packages, each as `name-version`.
    pub packages: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkout {
    pub commit: String,
    /// A hash of the changes to tracked files.
    pub changes: u64,
}

/// What is wrong with a host.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    /// The rest of a sentence that begins with the host's name.
    pub text: String,
    pub hint: String,
    /// Whether a run goes on despite the problem.
    pub is_warning: bool,
}

impl Problem {
    pub fn new(text: impl Into<String>, hint: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            hint: hint.into(),
            is_warning: false,
        }
    }

    fn into_warning(self) -> Self {
        Self {
            is_warning: true,
            ..self
        }
    }
}

/// For each device of the `first` pool, the index of one of the same model in the `other`.
pub fn like_devices(first: &Pool, other: &Pool) -> Option<Vec<usize>> {
    let mut left = Vec::from_iter(0..other.devices.len());
    let like = first.devices.iter().map(|device| {
        let found = (left.iter()).position(|&index| other.devices[index].is_like(device))?;
        Some(left.remove(found))
    });
    let like: Option<Vec<usize>> = like.collect();
    like.filter(|_| (first.vendor, first.simulated) == (other.vendor, other.simulated))
}

impl Facts {
    /// Hosts are leased in the order of this key, so that two runs cannot wait for each other.
    pub fn lease_order(&self) -> (String, Option<String>) {
        let ids = self.pool.devices.iter().map(|device| device.id.clone());
        (self.ledger.clone(), ids.min())
    }

    /// Whether both are one host under two names. Containers with devices of their own are not.
    pub fn is_same_host(&self, other: &Self) -> bool {
        let mut devices = self.pool.devices.iter();
        self.ledger == other.ledger && devices.any(|it| other.pool.index_of(&it.id).is_some())
    }

    /// What is wrong with this host as one of several, of which `first` runs pytest.
    pub fn problems(&self, first: &Self) -> Vec<Problem> {
        let found = [
            self.unlike_devices(first),
            self.unlike_python(first),
            self.unlike_checkout(first),
            self.names_itself_loopback.then(|| {
                Problem::new(
                    "resolves its own name to a loopback address, which Gloo would offer to the other hosts",
                    "mend its /etc/hosts, or set GLOO_SOCKET_IFNAME",
                )
                .into_warning()
            }),
        ];
        found.into_iter().flatten().collect()
    }

    fn unlike_devices(&self, first: &Self) -> Option<Problem> {
        let describe = |pool: &Pool| {
            let models = BTreeSet::from_iter(pool.devices.iter().map(|it| {
                let gib = it
                    .memory_mib
                    .map(|mib| format!(", {} GiB", mib.div_ceil(1024)));
                format!("{}{}", it.name, gib.unwrap_or_default())
            }));
            format!("{pool} ({})", Vec::from_iter(models).join("; "))
        };
        like_devices(&first.pool, &self.pool).is_none().then(|| {
            Problem::new(
                format!(
                    "has {}, but the first host has {}",
                    describe(&self.pool),
                    describe(&first.pool)
                ),
                "each host needs a like device for each of the first host's; a mask there can leave some out",
            )
        })
    }

    fn unlike_python(&self, first: &Self) -> Option<Problem> {
        let hint = "install the same Python environment at the same path on every host";
        let (own, first) = match (&self.python, &first.python) {
            (Err(why), _) => return Some(Problem::new(format!("cannot run Python: {why}"), hint)),
            (Ok(own), first) => (own, first.as_ref().ok()?),
        };
        if own.version != first.version {
            let (own, first) = (&own.version, &first.version);
            let text = format!("has Python {own}, but the first host has {first}");
            return Some(Problem::new(text, hint));
        }
        let unlike = Vec::from_iter(own.packages.symmetric_difference(&first.packages));
        let text = format!(
            "differs from the first host in {}, such as {}",
            count(unlike.len(), "Python package"),
            unlike.first()?
        );
        Some(Problem::new(text, hint).into_warning())
    }

    fn unlike_checkout(&self, first: &Self) -> Option<Problem> {
        let (own, first) = self.checkout.as_ref().zip(first.checkout.as_ref())?;
        let text = match own.commit == first.commit {
            true => "has other changes to the checkout's files than the first host".to_owned(),
            false => format!(
                "has commit {:.12} checked out, but the first host has {:.12}",
                own.commit, first.commit
            ),
        };
        let hint = "accelrun copies no file: share the checkout, or update it on every host";
        (own != first).then(|| Problem::new(text, hint))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::device::{Device, Vendor};

    fn pool(models: &str) -> Pool {
        let device = |(index, model): (usize, char)| Device {
            id: index.to_string(),
            name: model.into(),
            ..Device::default()
        };
        Pool::new(
            Vendor::Nvidia,
            models.chars().enumerate().map(device).collect(),
        )
    }

    #[test]
    fn each_device_of_the_first_host_is_paired_with_a_like_one() {
        assert_eq!(
            like_devices(&pool("aab"), &pool("baaa")),
            Some(vec![1, 2, 0])
        );
        assert_eq!(like_devices(&pool("aab"), &pool("abb")), None);
        let other_vendor = Pool {
            vendor: Vendor::Amd,
            ..pool("a")
        };
        assert_eq!(like_devices(&pool("a"), &other_vendor), None);
    }
}
