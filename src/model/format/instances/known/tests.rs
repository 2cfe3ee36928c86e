use std::time::Duration;

use super::*;
use crate::model::fixtures::random::for_seeds;
use crate::model::fixtures::{identity, spec, target};
use crate::model::format::RawInstance;
use crate::model::format::instances::record::encode;
use crate::model::format::tests::fixtures::record;

/// A host, whether it is ready, and the stamp of its write.
type Written = (u8, bool, u64);

const ONE: Written = (1, true, 10);
const TWO: Written = (2, true, 20);
const THREE: Written = (3, true, 30);

fn instances(written: &[Written]) -> Vec<RawInstance> {
    let (writer, spec) = (identity("a"), spec(1, &[("http", 80)]));
    let one = |&(host, ready, stamp): &Written| {
        let record = record(&spec, 1, Some(target(host, ready)));
        RawInstance {
            id: host.to_string(),
            attributes: encode(&writer, &record, stamp),
        }
    };
    written.iter().map(one).collect()
}

/// Reads a service that cluster `a` writes.
struct Reader {
    known: KnownInstances,
    now: Instant,
    answer_takes: Duration,
    revision: Option<i64>,
    own: Option<Source>,
    removing: BTreeSet<Arc<str>>,
}

impl Reader {
    fn holding(written: &[Written]) -> Self {
        let now = Instant::now();
        let mut reader = Self {
            known: KnownInstances::new(now),
            now,
            answer_takes: Duration::ZERO,
            revision: Some(5),
            own: None,
            removing: BTreeSet::new(),
        };
        reader.read(written);
        reader
    }

    /// It is the cluster `a`.
    fn owning(written: &[Written]) -> Self {
        Self {
            own: Some(identity("a").source()),
            ..Self::holding(written)
        }
    }

    fn take_in(&mut self, raw: &[RawInstance]) -> Outcome {
        let clusterset = identity("a").clusterset;
        self.known.take_in(&Read {
            snapshot: &Snapshot::decode(raw, self.revision, &clusterset, None),
            namespace_missing: false,
            began: self.now - self.answer_takes,
            now: self.now,
            own: self.own.as_ref(),
            removing: &self.removing,
        })
    }

    fn read(&mut self, written: &[Written]) -> Outcome {
        self.take_in(&instances(written))
    }

    fn held(&self) -> BTreeSet<Written> {
        let (known, describe) = (&self.known, |one: &Arc<Instance>| {
            (
                one.id.parse().unwrap(),
                one.record().unwrap().is_ready(),
                one.stamp,
            )
        });
        let all = known
            .sources()
            .flat_map(|source| known.instances_of(source));
        all.map(describe).collect()
    }

    /// How long reads, one a second, must show this before it counts.
    fn time_to_accept(&mut self, written: &[Written]) -> Duration {
        let began = self.now;
        loop {
            let outcome = self.read(written);
            if self.held().iter().eq(written) {
                assert!(outcome.changed);
                return self.now - began;
            }
            assert!(outcome.unsettled_since.is_some(), "it stops reading");
            assert!(self.now - began <= 2 * ABSENCE_TIMEOUT, "it never does");
            self.now += Duration::from_secs(1);
        }
    }
}

#[test]
fn what_is_added_or_newer_is_taken_at_once_and_the_same_again_is_no_change() {
    let mut reader = Reader::holding(&[ONE]);
    assert_eq!(reader.time_to_accept(&[ONE, TWO]), Duration::ZERO);
    let unready = [(1, false, 30), TWO];
    assert_eq!(reader.time_to_accept(&unready), Duration::ZERO);
    assert_eq!(reader.read(&unready), Outcome::default());
}

#[test]
fn an_absence_counts_once_it_cannot_be_lag_and_looks_meant_or_after_the_timeout() {
    let seconds = Duration::from_secs;
    for (is_own, age, revision, wait) in [
        (false, MAX_LAG, Some(6), Duration::ZERO),
        (false, seconds(10), Some(6), MAX_LAG - seconds(10)),
        (false, MAX_LAG, None, Duration::ZERO),
        (false, MAX_LAG, Some(5), ABSENCE_TIMEOUT),
        (false, MAX_LAG, Some(4), ABSENCE_TIMEOUT),
        (true, MAX_LAG, Some(4), Duration::ZERO),
        (true, Duration::ZERO, Some(6), MAX_LAG),
    ] {
        let mut reader = Reader::holding(&[ONE, TWO]);
        reader.own = is_own.then(|| identity("a").source());
        (reader.now, reader.revision) = (reader.now + age, revision);
        assert_eq!(
            reader.time_to_accept(&[ONE]),
            wait,
            "{is_own} {age:?} {revision:?}"
        );
    }
}

#[test]
fn a_read_that_shows_the_instance_starts_the_timeout_again() {
    let mut reader = Reader::holding(&[ONE, TWO]);
    reader.read(&[ONE]);
    reader.now += ABSENCE_TIMEOUT / 2;
    reader.read(&[ONE, TWO]);
    assert_eq!(reader.time_to_accept(&[ONE]), ABSENCE_TIMEOUT);
}

#[test]
fn an_old_read_does_not_undo_a_removal_and_a_new_registration_does() {
    let mut reader = Reader::holding(&[ONE, TWO]);
    (reader.now, reader.revision) = (reader.now + MAX_LAG, Some(6));
    reader.read(&[ONE]);
    assert!(reader.read(&[ONE, TWO]).unsettled_since.is_some());
    assert_eq!(reader.held(), [ONE].into());
    assert_eq!(reader.time_to_accept(&[ONE, (2, true, 21)]), Duration::ZERO);
}

#[test]
fn an_older_version_of_an_instance_is_lag() {
    // Importers wait for the exporter to mend it, should it be a write that landed late.
    for (mut reader, wait) in [
        (Reader::owning(&[TWO]), MAX_LAG),
        (Reader::holding(&[TWO]), ABSENCE_TIMEOUT),
    ] {
        reader.revision = Some(6);
        assert_eq!(reader.time_to_accept(&[(2, false, 19)]), wait);
    }
}

#[test]
fn without_stamps_only_what_takes_no_traffic_away_is_believed_at_once() {
    let (ready, unready) = ([(1, true, 0)], [(1, false, 0)]);
    let mut reader = Reader::holding(&unready);
    assert_eq!(reader.time_to_accept(&ready), Duration::ZERO);
    assert_eq!(reader.time_to_accept(&unready), MAX_LAG);
    reader.revision = Some(6);
    assert_eq!(reader.time_to_accept(&[]), MAX_LAG);
    assert_eq!(reader.time_to_accept(&unready), Duration::ZERO);
}

#[test]
fn a_slow_answer_is_as_old_as_its_question() {
    let mut reader = Reader::holding(&[ONE]);
    (reader.answer_takes, reader.revision) = (Duration::from_secs(9), Some(6));
    assert_eq!(reader.time_to_accept(&[]), MAX_LAG + reader.answer_takes);
}

#[test]
fn our_own_deregistration_needs_no_proof_and_no_old_read_undoes_it() {
    let mut reader = Reader::owning(&[ONE, (2, false, 25)]);
    reader.removing.insert("2".into());
    assert_eq!(reader.time_to_accept(&[ONE]), Duration::ZERO);
    reader.removing.clear();
    reader.read(&[ONE, TWO]);
    assert_eq!(reader.held(), [ONE].into());
}

#[test]
fn an_exporter_tells_what_it_lost_from_what_it_deregistered() {
    let mut reader = Reader::owning(&[ONE, TWO]);
    reader.now += MAX_LAG;
    reader.removing.insert("2".into());
    assert!(!reader.read(&[ONE]).damaged);
    assert!(reader.read(&[]).damaged);
    assert_eq!(reader.known.uncertain_ids(), ["1", "2"].into());
    reader.now += MAX_LAG;
    assert_eq!(reader.read(&[]), Outcome::default());
    assert!(reader.known.sources.is_empty());
}

#[test]
fn an_instance_is_unsure_while_the_last_read_lacks_it() {
    let mut reader = Reader::owning(&[ONE, TWO]);
    reader.read(&[ONE]);
    assert_eq!(reader.held(), [ONE, TWO].into());
    assert_eq!(reader.known.uncertain_ids(), ["2"].into());
    reader.read(&[ONE, TWO]);
    assert!(reader.known.uncertain_ids().is_empty());
}

#[test]
fn a_deleted_service_loses_nothing_while_it_is_rebuilt() {
    let mut reader = Reader::holding(&[ONE, TWO, THREE]);
    (reader.now, reader.revision) = (reader.now + MAX_LAG, Some(0));
    reader.read(&[]);
    assert_eq!(reader.held(), [ONE, TWO, THREE].into());
    // A read from before the deletion.
    reader.revision = Some(5);
    reader.read(&[ONE, TWO, THREE]);
    reader.revision = Some(9);
    assert_eq!(
        reader.time_to_accept(&[(1, true, 40), (2, true, 41)]),
        ABSENCE_TIMEOUT
    );
}

#[test]
fn a_rebuilt_service_that_no_read_showed_empty_loses_nothing() {
    let mut reader = Reader::holding(&[ONE, TWO, THREE]);
    (reader.now, reader.revision) = (reader.now + MAX_LAG, Some(1));
    reader.read(&[(1, true, 40)]);
    reader.revision = Some(9);
    let rebuilt = [(1, true, 40), (2, true, 41)];
    assert!(reader.time_to_accept(&rebuilt) > MAX_LAG);
}

#[test]
fn one_empty_read_does_not_slow_later_removals() {
    let mut reader = Reader::holding(&[ONE, TWO]);
    reader.revision = Some(0);
    reader.read(&[]);
    (reader.now, reader.revision) = (reader.now + MAX_LAG, Some(5));
    reader.read(&[ONE, TWO]);
    reader.revision = Some(6);
    assert_eq!(reader.time_to_accept(&[ONE]), Duration::ZERO);
}

#[test]
fn an_instance_that_another_writer_took_over_is_not_held_twice() {
    let (mut reader, mut taken) = (Reader::holding(&[ONE]), instances(&[ONE]));
    taken[0]
        .attributes
        .retain(|key, _| !key.starts_with("MCS_"));
    reader.take_in(&taken);
    assert!(reader.known.sources().eq([&identity("a").predecessor()]));
}

#[test]
fn however_reads_lag_no_live_endpoint_is_dropped_and_the_dead_go() {
    const LAG: usize = MAX_LAG.as_secs() as usize;
    const CHANGES: usize = 80;
    for_seeds(20, |random| {
        // What Cloud Map holds in each second, which is also its revision. No host returns.
        let (mut written, mut history) = (Vec::new(), vec![Vec::new()]);
        for second in 1..=CHANGES {
            if random.bool() && !written.is_empty() {
                written.remove(random.usize(..written.len()));
            }
            if random.bool() {
                written.push((second as u8, true, second as u64));
            }
            history.push(written.clone());
        }
        let mut reader = Reader::holding(&[]);
        for second in 1..=CHANGES + 3 * LAG {
            reader.now += Duration::from_secs(1);
            let shown = second.saturating_sub(random.usize(..=LAG)).min(CHANGES);
            let mut live = reader.held();
            live.retain(|one| history[second.min(CHANGES)].contains(one));
            reader.revision = Some(shown as i64);
            reader.read(&history[shown]);
            assert!(reader.held().is_superset(&live), "in second {second}");
        }
        assert!(reader.held().iter().eq(&written));
    });
}

#[test]
fn a_read_says_whether_only_this_clusters_instances_have_changed() {
    for (mut reader, only_own) in [
        (Reader::owning(&[ONE]), true),
        (Reader::holding(&[ONE]), false),
    ] {
        let outcome = reader.read(&[ONE, TWO]);
        assert_eq!((outcome.changed, outcome.only_own), (true, only_own));
    }
}
