//! The moka cache in front of Cloud Map: what reads have shown of each service's instances, keyed by
//! namespace and service name. A service that is not in it is unknown, not empty.

use std::sync::Arc;

use moka::ops::compute::Op;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;

use crate::model::format::{KnownInstances, Outcome, Read};
use crate::model::{ServiceKey, Source};

/// In instances, and one more for each service.
const CAPACITY: u64 = 100_000;

pub(crate) struct InstanceCache(Cache<ServiceKey, Arc<KnownInstances>>);

impl InstanceCache {
    pub(crate) fn new() -> Self {
        Self::with_capacity(CAPACITY)
    }

    fn with_capacity(capacity: u64) -> Self {
        let weight = |_: &ServiceKey, known: &Arc<KnownInstances>| known.count() as u32 + 1;
        // moka's default policy may refuse a new entry, which would then be read for ever.
        let cache = Cache::builder().eviction_policy(EvictionPolicy::lru());
        Self(cache.weigher(weight).max_capacity(capacity).build())
    }

    pub(crate) fn get(&self, key: &ServiceKey) -> Option<Arc<KnownInstances>> {
        self.0.get(key)
    }

    pub(crate) fn take_in(&self, key: &ServiceKey, read: &Read) -> (Arc<KnownInstances>, Outcome) {
        let mut outcome = Outcome::default();
        let entry = self.0.entry_by_ref(key).and_upsert_with(|old| {
            let is_first = old.is_none();
            let old = old.map(|old| Arc::unwrap_or_clone(old.into_value()));
            let mut known = old.unwrap_or_else(|| KnownInstances::new(read.began));
            outcome = known.take_in(read);
            outcome.changed |= is_first;
            Arc::new(known)
        });
        (entry.into_value(), outcome)
    }

    /// Drops one source's instances of the service.
    pub(crate) fn forget(&self, key: &ServiceKey, source: &Source) {
        self.0.entry_by_ref(key).and_compute_with(|old| {
            old.map_or(Op::Nop, |old| {
                let mut known = Arc::unwrap_or_clone(old.into_value());
                known.forget(source);
                Op::Put(Arc::new(known))
            })
        });
    }

    pub(crate) fn evict(&self, key: &ServiceKey) {
        self.0.invalidate(key);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::model::fixtures::{export, identity};
    use crate::model::format::tests::fixtures::through_cloud_map;

    fn key(number: usize) -> ServiceKey {
        format!("shop/web-{number}").parse().unwrap()
    }

    /// The service then weighs this much.
    fn read(cache: &InstanceCache, number: usize, weight: u8) -> Outcome {
        let export = export(&Vec::from_iter(2..weight), &[]);
        let read = Read {
            snapshot: &through_cloud_map(&identity("a"), &export),
            namespace_missing: false,
            began: Instant::now(),
            now: Instant::now(),
            own: None,
            removing: &Default::default(),
        };
        let (_, outcome) = cache.take_in(&key(number), &read);
        cache.0.run_pending_tasks();
        outcome
    }

    fn held(cache: &InstanceCache) -> Vec<usize> {
        Vec::from_iter((0..10).filter(|number| cache.0.contains_key(&key(*number))))
    }

    #[test]
    fn it_bounds_itself_by_instances_and_drops_what_was_used_longest_ago() {
        let cache = InstanceCache::with_capacity(30);
        for number in 0..3 {
            read(&cache, number, 10);
        }
        assert_eq!(held(&cache), [0, 1, 2]);
        cache.get(&key(0));
        read(&cache, 3, 20);
        assert_eq!(held(&cache), [0, 3]);
        read(&cache, 3, 21);
        assert_eq!(held(&cache), [3]);
    }

    #[test]
    fn a_forgotten_source_weighs_nothing_and_an_evicted_service_is_unknown() {
        let cache = InstanceCache::with_capacity(30);
        read(&cache, 0, 10);
        assert!(!read(&cache, 0, 10).changed);
        for number in [0, 1] {
            cache.forget(&key(number), &identity("a").source());
        }
        cache.0.run_pending_tasks();
        assert_eq!((held(&cache), cache.0.weighted_size()), (vec![0], 1));
        cache.evict(&key(0));
        assert!(cache.get(&key(0)).is_none());
    }
}
