//! Adds up what the devices' time went to. Each moment of each device counts once.

/// What a device's time goes to. Where several uses overlap, the first of these counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Tests,
    Retries,
    Starts,
    /// Waiting for another job.
    Waiting,
    Idle,
}

impl Use {
    pub const ALL: [Self; 5] = [
        Self::Tests,
        Self::Retries,
        Self::Starts,
        Self::Waiting,
        Self::Idle,
    ];
}

/// The seconds of the run that went to each use, as the mean over its devices.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct TimeUse([f64; 5]);

impl TimeUse {
    /// `spans(device)` gives each use of that device, with its beginning and its end.
    pub fn add_up<S>(devices: usize, seconds: f64, spans: impl Fn(usize) -> S) -> Self
    where
        S: Iterator<Item = (Use, f64, f64)>,
    {
        let mut total = Self::default();
        for device in 0..devices {
            let edges =
                spans(device).flat_map(|(what, from, to)| [(from, what, 1), (to, what, -1)]);
            let mut edges: Vec<(f64, Use, i32)> = edges.chain([(seconds, Use::Idle, 0)]).collect();
            edges.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
            let (mut open, mut last) = ([0; 5], 0.0);
            for (time, what, step) in edges {
                let current = open.iter().position(|&count| count > 0);
                let time = time.min(seconds);
                total.0[current.unwrap_or(Use::Idle as usize)] += (time - last) / devices as f64;
                open[what as usize] += step;
                last = time;
            }
        }
        total
    }

    pub fn of(&self, what: Use) -> f64 {
        self.0[what as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_uses_count_once_and_the_parts_make_the_whole_run() {
        let first = [
            (Use::Starts, 0.0, 3.0),
            (Use::Tests, 2.0, 6.0),
            (Use::Tests, 4.0, 5.0),
            (Use::Retries, 5.0, 8.0),
        ];
        let second = [(Use::Waiting, 0.0, 9.0), (Use::Tests, 8.0, 12.0)];
        let spans = |device: usize| [&first[..], &second][device].iter().copied();
        let used = TimeUse::add_up(2, 10.0, spans);
        assert_eq!(Use::ALL.map(|it| used.of(it)), [3.0, 1.0, 1.0, 4.0, 1.0]);
    }
}
