//! What a run holds while the collector is at work.

use std::time::Instant;

use accelrun_core::scheduling::history::Entries;
use accelrun_core::scheduling::{EarlyStart, WorkerId};
use accelrun_sys::Error;

use crate::context::Context;
use crate::protocol::controller::RunOptions;
use crate::protocol::worker::Listing;
use crate::reporter::RunEvent;

#[derive(Default)]
pub struct Collection {
    pub history: Entries,
    /// The suite is planned from it once the collector is ready.
    pub listing: Option<(WorkerId, Listing)>,
    /// Since when that waits for the driver to find the devices' capabilities.
    pub probing_since: Option<Instant>,
    /// Workers that would gain from the collector's snapshot, and so wait for it.
    pub held: Option<EarlyStart>,
}

/// Leaves only this shard's tests in the list, if the run is one.
pub fn take_shard(
    listing: &mut Listing,
    options: &RunOptions,
    context: &Context,
) -> Result<Option<RunEvent>, Error> {
    let Some(request) = &options.shard else {
        return Ok(None);
    };
    let tests = listing
        .tests
        .iter()
        .map(|test| (test.id.as_str(), test.group));
    let (own, part) = request.take(tests, context.pool().vendor)?;
    listing.keep(&own);
    Ok(Some(RunEvent::ShardTaken { own, part }))
}
