//! The lines of a journal.

use std::ops::RangeInclusive;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use xxhash_rust::xxh3::xxh3_64;

use super::fingerprint::Fingerprint;
use crate::report::Test;
use crate::scheduling::classify::Reported;
use crate::schema::{self, Versioned};

const SCHEMA: u64 = 1;
const KIND: &str = "accelrun-journal";
/// How a journal of any version begins.
const START: &[u8] = br#"{"kind":"accelrun-journal","#;
/// The limit on one record. A test that has written more is not kept, and so runs again.
pub const MAX_LINE_BYTES: usize = 256 << 20;

/// A test's id, and how many earlier tests have the same id.
pub type TestName = (String, usize);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is not a journal of accelrun's")]
    Foreign,
    #[error("its line {0} is damaged")]
    Damaged(usize),
    #[error("it has format version {0}, and this accelrun reads version {SCHEMA}")]
    Newer(u64),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Header {
    kind: String,
    schema: u64,
    pub fingerprint: Fingerprint,
}

impl Versioned for Header {
    const READABLE: RangeInclusive<u64> = 1..=SCHEMA;

    fn schema(&self) -> u64 {
        self.schema
    }
}

impl Header {
    pub fn new(fingerprint: Fingerprint) -> Self {
        Self {
            kind: KIND.into(),
            schema: SCHEMA,
            fingerprint,
        }
    }

    /// Reads a journal's first line. Returns `None` if the line was cut short.
    pub fn parse(line: &[u8]) -> Result<Option<Self>, Unreadable> {
        if !line.starts_with(START) && !START.starts_with(line) {
            return Err(Unreadable::Foreign);
        }
        let parse = || match schema::parse(&String::from_utf8_lossy(line)) {
            Err(schema::Error::OtherVersion(schema @ 1..)) => Err(Unreadable::Newer(schema)),
            parsed => parsed.map_err(|_| Unreadable::Damaged(1)),
        };
        line.ends_with(b"\n").then(parse).transpose()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    /// Files that the suite has loaded, and that the header lacks.
    Imported(Fingerprint),
    Reusable(Box<Reusable>),
    Failure(Failure),
    /// The line that has proven a variant.
    Proof {
        variant: String,
        line: String,
    },
    /// A test has set up a shared fixture that has a teardown.
    SetUp {
        fixture: String,
        test: TestName,
    },
    /// This fixture's teardown has ended without an error.
    TornDown(String),
    /// Lines of what tests have recorded for the whole JUnit file.
    Properties(String),
    /// What has failed the run without failing a test.
    Error(String),
    /// pytest's exit code.
    End(i32),
}

/// A pass, a skip or an expected failure.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reusable {
    /// The test's entry in the report, without what only pytest can add.
    pub test: Test,
    /// How many earlier tests have the same id.
    pub repeat: usize,
    pub outcome: Reported,
    /// The reasons for the test's skip, or for its subtests' skips.
    pub skips: Vec<String>,
    /// The attempt that gave the verdict, and then those that failed before a declared retry passed.
    pub shown: Vec<Shown>,
    /// How the test had crashed, where a plugin's reruns made up for that.
    pub reruns: Vec<String>,
}

/// What pytest is shown of an attempt.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Shown {
    pub reports: Option<Reports>,
    /// Why the attempt failed, where its reports do not say so.
    pub fail: Option<String>,
}

/// pytest's reports, as a worker wrote them. They are stored with a checksum.
#[derive(Debug, Clone, PartialEq)]
pub struct Reports(pub Vec<u8>);

impl Serialize for Reports {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (xxh3_64(&self.0), BASE64_STANDARD.encode(&self.0)).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Reports {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (checksum, text) = <(u64, String)>::deserialize(deserializer)?;
        let bytes = BASE64_STANDARD.decode(text).ok();
        let whole = bytes.filter(|it| xxh3_64(it) == checksum).map(Self);
        whole.ok_or_else(|| de::Error::custom("the checksum does not fit"))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub test: TestName,
    /// The error's last line.
    pub error: String,
    /// A hash of the exception and its line, if the failure became the verdict and needed no
    /// recheck.
    pub stood_as: Option<u64>,
    /// The last tests that ran before the failure in its worker, in order.
    pub before: Vec<TestName>,
}
