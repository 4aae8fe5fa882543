//! The journal's lines, and what they add up to.

mod common;

use accelrun_core::journal::{Earlier, Header, NotReused, Record, Unreadable};
use common::seeded;
use proptest::prelude::*;

const RELEASED: &str = include_str!("../../../tests/released/0.3/journal.jsonl");

fn released() -> (Earlier, Vec<Record>) {
    let mut lines = RELEASED.split_inclusive('\n');
    let header = Header::parse(lines.next().unwrap().as_bytes())
        .unwrap()
        .unwrap();
    let records = lines.map(|line| serde_json::from_str(line).unwrap());
    (Earlier::new(header.fingerprint), records.collect())
}

#[test]
fn the_first_versions_journal_is_read_whole_and_used_until_something_speaks_against_it() {
    let (mut earlier, records) = released();
    records.into_iter().for_each(|it| earlier.add(it));
    let (mut now, passed) = (
        earlier.fingerprint.clone(),
        ("test_it.py::test_pass[shm]".to_owned(), 0),
    );
    assert_eq!(
        earlier.reusable[&passed].test.variant.as_deref(),
        Some("shm")
    );
    assert_eq!((earlier.reusable.len(), earlier.failures.len()), (2, 1));
    assert_eq!(earlier.proofs["shm"], "via SHM");
    assert_eq!(
        (earlier.unfinished_fixtures().count(), earlier.check(&now)),
        (0, Ok(()))
    );

    earlier.add(Record::Error("a crash".into()));
    assert_eq!(earlier.check(&now), Err(NotReused::Error("a crash".into())));
    now.add_file("new.py", None);
    assert_eq!(
        earlier.check(&now),
        Err(NotReused::Differs(vec!["the file new.py".into()]))
    );
    earlier.add(Record::End(0));
    assert_eq!(earlier.check(&now), Err(NotReused::Green));
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_header_that_is_cut_short_is_an_empty_journal_and_other_text_is_foreign(at: prop::sample::Index, text in "[^{].*") {
        let header = RELEASED.lines().next().unwrap().as_bytes();
        prop_assert!(Header::parse(&header[..at.index(header.len())]).unwrap().is_none());
        prop_assert_eq!(Header::parse(text.as_bytes()).err(), Some(Unreadable::Foreign));
    }
}
