use k8s_openapi::jiff::Timestamp;
use tokio::time::Instant;

/// The time of day, advanced from one reading by tokio's clock: it never steps back, and it
/// stops when that clock is paused.
#[derive(Clone, Copy, Debug)]
pub struct WallClock {
    reading: Timestamp,
    taken: Instant,
}

impl WallClock {
    pub fn starting_at(reading: Timestamp) -> Self {
        Self {
            reading,
            taken: Instant::now(),
        }
    }

    /// In whole seconds, as Kubernetes stores times.
    pub fn now(&self) -> Timestamp {
        Timestamp::from_second(self.exactly().as_second()).unwrap_or(self.reading)
    }

    pub fn now_millis(&self) -> u64 {
        self.exactly().as_millisecond().try_into().unwrap_or(0)
    }

    fn exactly(&self) -> Timestamp {
        self.reading
            .saturating_add(self.taken.elapsed())
            .unwrap_or(self.reading)
    }
}
