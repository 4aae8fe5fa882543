//! Parsers for the formats that vendor tools print: sizes, CSV, boxed tables, reports and JSON.
//!
//! Tools run under `LC_ALL=C`, so numbers are never localised.

use std::collections::BTreeMap;

use serde_json::Value;

/// Parses decimal digits, with no sign or blank.
pub fn digits(text: &str) -> Option<u32> {
    let plain = text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|_| plain)
}

/// Parses the digits at the start of `text`.
pub fn leading_digits(text: &str) -> Option<u32> {
    digits(text.split(|c: char| !c.is_ascii_digit()).next()?)
}

/// A decimal number, or a hexadecimal one after `0x`.
pub fn integer(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => text.parse().ok(),
    }
}

/// Parses a whole number with an optional unit, into MiB. The default unit is MiB. Tools write `MB`
/// and `GB` for the binary units.
pub fn mib(text: &str) -> Option<u64> {
    let text = text.trim();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let scale = match text[number.len()..].to_ascii_lowercase().as_str() {
        "" | "mib" | "mb" => 1,
        "gib" | "gb" => 1024,
        _ => return None,
    };
    Some(u64::from(digits(number.trim_end())?) * scale)
}

/// The trimmed text, or `None` if it is one of the tools' spellings of "unknown".
pub fn known(text: &str) -> Option<&str> {
    let text = text.trim();
    let unknown = matches!(text, "" | "-" | "N/A" | "NA") || text.starts_with('[');
    (!unknown).then_some(text)
}

/// Normalises a PCI address to sysfs's spelling. Tools give the domain eight digits, four or none.
pub fn pci_address(text: &str) -> Option<String> {
    let hex = |part: &str| u32::from_str_radix(part, 16).ok();
    let (slot, function) = text.trim().split_once('.')?;
    let (domain, bus, device) = match *slot.split(':').collect::<Vec<_>>() {
        [bus, device] => (0, hex(bus)?, hex(device)?),
        [domain, bus, device] => (hex(domain)?, hex(bus)?, hex(device)?),
        _ => return None,
    };
    let function = hex(function)?;
    Some(format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}"))
}

/// Expands a list such as `0-3,8`, keeping its order. A list too long to be hardware is refused.
pub fn ranges(text: &str) -> Option<Vec<u32>> {
    const MAX: usize = 1 << 16;
    let mut numbers = Vec::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last) = (digits(first.trim())?, digits(last.trim())?);
        if last.checked_sub(first)? as usize >= MAX - numbers.len() {
            return None;
        }
        numbers.extend(first..=last);
    }
    Some(numbers)
}

/// Named values. Names are in lower case, since tools change their case between releases.
#[derive(Debug, Default)]
pub struct Record(BTreeMap<String, String>);

impl Record {
    /// Adds a value, unless the name has one already.
    pub fn add(&mut self, name: &str, value: &str) {
        let entry = self.0.entry(name.trim().to_lowercase());
        entry.or_insert_with(|| value.trim().to_owned());
    }

    pub fn zip<N: AsRef<str>>(names: &[N], values: &[&str]) -> Self {
        let mut record = Self::default();
        for (name, value) in names.iter().zip(values) {
            record.add(name.as_ref(), value);
        }
        record
    }

    /// Flattens a JSON object. The members of a nested object are named `outer.inner`.
    pub fn from_json(object: &Value) -> Self {
        let mut record = Self::default();
        record.add_members("", object);
        record
    }

    fn add_members(&mut self, prefix: &str, object: &Value) {
        for (name, value) in object.as_object().into_iter().flatten() {
            let name = format!("{prefix}{name}");
            match value {
                Value::Null => {}
                Value::String(text) => self.add(&name, text),
                Value::Object(_) => self.add_members(&format!("{name}."), value),
                other => self.add(&name, &other.to_string()),
            }
        }
    }

    /// The value as printed, even where it stands for "unknown".
    pub fn raw(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        known(self.raw(name)?)
    }

    pub fn index(&self, name: &str) -> Option<u32> {
        digits(self.text(name)?)
    }

    pub fn integer(&self, name: &str) -> Option<u64> {
        integer(self.text(name)?)
    }

    pub fn mib(&self, name: &str) -> Option<u64> {
        mib(self.text(name)?)
    }

    pub fn address(&self, name: &str) -> Option<String> {
        pci_address(self.text(name)?)
    }
}

/// Parses the output of a query for `fields`, in which a comma and a blank separate the cells. A
/// header, if there is one, names the columns instead. Lines of any other width, such as warnings,
/// are skipped. The tools quote nothing, so a CSV library would not help.
pub fn csv(text: &str, fields: &[&str]) -> Vec<Record> {
    let mut names: Vec<&str> = fields.to_vec();
    let mut rows = Vec::new();
    for line in text.lines() {
        let cells: Vec<&str> = line.split(", ").map(str::trim).collect();
        let is_header = cells.len() > 1 && cells.iter().any(|cell| fields.contains(cell));
        if is_header {
            let without_unit = cells.iter().filter_map(|name| name.split(" [").next());
            names = without_unit.collect();
        } else if cells.len() == names.len() {
            rows.push(Record::zip(&names, &cells));
        }
    }
    rows
}

/// The cells of a line drawn as `| a | b |`.
pub fn boxed(line: &str) -> Option<Vec<&str>> {
    let inner = line.trim().strip_prefix('|')?.strip_suffix('|')?;
    Some(inner.split('|').map(str::trim).collect())
}

/// Parses a report of `name : value` lines. A new record starts at each line that `opens` accepts.
pub fn blocks(text: &str, opens: impl Fn(&str) -> bool) -> Vec<Record> {
    let mut records: Vec<Record> = Vec::new();
    for line in text.lines().map(str::trim) {
        if opens(line) {
            records.push(Record::default());
        }
        if let (Some(record), Some((name, value))) = (records.last_mut(), line.split_once(':')) {
            record.add(name, value);
        }
    }
    records
}

/// Passes the JSON document in `text` to `read`. The document is an object or an array of objects,
/// and starts a line. Warnings may come before or after it, and may start with a bracket
/// themselves, as in `[WARNING]`.
pub fn json<T>(text: &str, read: impl Fn(&Value) -> Option<T>) -> Option<T> {
    let opens_document = |rest: &&str| match rest.strip_prefix('[') {
        Some(items) => items.trim_start().starts_with(['{', ']']),
        None => rest.starts_with('{'),
    };
    let line_starts = std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1));
    let start = line_starts.map(|at| &text[at..]).find(opens_document)?;
    let mut documents = serde_json::Deserializer::from_str(start).into_iter();
    read(&documents.next()?.ok()?)
}

pub fn non_empty<T>(items: Vec<T>) -> Option<Vec<T>> {
    (!items.is_empty()).then_some(items)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_a_whole_number_with_an_optional_unit() {
        for text in ["81559", "81559 MiB", "81559MiB", "81559 MB"] {
            assert_eq!(mib(text), Some(81559), "{text}");
        }
        assert_eq!(mib("32 GB"), Some(32768));
        for text in [
            "N/A", "[N/A]", "", "-1", "12 W", "1.2.3", "81,559", "81.559",
        ] {
            assert_eq!(mib(text), None, "{text}");
        }
    }

    #[test]
    fn json_is_found_between_warnings() {
        let found = |text: &str| json(text, |document| Some(document.to_string()));
        for document in ["{}", "[]", "[{}]"] {
            let text = format!("[WARNING] before\n[0] too\n{document}\nWARNING: after\n");
            assert_eq!(found(&text).as_deref(), Some(document));
        }
        assert_eq!(found("[\n  {}\n]").as_deref(), Some("[{}]"));
        assert_eq!(found("[\n  {},\n"), None);
    }

    #[test]
    fn pci_addresses_get_one_spelling() {
        for text in ["00000000:0B:00.0", "0000:0b:00.0", "0b:00.0"] {
            assert_eq!(pci_address(text).as_deref(), Some("0000:0b:00.0"));
        }
        assert_eq!(pci_address("N/A"), None);
    }

    #[test]
    fn a_range_cannot_run_backwards_or_exhaust_memory() {
        assert_eq!(ranges("3-5,8"), Some(vec![3, 4, 5, 8]));
        for text in ["5-3", "0-4000000000", "0-65535,0", "", "1,"] {
            assert_eq!(ranges(text), None, "{text}");
        }
    }
}
