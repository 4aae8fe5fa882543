//! Where a test's need comes from: its own markers, a rule, or the marker of another project.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::allocation::shape::Shape;
use crate::model::device::Pool;
use crate::model::need::Need;
use crate::settings::{Rule, Settings};

const OWN_MARKER: &str = "accel";
/// DeepSpeed's class attribute, which the plugin passes on as if it were a marker.
const CLASS_WORLD_SIZE: &str = "cls.world_size";
const FOREIGN_MARKERS: [&str; 10] = [
    "distributed",
    "world_size",
    CLASS_WORLD_SIZE,
    "isolate",
    "profiled_vram_gib",
    "gpu_0",
    "gpu_1",
    "gpu_2",
    "gpu_4",
    "gpu_8",
];

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Marker {
    pub name: String,
    pub args: Vec<Value>,
    pub kwargs: Map<String, Value>,
}

/// The names of the markers that can give a test a need.
pub fn marker_names(settings: &Settings) -> Vec<String> {
    let ruled = settings.rules.iter().filter_map(|rule| rule.marker.clone());
    FOREIGN_MARKERS
        .into_iter()
        .map(String::from)
        .chain(ruled)
        .collect()
}

/// The need that a test's `accel` markers give. `markers` has the closest to the test first.
pub fn declared(markers: &[Marker], settings: &Settings) -> Result<Need, String> {
    markers
        .iter()
        .try_fold(Need::default(), |inner, marker| match marker.args.first() {
            Some(value) => Err(format!("{value} has no keyword; write it like devices=2")),
            None => Ok(inner.within(settings.need(&marker.kwargs)?)),
        })
}

/// The keywords of the `accel` marker to add to a test, beside any that it has.
pub fn inferred(
    test: &str,
    markers: &[Marker],
    settings: &Settings,
    pool: &Pool,
) -> Option<Map<String, Value>> {
    let has = |name: &str| markers.iter().any(|marker| marker.name == name);
    let rules = settings.rules.iter().filter(|rule| {
        rule.marker.as_deref().is_none_or(has)
            && rule.pattern.as_ref().is_none_or(|p| p.is_match(test))
    });
    let (additive, needs): (Vec<&Rule>, Vec<&Rule>) = rules.partition(|rule| rule.is_additive());
    let mut keywords = match needs.first() {
        _ if has(OWN_MARKER) => None,
        Some(rule) => Some(rule.keywords.clone()),
        None => from_foreign_markers(markers, pool),
    };
    let is_own =
        |key| (markers.iter()).any(|it| it.name == OWN_MARKER && it.kwargs.contains_key(key));
    for (key, value) in additive.iter().flat_map(|rule| &rule.keywords) {
        if !is_own(key) {
            keywords
                .get_or_insert_default()
                .entry(key)
                .or_insert(value.clone());
        }
    }
    keywords
}

fn from_foreign_markers(markers: &[Marker], pool: &Pool) -> Option<Map<String, Value>> {
    let mut keywords = Map::new();
    let counted = markers
        .iter()
        .find_map(|marker| Some((marker, device_count(marker)?)));
    if let Some((_, devices)) = counted {
        keywords.insert("devices".into(), devices.into());
    }
    if let Some(gib) = markers.iter().find_map(profiled_gib)
        && counted.is_none_or(|(_, devices)| devices > 0)
    {
        keywords.insert("memory".into(), json!(format!("{gib}G")));
    }
    let need = Need::from_keywords(&keywords)
        .ok()
        .filter(Need::declares_size)?;
    // Any class may have a `world_size` attribute, so one that the pool cannot meet is ignored.
    let only_attribute = counted.is_some_and(|(marker, _)| marker.name == CLASS_WORLD_SIZE);
    keywords.insert("inferred".into(), true.into());
    (!only_attribute || Shape::of(&need, pool).is_ok()).then_some(keywords)
}

fn device_count(marker: &Marker) -> Option<u64> {
    match marker.name.as_str() {
        // vLLM.
        "distributed" => marker.kwargs.get("num_gpus")?.as_u64(),
        // DeepSpeed, where a list means each of these sizes in turn.
        "world_size" | CLASS_WORLD_SIZE => match marker.args.first()? {
            Value::Array(sizes) => sizes.iter().filter_map(Value::as_u64).max(),
            size => size.as_u64(),
        }
        .filter(|&size| size > 0),
        // pytest-isolate.
        "isolate" => marker.kwargs.get("resources")?.get("gpu")?.as_u64(),
        // NVIDIA Dynamo.
        name if FOREIGN_MARKERS.contains(&name) => name.strip_prefix("gpu_")?.parse().ok(),
        _ => None,
    }
}

fn profiled_gib(marker: &Marker) -> Option<f64> {
    let gib = marker
        .args
        .first()
        .filter(|_| marker.name == "profiled_vram_gib")?;
    gib.as_f64().filter(|&gib| gib > 0.0)
}
