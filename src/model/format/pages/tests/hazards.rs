//! A writer and a reader around a store that loses writes, applies them late, and shows any past.
//! Services here are large, so pages are split and joined all the time, and services span them.

use std::time::Duration;

use super::*;
use crate::model::MAX_LAG;

type Store = BTreeMap<Arc<str>, RawInstance>;

const SERVICES: usize = 4;

#[derive(Default)]
struct Story {
    book: Book,
    /// What the writer has read, and what the reader has.
    own: StoredPages,
    reader: StoredPages,
    wanted: BTreeMap<ServiceKey, LocalExport>,
    store: Store,
    late: Vec<RawInstance>,
    past_stores: Vec<Store>,
    beacons: Vec<PageIndex>,
    version: u64,
    elapsed: Duration,
    /// Addresses are never used twice, so each has one life.
    shown: BTreeSet<IpAddr>,
    removed: BTreeSet<IpAddr>,
}

fn addresses(targets: &[Target]) -> impl Iterator<Item = IpAddr> {
    targets.iter().map(|target| target.endpoint.address)
}

impl Story {
    fn tick(&mut self, start: Instant) -> Instant {
        self.version += 1;
        self.elapsed += Duration::from_secs(1);
        start + self.elapsed
    }

    fn change(&mut self, random: &mut Rng, now: Instant) {
        let service = name(random.usize(..SERVICES));
        let old = self.wanted.remove(&service).filter(|_| random.u8(..4) > 0);
        let count = pick(random, &[0, 1, 3, 100]);
        let mut new = bulky(random, count);
        let kept = pick(random, &[0.3, 0.98]);
        new.targets.extend(
            old.into_iter()
                .flat_map(|old| old.targets)
                .filter(|_| random.f64() < kept),
        );
        let new = Some(new).filter(|new| !new.targets.is_empty());
        self.book
            .set(&service, new.as_ref().map(Listing::of), self.version, now);
        self.wanted.extend(new.map(|new| (service, new)));
    }

    fn new_leader(&mut self, read: &Store, now: Instant) {
        (self.book, self.own) = (Book::new("p-".into()), StoredPages::default());
        for (service, export) in &self.wanted {
            self.book
                .set(service, Some(Listing::of(export)), self.version, now);
        }
        self.own
            .take_in(Scope::All, &Vec::from_iter(read.values().cloned()), now);
        self.book.open(&self.own, 0, self.version, now);
    }

    /// Returns whether there was anything to write.
    fn write(&mut self, random: &mut Rng, is_reliable: bool, now: Instant) -> bool {
        let due = random.choice(self.book.due()).map(|(.., id)| id.clone());
        let spare = self.book.removable().next().cloned();
        if let Some(id) = &spare {
            self.book.deregistered(id, now);
            self.store.remove(id);
        }
        if let Some(id) = &due {
            let page = raw(id, &self.book.take(id, self.version).unwrap(), self.version);
            assert!(!is_oversized(&page.attributes));
            self.book.sent(instance(&page), now);
            match random.u8(..5) {
                0 if !is_reliable => self.late.push(page),
                _ => drop(self.store.insert(id.clone(), page)),
            }
        }
        due.is_some() || spare.is_some()
    }

    fn read_back(&mut self, read: &Store, now: Instant) {
        self.own
            .take_in(Scope::All, &Vec::from_iter(read.values().cloned()), now);
        self.book.check(&self.own, |_| false, u64::MAX, now);
    }

    fn announce(&mut self) {
        let mut index = PageIndex::starting_at(0);
        self.book.describe(&mut index);
        index.as_of = self.version;
        self.beacons.push(index);
    }

    /// No live endpoint that the reader has had goes, and no removed one returns.
    fn judge(&mut self) {
        let found = (0..SERVICES).map(|number| self.reader.cover().find(&name(number), 0).targets);
        let shown: BTreeSet<_> = addresses(&found.flatten().collect::<Vec<_>>()).collect();
        let live: BTreeSet<_> = self
            .wanted
            .values()
            .flat_map(|export| addresses(&export.targets))
            .collect();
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

    fn assert_holds_what_is_wanted(&self, cover: &Cover) {
        assert!(cover.services().iter().eq(self.wanted.keys()));
        for (service, export) in &self.wanted {
            let found = cover.find(service, 0);
            assert_eq!(found.spec.as_ref(), Some(&export.spec));
            assert_eq!(
                BTreeSet::from_iter(&found.targets),
                BTreeSet::from_iter(&export.targets)
            );
        }
    }
}

#[test]
fn splitting_and_joining_lose_nothing_whatever_reads_and_writes_do() {
    for_seeds(12, |random| {
        let (mut story, start) = (Story::default(), Instant::now());
        let now = story.tick(start);
        story.new_leader(&Store::new(), now);
        for _ in 0..250 {
            let now = story.tick(start);
            story.past_stores.push(story.store.clone());
            let read = if random.bool() {
                story.store.clone()
            } else {
                pick(random, &story.past_stores)
            };
            match random.u8(..30) {
                0..3 => story.change(random, now),
                3 => story.new_leader(&read, now),
                4 => {
                    let late = story.late.pop().map(|page| (page.id.as_str().into(), page));
                    story.store.extend(late);
                }
                5 => drop(
                    random
                        .choice(story.store.keys())
                        .cloned()
                        .map(|id| story.store.remove(&id)),
                ),
                6..9 => story.read_back(&read, now),
                9..12 => story.announce(),
                12..15 if !story.beacons.is_empty() => {
                    drop(story.reader.announce(&pick(random, &story.beacons), now, 0))
                }
                15..20 => drop(story.reader.take_in(
                    Scope::All,
                    &Vec::from_iter(read.into_values()),
                    now,
                )),
                _ => drop(story.write(random, false, now)),
            }
            story.judge();
        }

        for _ in 0..4 {
            story.elapsed += MAX_LAG * 2;
            let now = story.tick(start);
            story.read_back(&story.store.clone(), now);
            while story.tick(start) > start && story.write(random, true, now) {}
        }
        story.announce();
        let (now, stored) = (
            story.tick(start),
            Vec::from_iter(story.store.values().cloned()),
        );
        story.reader.announce(story.beacons.last().unwrap(), now, 0);
        let mut newcomer = StoredPages::default();
        for reader in [&mut story.reader, &mut newcomer] {
            reader.take_in(Scope::All, &stored, now);
        }
        story.judge();
        story.assert_holds_what_is_wanted(story.reader.cover());
        story.assert_holds_what_is_wanted(newcomer.cover());
        assert_eq!(story.reader.outdated(), []);
        assert_eq!(
            newcomer.cover().pieces().count(),
            stored.len(),
            "a page is left over"
        );
    });
}

#[test]
fn the_writer_keeps_one_copy_of_a_service_that_it_has_read_back() {
    let (mut story, random) = (Story::default(), &mut Rng::with_seed(0));
    let now = story.tick(Instant::now());
    story.wanted.insert(name(0), bulky(random, 3));
    // The first leader writes the page, and the second finds it.
    for _ in 0..2 {
        let now = story.tick(now);
        story.new_leader(&story.store.clone(), now);
        while story.write(random, true, now) {}
        story.read_back(&story.store.clone(), now);
        let page = story.own.instances().next().unwrap().page().unwrap();
        assert!(Arc::ptr_eq(
            &page.services[0].1,
            &story.book.exports[&name(0)]
        ));
    }
}

#[test]
fn a_blocked_page_goes_although_it_covers_neighbours_that_do_not_change() {
    let (mut story, random) = (Story::default(), &mut Rng::with_seed(0));
    let start = Instant::now();
    let now = story.tick(start);
    story.new_leader(&Store::new(), now);
    story.write(random, true, now);

    // The one page is split, and its own write is refused.
    let (now, id) = (story.tick(start), Arc::from("p-page-0"));
    let large = Listing::of(&bulky(random, 200));
    story.book.set(&name(0), Some(large), story.version, now);
    let first = story.book.take(&id, story.version).unwrap();
    story
        .book
        .sent(instance(&raw(&id, &first, story.version)), now);
    while story.write(random, true, now) {}
    story
        .book
        .failed(&id, crate::model::Priority::Change, false, now);

    let now = story.tick(start);
    assert!(story.book.move_away(&id, story.version, now));
    story.write(random, true, now);
    assert_eq!(story.book.removable().count(), 0);
    story.read_back(&story.store.clone(), now);
    assert!(story.book.removable().eq([&id]));
}
