use std::time::Duration;

use super::*;
use crate::model::ABSENCE_TIMEOUT;
use crate::model::fixtures::random::for_seeds;
use crate::model::fixtures::{identity, spec, target};
use crate::model::format::instances::absence::RECHECK_DELAY;
use crate::model::format::tests::fixtures::{instance, record};

/// A host, whether it is ready, and the stamp of its write.
type Written = (u8, bool, u64);

const ONE: Written = (1, true, 10);
const TWO: Written = (2, true, 20);
const THREE: Written = (3, true, 30);

fn instances(written: &[Written]) -> Vec<Arc<Instance>> {
    let (writer, spec) = (identity("a"), spec(1, &[("http", 80)]));
    let one = |&(host, ready, stamp): &Written| {
        let record = record(&spec, 1, Some(target(host, ready)));
        instance(&writer, &host.to_string(), record, stamp)
    };
    written.iter().map(one).collect()
}

/// A beacon that has been followed from now on.
fn followed() -> FeedTrust {
    FeedTrust::Followed(Instant::now())
}

/// Reads a service that cluster `a` writes.
struct Reader {
    settled: Settled,
    now: Instant,
    answer_takes: Duration,
    trust: FeedTrust,
    saw_reordered_reads: bool,
    revision: i64,
    removing: BTreeSet<Arc<str>>,
}

impl Reader {
    fn holding(trust: FeedTrust, written: &[Written]) -> Self {
        let mut reader = Self {
            settled: Settled::default(),
            now: match trust {
                FeedTrust::Followed(since) => since,
                _ => Instant::now(),
            },
            answer_takes: Duration::ZERO,
            trust,
            saw_reordered_reads: false,
            revision: 5,
            removing: BTreeSet::new(),
        };
        reader.read(written);
        reader
    }

    fn take_in(&mut self, source: Source, shown: Vec<Arc<Instance>>) -> Outcome {
        let read = Snapshot {
            revision: Some(self.revision),
            total: shown.len(),
            instances: [(source, shown)].into(),
            ..Snapshot::default()
        };
        let context = ReadContext {
            began: self.now - self.answer_takes,
            now: self.now,
            saw_reordered_reads: self.saw_reordered_reads,
            trust: &|_| self.trust,
            removing: &self.removing,
        };
        self.settled.take_in(&read, &context)
    }

    fn read(&mut self, written: &[Written]) -> Outcome {
        self.take_in(identity("a").source(), instances(written))
    }

    fn announce(&mut self, written: &[Written], stamp: u64) {
        let digest = Digest::of(&instances(written));
        let announcement = Announcement {
            digest,
            stamp,
            withdrawn: Vec::new(),
        };
        self.settled
            .announce(&identity("a").source(), announcement, self.now);
    }

    fn ready(&self) -> Vec<u8> {
        let held = self.settled.states().flat_map(SourceState::instances);
        held.filter(|instance| instance.record().unwrap().is_ready())
            .map(|instance| instance.id.parse().unwrap())
            .collect()
    }

    /// How long reads, one a second, must show this before the view does.
    fn time_to_accept(&mut self, written: &[Written]) -> Duration {
        let (began, wanted) = (self.now, Digest::of(&instances(written)));
        loop {
            let outcome = self.read(written);
            if Digest::of(self.settled.sources[0].1.instances()) == wanted {
                assert!(outcome.changed);
                return self.now - began;
            }
            assert!(outcome.unsettled_since.is_some(), "it stops reading");
            assert!(self.now - began <= ABSENCE_TIMEOUT, "it never does");
            self.now += Duration::from_secs(1);
        }
    }
}

#[test]
fn what_is_added_or_newer_is_taken_at_once_and_the_same_again_is_no_change() {
    let mut reader = Reader::holding(followed(), &[ONE]);
    assert_eq!(reader.time_to_accept(&[ONE, TWO]), Duration::ZERO);
    let unready = [(1, false, 30), TWO];
    assert_eq!(reader.time_to_accept(&unready), Duration::ZERO);
    assert_eq!(reader.read(&unready), Outcome::default());
}

#[test]
fn an_announced_removal_is_taken_at_once_and_an_old_read_does_not_undo_it() {
    let mut reader = Reader::holding(followed(), &[ONE, TWO]);
    reader.announce(&[ONE], 30);
    assert!(reader.read(&[ONE, TWO]).unsettled_since.is_some());
    reader.revision += 1;
    assert_eq!(reader.read(&[ONE]).unsettled_since, None);
    assert_eq!(reader.ready(), [1]);
    assert!(reader.read(&[ONE, TWO]).out_of_order);
    assert_eq!(reader.ready(), [1]);
}

#[test]
fn an_old_read_that_matches_an_old_announcement_removes_nothing_newer() {
    let mut reader = Reader::holding(followed(), &[ONE, TWO]);
    reader.announce(&[ONE], 11);
    reader.read(&[ONE]);
    assert_eq!(reader.ready(), [1, 2]);
    assert!(reader.read(&[ONE, TWO]).out_of_order);
}

#[test]
fn an_older_version_of_an_instance_is_lag() {
    for trust in [FeedTrust::Own, followed(), FeedTrust::Silent] {
        let mut reader = Reader::holding(trust, &[TWO]);
        let older = [(2, false, 19)];
        assert!(reader.read(&older).out_of_order);
        reader.saw_reordered_reads = true;
        // Importers wait for the exporter to mend it, should it be a write that landed late.
        let wait = if trust == FeedTrust::Own {
            MAX_LAG
        } else {
            ABSENCE_TIMEOUT
        };
        assert_eq!(reader.time_to_accept(&older), wait, "{trust:?}");
    }
}

#[test]
fn under_a_live_beacon_only_an_announcement_removes() {
    let confirmations: [fn(&mut Reader); 3] = [
        |reader| reader.announce(&[ONE, TWO], 21),
        |reader| reader.announce(&[], 0),
        |reader| reader.now += MAX_LAG,
    ];
    for confirm in confirmations {
        let mut reader = Reader::holding(followed(), &[ONE, TWO]);
        confirm(&mut reader);
        reader.read(&[ONE, TWO]);
        for _ in 0..100 {
            (reader.now, reader.revision) = (reader.now + ABSENCE_TIMEOUT, 6);
            reader.read(&[ONE]);
        }
        assert_eq!(reader.read(&[ONE]), Outcome::default());
        assert_eq!(reader.ready(), [1, 2]);
        reader.announce(&[ONE], 30);
        assert_eq!(reader.time_to_accept(&[ONE]), Duration::ZERO);
    }
}

#[test]
fn where_an_announcement_may_be_lost_an_absence_counts_after_the_timeout() {
    let losses: [fn(&mut Reader); 3] = [
        // A gap, or a new leader.
        |reader| reader.trust = FeedTrust::Followed(reader.now),
        // An instance that no digest has included.
        |reader| _ = reader.read(&[ONE, (2, true, 25)]),
        // An announcement that no read matches.
        |reader| {
            reader.announce(&[THREE], 31);
            reader.read(&[ONE]);
            reader.now += REMOVAL_TIMEOUT;
        },
    ];
    for (lose, wait) in losses
        .into_iter()
        .zip([ABSENCE_TIMEOUT, ABSENCE_TIMEOUT, Duration::ZERO])
    {
        let mut reader = Reader::holding(followed(), &[ONE, TWO]);
        reader.announce(&[ONE, TWO], 21);
        reader.read(&[ONE, TWO]);
        reader.now += MAX_LAG;
        lose(&mut reader);
        assert_eq!(reader.time_to_accept(&[ONE]), wait);
    }
}

#[test]
fn without_a_beacon_an_absence_counts_once_it_cannot_be_lag() {
    // Whether reads have gone backwards, and the change in the revision.
    for (trust, reordered, revision, wait) in [
        (FeedTrust::Silent, false, 1, RECHECK_DELAY),
        (FeedTrust::Silent, true, 1, MAX_LAG),
        (FeedTrust::Silent, false, 0, ABSENCE_TIMEOUT),
        (FeedTrust::Silent, false, -1, ABSENCE_TIMEOUT),
        (FeedTrust::Own, false, -1, RECHECK_DELAY),
        (FeedTrust::Own, true, 1, MAX_LAG),
    ] {
        let mut reader = Reader::holding(trust, &[ONE, TWO]);
        (reader.saw_reordered_reads, reader.revision) = (reordered, reader.revision + revision);
        assert_eq!(
            reader.time_to_accept(&[ONE]),
            wait,
            "{trust:?} {reordered} {revision}"
        );
    }
}

#[test]
fn a_service_that_changes_faster_than_its_announcements_loses_the_endpoints_that_they_name() {
    let mut reader = Reader::holding(followed(), &[ONE, TWO, THREE]);
    let announcement = Announcement {
        digest: Digest::of(&instances(&[THREE])),
        stamp: 15,
        withdrawn: [1, 2]
            .map(|host| Tag::of_endpoint(&target(host, true).key()))
            .into(),
    };
    reader
        .settled
        .announce(&identity("a").source(), announcement, reader.now);
    reader.read(&[(4, true, 40)]);
    // The second has been registered again since, and the third is not named.
    assert_eq!(reader.ready(), [2, 3, 4]);
}

#[test]
fn a_read_with_an_older_version_of_one_instance_takes_no_other_away() {
    let mut reader = Reader::holding(FeedTrust::Silent, &[ONE, TWO]);
    reader.revision += 1;
    reader.read(&[(1, false, 9), THREE]);
    assert_eq!(reader.ready(), [1, 2, 3]);
}

#[test]
fn without_a_beacon_a_loss_that_an_old_read_would_explain_is_waited_out() {
    let (later, unstamped) = ((2, true, 5000), [(1, true, 0), (2, true, 0)]);
    // What the first read shows, what the second does, and what remains.
    let cases: [(&[Written], &[Written], &[Written], _); 5] = [
        (&[], &[ONE], &[], MAX_LAG),
        (&[ONE], &[ONE, TWO], &[ONE], MAX_LAG),
        (&[], &[ONE, later], &[ONE], MAX_LAG),
        (&[ONE], &[ONE, later], &[later], RECHECK_DELAY),
        (&unstamped[..1], &unstamped, &[], RECHECK_DELAY),
    ];
    for (first, second, remaining, wait) in cases {
        let mut reader = Reader::holding(FeedTrust::Silent, first);
        reader.now += Duration::from_secs(6);
        reader.revision += 1;
        reader.read(second);
        reader.revision += 1;
        assert_eq!(reader.time_to_accept(remaining), wait, "{second:?}");
    }
}

#[test]
fn a_slow_answer_is_as_old_as_its_question() {
    let mut reader = Reader::holding(FeedTrust::Silent, &[ONE]);
    (reader.answer_takes, reader.revision) = (Duration::from_secs(9), 6);
    assert_eq!(reader.time_to_accept(&[]), MAX_LAG + reader.answer_takes);
}

#[test]
fn a_list_that_changes_without_its_revision_is_out_of_order() {
    for (revision, out_of_order) in [(5, true), (6, false)] {
        let mut reader = Reader::holding(FeedTrust::Silent, &[ONE]);
        reader.revision = revision;
        assert_eq!(reader.read(&[ONE, TWO]).out_of_order, out_of_order);
    }
}

#[test]
fn our_own_deregistration_needs_no_proof() {
    let mut reader = Reader::holding(FeedTrust::Own, &[ONE, TWO]);
    reader.saw_reordered_reads = true;
    reader.removing.insert("2".into());
    assert_eq!(reader.time_to_accept(&[ONE]), Duration::ZERO);
}

#[test]
fn an_exporter_tells_what_it_lost_from_what_it_deregistered() {
    let mut reader = Reader::holding(FeedTrust::Own, &[ONE, TWO]);
    reader.removing.insert("2".into());
    reader.time_to_accept(&[]);
    assert_eq!(reader.settled.lost(), [target(1, true).key()].into());
    assert_eq!(reader.settled.uncertain_ids(), reader.removing);
    reader.now += REMOVAL_TIMEOUT;
    reader.read(&[]);
    assert!(reader.settled.lost().is_empty() && reader.settled.uncertain_ids().is_empty());
}

#[test]
fn a_ready_endpoint_outlasts_a_write_that_withdraws_another_under_its_id() {
    let (writer, spec) = (identity("a"), spec(1, &[("http", 80)]));
    for (trust, successor, wait) in [
        (followed(), Some(target(2, false)), ABSENCE_TIMEOUT),
        (FeedTrust::Silent, Some(target(2, false)), ABSENCE_TIMEOUT),
        (FeedTrust::Own, Some(target(2, false)), Duration::ZERO),
        (FeedTrust::Silent, Some(target(2, true)), Duration::ZERO),
        (FeedTrust::Silent, None, Duration::ZERO),
    ] {
        let mut reader = Reader::holding(trust, &[ONE]);
        let rewritten = vec![instance(&writer, "1", record(&spec, 1, successor), 20)];
        let began = reader.now;
        while !reader.take_in(writer.source(), rewritten.clone()).changed
            || Digest::of(reader.settled.sources[0].1.instances()) != Digest::of(&rewritten)
        {
            reader.now += Duration::from_secs(1);
            assert!(reader.now - began < REMOVAL_TIMEOUT);
        }
        assert_eq!(reader.now - began, wait, "{trust:?} {rewritten:?}");
    }
}

#[test]
fn an_instance_is_unsure_while_the_last_read_lacks_it() {
    let mut reader = Reader::holding(FeedTrust::Own, &[ONE, TWO]);
    reader.read(&[ONE]);
    assert_eq!(reader.ready(), [1, 2]);
    assert_eq!(reader.settled.uncertain_ids(), ["2".into()].into());
    reader.read(&[ONE, TWO]);
    assert!(reader.settled.uncertain_ids().is_empty());
}

#[test]
fn a_deleted_service_loses_nothing_while_it_is_rebuilt() {
    for trust in [followed(), FeedTrust::Silent] {
        let mut reader = Reader::holding(trust, &[ONE, TWO, THREE]);
        let rebuilt = [(1, true, 40), (2, true, 41)];
        for (count, revision) in [(0, 0), (1, 9)] {
            reader.revision = revision;
            reader.announce(&rebuilt[..count], 0);
            reader.read(&rebuilt[..count]);
            assert_eq!(reader.ready(), [1, 2, 3]);
        }
        reader.announce(&rebuilt, 42);
        reader.revision += 1;
        assert_eq!(reader.time_to_accept(&rebuilt), Duration::ZERO);
    }
}

#[test]
fn an_announcement_that_no_read_matches_is_given_up() {
    let mut reader = Reader::holding(followed(), &[]);
    reader.announce(&[ONE], 11);
    assert!(reader.read(&[]).unsettled_since.is_some());
    assert!(reader.settled.sources[0].1.is_expected());
    reader.now += REMOVAL_TIMEOUT;
    assert_eq!(reader.read(&[]).unsettled_since, None);
    reader.settled.forget_departed();
    assert!(reader.settled.sources.is_empty());
}

#[test]
fn an_instance_that_another_writer_took_over_is_not_held_twice() {
    let mut reader = Reader::holding(followed(), &[ONE]);
    reader.take_in(identity("a").predecessor(), instances(&[(1, true, 0)]));
    assert_eq!(reader.ready(), [1]);
    assert!(reader.settled.sources[0].1.held.is_empty());
}

#[test]
fn however_reads_and_announcements_lag_no_live_endpoint_is_dropped_and_the_dead_go() {
    const LAG: usize = 30;
    const CHANGES: usize = 40;
    for_seeds(40, |random| {
        // What Cloud Map holds in each second. No host returns.
        let (mut written, mut history) = (Vec::new(), vec![Vec::new()]);
        for second in 1..=CHANGES {
            if random.bool() && !written.is_empty() {
                written.remove(random.usize(..written.len()));
            }
            if random.bool() {
                written.extend(instances(&[(second as u8, true, second as u64)]));
            }
            history.push(written.clone());
        }
        let mut reader = Reader::holding(followed(), &[]);
        let (source, mut heard) = (identity("a").source(), 0);
        let ids = |instances: &mut dyn Iterator<Item = &Arc<Instance>>| -> BTreeSet<Arc<str>> {
            instances.map(|instance| instance.id.clone()).collect()
        };
        let held = |reader: &Reader| ids(&mut reader.settled.sources[0].1.instances());
        for second in 1..=CHANGES + 2 * LAG {
            reader.now += Duration::from_secs(1);
            let mut past = || second.saturating_sub(random.usize(..=LAG)).min(CHANGES);
            let (announced, shown) = (past(), past());
            if announced > heard {
                heard = announced;
                let (digest, stamp) = (Digest::of(&history[heard]), heard as u64);
                let announcement = Announcement {
                    digest,
                    stamp,
                    withdrawn: Vec::new(),
                };
                reader.settled.announce(&source, announcement, reader.now);
            }
            let live = &held(&reader) & &ids(&mut history[second.min(CHANGES)].iter());
            reader.take_in(source.clone(), history[shown].clone());
            assert!(held(&reader).is_superset(&live), "in second {second}");
        }
        assert_eq!(held(&reader), ids(&mut written.iter()));
    });
}
