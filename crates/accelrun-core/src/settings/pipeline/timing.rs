//! When the workflow starts by itself, and how long its jobs may take.

use serde::Deserialize;

use crate::model::timeout::parse_duration;

/// A job's time limit, rounded up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub struct Minutes(pub u32);

/// GitHub ends a job after five days, even on a self-hosted runner.
const MAX_MINUTES: u64 = 5 * 24 * 60;

impl TryFrom<serde_json::Value> for Minutes {
    type Error = String;

    /// A bare number would be seconds to accelrun and minutes to GitHub, so it is refused.
    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        let text = value.as_str().filter(|text| text.parse::<f64>().is_err());
        let time = text.and_then(|text| parse_duration(text).ok());
        match time.map(|time| time.as_secs()) {
            Some(seconds) if (60..=MAX_MINUTES * 60).contains(&seconds) => {
                Ok(Self(seconds.div_ceil(60) as u32))
            }
            _ => Err(format!(
                "timeout = {value} is not a time from 1m to 5d; write it with its unit, such as \"90m\""
            )),
        }
    }
}

/// A cron line of five fields. It is checked here, since GitHub would refuse the whole workflow for
/// a wrong one.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Cron(String);

impl Cron {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A cron field's title, its minimum, its maximum, and the names of its numbers.
type Field = (&'static str, usize, usize, &'static str);

const FIELDS: [Field; 5] = [
    ("minute", 0, 59, ""),
    ("hour", 0, 23, ""),
    ("day of the month", 1, 31, ""),
    (
        "month",
        1,
        12,
        "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC",
    ),
    ("day of the week", 0, 6, "SUN MON TUE WED THU FRI SAT"),
];

impl TryFrom<String> for Cron {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let words: Vec<&str> = text.split_whitespace().collect();
        if words.len() != FIELDS.len() {
            return Err(format!(
                "schedule {text:?} does not have cron's five fields, such as \"17 3 * * *\""
            ));
        }
        for (word, field @ (title, min, max, _)) in words.iter().zip(FIELDS) {
            if !word.split(',').all(|item| is_item(item, field)) {
                return Err(format!(
                    "schedule {text:?}: {word:?} is no {title}, which goes from {min} to {max}"
                ));
            }
        }
        Ok(Self(words.join(" ")))
    }
}

/// Whether `item` is `*`, a value or a range, with an optional `/STEP`.
fn is_item(item: &str, (_, min, max, names): Field) -> bool {
    let value = |word: &str| {
        let mut names = names.split_whitespace();
        let named = names.position(|name| name.eq_ignore_ascii_case(word));
        let number = named.map(|index| min + index).or(word.parse().ok());
        number.filter(|number| (min..=max).contains(number))
    };
    let (range, step) = item.split_once('/').unwrap_or((item, "1"));
    let (from, to) = range.split_once('-').unwrap_or((range, range));
    step.parse::<usize>().is_ok_and(|step| step > 0)
        && (range == "*" || value(from).zip(value(to)).is_some_and(|(a, b)| a <= b))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_time_limit_has_a_unit_and_is_rounded_up_to_minutes() {
        let minutes = |value| Minutes::try_from(value).ok().map(|it| it.0);
        assert_eq!(minutes(json!("1h 30m")), Some(90));
        assert_eq!(minutes(json!("61s")), Some(2));
        for bad in [
            json!(90),
            json!("90"),
            json!("0m"),
            json!("6d"),
            json!("soon"),
        ] {
            assert_eq!(minutes(bad), None);
        }
    }

    #[test]
    fn a_schedule_is_checked_field_by_field() {
        let read = |text: &str| Cron::try_from(text.to_owned());
        for good in [
            "17 3 * * *",
            "*/15 0-6,22 1 jan-JUN/2 MON-FRI",
            "20/15 * 31 12 0",
        ] {
            assert_eq!(read(good).unwrap().as_str(), good);
        }
        for (bad, words) in [
            ("@daily", "five fields"),
            ("60 * * * *", "no minute"),
            ("*/0 * * * *", "no minute"),
            ("0 5-2 * * *", "no hour"),
            ("0 0 0 * *", "no day of the month"),
            ("0 0 * MON *", "no month"),
            ("0 0 * * 1,", "no day of the week"),
        ] {
            assert!(read(bad).unwrap_err().contains(words), "{bad}");
        }
    }
}
