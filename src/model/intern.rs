//! Keeps one copy of each value that thousands of cached objects repeat.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

/// The values, and at how many those that nobody else holds are dropped.
pub(crate) struct Interner<T: ?Sized>(Mutex<(BTreeSet<Arc<T>>, usize)>);

impl<T: Ord + ?Sized> Interner<T> {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new((BTreeSet::new(), 0)))
    }

    pub(crate) fn get(&self, value: impl Borrow<T> + Into<Arc<T>>) -> Arc<T> {
        let (known, limit) = &mut *self.0.lock();
        if let Some(same) = known.get(value.borrow()) {
            return same.clone();
        }
        if known.len() >= *limit {
            known.retain(|one| Arc::strong_count(one) > 1);
            *limit = 2 * known.len() + 64;
        }
        let new: Arc<T> = value.into();
        known.insert(new.clone());
        new
    }
}

pub(crate) fn intern(text: &str) -> Arc<str> {
    static TEXTS: Interner<str> = Interner::new();
    TEXTS.get(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_in_use_is_shared_and_the_others_do_not_pile_up() {
        let numbers = Interner::<u32>::new();
        let kept = numbers.get(0);
        (1..10_000).for_each(|number| drop(numbers.get(number)));
        assert!(Arc::ptr_eq(&kept, &numbers.get(0)));
        assert!(numbers.0.lock().0.len() < 100);
    }
}
