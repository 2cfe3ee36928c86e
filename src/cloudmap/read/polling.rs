//! The fallback: reads on a timer the services whose changes the feed cannot announce.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::info;

use super::reader::ServiceReader;
use crate::cloudmap::feed::{Announcer, FeedReader};
use crate::cloudmap::settings::Settings;
use crate::model::view::View;
use crate::model::{Priority, REMOVAL_TIMEOUT, Source};
use crate::telemetry::Metrics;

const FEED_OFF: &str = "feed_off";
const FEED_UNAVAILABLE: &str = "feed_unavailable";
const PEER_WITHOUT_BEACON: &str = "peer_without_beacon";
const PEER_STALE: &str = "peer_stale";
/// Services that a cluster without a beacon does not export yet are read this many times less often.
const OTHERS_SLOWER_BY: u32 = 5;
/// A new cluster's first instances may show before its beacon, and a first start creates the feed.
const START_DELAY: Duration = Duration::from_secs(2);

pub(crate) struct Polling {
    settings: Arc<Settings>,
    reader: Arc<ServiceReader>,
    feed: Arc<FeedReader>,
    announcer: Arc<Announcer>,
    on: AtomicBool,
}

impl Polling {
    pub(crate) fn new(
        settings: Arc<Settings>,
        reader: Arc<ServiceReader>,
        feed: Arc<FeedReader>,
        announcer: Arc<Announcer>,
    ) -> Self {
        Self {
            settings,
            reader,
            feed,
            announcer,
            on: AtomicBool::new(false),
        }
    }

    pub(crate) fn is_on(&self) -> bool {
        self.on.load(Ordering::Relaxed)
    }

    /// Runs until dropped.
    pub(crate) async fn run(&self, metrics: &Metrics) {
        let (mut needed_since, mut logged) = (None, None);
        loop {
            let need = self.need();
            needed_since = need
                .as_ref()
                .map(|_| needed_since.unwrap_or_else(Instant::now));
            let need = need.filter(|(reason, _)| {
                *reason == FEED_OFF
                    || needed_since.is_some_and(|since| since.elapsed() >= START_DELAY)
            });
            let reason = need.as_ref().map(|(reason, _)| *reason);
            self.on.store(reason.is_some(), Ordering::Relaxed);
            for known in [FEED_OFF, FEED_UNAVAILABLE, PEER_WITHOUT_BEACON, PEER_STALE] {
                metrics
                    .polling
                    .with_label_values(&[known])
                    .set((reason == Some(known)).into());
            }
            if let Some(reason) = reason {
                self.schedule(reason == PEER_WITHOUT_BEACON || reason == PEER_STALE);
            }
            if need != logged {
                match &need {
                    Some((reason, cause)) => info!(reason, cause, "polling is on"),
                    None => info!("polling is off: the change feed serves"),
                }
                logged = need;
            }
            sleep(self.settings.poll_interval.min(Duration::from_secs(1))).await;
        }
    }

    /// The other clusters that have instances here, and no beacon or one that has stopped.
    fn unannounced<'a>(&self, view: &'a View) -> impl Iterator<Item = &'a Source> {
        let (own, sources) = (
            self.settings.own_source(),
            view.present().map(|share| &share.source),
        );
        sources.filter(move |source| {
            Some(*source) != own.as_ref() && !self.feed.has_current_beacon(source)
        })
    }

    /// Why polling is needed, as a label and in words.
    fn need(&self) -> Option<(&'static str, String)> {
        if !self.settings.change_feed {
            return Some((FEED_OFF, "--change-feed is off".into()));
        }
        if let Some(cause) = self.feed.unavailable() {
            let cause = match self
                .announcer
                .failure()
                .filter(|error| error.to_string() != cause)
            {
                Some(error) => format!("{cause}. {error}"),
                None => cause,
            };
            return Some((FEED_UNAVAILABLE, cause));
        }
        let (views, mut sources) = (self.reader.cache().views(), BTreeSet::new());
        for (key, view) in &views {
            for source in self.unannounced(view) {
                if !sources.contains(source) && (self.settings.interest)(key) {
                    sources.insert(source);
                }
            }
        }
        let names = |has_beacon: bool| {
            let those = sources
                .iter()
                .filter(|source| self.feed.has_beacon(source) == has_beacon);
            let ids: BTreeSet<_> = those.map(|source| source.cluster.as_str()).collect();
            (!ids.is_empty()).then(|| Vec::from_iter(ids).join(", "))
        };
        let without = names(false).map(|names| {
            (
                PEER_WITHOUT_BEACON,
                format!("No beacon speaks for instances of {names}"),
            )
        });
        without.or_else(|| {
            Some((
                PEER_STALE,
                format!("The beacon of {} has stopped", names(true)?),
            ))
        })
    }

    /// Queues the reads of the next second. If `selective`, the feed still covers some services.
    fn schedule(&self, selective: bool) {
        let (interval, soon) = (
            self.settings.poll_interval,
            Instant::now() + Duration::from_secs(1),
        );
        for (key, state) in self.reader.index().all() {
            let Some(attempted) = state
                .last_attempt
                .filter(|at| !state.failing && *at + interval <= soon)
            else {
                continue;
            };
            // A service is listed before its first instances are registered.
            let is_new = state.total == 0 && state.known_since.elapsed() < REMOVAL_TIMEOUT;
            let is_unannounced = |view: Arc<View>| self.unannounced(&view).next().is_some();
            let due = if !selective
                || is_new
                || self.reader.cache().view(&key).is_some_and(is_unannounced)
            {
                attempted + interval
            } else {
                attempted + interval * OTHERS_SLOWER_BY
            };
            if due <= soon && (self.settings.interest)(&key) {
                self.reader.read_at(&key, Priority::Background, due);
            }
        }
    }
}
