//! How a process has ended, in words.

use accelrun_lease::keeper::CommandExit;
use nix::sys::signal::Signal;

/// Such as "exited with status 3".
pub fn describe(status: &CommandExit) -> String {
    match *status {
        CommandExit::Code(code) => format!("exited with status {code}"),
        CommandExit::Signal(number) => {
            let name = Signal::try_from(number).map_or("a signal", Signal::as_str);
            format!("crashed with {name} (signal {number})")
        }
        CommandExit::NotStarted(errno) => {
            format!(
                "could not be run: {}",
                std::io::Error::from_raw_os_error(errno)
            )
        }
    }
}

/// As Python gives it: negative for a signal.
pub fn from_number(status: i32) -> CommandExit {
    match status {
        ..0 => CommandExit::Signal(-status),
        _ => CommandExit::Code(status),
    }
}
