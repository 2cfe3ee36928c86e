//! A service as Cloud Map is known to hold it. Where no read has succeeded, there is no view.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use super::format::snapshot::Instance;
use super::import::objects::ImportedSlice;
use super::peers::PeerStatus;
use super::{ClusterId, MAX_LAG, Source};

#[derive(Clone, Debug)]
pub struct View {
    pub shares: Vec<ShareView>,
    /// Every instance of the service, other systems' too.
    pub total: usize,
    /// Instances have been announced that no read has shown yet.
    pub expecting: bool,
    pub namespace_missing: bool,
    pub first_read: Instant,
    pub last_read: Instant,
}

#[derive(Clone, Debug)]
pub struct ShareView {
    pub source: Source,
    /// By id. Empty for a cluster that has just left.
    pub instances: Vec<Arc<Instance>>,
    /// The newest stamp that the share is known to reflect.
    pub horizon: Option<u64>,
    /// An instance has lately been believed gone.
    pub has_shrunk: bool,
    /// Absent if the source has no beacon.
    pub standing: Option<PeerStatus>,
}

impl View {
    pub fn instances_of(&self, source: &Source) -> &[Arc<Instance>] {
        self.shares
            .iter()
            .find(|share| share.source == *source)
            .map_or(&[], |share| &share.instances)
    }

    pub fn is_empty(&self) -> bool {
        self.shares.iter().all(|share| share.instances.is_empty())
    }

    /// Whether the reads so far may all predate what the previous leader saw or wrote.
    pub fn within_startup_lag(&self) -> bool {
        self.last_read.duration_since(self.first_read) < MAX_LAG
    }

    fn shares_of(&self, cluster: &ClusterId) -> impl Iterator<Item = &ShareView> {
        let shares = self.shares.iter();
        shares.filter(move |share| share.source.cluster == *cluster)
    }

    fn horizon_of(&self, cluster: &ClusterId) -> Option<u64> {
        let shares = self.shares_of(cluster);
        shares.filter_map(|share| share.horizon).max()
    }

    /// Whether this view may be older than an import that has `cluster`'s writes up to `stamp`.
    pub fn is_behind(&self, cluster: &ClusterId, stamp: u64) -> bool {
        let horizon = self.horizon_of(cluster);
        self.within_startup_lag() && horizon.is_none_or(|horizon| horizon < stamp)
    }

    /// Whether `cluster`'s `slice` may have a write that this view lacks, although the stamps agree:
    /// one that landed after a later one.
    pub fn misses_a_late_write(&self, cluster: &ClusterId, slice: &ImportedSlice) -> bool {
        let content = &slice.content;
        if !self.within_startup_lag()
            || slice.stamp == 0
            || self.horizon_of(cluster) != Some(slice.stamp)
            || self.shares_of(cluster).any(|share| share.has_shrunk)
        {
            return false;
        }
        let mut ports_at: BTreeMap<IpAddr, Vec<u16>> = BTreeMap::new();
        let instances = self.shares_of(cluster).flat_map(|share| &share.instances);
        for (address, port) in instances.filter_map(|instance| instance.record.as_ref()?.key()) {
            let ports = ports_at.entry(address).or_default();
            ports.extend(port.map(|(_, number)| number));
        }
        content.endpoints.iter().any(|held| {
            ports_at
                .get(&held.endpoint.address)
                .is_none_or(|known| content.ports.iter().any(|port| !known.contains(&port.port)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::IpFamily;
    use crate::model::fixtures::{identity, instance, port, record, spec, target};
    use crate::model::import::objects::{Manager, SliceContent, SliceEndpoint};

    /// Of the cluster `a`, which has the hosts 1 and 2 at port 8080.
    fn view(horizon: u64) -> View {
        let (writer, spec) = (identity("a"), spec(1, &[("http", 80)]));
        let one = |host: u8| {
            let record = record(&spec, 1, Some(target(host, true)));
            instance(&writer, &host.to_string(), record, horizon)
        };
        let now = Instant::now();
        View {
            shares: vec![ShareView {
                source: writer.source(),
                instances: vec![one(1), one(2)],
                horizon: Some(horizon),
                has_shrunk: false,
                standing: None,
            }],
            total: 2,
            expecting: false,
            namespace_missing: false,
            first_read: now,
            last_read: now,
        }
    }

    fn slice(hosts: &[u8], number: u16, stamp: u64) -> ImportedSlice {
        let endpoint = |host: &u8| SliceEndpoint {
            endpoint: target(*host, true).endpoint,
            hinted: false,
        };
        ImportedSlice {
            name: "slice".into(),
            uid: "uid".into(),
            manager: Manager::Us,
            content: SliceContent {
                owner: "import".into(),
                service: "derived".into(),
                cluster: Some(identity("a").cluster),
                family: IpFamily::V4,
                headless: false,
                ports: vec![port("http", number)],
                endpoints: hosts.iter().map(endpoint).collect(),
                stale: false,
            },
            stamp,
            intact: true,
        }
    }

    #[test]
    fn a_young_view_is_behind_an_import_with_a_later_write() {
        let (mut view, a) = (view(20), identity("a").cluster);
        assert!(view.is_behind(&a, 21));
        assert!(!view.is_behind(&a, 20));
        assert!(view.is_behind(&identity("b").cluster, 0));
        view.last_read += MAX_LAG;
        assert!(!view.is_behind(&a, 21));
    }

    #[test]
    fn a_young_view_that_lacks_an_endpoint_at_the_same_stamp_may_miss_a_late_write() {
        let a = identity("a").cluster;
        for (horizon, slice, misses) in [
            (20, slice(&[1, 2, 3], 8080, 20), true),
            (20, slice(&[1], 9090, 20), true),
            (20, slice(&[1, 2], 8080, 20), false),
            (21, slice(&[1, 2, 3], 8080, 20), false),
            (0, slice(&[1, 2, 3], 8080, 0), false),
        ] {
            let found = view(horizon).misses_a_late_write(&a, &slice);
            assert_eq!(found, misses, "{horizon} {slice:?}");
        }
    }

    #[test]
    fn a_view_that_is_old_or_saw_the_removal_misses_nothing() {
        let (mut old, mut shrunk) = (view(20), view(20));
        old.last_read += MAX_LAG;
        shrunk.shares[0].has_shrunk = true;
        for view in [old, shrunk] {
            assert!(!view.misses_a_late_write(&identity("a").cluster, &slice(&[3], 8080, 20)));
        }
    }
}
