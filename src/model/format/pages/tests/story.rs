//! A writer of pages, around a store that may have a quota and may apply writes late.

use std::time::Duration;

use super::*;
use crate::model::{MAX_LAG, Priority};

pub(super) type Store = BTreeMap<Arc<str>, RawInstance>;

pub(super) struct Story {
    pub book: Book,
    /// What the writer has read.
    pub own: StoredPages,
    pub wanted: BTreeMap<ServiceKey, LocalExport>,
    pub store: Store,
    pub quota: Option<usize>,
    pub late: Vec<RawInstance>,
    pub version: u64,
    pub now: Instant,
}

impl Story {
    pub(super) fn new() -> Self {
        let mut story = Self {
            book: Book::default(),
            own: StoredPages::default(),
            wanted: BTreeMap::new(),
            store: Store::new(),
            quota: None,
            late: Vec::new(),
            version: 0,
            now: Instant::now(),
        };
        story.new_leader(&Store::new());
        story
    }

    pub(super) fn tick(&mut self) {
        self.version += 1;
        self.now += Duration::from_secs(1);
    }

    pub(super) fn set(&mut self, service: ServiceKey, export: Option<LocalExport>) {
        self.tick();
        let listing = export.as_ref().map(Listing::of);
        self.book.set(&service, listing, self.version, self.now);
        self.wanted.remove(&service);
        self.wanted.extend(export.map(|export| (service, export)));
    }

    pub(super) fn new_leader(&mut self, read: &Store) {
        self.tick();
        (self.book, self.own) = (Book::new("p-".into()), StoredPages::unlimited(0));
        for (service, export) in &self.wanted {
            (self.book).set(service, Some(Listing::of(export)), self.version, self.now);
        }
        take_in(&mut self.own, read, self.now);
        self.book.open(&self.own, 0, self.version, self.now);
    }

    /// Returns whether there was anything to write.
    pub(super) fn write(&mut self, random: &mut Rng, is_reliable: bool) -> bool {
        self.tick();
        let due = random.choice(self.book.due()).map(|(.., id)| id.clone());
        let spare = self.book.removable().next().cloned();
        if let Some(id) = &spare {
            self.book.deregistered(id, self.now);
            self.store.remove(id);
        }
        if let Some(id) = &due
            && let Some(page) = self.book.take(id, self.version)
        {
            let page = raw(id, &page, self.version);
            assert!(!is_oversized(&page.attributes));
            self.book.sent(instance(&page), self.now);
            if self.quota == Some(self.store.len()) && !self.store.contains_key(id) {
                self.book.failed(id, Priority::Change, false, self.now);
                self.book.refused(self.now);
                return true;
            }
            self.book.accepted(id);
            match random.u8(..5) {
                0 if !is_reliable => self.late.push(page),
                _ => drop(self.store.insert(id.clone(), page)),
            }
        }
        due.is_some() || spare.is_some()
    }

    pub(super) fn read_back(&mut self, read: &Store) {
        self.tick();
        take_in(&mut self.own, read, self.now);
        self.book.check(&self.own, |_| false, u64::MAX, self.now);
    }

    /// Reads and writes without faults, for longer than any lag.
    pub(super) fn settle(&mut self, random: &mut Rng) {
        for _ in 0..4 {
            self.now += MAX_LAG * 2;
            self.read_back(&self.store.clone());
            assert!(
                (0..200).any(|_| !self.write(random, true)),
                "it never rests"
            );
        }
    }

    pub(super) fn assert_holds_what_is_wanted(&self, cover: &Cover) {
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

pub(super) fn take_in(stored: &mut StoredPages, read: &Store, now: Instant) {
    let pages = Vec::from_iter(read.values().cloned());
    stored.take_in(Scope::All, &pages, now, EVERYTHING);
}
