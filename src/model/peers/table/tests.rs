use super::*;
use crate::model::fixtures::{export, identity};
use crate::model::peers::fixtures::{beacon, page, web};
use crate::model::{Liveness, MAX_LAG};

const TTL: u64 = 20;

/// Follows the clusters `a` and `b`.
struct Reader {
    peers: Peers,
    now: Instant,
    a: Beacon,
    b: Beacon,
}

impl Reader {
    fn new(ttl: u64) -> Self {
        let now = Instant::now();
        let mut reader = Self {
            peers: Peers::new(None, Duration::from_secs(ttl), Duration::from_secs(1)),
            now,
            a: beacon("a"),
            b: beacon("b"),
        };
        reader.read();
        reader
    }

    fn read_only(&mut self, beacons: &[Beacon]) -> Changes {
        self.now += Duration::from_secs(1);
        self.peers.observe(beacons, self.now, 0)
    }

    fn read(&mut self) -> Changes {
        self.read_only(&[self.a.clone(), self.b.clone()])
    }

    /// Reads once a second, while the clusters named in `beating` beat.
    fn pass(&mut self, seconds: u64, beating: &str) {
        for _ in 0..seconds {
            self.a.heartbeat += u64::from(beating.contains('a'));
            self.b.heartbeat += u64::from(beating.contains('b'));
            self.read();
        }
    }

    fn liveness_of_a(&self) -> Liveness {
        let peer = self.peers.get(&self.a.source()).unwrap();
        peer.status().liveness
    }

    /// The cluster `a` writes a page and names it, and both are read.
    fn page_of_a(&mut self, hosts: Option<&[u8]>) {
        let (page, index) = page(hosts.map(|hosts| export(hosts, &[])).as_ref(), 10);
        self.a.pages = Some(index);
        self.pass(1, "ab");
        let read = (&self.a.source(), Scope::All);
        self.peers.take_in_pages(read, &[page], self.now, &|_| true);
    }

    fn why_a_is_polled(&self) -> Option<PollReason> {
        self.peers.why_polled(&self.a.source())
    }

    fn pass_without_a(&mut self, time: Duration) -> BTreeSet<ServiceKey> {
        let only_b = [self.b.clone()];
        let reads = (0..time.as_secs()).map(|_| self.read_only(&only_b));
        reads.flat_map(|changes| changes.services).collect()
    }
}

#[test]
fn a_heartbeat_changes_nothing_and_what_steers_traffic_changes_every_service_once() {
    let edits: [fn(&mut Beacon); 4] = [
        |beacon| beacon.drained = true,
        |beacon| beacon.weight = 5.try_into().ok(),
        |beacon| beacon.blind = true,
        |beacon| beacon.pages = None,
    ];
    let mut reader = Reader::new(TTL);
    reader.page_of_a(Some(&[1]));
    for edit in edits {
        reader.a.heartbeat += 1;
        assert_eq!(reader.read(), Changes::default());
        edit(&mut reader.a);
        reader.a.heartbeat += 1;
        let (services, peers) = ([web()].into(), [reader.a.source()].into());
        assert_eq!(reader.read(), Changes { services, peers });
    }
}

#[test]
fn an_older_beacon_shows_life_once_it_cannot_be_lag_and_counts_much_later() {
    let mut reader = Reader::new(TTL);
    reader.pass(1, "ab");
    (reader.a.epoch, reader.a.drained) = (1, true);
    reader.pass(MAX_LAG.as_secs(), "ab");
    assert_eq!(reader.liveness_of_a(), Liveness::Stale);
    reader.pass(1, "ab");
    assert_eq!(reader.liveness_of_a(), Liveness::Live);
    let is_drained = |reader: &Reader| reader.peers.get(&reader.a.source()).unwrap().beacon.drained;
    reader.pass((PAGES_TIMEOUT - MAX_LAG).as_secs() - 2, "ab");
    assert!(!is_drained(&reader));
    reader.pass(1, "ab");
    assert!(is_drained(&reader));
}

#[test]
fn an_older_beacon_never_changes_the_form() {
    let mut reader = Reader::new(TTL);
    reader.page_of_a(Some(&[1]));
    (reader.a.heartbeat, reader.a.pages) = (0, None);
    reader.pass(2 * PAGES_TIMEOUT.as_secs(), "b");
    assert!(reader.peers.services().eq([web()]));
}

#[test]
fn pages_outlast_their_beacon_for_a_while_and_are_stale_for_half_of_it() {
    let mut reader = Reader::new(0);
    reader.page_of_a(Some(&[1]));
    assert!(reader.pass_without_a(GONE_AFTER).is_empty());
    assert_eq!(reader.why_a_is_polled(), None);
    reader.pass_without_a(REMOVAL_TIMEOUT - GONE_AFTER);
    assert_eq!(
        reader.why_a_is_polled(),
        Some(PollReason::PeerWithoutBeacon)
    );
    assert_eq!(reader.peers.last_stale(), Some(reader.now));
    let second = Duration::from_secs(1);
    assert!(
        reader
            .pass_without_a(PAGES_TIMEOUT - REMOVAL_TIMEOUT - second)
            .is_empty()
    );
    assert_eq!(reader.pass_without_a(second), [web()].into());
    assert_eq!(reader.peers.services().count(), 0);

    // The same beacon returns, so the pages are read again.
    reader.read();
    assert_eq!(reader.peers.followed().count(), 1);
}

#[test]
fn an_old_read_does_not_bring_back_a_cluster_that_left() {
    let mut reader = Reader::new(TTL);
    reader.page_of_a(None);
    reader.pass_without_a(PAGES_TIMEOUT);
    assert_eq!(reader.peers.followed().count(), 0);
    reader.read();
    let old = [page(Some(&export(&[1], &[])), 5).0];
    (reader.peers).take_in_pages((&reader.a.source(), Scope::All), &old, reader.now, &|_| {
        true
    });
    assert_eq!(reader.peers.services().count(), 0);
}

#[test]
fn pages_are_polled_while_no_moving_beacon_announces_them() {
    let mut reader = Reader::new(0);
    let is_polled = |reader: &Reader| reader.peers.followed().next().unwrap().2;
    reader.page_of_a(Some(&[1]));
    reader.pass(OVERDUE.as_secs(), "b");
    assert!(!is_polled(&reader));
    reader.pass(1, "b");
    assert!(is_polled(&reader));
    reader.pass(1, "ab");
    assert!(!is_polled(&reader));
    reader.peers.observe_outage();
    assert!(is_polled(&reader));
    assert_eq!(reader.why_a_is_polled(), Some(PollReason::FeedUnavailable));
    reader.read();
    assert!(!is_polled(&reader));
}

#[test]
fn polling_names_the_first_reason_and_needs_instances_unless_the_peer_is_live() {
    let mut reader = Reader::new(TTL);
    let [a, c] = ["a", "c"].map(|name| identity(name).source());
    let (reason, words) = reader.peers.polling([]).unwrap();
    assert_eq!(reason, PollReason::PeerWithoutPages);
    assert!(words.contains("a, b"), "{words}");

    reader.peers.own = Some(reader.b.source());
    reader.page_of_a(Some(&[1]));
    let reason = |reader: &Reader, with: &[&Source]| Some(reader.peers.polling(with.to_vec())?.0);
    assert_eq!(reason(&reader, &[&a, &reader.b.source()]), None);
    reader.pass(TTL, "b");
    assert_eq!(reason(&reader, &[]), None);
    assert_eq!(reason(&reader, &[&a]), Some(PollReason::PeerStale));
    assert_eq!(
        reason(&reader, &[&a, &c]),
        Some(PollReason::PeerWithoutBeacon)
    );
}

#[test]
fn this_clusters_own_pages_are_not_followed() {
    let mut reader = Reader::new(TTL);
    reader.peers.own = Some(reader.a.source());
    reader.page_of_a(Some(&[1]));
    assert_eq!(reader.peers.followed().count(), 0);
}

#[test]
fn a_still_beacon_is_stale_after_the_ttl_and_live_as_soon_as_it_moves() {
    let mut reader = Reader::new(TTL);
    assert_eq!(reader.liveness_of_a(), Liveness::Unproven);
    reader.pass(1, "ab");
    reader.pass(TTL - 1, "b");
    assert_eq!(reader.liveness_of_a(), Liveness::Live);
    reader.pass(1, "b");
    assert_eq!(reader.liveness_of_a(), Liveness::Stale);
    reader.a.heartbeat += 1;
    assert_eq!(reader.read().peers, [reader.a.source()].into());
    assert_eq!(reader.liveness_of_a(), Liveness::Live);
}

#[test]
fn an_outage_of_reads_or_of_writes_pauses_the_count_of_silence() {
    let outages: [fn(&mut Reader); 2] = [
        |reader| reader.now += Duration::from_secs(10 * TTL),
        |reader| reader.pass(10 * TTL, ""),
    ];
    for outage in outages {
        let mut reader = Reader::new(TTL);
        reader.pass(1, "ab");
        reader.pass(TTL / 2, "b");
        outage(&mut reader);
        reader.pass(TTL / 2, "b");
        assert_eq!(reader.liveness_of_a(), Liveness::Live);
        reader.pass(1, "b");
        assert_eq!(reader.liveness_of_a(), Liveness::Stale);
    }
}

#[test]
fn a_ttl_of_zero_never_runs_out_and_a_slow_peer_gets_two_of_its_beats() {
    let mut reader = Reader::new(0);
    reader.pass(1000, "b");
    assert_eq!(reader.liveness_of_a(), Liveness::Unproven);

    let mut reader = Reader::new(8);
    reader.a.interval = Duration::from_secs(15);
    reader.pass(1, "ab");
    reader.pass(29, "b");
    assert_eq!(reader.liveness_of_a(), Liveness::Live);
    reader.pass(1, "b");
    assert_eq!(reader.liveness_of_a(), Liveness::Stale);
}

#[test]
fn instances_are_polled_once_a_beacon_has_stopped_even_if_it_never_becomes_stale() {
    for (ttl, beating, stopped_after) in [(TTL, "b", TTL), (TTL, "", TTL), (0, "b", 120)] {
        let mut reader = Reader::new(ttl);
        reader.page_of_a(Some(&[1]));
        reader.pass(stopped_after - 1, beating);
        assert_eq!(reader.why_a_is_polled(), None);
        reader.pass(1, beating);
        assert_eq!(reader.why_a_is_polled(), Some(PollReason::PeerStale));
    }
}

#[test]
fn of_two_clusters_with_one_id_exactly_one_gives_way_even_to_a_stale_one() {
    for (claimed, second_gives_way) in [(99, false), (100, true), (101, true)] {
        let mut reader = Reader::new(TTL);
        reader.b.cluster = reader.a.cluster.clone();
        reader.b.claimed = claimed;
        reader.pass(2 * TTL, "b");
        assert_eq!(reader.liveness_of_a(), Liveness::Stale);
        let Reader { peers, a, b, .. } = &reader;
        let gives_way = |own: &Beacon| {
            !peers
                .older_claims(&own.source(), Some(own.claimed))
                .is_empty()
        };
        assert_eq!(
            (gives_way(a), gives_way(b)),
            (!second_gives_way, second_gives_way)
        );
        assert_eq!(peers.older_claims(&b.source(), None)[0].beacon, *a);
        assert!(peers.older_claims(&identity("c").source(), None).is_empty());
    }
}

#[test]
fn an_older_claim_is_replaced_only_if_asked_and_only_from_stale_until_live() {
    use crate::model::export::{Claim, Replace};

    let mut reader = Reader::new(TTL);
    (reader.b.cluster, reader.b.claimed) = (reader.a.cluster.clone(), 101);
    for (seconds, moving, replacing) in [
        (2, "b", [false, false, true]),
        (2 * TTL, "b", [false, true, true]),
        (6, "ab", [false, false, false]),
    ] {
        reader.pass(seconds, moving);
        let claims = [Replace::Never, Replace::OnceStale, Replace::UntilLive].map(|replace| {
            Claim::judge(&reader.peers, Some(&reader.b.source()), Some(101), replace)
        });
        let lost = || Claim::Lost(reader.a.uid.clone());
        assert_eq!(
            claims,
            replacing.map(|yes| if yes { Claim::Replacing } else { lost() })
        );
    }
}

/// Two leaders start within a second, and the second replaces a beacon that it has never read.
#[test]
fn a_leader_with_a_lower_epoch_is_followed_but_an_old_read_is_not() {
    let mut reader = Reader::new(120);
    reader.a.written = 1_000;
    reader.pass(1, "ab");
    let first = reader.a.clone();
    (reader.a.epoch, reader.a.pages) = (first.epoch - 1, Some(page(None, 10).1));
    let beat = |reader: &mut Reader, seconds| {
        for _ in 0..seconds {
            reader.a.written += 1_000;
            reader.pass(1, "ab");
        }
    };
    beat(&mut reader, 55);
    assert_eq!(reader.why_a_is_polled(), Some(PollReason::PeerWithoutPages));
    beat(&mut reader, 10);
    assert_eq!(reader.why_a_is_polled(), None);

    let old = reader.a.clone();
    (reader.a.epoch, reader.a.pages) = (first.epoch + 1, None);
    beat(&mut reader, 1);
    reader.a = old;
    reader.pass(100, "b");
    assert_eq!(reader.why_a_is_polled(), Some(PollReason::PeerWithoutPages));
}
