//! Records and describes the failures and deaths of a gang's ranks, the earliest first.

use accelrun_core::hosts::RankNames;
use accelrun_lease::keeper::CommandExit;

use crate::protocol::worker::{Failing, RankFailure};

#[derive(Clone)]
enum What {
    Failure(Failing),
    Death(CommandExit),
}

#[derive(Clone)]
pub struct Trouble {
    pub rank: usize,
    /// The rank's name in messages, such as "1" or "1 on node-b".
    name: String,
    pub at: f64,
    what: What,
}

impl Trouble {
    pub fn failure(
        rank: usize,
        names: &RankNames,
        RankFailure { failing, at }: RankFailure,
    ) -> Self {
        let (name, what) = (names.of(rank), What::Failure(failing));
        Self {
            rank,
            name,
            at,
            what,
        }
    }

    pub fn death(rank: usize, names: &RankNames, at: f64, status: CommandExit) -> Self {
        let (name, what) = (names.of(rank), What::Death(status));
        Self {
            rank,
            name,
            at,
            what,
        }
    }

    pub fn is_death(&self) -> bool {
        matches!(self.what, What::Death(_))
    }

    fn failing(&self) -> Option<&Failing> {
        match &self.what {
            What::Failure(failing) => Some(failing),
            What::Death(_) => None,
        }
    }
}

/// How a gang's attempt went, beyond the reports of the rank that counts.
#[derive(Default)]
pub enum Account {
    #[default]
    Nothing,
    /// The rank whose reports count, and what went wrong in the others.
    Reported(usize, Option<String>),
    /// The attempt was not begun, for this reason, and has no reports.
    Refused(String),
}

impl Account {
    pub fn of(rank: usize, troubles: &[Trouble]) -> Self {
        let mut troubles = troubles.to_vec();
        troubles.sort_by(|a, b| {
            (a.rank != rank)
                .cmp(&(b.rank != rank))
                .then(a.at.total_cmp(&b.at))
        });
        Self::Reported(rank, after_the_first(&troubles))
    }
}

/// What went wrong in a gang that has ended.
#[derive(Default)]
pub struct Losses {
    troubles: Vec<Trouble>,
    /// The ranks that had not come to the end of the last test.
    behind: Vec<usize>,
    names: RankNames,
}

impl Losses {
    pub fn new(mut troubles: Vec<Trouble>, behind: Vec<usize>, names: RankNames) -> Self {
        troubles.sort_by(|a, b| a.at.total_cmp(&b.at));
        Self {
            troubles,
            behind,
            names,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.troubles.is_empty()
    }

    /// The rank's name and its failure, if the earliest fault was a failure and not a death.
    pub fn first_failure(&self) -> Option<(&str, &Failing)> {
        let first = self.troubles.first()?;
        Some((&first.name, first.failing()?))
    }

    pub fn first_death(&self) -> Option<(&str, &CommandExit)> {
        self.troubles.iter().find_map(|it| match &it.what {
            What::Death(status) => Some((it.name.as_str(), status)),
            What::Failure(_) => None,
        })
    }

    /// Describes every fault but the first, and names the ranks that were still in the test.
    pub fn rest(&self) -> Option<String> {
        let has_died = |rank: &usize| {
            self.troubles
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
            .chain(after_the_first(&self.troubles))
            .collect();
        (!parts.is_empty()).then(|| parts.join("\n\n"))
    }
}

/// Describes every fault but the first. A failure with the same exception at the same line as an
/// earlier one is only named.
fn after_the_first(troubles: &[Trouble]) -> Option<String> {
    let is_same = |a: &Failing, b: &Failing| a.failure.place == b.failure.place;
    let describe = |(at, it): (usize, &Trouble)| match &it.what {
        What::Death(how) => format!("rank {} {how}", it.name),
        What::Failure(own) => {
            let twin = troubles[..at]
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
    let parts: Vec<String> = troubles.iter().enumerate().skip(1).map(describe).collect();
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
