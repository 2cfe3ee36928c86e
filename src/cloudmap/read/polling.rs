//! The fallback: reads on a timer whatever the change feed cannot speak for.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tracing::info;

use super::directory::{Directory, Tracked};
use crate::cloudmap::feed::announcer::Announcer;
use crate::cloudmap::feed::reader::Feed;
use crate::cloudmap::{Access, Settings};
use crate::model::{ClusterId, Priority, REMOVAL_TIMEOUT, Source};

const FEED_OFF: &str = "feed_off";
const FEED_UNAVAILABLE: &str = "feed_unavailable";
const PEER_WITHOUT_BEACON: &str = "peer_without_beacon";
/// Services that a cluster without a beacon may yet join are read at this fraction of the rate.
const THE_REST: u32 = 5;
/// A new cluster's first instances may show before its beacon, and a first start creates the feed.
const BENEFIT_OF_DOUBT: Duration = Duration::from_secs(2);

pub struct Polling {
    pub access: Arc<Access>,
    pub settings: Arc<Settings>,
    pub directory: Arc<Directory>,
    pub feed: Arc<Feed>,
    pub announcer: Arc<Announcer>,
    pub reason: Mutex<Option<&'static str>>,
}

impl Polling {
    pub fn is_on(&self) -> bool {
        self.reason.lock().is_some()
    }

    pub async fn run(&self) {
        let (mut needed_since, mut told) = (None, None);
        loop {
            let need = self.need();
            needed_since = need
                .as_ref()
                .map(|_| needed_since.unwrap_or_else(Instant::now));
            let need = need.filter(|(reason, _)| {
                *reason == FEED_OFF
                    || needed_since.is_some_and(|since| since.elapsed() >= BENEFIT_OF_DOUBT)
            });
            let reason = need.as_ref().map(|(reason, _)| *reason);
            *self.reason.lock() = reason;
            for known in [FEED_OFF, FEED_UNAVAILABLE, PEER_WITHOUT_BEACON] {
                self.access
                    .gateway
                    .metrics()
                    .polling
                    .with_label_values(&[known])
                    .set((reason == Some(known)).into());
            }
            if let Some(reason) = reason {
                self.schedule(reason == PEER_WITHOUT_BEACON);
            }
            if need != told {
                match &need {
                    Some((reason, cause)) => info!(reason, cause, "polling is on"),
                    None => info!("polling is off: the change feed serves"),
                }
                told = need;
            }
            sleep(self.settings.poll_interval.min(Duration::from_secs(1))).await;
        }
    }

    /// Why polling is needed, as a label and in words.
    fn need(&self) -> Option<(&'static str, String)> {
        if !self.settings.change_feed {
            return Some((FEED_OFF, "--change-feed is off".into()));
        }
        if let Some(cause) = self.feed.unusable.lock().clone() {
            let failure = self
                .announcer
                .failure
                .lock()
                .clone()
                .filter(|error| !error.is_outage());
            return Some((
                FEED_UNAVAILABLE,
                failure.map_or(cause.clone(), |error| format!("{cause}. {error}")),
            ));
        }
        let (own, state) = (self.settings.own_source(), self.directory.state.lock());
        let mut unspoken: BTreeSet<&ClusterId> = BTreeSet::new();
        for (key, tracked) in &state.services {
            for source in writers(tracked)
                .filter(|source| Some(*source) != own.as_ref() && state.peers.get(source).is_none())
            {
                if !unspoken.contains(&source.cluster) && (self.settings.interest)(key) {
                    unspoken.insert(&source.cluster);
                }
            }
        }
        let names: Vec<_> = unspoken.iter().map(|cluster| cluster.as_str()).collect();
        (!names.is_empty()).then(|| {
            (
                PEER_WITHOUT_BEACON,
                format!("No beacon speaks for instances of {}", names.join(", ")),
            )
        })
    }

    fn schedule(&self, selective: bool) {
        let (own, state) = (self.settings.own_source(), self.directory.state.lock());
        let (interval, horizon) = (
            self.settings.poll_interval,
            Instant::now() + Duration::from_secs(1),
        );
        for (key, tracked) in state
            .services
            .iter()
            .filter(|(_, tracked)| !tracked.is_failing())
        {
            let Some(attempted) = tracked
                .last_attempt
                .filter(|attempted| *attempted + interval <= horizon)
            else {
                continue;
            };
            let unspoken = writers(tracked)
                .any(|source| Some(source) != own.as_ref() && state.peers.get(source).is_none());
            // A service is listed before its first instances are registered.
            let awaiting_its_first =
                tracked.total == 0 && tracked.known_since.elapsed() < REMOVAL_TIMEOUT;
            let due = attempted
                + if !selective || unspoken || awaiting_its_first {
                    interval
                } else {
                    interval * THE_REST
                };
            if due <= horizon && (self.settings.interest)(key) {
                self.directory.read_at(key, Priority::Background, due);
            }
        }
    }
}

fn writers(tracked: &Tracked) -> impl Iterator<Item = &Source> {
    tracked
        .settled
        .shares
        .iter()
        .filter(|share| !share.is_empty())
        .map(|share| &share.source)
}
