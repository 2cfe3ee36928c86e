//! The API server's time of day, from the `Date` of its answers. Unlike a node's, it is the same for
//! every leader.

use std::time::Duration;

use http::HeaderMap;
use http::header::DATE;
use k8s_openapi::jiff::fmt::rfc2822::DateTimeParser;
use parking_lot::Mutex;

use crate::tasks::WallClock;

/// `Date` is rounded down to this.
const RESOLUTION: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct ServerClock(Mutex<Option<WallClock>>);

impl ServerClock {
    /// Up to about a second behind. `None` until an answer has had a date.
    pub(crate) fn reading(&self) -> Option<WallClock> {
        *self.0.lock()
    }

    /// Records an answer that has just arrived, `took` after its request.
    pub(crate) fn observe(&self, headers: &HeaderMap, took: Duration) {
        let Some(Ok(date)) = headers
            .get(DATE)
            .map(|date| DateTimeParser::new().parse_timestamp(date))
        else {
            return;
        };
        let reported = WallClock::starting_at(date);
        let mut known = self.0.lock();
        let ahead = known.and_then(|known| known.now_millis().checked_sub(reported.now_millis()));
        // A reading that rounding and delay explain is the closer one of the two.
        if ahead.is_none_or(|ahead| Duration::from_millis(ahead) > RESOLUTION + took) {
            *known = Some(reported);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 15 January 2027, 08:00:00.
    const EIGHT: u64 = 1_800_000_000_000;

    fn observe(clock: &ServerClock, date: &str, took_millis: u64) -> Option<u64> {
        let headers = HeaderMap::from_iter([(DATE, date.parse().unwrap())]);
        clock.observe(&headers, Duration::from_millis(took_millis));
        clock.reading().map(|reading| reading.now_millis())
    }

    #[tokio::test(start_paused = true)]
    async fn it_keeps_the_closest_reading_and_follows_a_step_either_way() {
        let clock = ServerClock::default();
        for (pause, time, took, millis) in [
            (0, "08:00:10", 5, 10_000),
            (300, "08:00:10", 5, 10_300),
            (300, "08:00:11", 5, 11_000),
            (4_000, "08:00:11", 4_000, 15_000),
            (0, "08:00:02", 5, 2_000),
            (0, "08:00:50", 5, 50_000),
        ] {
            tokio::time::advance(Duration::from_millis(pause)).await;
            let date = format!("Fri, 15 Jan 2027 {time} GMT");
            assert_eq!(observe(&clock, &date, took), Some(EIGHT + millis), "{time}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_without_a_readable_date_is_ignored() {
        let clock = ServerClock::default();
        clock.observe(&HeaderMap::new(), Duration::ZERO);
        assert_eq!(observe(&clock, "soon", 5), None);
        observe(&clock, "Fri, 15 Jan 2027 08:00:00 GMT", 5);
        assert_eq!(observe(&clock, "", 5), Some(EIGHT));
    }
}
