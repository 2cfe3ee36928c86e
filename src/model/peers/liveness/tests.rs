use super::*;
use crate::model::fixtures::identity;
use crate::model::format::ChangeLog;
use crate::model::format::Digest;

const TTL: u64 = 20;

pub(crate) fn beacon(cluster: &str) -> Beacon {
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
        weight: None,
        reads_pages: false,
        pages: None,
        replaces: false,
        joined: Default::default(),
        service: String::new(),
        brief: None,
        blind: false,
        full: Vec::new(),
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
            peers: Peers::new(Duration::from_secs(ttl)),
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
        self.log_of_a.push(
            &key,
            Announcement {
                digest,
                stamp,
                withdrawn: Vec::new(),
            },
            true,
        );
        News::Change(
            self.a.source(),
            key,
            Announcement {
                digest,
                stamp,
                withdrawn: Vec::new(),
            },
        )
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
fn a_beacon_is_trusted_from_its_last_gap_until_it_is_overdue() {
    for (ttl, beating, overdue_after) in [(TTL, "b", TTL), (TTL, "", TTL), (0, "b", 120)] {
        let mut reader = Reader::new(ttl);
        let trust = |reader: &Reader| reader.peers.trust(&reader.a.source(), reader.now);
        let start = reader.now;
        reader.pass(100, "ab");
        assert_eq!(trust(&reader), FeedTrust::Followed(start));
        reader.now += READ_PAUSE;
        assert_eq!(trust(&reader), FeedTrust::Silent);
        reader.a.epoch += 1;
        reader.read();
        let gap = reader.now;
        reader.pass(overdue_after - 1, beating);
        assert_eq!(trust(&reader), FeedTrust::Followed(gap));
        reader.pass(1, beating);
        assert_eq!(trust(&reader), FeedTrust::Silent);
    }
}

#[test]
fn a_burst_goes_without_names_and_is_a_gap_only_to_release_0_1_0() {
    let mut reader = Reader::new(TTL);
    reader.pass(1, "a");
    let (source, mut expected) = (reader.a.source(), Vec::new());
    for number in 0..80 {
        let key = ServiceKey::new(&"n".repeat(60), &format!("{number:060}")).unwrap();
        let change = Announcement {
            digest: Digest {
                hash: number,
                count: 3,
            },
            stamp: 1 << 41,
            withdrawn: Vec::new(),
        };
        reader.log_of_a.push(&key, change.clone(), false);
        expected.push(News::BriefChange(
            source.clone(),
            ServiceHash::of(&key),
            change,
        ));
    }
    reader.write_a();
    let mut stored = reader.a.encode(&identity("a").clusterset);
    assert_eq!(Beacon::decode(&stored).as_ref(), Ok(&reader.a));
    assert_eq!(reader.read(), expected);

    stored.retain(|key, _| !key.starts_with("MCS_BRIEF"));
    let as_0_1_0_reads_it = Beacon::decode(&stored).unwrap();
    assert!(
        Reader::new(TTL)
            .read_only(&[as_0_1_0_reads_it])
            .contains(&News::Gap(source))
    );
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
