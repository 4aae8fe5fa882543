//! The attempts of all tests: each one's ladder, and the other tests that a retry brings along.

mod check;
mod crowding_check;
mod decider;
mod declared;
mod device_check;
mod device_records;
mod groups;
mod halves;
mod health_check;
mod ladder;
mod options;
mod order;
mod order_check;
mod patience;
mod state;
mod suspicions;

pub use self::check::Retry;
pub use self::decider::{Decider, Decision};
pub use self::health_check::MOST_HEALTH_ATTEMPTS;
pub use self::options::RetryOptions;
pub use self::state::{Attempt, Retries};
