//! A fake machine in a temporary folder, and helpers for asserting on pools.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use accelrun_core::model::device::{Pool, Vendor};
use accelrun_core::model::env::{Env, EnvChange};
use accelrun_devices::{Error, Host, discover, place};
use tempfile::TempDir;

pub type Variables<'a> = &'a [(&'a str, &'a str)];

pub struct Machine(TempDir);

impl Machine {
    pub fn with_nodes(nodes: &[&str]) -> Self {
        let machine = Self(TempDir::new().unwrap());
        for node in nodes {
            machine.write(&format!("dev/{node}"), "");
        }
        machine
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    fn prepare(&self, relative: &str) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) {
        fs::write(self.prepare(relative), content).unwrap();
    }

    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap_or_default()
    }

    pub fn link(&self, relative: &str, target: &str) {
        std::os::unix::fs::symlink(target, self.prepare(relative)).unwrap();
    }

    /// Writes a shell script that runs in the machine's root and logs its arguments to `calls`.
    pub fn script(&self, relative: &str, body: &str) {
        let root = self.0.path().display();
        let start = format!("#!/bin/sh\nPATH=/usr/bin:/bin\ncd '{root}'\necho \"$*\" >>calls");
        // Write the script from another process. If this one had it open while a second test
        // forked, running it would fail with "text file busy".
        let write = r#"printf %s "$1" >"$0" && chmod +x "$0""#;
        let mut shell = Command::new("sh");
        shell.args(["-c", write]).arg(self.prepare(relative));
        assert!(
            shell
                .arg(format!("{start}\n{body}\n"))
                .status()
                .unwrap()
                .success()
        );
    }

    /// Writes a tool that answers the arguments which match a shell pattern, and refuses all
    /// others.
    pub fn tool_at(&self, relative: &str, answers: &[(&str, &str)]) {
        let mut cases = String::new();
        for (at, (pattern, text)) in answers.iter().enumerate() {
            let file = format!("{relative}.{at}");
            self.write(&file, text);
            cases += &format!("{pattern}) cat '{}';;\n", self.path(&file).display());
        }
        let refusal = "*) echo \"not a valid request: $*\" >&2; exit 2;;";
        self.script(relative, &format!("case \"$*\" in\n{cases}{refusal}\nesac"));
    }

    pub fn tool(&self, name: &str, answers: &[(&str, &str)]) {
        self.tool_at(&format!("bin/{name}"), answers);
    }

    pub fn host(&self, variables: Variables) -> Host {
        let (root, bin) = (self.path(""), self.path("bin"));
        let own = [
            ("ACCELRUN_ROOT", root.to_str().unwrap()),
            ("PATH", bin.to_str().unwrap()),
        ];
        Host::new(own.iter().chain(variables).copied().collect()).unwrap()
    }

    pub fn pool(&self, variables: Variables) -> Pool {
        discover(&self.host(variables), None).unwrap()
    }

    pub fn pool_of(&self, vendor: Vendor) -> Pool {
        discover(&self.host(&[]), Some(vendor)).unwrap()
    }

    pub fn error(&self, variables: Variables) -> Error {
        discover(&self.host(variables), None).unwrap_err()
    }
}

pub fn rig(spec: &str, variables: Variables) -> Host {
    let own = [("ACCELRUN_RIG", spec)];
    Host::new(own.iter().chain(variables).copied().collect::<Env>()).unwrap()
}

pub fn pool(host: &Host) -> Pool {
    discover(host, None).unwrap()
}

/// Returns the environment change that gives a child these devices, and asserts that the child
/// would discover exactly them.
pub fn placed(host: &Host, devices: &[usize]) -> EnvChange {
    let parent = pool(host);
    let change = place(host, &parent, devices).env;
    let child = pool(&Host::new(host.env().with(&change)).unwrap());
    let mut wanted: Vec<&str> = devices.iter().map(|at| ids(&parent)[*at]).collect();
    let mut got = ids(&child);
    if !parent.vendor.honours_order() {
        wanted.sort_unstable();
        got.sort_unstable();
    }
    assert_eq!(got, wanted, "under {change:?}");
    change
}

pub fn ids(pool: &Pool) -> Vec<&str> {
    pool.devices
        .iter()
        .map(|device| device.id.as_str())
        .collect()
}

pub fn selectors(pool: &Pool) -> String {
    let all: Vec<&str> = pool
        .devices
        .iter()
        .map(|device| &*device.selector)
        .collect();
    all.join(",")
}

pub fn memory(pool: &Pool) -> Vec<Option<u64>> {
    pool.devices
        .iter()
        .map(|device| device.memory_mib)
        .collect()
}

pub fn having(pool: &Pool, capability: &str) -> Vec<bool> {
    let has =
        |device: &accelrun_core::model::device::Device| device.capabilities.contains(capability);
    pool.devices.iter().map(has).collect()
}

pub fn islands(pool: &Pool, capability: &str) -> Vec<Option<u32>> {
    let devices = pool.devices.iter();
    devices
        .map(|device| device.islands.get(capability).copied())
        .collect()
}

#[track_caller]
pub fn assert_says(message: impl ToString, parts: &[&str]) {
    let message = message.to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in {message:?}");
    }
}
