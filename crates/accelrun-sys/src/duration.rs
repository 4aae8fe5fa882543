//! Parses durations as users write them.

use std::time::Duration;

pub use accelrun_core::model::timeout::parse_duration as parse;

const MAX_DEADLINE: Duration = Duration::from_secs(24 * 60 * 60);

/// Parses a timeout, which must be above zero and at most a day.
pub fn parse_deadline(text: &str) -> Result<Duration, String> {
    match parse(text)? {
        time if !time.is_zero() && time <= MAX_DEADLINE => Ok(time),
        _ => Err("write a time above zero and up to a day".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_number_is_seconds() {
        assert_eq!(parse("1.5"), Ok(Duration::from_millis(1500)));
        assert_eq!(parse("1h 30m"), Ok(Duration::from_secs(5400)));
        for text in ["", "-1", "inf", "soon"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_deadline_is_above_zero_and_up_to_a_day() {
        assert!(parse_deadline("24h").is_ok());
        assert!(parse_deadline("0").is_err() && parse_deadline("25h").is_err());
    }
}
