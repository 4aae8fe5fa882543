//! The pytest processes of a trial: one for each rank of the test, and of its neighbour.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use accelrun_core::allocation::shape::Shape;
use accelrun_core::model::env::{EnvChange, Placement};
use accelrun_core::model::gang::{Gang, Launcher};
use accelrun_core::pytest_command::OPTIONS_VARIABLE;
use accelrun_core::replay::{Recording, Trial};
use accelrun_core::report::Conditions;
use accelrun_hosts::Routes;
use accelrun_hosts::process::{DESTINATION_VARIABLE, Destination, PROXY_COMMAND};
use accelrun_lease::environment::{FrameworkOptions, Holder};
use accelrun_lease::{Client, LEASE_VARIABLE, Ticket};
use accelrun_sys::Error;
use serde::Serialize;

use crate::group::{self, Group, Member};
use crate::job::{self, Gate, Job};
use crate::suite::Suite;

/// A neighbour begins this much earlier than recorded, so that a near tie goes its way again.
const HEAD_START_SECONDS: f64 = 0.05;

pub struct Processes<'a> {
    pub recording: &'a Recording,
    pub suite: &'a Suite,
    pub client: &'a Client,
    pub shape: &'a Shape,
    pub routes: &'a Routes,
    pub torch_cap: bool,
    /// The trial's temporary folder.
    pub folder: &'a Path,
}

/// The file in a trial's `folder` to which the test's ranks write their progress.
pub fn progress_file(folder: &Path) -> PathBuf {
    folder.join("test.progress")
}

impl Processes<'_> {
    /// What the keeper of `ticket` is to run. A neighbour has the same devices, and its own `ports`.
    pub fn command(
        &self,
        trial: &Trial,
        ticket: &Ticket,
        ports: Option<&Ticket>,
    ) -> Result<(Vec<OsString>, Placement), Error> {
        let (client, recording, gate_file) =
            (self.client, self.recording, self.folder.join("gate"));
        let neighbour = trial.neighbour.map(|index| &recording.neighbours[index]);
        let gate = |sign: f64| {
            neighbour.map(|(it, worker)| Gate {
                file: gate_file.clone(),
                parties: trial.conditions.ranks() + worker.conditions.ranks(),
                delay: (sign * (it.lead + HEAD_START_SECONDS)).max(0.0),
            })
        };
        let job = Job {
            tests: [&trial.earlier[..], std::slice::from_ref(&recording.id)].concat(),
            variant: trial.conditions.variant.clone(),
            imports_from_folder: recording.invocation.imports_from_folder,
            fork: trial.conditions.forked,
            progress: (self.routes.host_count() == 1).then(|| progress_file(self.folder)),
            gate: gate(1.0),
        };
        let Holder {
            devices,
            mut placement,
            ..
        } = Holder::new(
            client,
            ticket,
            self.shape,
            None,
            FrameworkOptions::default(),
        );
        let devices = client.pool.arrange(devices, trial.devices.first().copied());
        let mut members = self.ranks(("test", &job), &trial.conditions, &devices, ticket)?;
        let counted = recording.rank.min(members.len() - 1);
        members.swap(0, counted);
        if let Some(((neighbour, worker), ports)) = neighbour.zip(ports) {
            let job = Job {
                tests: vec![neighbour.id.clone()],
                variant: worker.conditions.variant.clone(),
                fork: false,
                progress: None,
                gate: gate(-1.0),
                ..job
            };
            let devices = &devices[..worker.devices.len().min(devices.len())];
            for mut member in self.ranks(("neighbour", &job), &worker.conditions, devices, ports)? {
                member.env.set.remove(LEASE_VARIABLE);
                members.push(member);
            }
        }
        if let [only] = &members[..] {
            placement.env = only.env.clone();
            return Ok((only.command.clone(), placement));
        }
        let path = self.folder.join("group");
        write_json(
            &path,
            &Group {
                members,
                gate: gate_file,
            },
        )?;
        let own = own_program()?;
        Ok((
            vec![own.into(), group::COMMAND.into(), path.into()],
            placement,
        ))
    }

    fn ranks(
        &self,
        (name, job): (&str, &Job),
        conditions: &Conditions,
        devices: &[usize],
        ticket: &Ticket,
    ) -> Result<Vec<Member>, Error> {
        let path = self.folder.join(name).with_extension("job");
        write_json(&path, job)?;
        let mut env = self.environment(conditions, devices, ticket)?;
        env.set(job::VARIABLE, path.to_string_lossy());
        let prefix = conditions
            .gang
            .map(Gang::command_prefix)
            .unwrap_or_default();
        let command = Vec::from_iter(
            prefix
                .into_iter()
                .map(OsString::from)
                .chain(self.suite.command()),
        );
        let jax_gpus = Gang::jax_gpus(
            self.client.host.env(),
            self.client.pool.vendor,
            devices.len(),
        );
        let gang = conditions.gang.filter(|it| it.launcher == Launcher::Torch);
        let names = (gang.map(|it| self.routes.layout.rank_names(it))).unwrap_or_default();
        let own = own_program()?;
        let member = |rank| {
            let mut env = env.clone();
            env.extend(
                gang.map(|it| it.rank_variables(rank, jax_gpus))
                    .unwrap_or_default(),
            );
            let mut command = command.clone();
            if let host @ 1.. = names.host_of(rank) {
                let destination = Destination {
                    file_variable: Some(job::VARIABLE.into()),
                    ..self.routes.to_host(host)
                };
                env.set(DESTINATION_VARIABLE, destination.to_text());
                command.splice(0..0, [own.clone().into(), PROXY_COMMAND.into()]);
            }
            Member {
                name: format!("rank {}", names.of(rank)),
                command,
                log: path.with_extension(format!("{rank}.log")),
                env,
            }
        };
        Ok((0..gang.map_or(1, |it| it.ranks)).map(member).collect())
    }

    fn environment(
        &self,
        conditions: &Conditions,
        devices: &[usize],
        ticket: &Ticket,
    ) -> Result<EnvChange, Error> {
        let (client, settings) = (self.client, &self.suite.settings);
        let variant = conditions
            .variant
            .as_deref()
            .map(|name| settings.variant(name));
        let variant = variant.transpose().map_err(Error::usage)?;
        let options = FrameworkOptions {
            torch_cap: self.torch_cap,
            host_devices: settings.host_devices,
            ..FrameworkOptions::default()
        };
        let shape = self.shape.per_rank();
        let holder = Holder::seeing(
            devices.to_vec(),
            client,
            ticket,
            &shape,
            variant.as_ref(),
            options,
        );
        let mut env = holder.placement.env;
        env.set("PWD", self.suite.folder.to_string_lossy());
        // The recorded arguments already include the options that the recorded run took from this
        // variable.
        env.unset(OPTIONS_VARIABLE);
        for name in Conditions::variable_names() {
            if let Some(value) = conditions.variables.get(name) {
                env.set(name, value.to_string());
            }
        }
        if let Some(gang) = conditions.gang {
            let address = self.routes.layout.address(0);
            env.extend(gang.variables(client.host.env(), address, ticket.ports(), ticket.id()));
        }
        if self.routes.host_count() > 1 {
            env.extend(self.routes.to_env());
        }
        Ok(env)
    }
}

fn own_program() -> Result<PathBuf, Error> {
    std::env::current_exe().map_err(Error::io("find this program"))
}

fn write_json(path: &Path, value: &impl Serialize) -> Result<(), Error> {
    let json = serde_json::to_vec(value).map_err(std::io::Error::from);
    (json.and_then(|json| std::fs::write(path, json))).map_err(Error::io("describe the replay"))
}
