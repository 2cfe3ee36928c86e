//! Whether a new leader's first reads are older than what the last leader wrote into an import.

pub(crate) mod pages;

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::objects::ImportedSlice;
use crate::model::view::View;
use crate::model::{ClusterId, Share, Target};

fn shares_of<'a>(view: &'a View, cluster: &ClusterId) -> impl Iterator<Item = &'a Share> {
    view.shares
        .iter()
        .filter(move |share| share.source.cluster == *cluster)
}

fn max_stamp(view: &View, cluster: &ClusterId) -> Option<u64> {
    shares_of(view, cluster)
        .filter_map(|share| share.max_stamp)
        .max()
}

/// Whether `view` may be older than an import that has `cluster`'s writes up to `stamp`.
pub(crate) fn may_predate(view: &View, cluster: &ClusterId, stamp: u64) -> bool {
    view.within_startup_lag() && max_stamp(view, cluster).is_none_or(|newest| newest < stamp)
}

/// Whether `cluster`'s `slice` may have a write that `view` lacks, although the stamps agree: one
/// that landed after a later one.
pub(crate) fn may_miss_a_late_write(
    view: &View,
    cluster: &ClusterId,
    slice: &ImportedSlice,
) -> bool {
    view.within_startup_lag()
        && slice.stamp > 0
        && max_stamp(view, cluster) == Some(slice.stamp)
        && !shares_of(view, cluster).any(|share| share.has_shrunk)
        && lacks_an_endpoint(view, cluster, slice)
}

fn lacks_an_endpoint(view: &View, cluster: &ClusterId, slice: &ImportedSlice) -> bool {
    let content = &slice.content;
    let mut ports_at: BTreeMap<IpAddr, Vec<u16>> = BTreeMap::new();
    for Target { endpoint, bindings } in shares_of(view, cluster).flat_map(|share| &share.targets) {
        let ports = ports_at.entry(endpoint.address).or_default();
        ports.extend(bindings.iter().map(|binding| binding.endpoint_port));
    }
    content.endpoints.iter().any(|held| {
        ports_at
            .get(&held.endpoint.address)
            .is_none_or(|known| content.ports.iter().any(|port| !known.contains(&port.port)))
    })
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::model::fixtures::{identity, port, spec, target};
    use crate::model::format::tests::fixtures::{record, share};
    use crate::model::import::objects::{Manager, SliceContent, SliceEndpoint};
    use crate::model::{IpFamily, MAX_LAG};

    /// Of the cluster `a`, which has the hosts 1 and 2 at port 8080.
    pub(super) fn view(max_stamp: u64) -> View {
        let (writer, spec) = (identity("a"), spec(1, &[("http", 80)]));
        let records = [1, 2].map(|host| record(&spec, 1, Some(target(host, true))));
        let now = Instant::now();
        View {
            shares: vec![share(&writer, records, max_stamp)],
            total: 2,
            ..View::empty(now, now)
        }
    }

    pub(super) fn slice(hosts: &[u8], number: u16, stamp: u64) -> ImportedSlice {
        let endpoint = |host: &u8| SliceEndpoint {
            endpoint: target(*host, true).endpoint,
            hint: None,
            withheld: None,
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
                per_cluster: false,
            },
            stamp,
            pages: None,
            intact: true,
        }
    }

    #[test]
    fn a_new_view_is_behind_an_import_with_a_later_write() {
        let (mut view, a) = (view(20), identity("a").cluster);
        assert!(may_predate(&view, &a, 21));
        assert!(!may_predate(&view, &a, 20));
        assert!(may_predate(&view, &identity("b").cluster, 0));
        view.last_read += MAX_LAG;
        assert!(!may_predate(&view, &a, 21));
    }

    #[test]
    fn a_new_view_that_lacks_an_endpoint_at_the_same_stamp_may_miss_a_late_write() {
        let a = identity("a").cluster;
        for (max_stamp, slice, misses) in [
            (20, slice(&[1, 2, 3], 8080, 20), true),
            (20, slice(&[1], 9090, 20), true),
            (20, slice(&[1, 2], 8080, 20), false),
            (21, slice(&[1, 2, 3], 8080, 20), false),
            (0, slice(&[1, 2, 3], 8080, 0), false),
        ] {
            let found = may_miss_a_late_write(&view(max_stamp), &a, &slice);
            assert_eq!(found, misses, "{max_stamp} {slice:?}");
        }
    }

    #[test]
    fn a_view_that_is_old_or_saw_the_removal_misses_nothing() {
        let (mut old, mut shrunk) = (view(20), view(20));
        old.last_read += MAX_LAG;
        shrunk.shares[0].has_shrunk = true;
        for view in [old, shrunk] {
            assert!(!may_miss_a_late_write(
                &view,
                &identity("a").cluster,
                &slice(&[3], 8080, 20)
            ));
        }
    }
}
