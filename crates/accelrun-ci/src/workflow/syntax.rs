//! The part of GitHub's workflow syntax that accelrun writes. What is empty is left out.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::Serialize;
use serde_saphyr::FlowSeq;

/// A value in a place where GitHub evaluates `${{ }}`.
#[derive(Debug, Clone, Serialize)]
#[serde(untagged)]
pub enum Value {
    /// Text that may hold expressions. Text from the settings comes in by [`From`], which escapes
    /// them.
    Template(String),
    Number(u32),
}

impl<T: AsRef<str>> From<T> for Value {
    /// `${{` is written as an expression that gives those three characters.
    fn from(text: T) -> Self {
        Self::Template(text.as_ref().replace("${{", "${{ '${{' }}"))
    }
}

pub fn expression(code: impl AsRef<str>) -> Value {
    Value::Template(format!("${{{{ {} }}}}", code.as_ref()))
}

pub type Values = BTreeMap<String, Value>;
/// A list of job ids, written on one line. That suits only plain names: in such a list, readers of
/// YAML 1.1 stop at a `?` that the serializer leaves unquoted.
pub type JobIds = FlowSeq<Vec<String>>;

pub fn needs(ids: impl IntoIterator<Item = impl Into<String>>) -> Option<JobIds> {
    Some(FlowSeq(ids.into_iter().map(Into::into).collect()))
}

#[derive(Serialize)]
pub struct Workflow {
    pub name: &'static str,
    pub on: Events,
    pub permissions: Permissions,
    pub concurrency: Concurrency,
    pub defaults: Defaults,
    pub jobs: IndexMap<String, Job>,
}

#[derive(Serialize)]
pub struct Events {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub push: Option<Branches>,
    pub pull_request: NoFilter,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub schedule: Vec<Schedule>,
    pub workflow_dispatch: NoFilter,
}

#[derive(Serialize)]
pub struct Schedule {
    pub cron: String,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Concurrency {
    pub group: Value,
    pub cancel_in_progress: Value,
}

#[derive(Serialize)]
pub struct Branches {
    pub branches: Vec<Value>,
}

#[derive(Serialize)]
pub struct NoFilter {}

#[derive(Serialize)]
pub struct Permissions {
    pub contents: Access,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub packages: Option<Access>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Read,
    Write,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Defaults {
    Run { shell: &'static str },
}

#[derive(Default, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Job {
    #[serde(rename = "if", skip_serializing_if = "Option::is_none")]
    pub condition: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needs: Option<JobIds>,
    pub runs_on: Runner,
    pub timeout_minutes: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permissions: Option<Permissions>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<Container>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strategy: Option<Strategy>,
    #[serde(skip_serializing_if = "Values::is_empty")]
    pub outputs: Values,
    #[serde(skip_serializing_if = "Values::is_empty")]
    pub env: Values,
    pub steps: Vec<Step>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Runner {
    Label(Value),
    Labels(Vec<Value>),
}

impl Default for Runner {
    fn default() -> Self {
        Self::Label("ubuntu-latest".into())
    }
}

#[derive(Serialize)]
pub struct Container {
    pub image: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credentials: Option<Credentials>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub options: Option<Value>,
}

#[derive(Serialize)]
pub struct Credentials {
    pub username: Value,
    pub password: Value,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Strategy {
    pub fail_fast: bool,
    pub matrix: Matrix,
}

#[derive(Serialize)]
pub struct Matrix {
    pub shard: FlowSeq<Vec<u32>>,
}

#[derive(Serialize)]
pub struct Step {
    #[serde(rename = "if", skip_serializing_if = "Option::is_none")]
    pub condition: Option<Value>,
    #[serde(flatten)]
    pub work: Work,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<&'static str>,
    #[serde(skip_serializing_if = "Values::is_empty")]
    pub env: Values,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Work {
    Script { name: Value, run: Value },
    Action { uses: &'static str, with: Inputs },
}

impl From<Work> for Step {
    fn from(work: Work) -> Self {
        Self {
            condition: None,
            work,
            id: None,
            env: Values::new(),
        }
    }
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "kebab-case")]
pub enum Inputs {
    Checkout {
        persist_credentials: bool,
    },
    Upload {
        name: Value,
        path: Value,
        if_no_files_found: &'static str,
        include_hidden_files: bool,
        overwrite: bool,
    },
    Download {
        name: Value,
        #[serde(skip_serializing_if = "Option::is_none")]
        path: Option<&'static str>,
    },
    DownloadMatching {
        pattern: &'static str,
        path: &'static str,
        merge_multiple: bool,
    },
    Cache {
        path: &'static str,
        key: Value,
        #[serde(skip_serializing_if = "Option::is_none")]
        restore_keys: Option<Value>,
    },
}

impl Workflow {
    pub fn yaml(&self) -> String {
        // A long command stays on one line, where it can be searched for.
        let options = serde_saphyr::ser_options! {
            compact_list_indent: false,
            folded_wrap_chars: usize::MAX,
        };
        serde_saphyr::to_string_with_options(self, options).expect("plain data")
    }
}
