//! The names and values of environment variables, as the settings give them.

use serde::Deserialize;

/// The name of an environment variable, safe in a shell line.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct VariableName(pub(crate) String);

impl TryFrom<String> for VariableName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !plain || !name.starts_with(|c: char| !c.is_ascii_digit()) {
            return Err(format!(
                "{name:?} is not the name of an environment variable"
            ));
        }
        Ok(Self(name))
    }
}

/// A variable's value. People write `1` as often as `"1"`.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub(crate) struct VariableValue(pub(crate) String);

impl TryFrom<serde_json::Value> for VariableValue {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        match value {
            serde_json::Value::String(text) if !text.contains('\0') => Ok(Self(text)),
            serde_json::Value::Number(number) if number.is_i64() => Ok(Self(number.to_string())),
            other => Err(format!(
                "{other} is no value for a variable; write it in quotes, as the library spells it"
            )),
        }
    }
}
