//! Gathers the facts about this host, and checks that it can reach the other hosts' ports.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::Duration;

use accelrun_core::hosts::{Checkout, Facts, Python, without_user};
use accelrun_core::text::printable;
use accelrun_lease::{Client, Ticket, request};
use accelrun_sys::command::{self, Failure};
use accelrun_sys::{Error, git};
use xxhash_rust::xxh3::xxh3_64;

const PYTHON_TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const DESCRIBE_PYTHON: &str = "\
import os, sys
print(sys.version.split()[0])
for folder in filter(os.path.isdir, sys.path):
    print(*(name[:-10] for name in os.listdir(folder) if name.endswith('.dist-info')))";

/// `name` is what the user calls this host. The checkout is the one around the current folder.
pub fn gather(client: &Client, name: &str, python: &str) -> Result<Facts, Error> {
    let hostname = nix::unistd::gethostname().unwrap_or_default();
    let hostname = hostname.to_string_lossy();
    let own_address = resolve(&hostname);
    // The name of a pod, or an alias of ssh's, means nothing to a resolver.
    let address = match (resolve(without_user(name)), own_address) {
        (None, Some(address)) => address.to_string(),
        _ => without_user(name).to_owned(),
    };
    let has_interface = client.host.env().non_empty("GLOO_SOCKET_IFNAME").is_some();
    Ok(Facts {
        address,
        names_itself_loopback: own_address.is_some_and(|it| it.is_loopback()) && !has_interface,
        ledger: ledger_name(client)?,
        pool: client.pool.clone(),
        python: describe_python(python),
        checkout: checkout(),
    })
}

/// Identifies this host's ledger, so that two names for one host can be recognised.
pub fn ledger_name(client: &Client) -> Result<String, Error> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id");
    let boot = boot.map_err(Error::io("read this host's boot id"))?;
    let folder = fs::metadata(client.ledger.path()).map_err(Error::io("find the lock folder"))?;
    Ok(format!("{} {} {}", boot.trim(), folder.dev(), folder.ino()))
}

fn resolve(name: &str) -> Option<IpAddr> {
    Some((name, 0).to_socket_addrs().ok()?.next()?.ip())
}

fn describe_python(program: &str) -> Result<Python, String> {
    let mut python = Command::new(program);
    python.args(["-c", DESCRIBE_PYTHON]);
    let why = match command::run(python, PYTHON_TIMEOUT) {
        Ok(output) if output.succeeded() => {
            let mut words = output.stdout.split_whitespace().map(String::from);
            return Ok(Python {
                version: words.next().unwrap_or_default(),
                packages: words.collect(),
            });
        }
        Ok(output) => output.words(),
        Err(Failure::Io(error)) => error.to_string(),
        Err(Failure::Deadline | Failure::TooMuchOutput) => "it gave no answer".into(),
    };
    Err(printable(&format!("{program}: {why}")))
}

fn checkout() -> Option<Checkout> {
    let folder = std::env::current_dir().ok()?;
    Some(Checkout {
        commit: git::commit(&folder)?,
        changes: xxh3_64(&git::changes(&folder)?),
    })
}

/// A leased port for the other hosts to try. The kernel answers them, and nothing is ever read.
pub struct ProbePort {
    pub port: u16,
    _listener: TcpListener,
    _lease: Ticket,
}

impl ProbePort {
    /// Listens on every address, as a test's own servers do.
    pub fn open(client: &Client, job: &str) -> Result<Self, Error> {
        let lease = request::ports_only(client, job)?;
        let port = lease.ports()[0];
        let listener = TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))
            .or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)));
        Ok(Self {
            port,
            _listener: listener.map_err(Error::io("listen for the other hosts"))?,
            _lease: lease,
        })
    }
}

/// Connects to each address and port, and returns the error of each that cannot be reached.
pub fn probe(targets: &[(String, u16)]) -> Vec<Option<String>> {
    let connect = |(address, port): &(String, u16)| {
        let mut result = Err(std::io::ErrorKind::NotFound.into());
        for address in (address.as_str(), *port).to_socket_addrs()? {
            result = result.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_TIMEOUT));
        }
        result
    };
    std::thread::scope(|scope| {
        let tries = Vec::from_iter(targets.iter().map(|it| scope.spawn(move || connect(it))));
        let errors = tries.into_iter().map(|it| it.join().ok()?.err());
        errors.map(|error| Some(error?.to_string())).collect()
    })
}
