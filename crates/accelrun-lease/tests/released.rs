//! The crate as release 0.1 offered it, on the records that the release wrote.

use std::time::Duration;

use accelrun_core::env::Env;
use accelrun_core::shape::{Amount, Shape};
use accelrun_lease::{Answer, Entry, Error, Patience, Record, Site, Standing, Terms, Ticket};
use serde_json::{Value, json};

#[test]
fn records_are_read_whole() {
    for bytes in [
        &include_bytes!("../../../tests/released/ledger/0.json")[..],
        include_bytes!("../../../tests/released/ledger/1.json"),
        include_bytes!("../../../tests/released/ledger/2.json"),
        include_bytes!("../../../tests/released/ledger/3.json"),
    ] {
        let written: Value = serde_json::from_slice(bytes).unwrap();
        assert_eq!(json!(Record::parse(bytes).unwrap()), written);
    }
}

#[test]
fn a_device_is_granted_once_and_comes_back() -> Result<(), Error> {
    let folder = format!("{}/{}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    let variables = [("ACCELRUN_RIG", "nvidia:1"), ("ACCELRUN_LOCK_DIR", &folder)];
    let site = Site::open(Env::from_iter(variables), None)?;
    let shape = Shape::unmarked(&site.pool).with_amount(Amount::Whole, &site.pool);
    let ask = shape.ask(&site.pool);

    let (mut first, mut second): (Ticket, Ticket) = (site.ticket("a")?, site.ticket("b")?);
    assert!(matches!(site.ask(&mut first, &ask, true)?, Answer::Granted));
    assert!(matches!(
        site.ask(&mut second, &ask, true)?,
        Answer::Wait(_)
    ));
    let entries: Vec<Entry> = site.ledger.entries()?;
    let standings = entries.iter().map(|entry| entry.standing);
    assert!(standings.eq([Standing::Holding, Standing::Waiting]));

    let terms = Terms {
        torch_cap: false,
        host_devices: false,
    };
    let placement = site.environment(&first, &shape, &site.places(first.claims()), terms);
    assert_eq!(
        placement.env.set[accelrun_lease::LEASE_VARIABLE],
        first.id()
    );
    drop(first);
    assert!(matches!(
        site.ask(&mut second, &ask, true)?,
        Answer::Granted
    ));
    drop(second);
    std::fs::remove_dir(folder).unwrap();
    Ok(())
}

#[test]
fn a_wait_is_written_in_seconds_or_words() {
    assert_eq!(Patience::parse("90"), Ok(Duration::from_secs(90)));
    assert_eq!(Patience::parse("2m"), Ok(Duration::from_secs(120)));
}
