//! The logins that `docker login` has stored. No error here quotes what was read.
//!
//! The `docker_credential` crate waits for a helper without a deadline, and gives no way to end
//! one. A helper that waits for a locked keyring would hang the job.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use accelrun_core::model::env::Env;
use accelrun_core::settings::image::DOCKER_HUB;
use accelrun_sys::Error;
use accelrun_sys::files::read_text;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use crate::{child, files};

const MAX_BYTES: u64 = 4 << 20;
const HUB_KEY: &str = "https://index.docker.io/v1/";

pub enum Login {
    /// `USER:PASSWORD` in Base64.
    Basic(String),
    /// A token that is exchanged for a short-lived one.
    Identity(String),
}

impl Login {
    fn of(user: &str, secret: &str) -> Self {
        match user {
            "<token>" => Self::Identity(secret.to_owned()),
            _ => Self::Basic(BASE64_STANDARD.encode(format!("{user}:{secret}"))),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    auths: BTreeMap<String, Stored>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    auth: String,
    identitytoken: String,
    #[serde(alias = "Username")]
    username: String,
    #[serde(alias = "Secret")]
    password: String,
}

pub fn find(env: &Env, registry: &str, timeout: Duration) -> Result<Option<Login>, Error> {
    let home = || Some(Path::new(env.non_empty("HOME")?).join(".docker"));
    let folder = env
        .non_empty("DOCKER_CONFIG")
        .map(PathBuf::from)
        .or_else(home);
    let Some(path) = folder.map(|f| f.join("config.json")).filter(|p| p.exists()) else {
        return Ok(None);
    };
    let text = read_text(&path, MAX_BYTES).map_err(|error| files::unreadable(&path, error))?;
    let config: Config = serde_json::from_str(&text).map_err(|error| {
        Error::failure(format!(
            "{path:?}, line {}: this is not Docker's settings file",
            error.line()
        ))
    })?;
    let key = if registry == DOCKER_HUB {
        HUB_KEY
    } else {
        registry
    };
    let is_ours = |name: &str| [registry, host_of(key)].contains(&host_of(name));
    let helper = config.cred_helpers.iter().find(|(name, _)| is_ours(name));
    let helper = helper.map_or(&config.creds_store, |(_, helper)| helper);
    if !helper.is_empty()
        && let Some(login) = ask_helper(helper, key, timeout)?
    {
        return Ok(Some(login));
    }
    let mut stored = config.auths.into_iter().filter(|(name, _)| is_ours(name));
    Ok(stored.find_map(|(_, stored)| stored.login()))
}

impl Stored {
    fn login(self) -> Option<Login> {
        if !self.identitytoken.is_empty() {
            Some(Login::Identity(self.identitytoken))
        } else if !self.auth.is_empty() {
            Some(Login::Basic(self.auth.trim().to_owned()))
        } else {
            (!self.password.is_empty()).then(|| Login::of(&self.username, &self.password))
        }
    }
}

fn host_of(key: &str) -> &str {
    let location = key.split_once("://").map_or(key, |(_, location)| location);
    location.split('/').next().unwrap_or_default()
}

fn ask_helper(helper: &str, key: &str, timeout: Duration) -> Result<Option<Login>, Error> {
    let program = format!("docker-credential-{helper}");
    // The helper reads the registry from stdin, which `child::run` does not provide, so `sh` pipes
    // it in.
    let mut command = Command::new("sh");
    command.args(["-c", r#"printf %s "$1" | "$0" get"#, &program, key]);
    let output =
        child::run(command, timeout).map_err(|why| Error::failure(format!("{program:?} {why}")))?;
    match serde_json::from_str::<Stored>(&output.stdout) {
        Ok(stored) if output.succeeded() => Ok(stored.login()),
        _ if output.words().contains("credentials not found") => Ok(None),
        _ => Err(Error::failure(format!(
            "{program:?} {} and gave no login",
            output.describe_exit()
        ))
        .with_inline_hint("run `docker login`, or take it out of Docker's config.json")),
    }
}
