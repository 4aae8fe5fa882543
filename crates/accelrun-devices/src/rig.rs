//! Simulated pools: `ACCELRUN_RIG` as `VENDOR:COUNT[:MEMORY]`, or as a file of devices.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use accelrun_core::model::device::{Device, Vendor};
use accelrun_core::model::size::{MAX_MIB, Mib};
use accelrun_core::text::{decode, printable};
use serde::Deserialize;
use serde_json::Value;

use crate::backend::{Inventory, device};
use crate::error::{Error, quote};
use crate::parse;
use crate::vendors::backend;

const MAX_DEVICES: usize = 4096;
const MAX_FILE_MIB: u64 = 8;
const MAX_ID_BYTES: usize = 256;
const SCHEMA: u64 = 1;

#[derive(Debug)]
pub(crate) struct Rig {
    pub vendor: Vendor,
    devices: Vec<Device>,
}

impl Rig {
    pub fn load(value: &str) -> Result<Self, Error> {
        let path = Path::new(value);
        let is_short = value.contains(':') && !value.contains('/') && !path.is_file();
        let loaded = if is_short {
            Self::from_short(value)
        } else {
            read(path).and_then(|text| Self::from_json(&text))
        };
        loaded.map_err(|why| {
            Error::usage(
                format!("ACCELRUN_RIG={}: {why}", quote(value)),
                "write VENDOR:COUNT[:MEMORY], such as nvidia:4:16G, or name a file written by \
                 `accelrun devices --json`",
            )
        })
    }

    pub fn inventory(&self, asked: Option<Vendor>) -> Result<Inventory, Error> {
        let vendor = self.vendor;
        if let Some(asked) = asked.filter(|asked| *asked != vendor) {
            return Err(Error::usage(
                format!("vendor {asked} was asked for, but ACCELRUN_RIG simulates {vendor}"),
                "change one of them",
            ));
        }
        let mut inventory = Inventory::of(self.devices.clone());
        for device in &mut inventory.devices {
            device.exclusive |= backend(vendor).exclusive();
        }
        if inventory.devices.is_empty() {
            let problem = format!("ACCELRUN_RIG simulates no {vendor} device");
            inventory.problems.push(problem);
        }
        Ok(inventory)
    }

    fn from_short(value: &str) -> Result<Self, String> {
        let mut parts = value.splitn(3, ':').map(str::trim);
        let vendor = parts.next().unwrap_or_default().parse::<Vendor>();
        let vendor = vendor.map_err(|unknown| unknown.to_string())?;
        let count = parts.next().unwrap_or_default();
        let count = parse::digits(count)
            .filter(|count| *count as usize <= MAX_DEVICES)
            .ok_or_else(|| format!("{} is not a count from 0 to {MAX_DEVICES}", quote(count)))?;
        let memory = parts.next().map(str::parse::<Mib>).transpose();
        let memory_mib = memory.map_err(|bad| bad.to_string())?.map(|mib| mib.0);
        let name = "simulated".to_owned();
        let devices = (0..count).map(|n| Device {
            memory_mib,
            ..device(format!("sim-{vendor}-{n}"), n, &name)
        });
        Ok(Self {
            vendor,
            devices: devices.collect(),
        })
    }

    fn from_json(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Written {
            vendor: Vendor,
            devices: Vec<Value>,
        }

        let json: Value = serde_json::from_str(text).map_err(|e| format!("it is not JSON: {e}"))?;
        // Check the schema first, since a newer file may differ in any other way.
        if let Some(schema) = json.get("schema").filter(|schema| **schema != SCHEMA) {
            let schema = quote(&schema.to_string());
            return Err(format!(
                "its schema is {schema}, and this version reads only schema {SCHEMA}"
            ));
        }
        let Written { vendor, devices } = serde_json::from_value(json).map_err(brief)?;
        if devices.len() > MAX_DEVICES {
            let count = devices.len();
            return Err(format!("it has {count} devices, more than {MAX_DEVICES}"));
        }
        let mut rig = Self {
            vendor,
            devices: Vec::new(),
        };
        let (mut ids, mut selectors) = (BTreeSet::new(), BTreeSet::new());
        for (position, entry) in devices.into_iter().enumerate() {
            let at = |why| format!("device {position}: {why}");
            let device = read_device(vendor, position, entry).map_err(at)?;
            if !ids.insert(device.id.clone()) {
                return Err(at(format!("the id {} is a duplicate", quote(&device.id))));
            }
            if !selectors.insert(device.selector.to_ascii_lowercase()) {
                let selector = quote(&device.selector);
                return Err(at(format!("the selector {selector} is a duplicate")));
            }
            rig.devices.push(device);
        }
        Ok(rig)
    }
}

fn read(path: &Path) -> Result<String, String> {
    let cannot = |error| format!("the file cannot be read: {error}");
    // Every nested process reads the rig again, which a pipe would not survive.
    if !path.metadata().map_err(cannot)?.is_file() {
        return Err("it is not a regular file".to_owned());
    }
    let limit = MAX_FILE_MIB << 20;
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(cannot)?;
    if bytes.len() as u64 > limit {
        return Err(format!("the file is larger than {MAX_FILE_MIB} MiB"));
    }
    decode(&bytes).ok_or_else(|| "the file is neither UTF-8 nor UTF-16 text".to_owned())
}

fn read_device(vendor: Vendor, position: usize, mut entry: Value) -> Result<Device, String> {
    // Files are also written by hand, where a selector is easily a number or left out.
    if let Some(fields) = entry.as_object_mut() {
        let selector = fields.entry("selector").or_insert(position.into());
        if selector.is_number() {
            *selector = selector.to_string().into();
        }
    }
    let mut device: Device = serde_json::from_value(entry).map_err(brief)?;
    let id = &device.id;
    if id.is_empty() || id.len() > MAX_ID_BYTES || id.contains(',') || printable(id) != *id {
        return Err(format!(
            "the id {} must have 1 to {MAX_ID_BYTES} bytes, and no comma or control character",
            quote(id)
        ));
    }
    if !backend(vendor).accepts_selector(&device.selector) {
        let selector = quote(&device.selector);
        return Err(format!("{selector} is not a selector that {vendor} takes"));
    }
    if let Some(mib) = device.memory_mib.filter(|mib| !(1..=MAX_MIB).contains(mib)) {
        return Err(format!(
            "memory_mib is {mib}, and must be null or from 1 to {MAX_MIB}"
        ));
    }
    device.name = printable(&device.name);
    device.arch = device.arch.as_deref().map(printable);
    device.capabilities = device.capabilities.iter().map(|c| printable(c)).collect();
    device.solitary |= device.selector.starts_with("MIG-");
    Ok(device)
}

/// Truncates a serde error, which quotes the offending value whole, however long it is.
fn brief(error: serde_json::Error) -> String {
    error.to_string().chars().take(400).collect()
}
