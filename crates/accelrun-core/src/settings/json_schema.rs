//! Makes `schema/accelrun.schema.json`, with which editors complete and check `accelrun.toml`.
//!
//! The tables derive their schemas, and their doc comments become the descriptions. The values
//! that have a parser of their own are described here. All of this is compiled only for tests.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::Value;

use super::pipeline::{Cron, Minutes};
use super::source::File;
use crate::hosts::HostCommand;
use crate::model::device::Vendor;
use crate::model::gate::{Arch, CAPABILITIES, Capability};
use crate::model::need::{Count, DefaultDevices, MAX_DEVICES};
use crate::model::one_or_many::OneOrMany;
use crate::model::size::Mib;
use crate::model::timeout::Timeout;
use crate::model::variable::{VariableName, VariableValue};
use crate::pattern::Pattern;

const PATH: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../../schema/accelrun.schema.json"
);
const UPDATE: &str = "UPDATE_SCHEMA=1 cargo test -p accelrun-core --lib schema";

macro_rules! value_schemas {
    ($($value:ty => $schema:tt)+) => {$(
        impl JsonSchema for $value {
            fn schema_name() -> Cow<'static, str> {
                stringify!($value).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )+};
}

value_schemas! {
    Arch => {"type": "string"}
    Capability => {"type": "string", "enum": CAPABILITIES}
    Count => {"anyOf": [{"type": "integer", "minimum": 0, "maximum": MAX_DEVICES}, {"enum": ["all"]}]}
    Cron => {"type": "string"}
    DefaultDevices => {"anyOf": [{"type": "integer", "minimum": 1, "maximum": MAX_DEVICES}, {"enum": ["all"]}]}
    HostCommand => {"type": "string", "pattern": r"\{host\}"}
    Mib => {"type": "string"}
    Minutes => {"type": "string"}
    Pattern => {"type": "string"}
    Timeout => {"type": ["string", "number"], "minimum": 0}
    VariableName => {"type": "string", "pattern": "^[A-Za-z_][A-Za-z0-9_]*$"}
    VariableValue => {"type": ["string", "integer"]}
    Vendor => {"type": "string", "enum": Vendor::ALL}
}

impl<T: JsonSchema> JsonSchema for OneOrMany<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("OneOrMany_{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let item = generator.subschema_for::<T>();
        json_schema!({"anyOf": [item, {"type": "array", "items": item}]})
    }
}

/// TOML has no null, so an optional key has only the schema of its value.
fn remove_null(schema: &mut Schema) {
    if let Some(Value::Array(types)) = schema.get_mut("type") {
        types.retain(|name| name != "null");
        if let [only] = &types[..] {
            let only = only.clone();
            schema.insert("type".into(), only);
        }
    }
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if let Some(Value::Array(choices)) = schema.get_mut("anyOf") {
        choices.retain(|choice| choice["type"] != "null");
        if let [Value::Object(only)] = &choices[..] {
            let only = only.clone();
            schema.remove("anyOf");
            for (key, value) in only {
                schema.ensure_object().entry(key).or_insert(value);
            }
        }
    }
}

/// Removes what describes the Rust code and not the file: the formats of integers, the empty
/// defaults of fields, and the line breaks of doc comments.
fn remove_rust_details(schema: &mut Schema) {
    schema.remove("format");
    schema.remove("default");
    if let Some(Value::String(text)) = schema.get_mut("description") {
        *text = text.replace('\n', " ");
    }
}

fn generate() -> Value {
    let settings = SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .with_transform(RecursiveTransform(remove_null))
        .with_transform(RecursiveTransform(remove_rust_details));
    let mut schema = settings.into_generator().into_root_schema_for::<File>();
    schema.insert("title".into(), "accelrun.toml".into());
    schema.to_value()
}

#[test]
fn the_committed_schema_is_what_the_code_gives() {
    let text = serde_json::to_string_pretty(&generate()).unwrap() + "\n";
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        std::fs::write(PATH, &text).unwrap();
    }
    let committed = std::fs::read_to_string(PATH).unwrap();
    assert!(committed == text, "the schema is out of date; run {UPDATE}");
}
