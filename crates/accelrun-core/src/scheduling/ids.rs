//! The numbers by which a run knows its tests, workers and queues, each a type of its own.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

/// A test's index in the list of those that are to run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TestId(pub usize);

/// A file of tests. They share fixtures and compiled code, and stay together if they can.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileId(pub usize);

/// A test function, whose cases differ in their parameters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionId(pub usize);

/// A shared fixture: one of class, module, package or session scope, for one parameter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FixtureId(pub usize);

/// Tests that must run in one worker, in order, as under `--dist loadfile`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId(pub usize);

/// A worker process. Numbers are never used twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WorkerId(pub usize);

/// The first worker, which lists the suite unless it has to start again.
pub const COLLECTOR: WorkerId = WorkerId(0);

/// A queue of tests that the same workers can run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QueueId(pub(super) usize);

/// One run of one test. Attempts are numbered from 0 as they begin.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId(pub usize);

/// One value for each test.
#[derive(Debug, Clone, PartialEq)]
pub struct PerTest<T>(Vec<T>);

impl<T> PerTest<T> {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, value: T) -> TestId {
        self.0.push(value);
        TestId(self.0.len() - 1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (TestId, &T)> + Clone {
        (0..).map(TestId).zip(&self.0)
    }

    pub fn into_values(self) -> impl Iterator<Item = T> {
        self.0.into_iter()
    }

    pub fn values(&self) -> std::slice::Iter<'_, T> {
        self.0.iter()
    }

    pub fn values_mut(&mut self) -> std::slice::IterMut<'_, T> {
        self.0.iter_mut()
    }
}

impl<T> Default for PerTest<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> FromIterator<T> for PerTest<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}

impl<T> Index<TestId> for PerTest<T> {
    type Output = T;

    fn index(&self, test: TestId) -> &T {
        &self.0[test.0]
    }
}

impl<T> IndexMut<TestId> for PerTest<T> {
    fn index_mut(&mut self, test: TestId) -> &mut T {
        &mut self.0[test.0]
    }
}
