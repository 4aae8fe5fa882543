//! Jobs that share a lock folder, as an event loop drives their requests.

use std::fs::File;
use std::time::{Duration, Instant};

use accelrun_core::allocation::allocator::Ask;
use accelrun_core::allocation::shape::Shape;
use accelrun_core::model::env::Env;
use accelrun_core::model::need::{Count, Need};
use accelrun_lease::wait::{Reply, Requests, Urgency, WaitLimit};
use accelrun_lease::{Client, Error, Ticket, request};
use accelrun_sys::{poll, readable};
use tempfile::TempDir;

const PATIENT: Duration = Duration::from_secs(60);

struct Job {
    client: Client,
    requests: Requests<u8>,
    one_device: Ask,
}

impl Job {
    fn new(locks: &TempDir, limit: Duration) -> Self {
        let folder = locks.path().to_str().unwrap();
        let env = Env::from_iter([
            ("ACCELRUN_RIG", "nvidia:1:16G"),
            ("ACCELRUN_LOCK_DIR", folder),
        ]);
        let requests = Requests::new("test", WaitLimit::new(Some(limit), &env).unwrap());
        let client = Client::open(env, None).unwrap();
        let need = Need {
            devices: Some(Count::Exactly(1)),
            ..Need::default()
        };
        let one_device = Shape::of(&need, &client.pool).unwrap().ask(&client.pool);
        Self {
            client,
            requests,
            one_device,
        }
    }

    fn ask(&mut self, key: u8, urgency: Urgency) -> Result<Reply, Error> {
        self.requests.ask_given(
            &self.client,
            key,
            &self.one_device,
            urgency,
            &Default::default(),
        )
    }

    fn take(&mut self, key: u8, urgency: Urgency) -> Option<Box<Ticket>> {
        match self.ask(key, urgency).unwrap() {
            Reply::Granted(ticket) => Some(ticket),
            Reply::Refused(_) => None,
        }
    }

    /// Asks until the requests are only waiting for an event.
    fn join_queue(&mut self, key: u8) {
        assert!(self.take(key, Urgency::Queued).is_none());
        while self.requests.should_ask_again() {
            assert!(self.take(key, Urgency::Queued).is_none());
        }
    }

    fn is_woken(&mut self) -> bool {
        let began = Instant::now();
        poll(&mut [readable(self.requests.fd().unwrap())], Some(PATIENT)).unwrap();
        began.elapsed() < PATIENT && self.requests.should_ask_again()
    }
}

#[test]
fn a_queue_is_served_in_order_and_wakes_one_waiter_at_a_time() {
    let locks = TempDir::new().unwrap();
    let [mut holder, mut first, mut second] = [(); 3].map(|()| Job::new(&locks, PATIENT));
    let held = holder.take(0, Urgency::Queued).unwrap();
    first.join_queue(0);
    second.join_queue(0);
    first.join_queue(0);

    drop(held);
    assert!(first.is_woken());
    assert!(!second.requests.should_ask_again());
    let held = first.take(0, Urgency::Queued).unwrap();
    assert!(first.requests.fd().is_none() && first.requests.deadline().is_none());
    assert!(second.is_woken());
    second.join_queue(0);

    drop(held);
    assert!(second.is_woken());
    assert!(second.take(0, Urgency::Queued).is_some());
}

#[test]
fn only_requests_in_the_queue_hold_another_job_up() {
    let locks = TempDir::new().unwrap();
    let [mut holder, mut waiter] = [(); 2].map(|()| Job::new(&locks, PATIENT));
    let held = holder.take(0, Urgency::Queued).unwrap();
    assert!(waiter.take(0, Urgency::IfFree).is_none());
    waiter.join_queue(1);

    drop(held);
    assert!(holder.take(0, Urgency::IfFree).is_none());
    waiter.requests.withdraw(&1);
    assert!(holder.take(0, Urgency::IfFree).is_some());
}

#[test]
fn the_reason_is_told_once_and_only_to_a_job_that_stands_still() {
    let locks = TempDir::new().unwrap();
    let [mut holder, mut waiter] = [(); 2].map(|()| Job::new(&locks, PATIENT));
    let _held = holder.take(0, Urgency::Queued).unwrap();
    let told = [Urgency::Queued, Urgency::Stalled, Urgency::Stalled]
        .map(|urgency| matches!(waiter.ask(0, urgency), Ok(Reply::Refused(Some(_)))));
    assert_eq!(told, [false, true, false]);
}

#[test]
fn the_limit_runs_only_while_the_job_stands_still() {
    let (locks, limit) = (TempDir::new().unwrap(), Duration::from_millis(200));
    let [mut holder, mut waiter] = [(); 2].map(|()| Job::new(&locks, limit));
    let _held = holder.take(0, Urgency::Queued).unwrap();
    for _ in 0..2 {
        assert!(waiter.take(0, Urgency::Queued).is_none());
        std::thread::sleep(limit);
    }
    let refused = waiter.ask(0, Urgency::Stalled);
    assert!(matches!(refused, Err(Error::TimedOut { .. })));
    assert!(!holder.client.ledger.anyone_waits());
}

#[test]
fn a_locked_folder_puts_requests_off_and_blocks_nothing() {
    let locks = TempDir::new().unwrap();
    let [mut holder, mut waiter, mut late] = [(); 3].map(|()| Job::new(&locks, PATIENT));
    let held = holder.take(0, Urgency::Queued).unwrap();
    waiter.join_queue(0);
    waiter.join_queue(1);
    let in_the_way = |claims| request::in_the_way(&holder.client, &[claims]).unwrap();
    assert_eq!(in_the_way(held.claims()), [0]);

    // A call that waited for this lock would end in an error.
    let folder = File::open(locks.path()).unwrap();
    folder.lock().unwrap();
    assert!(in_the_way(held.claims()).is_empty());
    drop(held);
    waiter.requests.withdraw(&1);
    for job in [&mut waiter, &mut late] {
        assert!(job.take(0, Urgency::Stalled).is_none());
        let deadline = job.requests.deadline().unwrap();
        std::thread::sleep(deadline.saturating_duration_since(Instant::now()));
        assert!(job.requests.should_ask_again());
    }

    folder.unlock().unwrap();
    assert!(late.take(0, Urgency::IfFree).is_none());
    assert!(waiter.take(0, Urgency::Queued).is_some());
    assert!(late.take(0, Urgency::IfFree).is_some());
}

#[test]
fn the_caller_may_say_what_outsiders_use() {
    let locks = TempDir::new().unwrap();
    let mut job = Job::new(&locks, PATIENT);
    let id = job.client.pool.devices[0].id.clone();
    let used = [(id.clone(), 9000)].into();
    let (client, ask) = (&job.client, &job.one_device);
    let reply = job
        .requests
        .ask_given(client, 0, ask, Urgency::Queued, &used);
    assert!(matches!(reply, Ok(Reply::Refused(_))));
    let blocked = job.requests.blocked(&0).unwrap();
    assert_eq!(blocked.only_outsiders(), Some(&[id][..]));
}

#[test]
fn a_note_names_the_test_wakes_nobody_and_goes_with_the_lease() {
    let locks = TempDir::new().unwrap();
    let [mut holder, mut waiter] = [(); 2].map(|()| Job::new(&locks, PATIENT));
    let held = holder.take(0, Urgency::Queued).unwrap();
    waiter.join_queue(0);
    let ledger = &holder.client.ledger;
    for (test, shown) in [
        (Some("[a].py::test_long[secret]"), Some("[a].py::test_long")),
        (None, None),
        (Some("b::\x1b"), Some("b::\\u{1b}")),
    ] {
        held.note_test(test);
        let running = ledger.running_test(&ledger.entries().unwrap()[0]);
        assert_eq!(running.map(|it| it.name).as_deref(), shown);
    }
    let mut events = [readable(waiter.requests.fd().unwrap())];
    assert_eq!(poll(&mut events, Some(Duration::ZERO)).unwrap(), [false]);
    drop((held, waiter));
    assert_eq!(std::fs::read_dir(&locks).unwrap().count(), 0);
}
