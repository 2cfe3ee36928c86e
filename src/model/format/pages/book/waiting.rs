//! The services whose changes no read of the pages has shown yet.

use std::collections::BTreeMap;
use std::time::Instant;

use super::slots::Book;
use crate::model::ServiceKey;

#[derive(Debug, Default)]
pub(crate) struct Waiting(BTreeMap<ServiceKey, Changes>);

/// The first and the last change: each with the least version of a page that has it, and its time.
#[derive(Debug)]
struct Changes {
    first: (u64, Instant),
    last: (u64, Instant),
    /// Earlier changes have been shown. A service that never rests counts as exported then.
    keeps_up: bool,
}

impl Waiting {
    pub(crate) fn add(&mut self, service: &ServiceKey, version: u64, now: Instant) {
        let (first, last) = ((version, now), (version, now));
        let changes = Changes {
            first,
            last,
            keeps_up: false,
        };
        self.0.entry(service.clone()).or_insert(changes).last = last;
    }

    pub(crate) fn services(&self) -> impl Iterator<Item = &ServiceKey> {
        self.0.keys()
    }

    /// Since when the service has waited, and whether it keeps up.
    pub(crate) fn get(&self, service: &ServiceKey) -> Option<(Instant, bool)> {
        let changes = self.0.get(service)?;
        Some((changes.first.1, changes.keeps_up))
    }

    /// The least version of a page that has the first change which the service waits for.
    pub(crate) fn version_of(&self, service: &ServiceKey) -> Option<u64> {
        Some(self.0.get(service)?.first.0)
    }

    /// Returns the services that have made progress, each with the time of the change. One that
    /// only waited for the first read has none.
    pub(crate) fn confirm(&mut self, book: &Book) -> Vec<(ServiceKey, Option<Instant>)> {
        let mut confirmed = Vec::new();
        self.0.retain(|service, changes| {
            let shown = book.shown_of(service);
            if shown >= changes.first.0 {
                let (version, time) = changes.first;
                confirmed.push((service.clone(), (version > 1).then_some(time)));
                (changes.first, changes.keeps_up) = (changes.last, true);
            }
            shown < changes.last.0
        });
        confirmed
    }
}
