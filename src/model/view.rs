//! A service as Cloud Map is known to hold it, and the guard for restarts: whether that is at least
//! as new as what an import has.

use std::time::Instant;

use super::format::KnownInstances;
use super::{ABSENCE_TIMEOUT, ClusterId, MAX_LAG, Share, Source, Version, Versions};

#[derive(Clone, Debug)]
pub struct View {
    /// A cluster without one has no export, or is [not known](Self::awaits).
    pub shares: Vec<Share>,
    /// Pages have been announced that no read has shown yet.
    pub expecting: bool,
    /// When it was last confirmed that no cluster without pages is missing from the shares.
    pub confirmed: Option<Instant>,
    /// One for each cluster whose pages count, whether or not they hold the service.
    pages: Vec<PagesRead>,
    instances: Option<InstancesRead>,
    /// The instances of the stale clusters whose pages count.
    hidden: Vec<Share>,
    /// The clusters that had a beacon, and are known to live on without it.
    beaconless: Vec<Source>,
    /// The clusters whose instances count in place of their pages, and since when.
    switches: Vec<(ClusterId, Instant)>,
    /// Those of them that are writing pages anew, as a leader does whose first reads were old.
    rewriting: Vec<ClusterId>,
    /// A beacon may only have been missing from the reads so far.
    feed_is_new: bool,
}

/// How current a cluster's pages are, where the service's keys lie.
#[derive(Clone, Debug)]
pub(super) struct PagesRead {
    pub cluster: ClusterId,
    pub known: Versions,
    /// For the import to record.
    pub written: Versions,
    /// The least version that has the service's last change.
    pub changed: u64,
    /// Higher versions are mistakes.
    pub max_version: u64,
    /// No newer pages are to be waited for.
    pub is_final: bool,
}

/// How current the reads of the service's instances are.
#[derive(Clone, Debug)]
pub(super) struct InstancesRead {
    first: Instant,
    last: Instant,
    namespace_missing: bool,
    /// Each cluster that they have shown, its highest stamp, and whether it has lately lost an instance.
    clusters: Vec<(ClusterId, u64, bool)>,
}

/// One of a cluster's slices in an import.
pub struct Imported {
    pub version: Version,
    /// It has an endpoint that the view lacks.
    pub has_more: bool,
}

/// What must be read before a cluster's share can replace what an import has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    /// The change feed, which is read anyway, and what it leads to.
    Feed,
    /// The service itself.
    Service,
}

impl InstancesRead {
    pub(super) fn of(known: &KnownInstances) -> Self {
        let clusters = known.progress();
        Self {
            first: known.first_read,
            last: known.last_read,
            namespace_missing: known.namespace_missing,
            clusters: clusters
                .map(|(source, stamp, has_shrunk)| (source.cluster.clone(), stamp, has_shrunk))
                .collect(),
        }
    }
}

impl View {
    pub(super) fn new(instances: Option<InstancesRead>, feed_is_new: bool) -> Self {
        Self {
            shares: Vec::new(),
            expecting: false,
            confirmed: instances.as_ref().map(|read| read.last),
            pages: Vec::new(),
            instances,
            hidden: Vec::new(),
            beaconless: Vec::new(),
            switches: Vec::new(),
            rewriting: Vec::new(),
            feed_is_new,
        }
    }

    pub(super) fn add_pages(&mut self, pages: PagesRead) {
        self.pages.push(pages);
    }

    pub(super) fn add_beaconless(&mut self, source: &Source) {
        self.beaconless.push(source.clone());
    }

    pub(crate) fn is_beaconless(&self, source: &Source) -> bool {
        self.beaconless.contains(source)
    }

    pub(super) fn add_hidden(&mut self, share: Share) {
        self.hidden.push(share);
    }

    /// A stale cluster's pages may never reach slices that were made from its later instances. Those
    /// go on counting then. `polled` gives the highest stamp of a cluster's slices from instances.
    pub(crate) fn keep_later_instances(&mut self, polled: impl Fn(&ClusterId) -> Option<u64>) {
        for share in std::mem::take(&mut self.hidden) {
            let cluster = &share.source.cluster;
            let Some(stamp) = polled(cluster).map(Versions::of) else {
                continue;
            };
            let is_older = |pages: &PagesRead| !pages.known.reaches(&stamp, pages.max_version);
            if self.pages_of(cluster).all(is_older) {
                self.pages.retain(|pages| pages.cluster != *cluster);
                self.shares.retain(|other| other.source != share.source);
                self.shares.push(share);
            }
        }
    }

    pub(super) fn switch_to_instances(&mut self, cluster: &ClusterId, since: Option<Instant>) {
        self.switches
            .extend(since.map(|since| (cluster.clone(), since)));
    }

    pub(super) fn expect_pages(&mut self, cluster: &ClusterId) {
        self.rewriting.push(cluster.clone());
    }

    pub fn share_of(&self, source: &Source) -> Option<&Share> {
        self.shares.iter().find(|share| share.source == *source)
    }

    /// Whether instances would count, and their Cloud Map namespace was not found.
    pub(crate) fn is_namespace_missing(&self) -> bool {
        self.pages.is_empty()
            && (self.instances.as_ref()).is_some_and(|read| read.namespace_missing)
    }

    fn pages_of<'a>(&'a self, cluster: &'a ClusterId) -> impl Iterator<Item = &'a PagesRead> {
        (self.pages.iter()).filter(move |pages| pages.cluster == *cluster)
    }

    /// `None` if the cluster's share is known, and no older than its `slices`. The import may have
    /// `recorded` more versions of its pages.
    pub fn awaits(
        &self,
        cluster: &ClusterId,
        slices: &[Imported],
        recorded: &[&Versions],
    ) -> Option<Awaited> {
        // The final pages of one cluster say nothing of the instances of another with its id.
        let is_polled =
            |share: &Share| share.source.cluster == *cluster && share.version.pages.is_none();
        let has_instances =
            self.shares.iter().any(is_polled) || self.switches.iter().any(|(id, _)| id == cluster);
        if !self.is_paged(cluster)
            || has_instances && self.pages_of(cluster).all(|pages| pages.is_final)
        {
            return self.awaits_instances(cluster, slices);
        }
        let reaches = |pages: &PagesRead| {
            let reaches = |old: &Versions| pages.known.reaches(old, pages.max_version);
            let mut versions = slices.iter().map(|slice| &slice.version);
            recorded.iter().copied().all(reaches)
                && versions.all(|old| old.pages.is_some() || reaches(&Versions::of(old.stamp)))
        };
        let mut open = self.pages_of(cluster).filter(|pages| !pages.is_final);
        let is_current = open.all(|pages| pages.known.of_spec() > 0 && reaches(pages));
        // Another writer may have instances under the same id.
        let is_polled = |old: &Imported| old.has_more && old.version.pages.is_none();
        match is_current {
            false => Some(Awaited::Feed),
            true if self.instances.is_none() && slices.iter().any(is_polled) => {
                Some(Awaited::Service)
            }
            true => None,
        }
    }

    /// Instances have no version for a removal. So where stamps cannot tell, reads are believed
    /// once they have gone on for longer than any lag.
    fn awaits_instances(&self, cluster: &ClusterId, slices: &[Imported]) -> Option<Awaited> {
        let Some(read) = &self.instances else {
            return Some(Awaited::Service);
        };
        let newest = self.newest_stamp(cluster);
        let has_shrunk = (read.clusters.iter()).any(|(id, _, shrunk)| id == cluster && *shrunk);
        let switches = self.switches.iter().filter(|(id, _)| id == cluster);
        let switched = switches.map(|(_, since)| *since).max();
        let is_from_pages = slices.iter().any(|old| old.version.pages.is_some());
        if is_from_pages && newest.is_none() && switched.is_none() && self.feed_is_new {
            return Some(Awaited::Feed);
        }
        let reaches = |Imported { version, has_more }: &Imported| {
            // A write can land after a later one, and the mirror trails the pages.
            let may_lack_a_write = version.pages.is_some()
                || version.stamp > 0 && newest == Some(version.stamp) && !has_shrunk;
            newest >= Some(version.stamp) && !(*has_more && may_lack_a_write)
        };
        let wait = if is_from_pages {
            ABSENCE_TIMEOUT
        } else {
            MAX_LAG
        };
        let since = switched.map_or(read.first, |at| at.max(read.first));
        // Unless the switch was seen, the feed's reads may be too old to name the pages.
        let stamps_tell = (switched.is_some() || !is_from_pages) && newest.is_some();
        // A cluster that is writing its pages anew has not waited for its mirror to be whole.
        let pages_will_return = is_from_pages && self.rewriting.contains(cluster);
        let is_current = read.last >= since + wait && !pages_will_return
            || read.last >= since && stamps_tell && slices.iter().all(reaches);
        (!is_current).then_some(Awaited::Service)
    }

    /// The highest stamp that its instances have shown.
    pub(crate) fn newest_stamp(&self, cluster: &ClusterId) -> Option<u64> {
        let clusters = self.instances.iter().flat_map(|read| &read.clusters);
        let shown = clusters.filter(|(id, ..)| id == cluster);
        shown.map(|(_, stamp, _)| *stamp).max()
    }

    /// Whether the cluster's pages count.
    pub(crate) fn is_paged(&self, cluster: &ClusterId) -> bool {
        self.pages_of(cluster).next().is_some()
    }

    /// The version at which the cluster's pages, if they count, have this view's content.
    pub(crate) fn version_of(&self, cluster: &ClusterId) -> Option<Versions> {
        let rank = |pages: &&PagesRead| (!pages.is_final, pages.written.newest());
        Some(self.pages_of(cluster).max_by_key(rank)?.written.clone())
    }

    /// Whether its pages have a change of the service that came after the version `newest`.
    pub(crate) fn has_change_after(&self, cluster: &ClusterId, newest: u64) -> bool {
        self.pages_of(cluster).any(|pages| pages.changed > newest)
    }

    /// Whether a version that was recorded of its pages can still be of use.
    pub(crate) fn may_have_pages(&self, cluster: &ClusterId) -> bool {
        let had_pages = self.switches.iter().any(|(id, _)| id == cluster);
        self.feed_is_new || had_pages || self.is_paged(cluster)
    }
}
