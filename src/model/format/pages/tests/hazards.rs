//! A writer and a reader around a store that loses writes, applies them late, and shows any past.
//! Services here are large, so pages are split and joined all the time, and services span them.

use super::story::{Story, take_in};
use super::*;
use crate::model::Priority;

const SERVICES: usize = 4;

#[derive(Default)]
struct Reader {
    stored: StoredPages,
    /// Addresses are never used twice, so each has one life.
    shown: BTreeSet<IpAddr>,
    removed: BTreeSet<IpAddr>,
}

fn addresses(targets: &[Target]) -> impl Iterator<Item = IpAddr> {
    targets.iter().map(|target| target.endpoint.address)
}

impl Reader {
    /// No live endpoint that it has had goes, and no removed one returns.
    fn judge(&mut self, story: &Story) {
        let found = (0..SERVICES).map(|number| self.stored.cover().find(&name(number), 0).targets);
        let shown: BTreeSet<_> = addresses(&found.flatten().collect::<Vec<_>>()).collect();
        let wanted = story.wanted.values();
        let live = BTreeSet::from_iter(wanted.flat_map(|export| addresses(&export.targets)));
        self.removed.extend(self.shown.difference(&shown));
        assert!(
            self.removed.is_disjoint(&live),
            "a live endpoint was dropped"
        );
        assert!(
            self.removed.is_disjoint(&shown),
            "a removed endpoint has returned"
        );
        self.shown = shown;
    }
}

fn change(story: &mut Story, random: &mut Rng) {
    let service = name(random.usize(..SERVICES));
    let old = story.wanted.get(&service).filter(|_| random.u8(..4) > 0);
    let count = pick(random, &[0, 1, 3, 100]);
    let mut new = bulky(random, count);
    let kept = pick(random, &[0.3, 0.98]);
    let old = old.into_iter().flat_map(|old| old.targets.clone());
    new.targets.extend(old.filter(|_| random.f64() < kept));
    story.set(service, Some(new).filter(|new| !new.targets.is_empty()));
}

fn index(story: &Story) -> PageIndex {
    let mut index = PageIndex::starting_at(0);
    story.book.describe(&mut index);
    index.as_of = story.version;
    index
}

#[test]
fn splitting_and_joining_lose_nothing_whatever_reads_and_writes_do() {
    for_seeds(12, |random| {
        let (mut story, mut reader) = (Story::new(), Reader::default());
        let (mut past_stores, mut beacons) = (Vec::new(), Vec::new());
        for _ in 0..250 {
            story.tick();
            past_stores.push(story.store.clone());
            let read = if random.bool() {
                story.store.clone()
            } else {
                pick(random, &past_stores)
            };
            match random.u8(..30) {
                0..3 => change(&mut story, random),
                3 => story.new_leader(&read),
                4 => {
                    let late = story.late.pop().map(|page| (page.id.as_str().into(), page));
                    story.store.extend(late);
                }
                5 => {
                    let lost = random.choice(story.store.keys()).cloned();
                    story.store.retain(|id, _| Some(id) != lost.as_ref());
                }
                6..9 => story.read_back(&read),
                9..12 => beacons.push(index(&story)),
                12..15 if !beacons.is_empty() => {
                    reader
                        .stored
                        .announce(&pick(random, &beacons), story.now, 0);
                }
                15..20 => take_in(&mut reader.stored, &read, story.now),
                _ => drop(story.write(random, false)),
            }
            reader.judge(&story);
        }

        story.settle(random);
        reader.stored.announce(&index(&story), story.now, 0);
        let mut newcomer = StoredPages::default();
        for stored in [&mut reader.stored, &mut newcomer] {
            take_in(stored, &story.store, story.now);
            story.assert_holds_what_is_wanted(stored.cover());
        }
        reader.judge(&story);
        assert_eq!(reader.stored.outdated(), []);
        let pieces = newcomer.cover().pieces();
        assert_eq!(pieces.count(), story.store.len(), "a page is left over");
    });
}

#[test]
fn the_writer_keeps_one_copy_of_a_service_that_it_has_read_back() {
    let (mut story, random) = (Story::new(), &mut Rng::with_seed(0));
    story.wanted.insert(name(0), bulky(random, 3));
    // The first leader writes the page, and the second finds it.
    for _ in 0..2 {
        story.new_leader(&story.store.clone());
        story.settle(random);
        let page = story.own.instances().next().unwrap().page().unwrap();
        assert!(Arc::ptr_eq(
            &page.services[0].1,
            story.book.listing(&name(0))
        ));
    }
}

#[test]
fn a_blocked_page_goes_although_it_covers_neighbours_that_do_not_change() {
    let (mut story, random) = (Story::new(), &mut Rng::with_seed(0));
    story.write(random, true);

    // The one page is split, and its own write is refused.
    let (id, whole) = story.store.clone().pop_first().unwrap();
    story.set(name(0), Some(bulky(random, 200)));
    while story.write(random, true) {}
    story.store.insert(id.clone(), whole);
    story.book.failed(&id, Priority::Change, false, story.now);

    story.tick();
    story.book.move_away(&id, story.version, story.now);
    story.write(random, true);
    assert_eq!(story.book.removable().count(), 0);
    story.read_back(&story.store.clone());
    assert!(story.book.removable().eq([&id]));
}

#[test]
fn a_new_leader_tells_readers_of_a_change_that_its_first_read_hid_and_that_it_has_undone() {
    let (mut story, random) = (Story::new(), &mut Rng::with_seed(0));
    story.set(name(0), Some(export(&[1], &[])));
    story.settle(random);
    let old = story.store.clone();
    story.set(name(0), Some(export(&[], &[1])));
    story.write(random, true);
    let (hidden, version) = (story.store.clone(), story.version);

    story.wanted.insert(name(0), export(&[1], &[]));
    story.wanted.insert(name(1), export(&[2], &[]));
    story.new_leader(&old);
    story.write(random, true);
    for is_news in [true, false] {
        story.read_back(&hidden);
        assert_eq!(story.write(random, true), is_news);
    }
    story.settle(random);
    assert!(story.own.cover().find(&name(0), 0).changed > version);
}
