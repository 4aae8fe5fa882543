//! `--accel-hosts` and the setting `host-command`.

use std::str::FromStr;

use serde::Deserialize;

pub const MAX_HOSTS: usize = 128;
const HOST: &str = "{host}";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum HostList {
    /// The nodes of the allocation that this process runs in.
    Slurm,
    /// The names of the hosts, of which the first is this host.
    Names(Vec<String>),
}

impl FromStr for HostList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim() == "slurm" {
            return Ok(Self::Slurm);
        }
        let names = Vec::from_iter(text.split(',').map(|name| name.trim().to_owned()));
        if names.len() > MAX_HOSTS {
            return Err(format!("a run has at most {MAX_HOSTS} hosts"));
        }
        for (index, name) in names.iter().enumerate() {
            // A launcher would take a leading dash for an option, and ssh passes its words to a shell.
            let is_plain = |it: char| it.is_ascii_alphanumeric() || "-._:@/".contains(it);
            if name.is_empty() || name.starts_with('-') || !name.chars().all(is_plain) {
                return Err(format!(
                    "{name:?} is not the name of a host; write names with commas between them, or slurm"
                ));
            }
            if names[..index].contains(name) {
                return Err(format!("{name} is named twice"));
            }
        }
        Ok(Self::Names(names))
    }
}

/// A host's name without the `user@` that ssh accepts.
pub fn without_user(name: &str) -> &str {
    name.rsplit('@').next().unwrap_or(name)
}

/// The words that go before a command in order to run it on another host.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct HostCommand(Vec<String>);

impl HostCommand {
    /// The command for Slurm: one task, which shares the whole node with the allocation's other
    /// steps.
    pub fn srun() -> Self {
        let line = "srun --nodelist={host} --nodes=1 --ntasks=1 --ntasks-per-node=1 --overlap \
            --cpu-bind=none --mpi=none --export=ALL --job-name=accelrun";
        Self(line.split(' ').map(String::from).collect())
    }

    pub fn words(&self, host: &str) -> Vec<String> {
        self.0.iter().map(|word| word.replace(HOST, host)).collect()
    }
}

impl Default for HostCommand {
    fn default() -> Self {
        Self(vec!["ssh".into(), HOST.into()])
    }
}

impl TryFrom<String> for HostCommand {
    type Error = String;

    fn try_from(line: String) -> Result<Self, String> {
        let words = shlex::split(&line).ok_or("host-command has an open quote")?;
        match words.iter().any(|word| word.contains(HOST)) {
            true => Ok(Self(words)),
            false => Err(format!(
                "host-command must say where the host's name goes, as in \"ssh {HOST}\""
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_a_launcher_could_misread_is_refused() {
        let names = |list: &[&str]| HostList::Names(list.iter().map(|&it| it.into()).collect());
        assert_eq!("a, ci@b.lan".parse(), Ok(names(&["a", "ci@b.lan"])));
        assert_eq!("slurm".parse(), Ok(HostList::Slurm));
        for list in ["", "a,", "a,-oProxyCommand=x", "a,b;c", "a b", "a,b,a"] {
            assert!(list.parse::<HostList>().is_err(), "{list}");
        }
    }

    #[test]
    fn the_name_goes_wherever_the_command_has_its_mark() {
        let command = HostCommand::try_from("kubectl exec -i 'pod/{host}' --".to_owned());
        assert_eq!(
            command.unwrap().words("b"),
            ["kubectl", "exec", "-i", "pod/b", "--"]
        );
        assert!(HostCommand::try_from("ssh b".to_owned()).is_err());
    }
}
