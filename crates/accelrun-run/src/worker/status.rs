//! How a process has ended, as Python says it.

use accelrun_lease::keeper::CommandExit;

/// As Python gives it: negative for a signal.
pub fn from_number(status: i32) -> CommandExit {
    match status {
        ..0 => CommandExit::Signal(-status),
        _ => CommandExit::Code(status),
    }
}
