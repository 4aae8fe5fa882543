//! Which test started a process that outlived its worker.

use accelrun_sys::clock::Moment;

use crate::keeper::Leak;

/// Among a worker's tests, with the moments at which they began: the one that the process's own
/// environment names, or else the last that began before it.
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
