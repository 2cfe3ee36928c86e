//! Shares a service's room between IPv4 and IPv6.

use super::record::Record;

/// How many ready records each family has.
#[derive(Clone, Copy, Default)]
pub(crate) struct Families([usize; 2]);

/// `None` unless it is a ready endpoint.
fn family(record: &Record) -> Option<usize> {
    let target = record.target.as_ref().filter(|_| record.is_ready())?;
    Some(target.endpoint.family() as usize)
}

impl Families {
    pub(crate) fn of<'a>(records: impl Iterator<Item = &'a Record>) -> Self {
        let mut families = Self::default();
        records.for_each(|record| families.add(record));
        families
    }

    pub(crate) fn add(&mut self, record: &Record) {
        if let Some(family) = family(record) {
            self.0[family] += 1;
        }
    }

    pub(crate) fn remove(&mut self, record: &Record) {
        if let Some(family) = family(record) {
            self.0[family] -= 1;
        }
    }

    /// Whether replacing `old` with `new` would bring the families closer to even.
    pub(crate) fn outnumbers(&self, old: &Record, new: &Record) -> bool {
        family(old)
            .zip(family(new))
            .is_some_and(|(old, new)| self.0[old] > self.0[new] + 1)
    }

    /// Sorts records so that the family with fewer always comes next.
    pub(crate) fn take_turns(mut self, records: Vec<Record>) -> impl Iterator<Item = Record> {
        let with_turn = |record: Record| {
            self.add(&record);
            (family(&record).map(|family| self.0[family]), record)
        };
        let mut turns: Vec<_> = records.into_iter().map(with_turn).collect();
        turns.sort_by_key(|(turn, _)| *turn);
        turns.into_iter().map(|(_, record)| record)
    }
}
