use super::*;
use crate::model::fixtures::identity;
use crate::model::format::Digest;
use crate::model::format::beacon::ChangeLog;

const TTL: u64 = 20;

fn beacon(cluster: &str) -> Beacon {
    let identity = identity(cluster);
    Beacon {
        cluster: identity.cluster,
        uid: identity.uid,
        claimed: 100,
        epoch: 100,
        heartbeat: 0,
        interval: Duration::from_secs(5),
        sequence: 0,
        forgotten: 0,
        drained: false,
        service: String::new(),
        changes: Vec::new(),
    }
}

/// Follows the clusters `a` and `b`.
struct Reader {
    peers: Peers,
    now: Instant,
    a: Beacon,
    b: Beacon,
    log_of_a: ChangeLog,
}

impl Reader {
    fn new(ttl: u64) -> Self {
        let now = Instant::now();
        let mut reader = Self {
            peers: Peers::new(Duration::from_secs(ttl), now),
            now,
            a: beacon("a"),
            b: beacon("b"),
            log_of_a: ChangeLog::default(),
        };
        reader.read();
        reader
    }

    fn read_only(&mut self, beacons: &[Beacon]) -> Vec<News> {
        self.now += Duration::from_secs(1);
        self.peers.observe(beacons.to_vec(), self.now)
    }

    fn read(&mut self) -> Vec<News> {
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

    fn change_in_a(&mut self, name: &str, stamp: u64) -> News {
        let key = ServiceKey::new("shop", name).unwrap();
        let digest = Digest { hash: 1, count: 1 };
        self.log_of_a.push(&key, Announcement { digest, stamp });
        News::Change(self.a.source(), key, Announcement { digest, stamp })
    }

    fn write_a(&mut self) {
        self.log_of_a.fill(&mut self.a);
        self.a.heartbeat += 1;
    }
}

#[test]
fn each_change_is_news_once() {
    let mut reader = Reader::new(TTL);
    reader.pass(1, "a");
    for (name, stamp) in [("web", 1), ("cart", 2), ("web", 3)] {
        let change = reader.change_in_a(name, stamp);
        reader.write_a();
        assert_eq!(reader.read(), [change]);
        reader.write_a();
        assert_eq!(reader.read(), []);
    }
}

#[test]
fn a_flood_of_changes_is_a_gap_only_for_a_reader_that_falls_behind() {
    for (writes_between_reads, gap) in [(1, false), (2, false), (3, true)] {
        let mut reader = Reader::new(TTL);
        reader.pass(1, "a");
        let changes: Vec<_> = (0..1000)
            .map(|number| reader.change_in_a(&format!("web-{number}"), 1))
            .collect();
        let mut news = Vec::new();
        while reader.log_of_a.has_waiting() {
            (0..writes_between_reads).for_each(|_| reader.write_a());
            news.extend(reader.read());
        }
        assert_eq!(news.contains(&News::Gap(reader.a.source())), gap);
        assert_eq!(news == changes, !gap);
    }
}

#[test]
fn a_new_epoch_and_a_beacon_that_appears_or_stays_away_are_gaps() {
    let mut reader = Reader::new(TTL);
    let gap = News::Gap(reader.a.source());
    reader.a.epoch += 1;
    assert!(reader.read().contains(&gap));

    let only_b = [reader.b.clone()];
    assert_eq!(reader.read_only(&only_b), []);
    assert_eq!(reader.read(), []);
    let news: Vec<_> = (0..4).flat_map(|_| reader.read_only(&only_b)).collect();
    assert!(news.contains(&gap));
    assert!(reader.peers.get(&reader.a.source()).is_none());
    assert!(reader.read().contains(&gap));
}

#[test]
fn an_older_beacon_counts_only_once_it_cannot_be_lag() {
    let mut reader = Reader::new(0);
    reader.pass(1, "a");
    assert_eq!(reader.peers.went_backwards(), None);
    reader.a.epoch -= 1;
    for _ in 0..MAX_LAG.as_secs() {
        assert_eq!(reader.read(), []);
        assert_eq!(reader.peers.went_backwards(), Some(reader.now));
    }
    assert_eq!(reader.read(), [News::Gap(reader.a.source())]);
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
    reader.write_a();
    assert_eq!(reader.read(), [News::Status(reader.a.source())]);
    assert_eq!(reader.liveness_of_a(), Liveness::Live);
}

#[test]
fn silence_counts_anew_after_an_outage_of_reads_or_of_writes() {
    let outages: [fn(&mut Reader); 2] = [
        |reader| reader.now += Duration::from_secs(10 * TTL),
        |reader| reader.pass(10 * TTL, ""),
    ];
    for outage in outages {
        let mut reader = Reader::new(TTL);
        reader.pass(1, "ab");
        reader.pass(TTL / 2, "b");
        outage(&mut reader);
        reader.pass(TTL, "b");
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
fn a_voice_is_relied_on_only_while_it_is_heard_without_a_gap() {
    let mut reader = Reader::new(TTL);
    let trust = |reader: &Reader| reader.peers.trust(&reader.a.source(), reader.now);
    assert_eq!(trust(&reader), FeedTrust::Recent);
    reader.pass(2 * MAX_LAG.as_secs(), "ab");
    assert_eq!(trust(&reader), FeedTrust::Followed);
    reader.now += READ_PAUSE;
    assert_eq!(trust(&reader), FeedTrust::Silent);
    reader.a.epoch += 1;
    reader.read();
    assert_eq!(trust(&reader), FeedTrust::Recent);
    reader.pass(TTL, "b");
    assert_eq!(trust(&reader), FeedTrust::Silent);
}

#[test]
fn of_two_clusters_with_one_id_exactly_one_gives_way_even_to_a_stale_one() {
    for (claimed, twin_gives_way) in [(99, false), (100, true), (101, true)] {
        let mut reader = Reader::new(TTL);
        reader.b.cluster = reader.a.cluster.clone();
        reader.b.claimed = claimed;
        reader.pass(2 * TTL, "b");
        assert_eq!(reader.liveness_of_a(), Liveness::Stale);
        let Reader { peers, a, b, .. } = &reader;
        let gives_way = |own: &Beacon| {
            peers
                .older_claim(&own.source(), Some(own.claimed))
                .is_some()
        };
        assert_eq!(
            (gives_way(a), gives_way(b)),
            (!twin_gives_way, twin_gives_way)
        );
        assert_eq!(peers.older_claim(&b.source(), None), Some(a));
        assert_eq!(peers.older_claim(&identity("c").source(), None), None);
    }
}
