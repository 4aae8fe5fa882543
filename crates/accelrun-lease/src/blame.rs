//! Finds the test that started a leaked process.

use accelrun_sys::clock::Moment;

use crate::keeper::Leak;

/// Picks the leaking test from a worker's tests and their start times: the test that the process's
/// `PYTEST_CURRENT_TEST` names, or else the last one that began before the process did.
pub fn leaking_test<'a>(
    leak: &Leak,
    tests: impl DoubleEndedIterator<Item = (&'a str, Moment)> + Clone,
) -> Option<&'a str> {
    let named = leak
        .test
        .as_deref()
        .and_then(|note| Some(note.rsplit_once(" (")?.0));
    let born = Moment::start_of(&leak.process);
    let found = tests.clone().find(|(id, _)| Some(*id) == named);
    found
        .or_else(|| tests.rev().find(|(_, began)| *began < born))
        .map(|(id, _)| id)
}
