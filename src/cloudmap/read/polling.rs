//! Reads instances on a timer, while some cluster cannot be followed by its beacon and its pages.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::info;

use super::context::Context;
use crate::model::peers::PollReason;
use crate::model::{NEW_PEER_WAIT, Priority, REMOVAL_TIMEOUT, ServiceKey};
use crate::tasks::Watched;

/// Services that no polled cluster exports yet are read this many times less often.
const OTHERS_SLOWER_BY: u32 = 5;
/// A new cluster's first instances may show before its beacon, and a first start creates the feed.
const START_DELAY: Duration = Duration::from_secs(2);

pub(crate) struct Polling {
    context: Arc<Context>,
    on: Watched<bool>,
}

impl Polling {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        let on = Watched::new(!context.settings.change_feed);
        Self { context, on }
    }

    pub(crate) fn is_on(&self) -> bool {
        *self.on.borrow()
    }

    /// Completes when polling goes from off to on.
    pub(crate) async fn turned_on(&self) {
        self.on.wait_for(|on| !on).await;
        self.on.wait_for(|on| *on).await;
    }

    /// Runs until dropped.
    pub(crate) async fn run(&self) {
        let (context, settings) = (&self.context, &self.context.settings);
        let gauges = &context.access.metrics().polling;
        let (mut needed_since, mut logged) = (None, None);
        loop {
            let mut polled = context.instances.index.peers();
            polled.retain(|_, keys| keys.iter().any(|key| (settings.interest)(key)));
            let need = match context.feed.unavailable() {
                _ if !settings.change_feed => Some(PollReason::FeedOff.explained("")),
                Some(cause) => {
                    let of_beacon = context.announcer.failure().filter(|error| *error != cause);
                    let cause =
                        of_beacon.map_or(cause.to_string(), |error| format!("{cause}. {error}"));
                    Some((PollReason::FeedUnavailable, cause))
                }
                None => context.peers.polling(polled.keys()),
            };
            needed_since = (need.as_ref()).map(|_| needed_since.unwrap_or_else(Instant::now));
            let waited = needed_since.map_or(Duration::ZERO, |since| since.elapsed());
            let need = need.filter(|(reason, _)| match reason {
                PollReason::FeedOff => true,
                PollReason::PeerWithoutPages => waited >= NEW_PEER_WAIT,
                _ => waited >= START_DELAY,
            });
            let reason = need.as_ref().map(|(reason, _)| *reason);
            self.on.set(reason.is_some());
            for known in PollReason::ALL {
                let gauge = gauges.with_label_values(&[known.as_str()]);
                gauge.set((reason == Some(known)).into());
            }
            if let Some(reason) = reason {
                let polled = BTreeSet::from_iter(polled.into_values().flatten());
                self.schedule(|key| reason <= PollReason::FeedUnavailable || polled.contains(key));
            }
            if need != logged {
                match &need {
                    Some((reason, cause)) => {
                        info!(reason = reason.as_str(), cause, "polling is on")
                    }
                    None => info!("polling is off: the change feed serves"),
                }
                logged = need;
            }
            sleep(settings.poll_interval.min(Duration::from_secs(1))).await;
        }
    }

    /// Queues the reads of the next second.
    fn schedule(&self, has_polled_peer: impl Fn(&ServiceKey) -> bool) {
        let (instances, settings) = (&self.context.instances, &self.context.settings);
        let soon = Instant::now() + Duration::from_secs(1);
        for (key, state) in instances.index.all() {
            // A service is listed before its first instances are registered.
            let is_new = state.total == 0 && state.known_since.elapsed() < REMOVAL_TIMEOUT;
            let interval = match is_new || has_polled_peer(&key) {
                true => settings.poll_interval,
                false => settings.poll_interval * OTHERS_SLOWER_BY,
            };
            let due = instances.next_poll(&key, interval);
            if due <= soon && (settings.interest)(&key) {
                instances.read_at(&key, Priority::Background, due);
            }
        }
    }
}
