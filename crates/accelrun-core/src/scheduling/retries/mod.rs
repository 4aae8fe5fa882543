//! When a test runs again, and which of its attempts is its verdict. `docs/features/retries.md` has the rule.

mod attempt;
mod conditions;
mod decider;
mod decision;
mod recheck;
mod remedies;
mod state;
mod verdict;

pub use self::attempt::{Attempt, Retry};
pub use self::decider::Decider;
pub use self::decision::Decision;
pub use self::state::Retries;
pub use self::verdict::{Cause, MAX_ATTEMPTS, Reason, RecheckMode, Resolution, Verdict};
