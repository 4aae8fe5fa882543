//! Converts the exit statuses that Python reports.

use accelrun_lease::keeper::CommandExit;

/// A negative status is the number of a signal.
pub fn from_number(status: i32) -> CommandExit {
    match status {
        ..0 => CommandExit::Signal(-status),
        _ => CommandExit::Code(status),
    }
}
