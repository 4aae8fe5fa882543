//! Records and describes the failures and deaths of a gang's ranks, the earliest first.

use accelrun_core::hosts::RankNames;
use accelrun_lease::keeper::CommandExit;

use crate::protocol::worker::{Failing, RankFailure};

#[derive(Clone)]
enum FaultKind {
    Failure(Failing),
    Death(CommandExit),
}

#[derive(Clone)]
pub struct RankFault {
    pub rank: usize,
    /// The rank's name in messages, such as "1" or "1 on node-b".
    name: String,
    pub at: f64,
    kind: FaultKind,
}

impl RankFault {
    pub fn failure(
        rank: usize,
        names: &RankNames,
        RankFailure { failing, at }: RankFailure,
    ) -> Self {
        let (name, kind) = (names.of(rank), FaultKind::Failure(failing));
        Self {
            rank,
            name,
            at,
            kind,
        }
    }

    pub fn death(rank: usize, names: &RankNames, at: f64, status: CommandExit) -> Self {
        let (name, kind) = (names.of(rank), FaultKind::Death(status));
        Self {
            rank,
            name,
            at,
            kind,
        }
    }

    pub fn is_death(&self) -> bool {
        matches!(self.kind, FaultKind::Death(_))
    }

    fn failing(&self) -> Option<&Failing> {
        match &self.kind {
            FaultKind::Failure(failing) => Some(failing),
            FaultKind::Death(_) => None,
        }
    }
}

/// How a gang's attempt went, beyond the reports of the rank that counts.
#[derive(Default)]
pub enum RankSummary {
    #[default]
    Nothing,
    /// The rank whose reports count, and what went wrong in the others.
    Reported(usize, Option<String>),
    /// The attempt was not begun, for this reason, and has no reports.
    Refused(String),
}

impl RankSummary {
    pub fn of(rank: usize, faults: &[RankFault]) -> Self {
        let mut faults = faults.to_vec();
        faults.sort_by(|a, b| {
            (a.rank != rank)
                .cmp(&(b.rank != rank))
                .then(a.at.total_cmp(&b.at))
        });
        Self::Reported(rank, after_the_first(&faults))
    }
}

/// What went wrong in a gang that has ended.
#[derive(Default)]
pub struct GangFaults {
    faults: Vec<RankFault>,
    /// The ranks that had not come to the end of the last test.
    behind: Vec<usize>,
    names: RankNames,
}

impl GangFaults {
    pub fn new(mut faults: Vec<RankFault>, behind: Vec<usize>, names: RankNames) -> Self {
        faults.sort_by(|a, b| a.at.total_cmp(&b.at));
        Self {
            faults,
            behind,
            names,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.faults.is_empty()
    }

    /// The rank's name and its failure, if the earliest fault was a failure and not a death.
    pub fn first_failure(&self) -> Option<(&str, &Failing)> {
        let first = self.faults.first()?;
        Some((&first.name, first.failing()?))
    }

    pub fn first_death(&self) -> Option<(&str, &CommandExit)> {
        self.faults.iter().find_map(|it| match &it.kind {
            FaultKind::Death(status) => Some((it.name.as_str(), status)),
            FaultKind::Failure(_) => None,
        })
    }

    /// Describes every fault but the first, and names the ranks that were still in the test.
    pub fn rest(&self) -> Option<String> {
        let has_died = |rank: &usize| {
            self.faults
                .iter()
                .any(|it| it.rank == *rank && it.is_death())
        };
        let behind: Vec<usize> = self
            .behind
            .iter()
            .copied()
            .filter(|it| !has_died(it))
            .collect();
        let behind = (!behind.is_empty()).then(|| {
            format!(
                "{} had not finished the test when the gang was ended",
                named(&behind, &self.names)
            )
        });
        let parts: Vec<String> = behind
            .into_iter()
            .chain(after_the_first(&self.faults))
            .collect();
        (!parts.is_empty()).then(|| parts.join("\n\n"))
    }
}

/// Describes every fault but the first. A failure with the same exception at the same line as an
/// earlier one is only named.
fn after_the_first(faults: &[RankFault]) -> Option<String> {
    let is_same = |a: &Failing, b: &Failing| a.failure.place == b.failure.place;
    let describe = |(at, it): (usize, &RankFault)| match &it.kind {
        FaultKind::Death(how) => format!("rank {} {how}", it.name),
        FaultKind::Failure(own) => {
            let twin = faults[..at]
                .iter()
                .find(|other| other.failing().is_some_and(|it| is_same(it, own)));
            match twin {
                Some(twin) => format!(
                    "rank {} failed at the same line as rank {}: {}",
                    it.name, twin.name, own.failure.message
                ),
                None => format!("rank {} failed too:\n{}", it.name, own.text),
            }
        }
    };
    let parts: Vec<String> = faults.iter().enumerate().skip(1).map(describe).collect();
    (!parts.is_empty()).then(|| parts.join("\n\n"))
}

/// The error for a test that only some ranks have collected. `cause` is why the first rank that
/// lacks it could not collect its module.
pub fn uneven(lacking: &[usize], ranks: usize, names: &RankNames, cause: Option<&str>) -> String {
    let having: Vec<usize> = (0..ranks).filter(|rank| !lacking.contains(rank)).collect();
    format!(
        "{} did not collect this test, though {} did: {}",
        named(lacking, names),
        named(&having, names),
        cause.unwrap_or("every rank must collect the same tests, with the same ids")
    )
}

fn named(ranks: &[usize], names: &RankNames) -> String {
    let numbers: Vec<String> = ranks.iter().map(|&rank| names.of(rank)).collect();
    format!(
        "rank{} {}",
        if ranks.len() == 1 { "" } else { "s" },
        numbers.join(", ")
    )
}
