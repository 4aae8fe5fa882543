//! Tests and their grouping, with plain numbers for ids.

use crate::scheduling::history::Entry;
pub use crate::scheduling::shapes::{ShapeId, Shapes};
use crate::scheduling::{FileId, GroupId, PerTest, plan};

#[derive(Debug, Clone, Copy)]
pub struct Test {
    pub shape: ShapeId,
    pub guessed: bool,
    pub group: Option<usize>,
    pub family: usize,
    pub history: Option<Entry>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Job {
    pub tests: Vec<usize>,
    pub shape: ShapeId,
}

pub fn jobs(tests: &[Test], shapes: &mut Shapes) -> Vec<Job> {
    let job = |sequence: plan::Sequence| Job {
        tests: sequence.tests.iter().map(|test| test.0).collect(),
        shape: sequence.shape,
    };
    let sequences = plan::sequences(&typed(tests), shapes);
    sequences.into_iter().map(job).collect()
}

pub(super) fn typed(tests: &[Test]) -> PerTest<plan::Test> {
    let typed = |test: &Test| plan::Test {
        shape: test.shape,
        traits: plan::Traits::guessed(test.guessed),
        group: test.group.map(GroupId),
        file: FileId(test.family),
        history: test.history,
    };
    tests.iter().map(typed).collect()
}
