use std::slice;
use std::sync::Arc;

use super::*;
use crate::model::LocalExport;
use crate::model::fixtures::{export, identity, spec, target};
use crate::model::format::beacon::Beacon;
use crate::model::format::pages::Scope;
use crate::model::format::tests::fixtures::{instance, record};
use crate::model::format::{RawInstance, Snapshot};
use crate::model::peers::fixtures::{beacon, page, web};
use crate::model::policy::Weight;
use crate::model::view::{Awaited, Imported};

const TTL: u64 = 20;

/// Resolves `web`, which the cluster `a` exports. The beacon of `b` keeps moving.
struct Reader {
    peers: Peers,
    now: Instant,
    a: Beacon,
    b: Beacon,
    instances: Option<KnownInstances>,
}

impl Reader {
    fn new() -> Self {
        Self {
            peers: Peers::new(None, Duration::from_secs(TTL), Duration::from_secs(1)),
            now: Instant::now(),
            a: beacon("a"),
            b: beacon("b"),
            instances: None,
        }
    }

    /// It has read a beacon, and the page that this names.
    fn with_page(hosts: &[u8], version: u64) -> Self {
        let mut reader = Self::new();
        let page = reader.announce(&export(hosts, &[]), version);
        reader.read_pages(&[page]);
        reader
    }

    fn pass(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.now += Duration::from_secs(1);
            self.b.heartbeat += 1;
            (self.peers).observe(&[self.a.clone(), self.b.clone()], self.now, 0);
        }
    }

    fn beat(&mut self) {
        self.a.heartbeat += 1;
        self.pass(1);
    }

    /// Returns the page, unread.
    fn announce(&mut self, export: &LocalExport, version: u64) -> RawInstance {
        let (page, index) = page(Some(export), version);
        self.a.pages = Some(index);
        self.beat();
        page
    }

    fn read_pages(&mut self, pages: &[RawInstance]) {
        let read = (&self.a.source(), Scope::All);
        self.peers.take_in_pages(read, pages, self.now, &|_| true);
    }

    fn read_instance(&mut self, source: Source, host: u8, stamp: u64) {
        let record = record(&spec(1, &[("http", 80)]), 1, Some(target(host, true)));
        let mut read = Snapshot::default();
        let instance = instance(&identity("a"), "id", record, stamp);
        read.instances.insert(source, vec![instance]);
        self.instances = Some(KnownInstances::of(&read, self.now));
    }

    fn view(&self) -> View {
        (self.peers).resolve(&web(), self.instances.as_ref(), (self.now, self.now))
    }

    fn hosts(&self) -> Vec<u8> {
        let targets = self
            .view()
            .shares
            .into_iter()
            .flat_map(|share| share.targets);
        let host = |found| (1..10).find(|host| target(*host, true) == found).unwrap();
        targets.map(host).collect()
    }

    fn status(&self) -> PeerStatus {
        self.view().shares[0].status.unwrap()
    }

    fn awaits(&self) -> Option<Awaited> {
        self.view().awaits(&self.a.cluster, &[], &[])
    }
}

#[test]
fn complete_pages_hide_the_mirror_until_a_beacon_drops_them() {
    let mut reader = Reader::with_page(&[1], 10);
    reader.read_instance(reader.a.source(), 2, 500_000);
    assert_eq!(reader.hosts(), [1]);
    reader.a.pages = None;
    reader.beat();
    assert_eq!(reader.hosts(), [2]);
    assert_eq!(reader.status().liveness, Liveness::Live);
}

#[test]
fn instances_count_while_the_pages_are_not_complete() {
    let (mut reader, (page, mut index)) = (Reader::new(), page(Some(&export(&[1], &[])), 10));
    index.complete = false;
    reader.a.pages = Some(index);
    reader.beat();
    reader.read_pages(&[page]);
    assert_eq!(reader.awaits(), Some(Awaited::Service));
    reader.read_instance(reader.a.source(), 2, 5);
    assert_eq!((reader.hosts(), reader.awaits()), (vec![2], None));
}

#[test]
fn pages_that_are_announced_and_unread_are_unknown_and_soon_expected() {
    let mut reader = Reader::new();
    let page = reader.announce(&export(&[1], &[]), 10);
    assert_eq!(reader.awaits(), Some(Awaited::Feed));
    assert!(!reader.view().expecting);
    reader.pass(EXPECTED_AFTER.as_secs());
    assert!(reader.view().expecting);
    reader.read_pages(&[page]);
    assert_eq!((reader.hosts(), reader.awaits()), (vec![1], None));
    assert!(!reader.view().expecting);
}

#[test]
fn an_old_read_of_pages_undoes_nothing() {
    let mut reader = Reader::with_page(&[1], 20);
    reader.read_pages(&[page(Some(&export(&[1, 2], &[])), 10).0]);
    assert_eq!(reader.hosts(), [1]);
    reader.read_pages(&[]);
    assert_eq!(reader.hosts(), [1]);
}

#[test]
fn pages_from_before_a_new_start_count_only_once_their_cluster_is_stale() {
    let (mut reader, (_, mut index)) = (Reader::new(), page(None, 30));
    index.since = 20;
    reader.a.pages = Some(index);
    reader.beat();
    reader.read_pages(&[page(Some(&export(&[1], &[])), 10).0]);
    assert_eq!(
        (reader.hosts(), reader.awaits()),
        (vec![], Some(Awaited::Feed))
    );
    reader.pass(TTL + 1);
    assert_eq!((reader.hosts(), reader.awaits()), (vec![1], None));
}

#[test]
fn after_its_instances_counted_a_cluster_needs_pages_as_new_as_its_beacon() {
    let mut reader = Reader::new();
    reader.beat();
    let current = reader.announce(&export(&[1], &[]), 20);
    reader.read_pages(&[page(Some(&export(&[1, 2], &[])), 10).0]);
    assert_eq!(
        (reader.hosts(), reader.awaits()),
        (vec![], Some(Awaited::Feed))
    );
    reader.read_pages(&[current]);
    assert_eq!(reader.hosts(), [1]);
}

/// A leader's first beacon repeats what it has read, which may be from before the feed was off.
#[test]
fn after_its_instances_counted_a_cluster_needs_pages_as_new_as_its_leader() {
    // No clock has reached the second epoch, so no version will.
    for (epoch, expected) in [(30, Some(Awaited::Feed)), (u64::MAX, None)] {
        let mut reader = Reader::new();
        reader.a.epoch = 25;
        reader.beat();
        reader.a.epoch = epoch;
        let old = reader.announce(&export(&[1], &[]), 20);
        reader.read_pages(&[old]);
        assert_eq!(reader.awaits(), expected);
        let current = reader.announce(&export(&[2], &[]), 31);
        reader.read_pages(&[current]);
        assert_eq!((reader.hosts(), reader.awaits()), (vec![2], None));
    }
}

#[test]
fn once_the_beacon_has_stopped_instances_count_if_they_are_much_later_than_the_pages() {
    let later = 10 + OVERDUE.as_millis() as u64;
    for (silent, stamp, host) in [(TTL, later, 2), (TTL, later - 1, 1), (TTL - 1, later, 1)] {
        let mut reader = Reader::with_page(&[1], 10);
        reader.pass(silent);
        reader.read_instance(reader.a.source(), 2, stamp);
        assert_eq!(reader.hosts(), [host], "{silent} {stamp}");
    }
}

#[test]
fn any_instance_counts_while_reads_of_the_pages_are_denied() {
    let mut reader = Reader::with_page(&[1], 10);
    reader.peers.deny_pages(&reader.a.source());
    assert_eq!(reader.hosts(), [1]);
    reader.read_instance(reader.a.source(), 2, 5);
    assert_eq!(reader.hosts(), [2]);
    reader.read_pages(&[]);
    assert_eq!(reader.hosts(), [1]);
}

#[test]
fn any_instance_counts_once_the_beacon_and_the_pages_were_removed() {
    let mut reader = Reader::with_page(&[1], 10);
    reader.read_instance(reader.a.source(), 2, 5);
    for _ in 0..5 {
        reader.now += Duration::from_secs(1);
        (reader.peers).observe(slice::from_ref(&reader.b), reader.now, 0);
    }
    assert_eq!(reader.hosts(), [1]);
    reader.read_pages(&[]);
    assert_eq!(reader.hosts(), [2]);
}

#[test]
fn the_aws_controller_replaces_the_pages_of_a_cluster_that_went_back_to_it() {
    let mut reader = Reader::with_page(&[1], 10);
    reader.read_instance(identity("a").predecessor(), 2, 0);
    assert_eq!(reader.hosts(), [1, 2]);
    reader.pass(TTL);
    assert_eq!(reader.hosts(), [2]);
}

#[test]
fn a_peer_counts_as_stale_only_after_its_instances_were_checked() {
    let mut reader = Reader::with_page(&[1], 10);
    let checked = reader.now;
    reader.pass(TTL + 1);
    let unchecked = reader.peers.resolve(&web(), None, (checked, reader.now));
    assert_eq!(
        unchecked.shares[0].status.unwrap().liveness,
        Liveness::Unproven
    );
    assert_eq!(reader.status().liveness, Liveness::Stale);
}

/// A new leader's first read of the feed may be older than its first read of the pages.
#[test]
fn the_later_of_the_beacon_and_the_page_tells_the_drain_and_the_weight() {
    let half = Weight::try_from(50).unwrap();
    let traffic = |drained| (drained, Some(if drained { half } else { Weight::FULL }));
    for beacon_drains in [true, false] {
        let mut changed = export(&[1], &[]);
        let spec = Arc::make_mut(&mut changed.spec);
        spec.cluster_drained = !beacon_drains;
        spec.traffic.cluster_weight = traffic(!beacon_drains).1.unwrap();
        for (page_version, drained) in [(30, !beacon_drains), (10, beacon_drains)] {
            let mut reader = Reader::new();
            (reader.a.drained, reader.a.weight) = traffic(beacon_drains);
            reader.announce(&export(&[1], &[]), 20);
            reader.read_pages(&[page(Some(&changed), page_version).0]);
            let status = reader.status();
            assert_eq!((status.drained, status.weight), traffic(drained));
        }
    }
}

#[test]
fn a_namespace_that_this_cluster_lacks_is_unknown_until_it_is_added() {
    let mut reader = Reader::new();
    let page = reader.announce(&export(&[1], &[]), 10);
    let read = (&reader.a.source(), Scope::All);
    let changed = (reader.peers).take_in_pages(read, &[page], reader.now, &|_| false);
    assert_eq!((changed.len(), reader.peers.services().count()), (0, 0));
    assert_eq!(reader.awaits(), Some(Awaited::Feed));
    assert_eq!(reader.peers.add_namespace("shop", &|_| true), [web()]);
    assert_eq!((reader.hosts(), reader.awaits()), (vec![1], None));
}

#[test]
fn a_stand_in_is_awaited_only_while_it_replaces_the_owner() {
    for (replaces, owner_silent_for, expected) in [
        (false, 2 * TTL, None),
        (true, 2 * TTL, Some(Awaited::Feed)),
        (true, 0, None),
    ] {
        let mut reader = Reader::with_page(&[1], 10);
        reader.b = Beacon {
            uid: "stand-in".into(),
            claimed: reader.a.claimed + 1,
            replaces,
            ..reader.a.clone()
        };
        reader.beat();
        reader.pass(owner_silent_for);
        assert_eq!(reader.awaits(), expected);
    }
}

#[test]
fn a_stand_in_counts_only_while_the_owner_of_the_id_is_not_live() {
    let mut reader = Reader::with_page(&[1], 10);
    reader.b = Beacon {
        uid: "stand-in".into(),
        claimed: reader.a.claimed + 1,
        replaces: true,
        ..beacon("a")
    };
    reader.pass(2 * TTL);
    reader.read_instance(reader.b.source(), 2, 500_000);
    assert_eq!(reader.hosts(), [1, 2]);

    reader.a.heartbeat += 1;
    let beacons = [reader.a.clone(), reader.b.clone()];
    let changes = reader.peers.observe(&beacons, reader.now, 0);
    assert!(changes.peers.contains(&reader.b.source()));
    assert_eq!(reader.hosts(), [1]);
}

#[test]
fn an_old_read_of_a_last_beacon_does_not_make_its_cluster_stale() {
    let mut reader = Reader::new();
    reader.a.pages = None;
    reader.beat();
    reader.read_instance(reader.a.source(), 1, 10);
    for _ in 0..60 {
        reader.now += Duration::from_secs(1);
        reader.b.heartbeat += 1;
        (reader.peers).observe(slice::from_ref(&reader.b), reader.now, 0);
    }
    reader.pass(2);
    assert_eq!(reader.view().shares[0].status, None);
}

#[test]
fn pages_that_a_new_leader_calls_incomplete_are_awaited_for_longer_than_instances() {
    let mut reader = Reader::with_page(&[1], 10);
    let version = reader.view().shares[0].version.clone();
    let slices = [Imported {
        version,
        has_more: true,
    }];
    reader.a.pages.as_mut().unwrap().complete = false;
    for (seconds, expected) in [(200, Some(Awaited::Service)), (50, None)] {
        (0..seconds).for_each(|_| reader.beat());
        let mut known = KnownInstances::new(reader.now - Duration::from_secs(100));
        known.last_read = reader.now;
        reader.instances = Some(known);
        assert_eq!(
            reader.view().awaits(&reader.a.cluster, &slices, &[]),
            expected
        );
    }
}

#[test]
fn a_mirror_replaces_pages_that_a_new_leader_calls_incomplete_only_if_it_lacks_nothing() {
    let mut reader = Reader::with_page(&[1], 10);
    let version = reader.view().shares[0].version.clone();
    reader.a.pages.as_mut().unwrap().complete = false;
    reader.beat();
    reader.read_instance(reader.a.source(), 2, 20);
    for (seconds, has_more, is_awaited) in [(1, false, false), (200, true, true), (50, true, false)]
    {
        (0..seconds).for_each(|_| reader.beat());
        reader.instances.as_mut().unwrap().last_read = reader.now;
        let version = version.clone();
        let slices = [Imported { version, has_more }];
        let awaited = reader.view().awaits(&reader.a.cluster, &slices, &[]);
        assert_eq!(awaited.is_some(), is_awaited, "{seconds}");
    }
}

#[test]
fn the_older_pages_of_a_stale_cluster_do_not_replace_slices_from_its_later_instances() {
    let mut reader = Reader::with_page(&[1], 10);
    reader.pass(TTL + 2);
    reader.read_instance(reader.a.source(), 2, 12);
    for (polled, host) in [(None, 1), (Some(9), 1), (Some(12), 2)] {
        let mut view = reader.view();
        view.keep_later_instances(|_| polled);
        let [share] = &view.shares[..] else { panic!() };
        assert_eq!(share.targets, [target(host, true)], "{polled:?}");
        assert_eq!(share.status.unwrap().liveness, Liveness::Stale);
    }
}

#[test]
fn the_older_page_of_a_stale_cluster_replaces_no_endpoint_until_it_has_expired() {
    let mut reader = Reader::with_page(&[1], 10);
    let recorded = crate::model::Versions::of(12);
    for (seconds, expected) in [(TTL + 2, Some(Awaited::Feed)), (3600, None)] {
        reader.pass(seconds);
        let awaited = reader.view().awaits(&reader.a.cluster, &[], &[&recorded]);
        assert_eq!(awaited, expected);
        assert_eq!(reader.status().liveness, Liveness::Stale);
    }
}

#[test]
fn instances_that_replace_denied_pages_must_catch_up_whatever_a_duplicate_stores() {
    for has_duplicate in [false, true] {
        let mut reader = Reader::with_page(&[1], 10);
        if has_duplicate {
            (reader.b.cluster, reader.b.claimed) = (reader.a.cluster.clone(), 200);
            reader.b.pages = reader.a.pages.clone();
        }
        reader.read_instance(reader.a.source(), 2, 5);
        (0..70).for_each(|_| reader.beat());
        reader.instances.as_mut().unwrap().last_read = reader.now;
        reader.peers.deny_pages(&reader.a.source());
        let slice = Imported {
            version: crate::model::Version {
                stamp: 10,
                pages: Some(crate::model::Versions::of(10)),
            },
            has_more: true,
        };
        let awaited = reader.view().awaits(&reader.a.cluster, &[slice], &[]);
        assert_eq!(awaited, Some(Awaited::Service), "{has_duplicate}");
    }
}

#[test]
fn an_old_beacon_does_not_drain_much_later_instances() {
    for (stamp, drained) in [(110_000, true), (200_000, false)] {
        let mut reader = Reader::new();
        (reader.a.drained, reader.a.written) = (true, 100_000);
        reader.beat();
        reader.read_instance(reader.a.source(), 1, stamp);
        assert_eq!(reader.status().drained, drained);
    }
}

#[test]
fn denied_pages_are_polled_until_a_read_succeeds_though_nothing_changes() {
    let mut reader = Reader::with_page(&[1], 10);
    let is_polled = |reader: &Reader| reader.peers.followed().any(|(.., polled)| polled);
    assert!(!is_polled(&reader));
    reader.peers.deny_pages(&reader.a.source());
    assert!(is_polled(&reader));
    reader.read_pages(&[]);
    assert!(!is_polled(&reader));
}
