//! Decides, once a second, whether this cluster has pages and a beacon, and which exports are mirrored.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tracing::info;

use super::mirror::Mirror;
use super::pages::OwnPages;
use crate::cloudmap::read::Context;
use crate::model::export::Claim;
use crate::model::export::handover::{Facts, Mirrored, Stage};
use crate::model::format::Format;
use crate::model::peers::reads_the_mirror;
use crate::model::{ClusterId, NEW_PEER_WAIT, ServiceKey, Source};

const PERIOD: Duration = Duration::from_secs(1);

pub(crate) struct Handover {
    context: Arc<Context>,
    pages: Arc<OwnPages>,
    mirror: Arc<Mirror>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    has_left: bool,
    /// The stamp at which it began to go without its beacon.
    beaconless_from: Option<u64>,
    /// Since when each cluster has had instances and no beacon.
    without_beacon: BTreeMap<ClusterId, Instant>,
    /// Those of them that have for long enough.
    readers: BTreeSet<ClusterId>,
    /// Since when no other cluster has needed the mirror.
    unneeded_since: Option<Instant>,
}

impl Handover {
    pub(crate) fn new(context: Arc<Context>, pages: Arc<OwnPages>, mirror: Arc<Mirror>) -> Self {
        Self {
            context,
            pages,
            mirror,
            state: Mutex::default(),
        }
    }

    pub(crate) fn mirrored(&self) -> Mirrored {
        let (format, state) = (self.context.settings.format, self.state.lock());
        let unneeded_for = (state.unneeded_since).map_or(Duration::ZERO, |since| since.elapsed());
        Mirrored::choose(format, !state.readers.is_empty(), unneeded_for)
    }

    /// An instance with this stamp tells an importer that took this cluster for stale that it lives.
    pub(crate) fn beaconless_from(&self) -> Option<u64> {
        self.state.lock().beaconless_from
    }

    /// Whether a peer without a beacon reads the mirror.
    pub(crate) fn has_mirror_readers(&self) -> bool {
        !self.state.lock().readers.is_empty()
    }

    /// This cluster gives up its beacon and its pages for good.
    pub(crate) fn leave(&self) {
        self.state.lock().has_left = true;
        self.step_pages();
    }

    /// Runs until dropped.
    pub(crate) async fn run(&self) {
        let context = &self.context;
        let mut last = (self.mirrored(), false);
        loop {
            let has_new_stage = self.step_pages();
            self.step_mirror();
            let choice = (self.mirrored(), self.has_mirror_readers());
            if std::mem::replace(&mut last, choice) != choice || has_new_stage {
                context.listeners.notify(&self.pages.services());
                context.listeners.notify(&context.instances.index.keys());
            }
            let _ = timeout(PERIOD, context.feed.claim_changed()).await;
        }
    }

    /// Returns whether the stage is another.
    fn step_pages(&self) -> bool {
        let (context, pages) = (&self.context, &self.pages);
        let (settings, peers) = (&context.settings, &context.peers);
        let (claim, mut state) = (self.context.feed.claim(), self.state.lock());
        // A new beacon must not replace an unread one, whose pages may be complete.
        if claim == Claim::Unknown || peers.last_read().is_none() {
            return false;
        }
        let (source, is_lost) = (settings.identity.source(), matches!(claim, Claim::Lost(_)));
        if is_lost {
            pages.clear();
        }
        let named = peers.newest_beacon(&source).and_then(|beacon| beacon.pages);
        let before = pages.stage();
        let facts = Facts {
            feed_on: settings.change_feed,
            // A cluster is found stale only while another beacon moves, and a stand-in's may be the only one.
            has_left: state.has_left || is_lost && !settings.replace_silent_cluster,
            has_beacon: peers.has_beacon(&source),
            names_pages: named.is_some(),
            has_service: context.access.services.get(&pages.location()).is_some(),
            pages_empty: pages.is_empty_and_shown(),
            mirror_complete: !settings.change_feed
                && before == Stage::Writing
                && self.mirror.is_complete(),
        };
        let stage = before.next(&facts, Instant::now().into_std());
        if stage != before {
            let is_current = before == Stage::Unknown || !settings.change_feed;
            pages.set_stage(stage, named.filter(|_| is_current));
        }
        self.context.announcer.set_wanted(stage.has_beacon());
        if stage == Stage::Removing && !facts.has_left {
            (state.beaconless_from).get_or_insert(self.context.stamps.peek());
        }
        let is_new = discriminant(&stage) != discriminant(&before);
        match stage {
            _ if !is_new => {}
            Stage::Writing if !settings.change_feed => {
                info!(
                    "the feed is off. This cluster's pages count until every export has its instances"
                )
            }
            Stage::LastBeacon(_) => info!("other clusters poll this one's instances from now on"),
            Stage::Removing => info!("removing this cluster's pages"),
            _ => {}
        }
        is_new
    }

    fn step_mirror(&self) {
        let context = &self.context;
        let (settings, peers, feed) = (&context.settings, &context.peers, &context.feed);
        let (now, mut state) = (Instant::now(), self.state.lock());
        // Without the feed, every peer would seem to lack a beacon.
        if settings.change_feed && feed.unavailable().is_none() && peers.last_read().is_some() {
            let mut sources = context.instances.index.peers();
            sources.retain(|source, keys| {
                let peer = (source, peers.has_beacon(source));
                reads_the_mirror(peer, &*keys, &settings.identity.cluster, &settings.in_scope)
            });
            let with_since = |Source { cluster, .. }| {
                let since = *state.without_beacon.get(&cluster).unwrap_or(&now);
                (cluster, since)
            };
            state.without_beacon = sources.into_keys().map(with_since).collect();
        }
        let lasting =
            (state.without_beacon.iter()).filter(|(_, since)| now >= **since + NEW_PEER_WAIT);
        let readers = BTreeSet::from_iter(lasting.map(|(id, _)| id.clone()));
        let gauge = &self.context.access.metrics().peer_needs_instances;
        gauge.reset();
        for peer in readers.iter().filter(|_| settings.format == Format::Packed) {
            gauge.with_label_values(&[peer.as_str()]).set(1);
            if !state.readers.contains(peer) {
                info!(%peer, "mirroring every export, since cluster {peer} has instances and no beacon. Prune it if it is gone");
            }
        }
        state.readers = readers;

        (self.mirror).set_read(!feed.names_own_pages() || !state.readers.is_empty());
        // Services whose reads fail are not waited for.
        let is_failing = |key: &ServiceKey| context.instances.is_failing(key);
        let is_unneeded = settings.format == Format::Packed
            && context.announcer.has_named_pages()
            && state.without_beacon.is_empty()
            && (state.unneeded_since.is_some() || context.has_read_all(is_failing));
        state.unneeded_since = is_unneeded.then(|| state.unneeded_since.unwrap_or(now));
    }
}
