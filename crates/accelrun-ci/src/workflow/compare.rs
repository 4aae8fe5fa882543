//! Compares a workflow's text with what it should mean. Layout, quotes and comments do not count.

use serde_json::Value;

/// How much of a value is quoted.
const SHOWN_CHARS: usize = 200;

/// Describes the first difference between the YAML in `text` and `wanted`, if there is one.
pub fn difference(text: &str, wanted: &Value) -> Option<String> {
    // Read `on` and `no` as text, as GitHub does.
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    match serde_saphyr::from_str_with_options(text, options) {
        Ok(found) => compare_values("", "", Some(&found), Some(wanted)),
        Err(error) => Some(format!("it is not YAML ({error})")),
    }
}

/// Compares two values of `key`, whose parent is at the dotted path `path`.
fn compare_values(
    path: &str,
    key: &str,
    found: Option<&Value>,
    wanted: Option<&Value>,
) -> Option<String> {
    let inner = format!("{path}{}{key}", if path.is_empty() { "" } else { "." });
    match (found, wanted) {
        _ if found == wanted => None,
        (Some(Value::Object(found)), Some(Value::Object(wanted))) => {
            let mut keys = wanted.keys().chain(found.keys());
            keys.find_map(|key| compare_values(&inner, key, found.get(key), wanted.get(key)))
        }
        (Some(Value::Array(found)), Some(Value::Array(wanted))) => {
            let mut items = 0..found.len().max(wanted.len());
            items.find_map(|at| {
                compare_values(&inner, &(at + 1).to_string(), found.get(at), wanted.get(at))
            })
        }
        _ if key.is_empty() => Some("it holds no workflow".into()),
        _ => {
            let [found, wanted] = shown(key, [found, wanted]);
            let path = if path.is_empty() { "it" } else { path };
            Some(format!(
                "{path} has {found}, and the settings give {wanted}"
            ))
        }
    }
}

/// Formats two differing values. Two scripts are shown from their first differing line.
fn shown(key: &str, values: [Option<&Value>; 2]) -> [String; 2] {
    let texts = values.map(|value| match value {
        Some(Value::String(text)) if values.iter().flatten().all(|it| it.is_string()) => {
            Some(text.clone())
        }
        other => other.map(Value::to_string),
    });
    let [a, b] = texts
        .each_ref()
        .map(|text| text.as_deref().unwrap_or_default().split_inclusive('\n'));
    let alike: usize = a
        .zip(b)
        .take_while(|(a, b)| a == b)
        .map(|(line, _)| line.len())
        .sum();
    texts.map(|text| match text {
        Some(text) => {
            let rest: String = text[alike..].chars().take(SHOWN_CHARS).collect();
            format!("{:?}", format!("{key}: {rest}"))
        }
        None => "nothing there".into(),
    })
}
