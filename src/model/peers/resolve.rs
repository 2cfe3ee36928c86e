//! The resolver: each cluster's share of a service, from its pages or else from its instances.

use std::time::{Duration, Instant};

use super::peer::{PAGES_TIMEOUT, Pages, Peer};
use super::table::Peers;
use crate::model::format::KnownInstances;
use crate::model::format::beacon::OVERDUE;
use crate::model::format::pages::Found;
use crate::model::view::{InstancesRead, PagesRead, View};
use crate::model::{Liveness, PeerStatus, REMOVAL_TIMEOUT, ServiceKey, Share, Source, Writer};

/// Pages that have been awaited for this long are more than an ordinary change on its way.
const EXPECTED_AFTER: Duration = Duration::from_secs(3);

impl Peers {
    /// `instances` is absent if no read of the service has succeeded. A peer that became stale after
    /// `checked` does not count as stale yet: it may have gone back to the AWS controller, which only
    /// a read of the instances can tell.
    pub(crate) fn resolve(
        &self,
        key: &ServiceKey,
        instances: Option<&KnownInstances>,
        (checked, now): (Instant, Instant),
    ) -> View {
        let status = |peer: &Peer| {
            let mut status = peer.status();
            if peer.stale_since > Some(checked) {
                status.liveness = Liveness::Unproven;
            }
            status
        };
        let mut view = View::new(
            instances.map(InstancesRead::of),
            self.clocks.reading < PAGES_TIMEOUT,
        );
        let mut paged: Vec<&Source> = Vec::new();
        for (source, peer) in self
            .rows()
            .filter(|(source, _)| !self.has_lost_its_id(source))
        {
            let Some(pages) = &peer.pages else {
                view.switch_to_instances(&source.cluster, peer.pages_ended);
                let is_recent = peer.pages_ended.is_some_and(|at| now < at + PAGES_TIMEOUT);
                let index = peer.beacon.pages.as_ref();
                if is_recent && index.is_some_and(|index| !index.complete) {
                    view.expect_pages(&source.cluster);
                }
                continue;
            };
            let found = find(pages, key, peer.stale_since.is_some());
            let replaced = instances
                .filter(|_| self.why_polled(source).is_some())
                .and_then(|instances| self.replaced_since(peer, pages, &found, instances));
            if replaced.is_some() {
                view.switch_to_instances(&source.cluster, replaced);
            } else {
                paged.push(source);
                let of = (source, status(peer), self.has_given_way(peer));
                add_pages(&mut view, of, pages, found, now);
            }
        }
        for share in instances.into_iter().flat_map(KnownInstances::shares) {
            let peer = self.row(&share.source);
            if peer.is_some_and(|peer| self.goes_on_without_beacon(peer, &share)) {
                view.add_beaconless(&share.source);
            }
            let mut status = peer
                .filter(|_| !view.is_beaconless(&share.source))
                .map(status);
            if let (Some(status), Some(spec)) = (&mut status, share.spec())
                && peer.is_some_and(|peer| is_later_than_beacon(&share, peer))
            {
                status.take_traffic_of(spec);
            }
            let share = Share { status, ..share };
            if !paged.contains(&&share.source) {
                view.shares.push(share);
            } else if status.is_some_and(|status| status.liveness == Liveness::Stale) {
                view.add_hidden(share);
            }
        }
        (view.shares).retain(|share| !self.has_lost_its_id(&share.source));
        view
    }

    /// Whether its beacon has gone while it lives on. Otherwise somebody has deleted the beacon, which
    /// makes no cluster less silent.
    fn goes_on_without_beacon(&self, peer: &Peer, share: &Share) -> bool {
        self.is_gone(peer) && (peer.has_left || is_later_than_beacon(share, peer))
    }

    /// Since when the instances of a peer whose beacon has stopped have counted in place of its pages.
    fn replaced_since(
        &self,
        peer: &Peer,
        pages: &Pages,
        found: &Found,
        instances: &KnownInstances,
    ) -> Option<Instant> {
        let source = peer.beacon.source();
        let successor = Source {
            writer: Writer::AwsController,
            ..source.clone()
        };
        // The mirror follows the pages, so only a much later stamp shows that they have stopped.
        let as_of = pages.stored.index().map_or(0, |index| index.as_of);
        let later = (found.known.newest().max(as_of)).saturating_add(OVERDUE.as_millis() as u64);
        let were_removed = self.is_gone(peer) && pages.stored.is_absent() && found.spec.is_some();
        // Instances that were polled before that may lack what the pages had.
        let since = match pages.denied.or(were_removed.then_some(peer.moved_at)) {
            Some(at) => instances.shown_since(&source, 0).map(|since| since.max(at)),
            None => instances.shown_since(&source, later),
        };
        since.or_else(|| instances.shown_since(&successor, 0))
    }
}

/// By more than a beacon trails the instances.
fn is_later_than_beacon(share: &Share, peer: &Peer) -> bool {
    let written = peer.beacon.written;
    written > 0 && share.version.stamp > written.saturating_add(OVERDUE.as_millis() as u64)
}

fn find(pages: &Pages, key: &ServiceKey, is_stale: bool) -> Found {
    let found = pages.stored.cover().find(key, pages.since);
    // A stale cluster may never write the range again, so its older pages must do.
    if is_stale && found.known.of_spec() == 0 {
        return pages.stored.cover().find(key, 0);
    }
    found
}

fn add_pages(
    view: &mut View,
    (source, mut status, has_given_way): (&Source, PeerStatus, bool),
    Pages { stored, .. }: &Pages,
    found: Found,
    now: Instant,
) {
    let is_stale = status.liveness == Liveness::Stale;
    let is_awaited =
        |since: Instant| (since + EXPECTED_AFTER..since + REMOVAL_TIMEOUT).contains(&now);
    // What the beacon announces cannot be newer than this, as after a `prune`.
    let as_of = stored.index().map_or(0, |index| index.as_of);
    let is_ahead = found.known.of_spec() > as_of;
    view.expecting |= found.spec.is_none() && !found.targets.is_empty() && !is_stale
        || !is_ahead && stored.behind_since().any(is_awaited);
    // An import that waits keeps its ports and type, and only a share tells it that the cluster is stale.
    let may_wait = found.spec.is_some() && !status.expired;
    view.add_pages(PagesRead {
        cluster: source.cluster.clone(),
        known: found.known.clone(),
        written: found.written.clone(),
        changed: found.changed,
        max_version: stored.max_version(),
        is_final: has_given_way || is_stale && stored.is_read() && !may_wait,
    });
    if let Some(spec) = found.spec.as_ref().filter(|_| found.changed > as_of) {
        status.take_traffic_of(spec);
    }
    let status = Some(status);
    let share = found.share(source).map(|share| Share { status, ..share });
    view.shares.extend(share);
}

#[cfg(test)]
mod tests;
