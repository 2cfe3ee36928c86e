//! Digests, by which a reader tells whether Cloud Map shows what a cluster wrote.

use std::sync::Arc;

use super::instance::Instance;

/// Sums up one cluster's instances of a service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest {
    pub hash: u32,
    pub count: u32,
}

impl Digest {
    pub fn of<'a>(instances: impl IntoIterator<Item = &'a Arc<Instance>>) -> Self {
        instances
            .into_iter()
            .fold(Self { hash: 0, count: 0 }, |digest, instance| Self {
                hash: digest.hash.wrapping_add(instance.fingerprint as u32),
                count: digest.count + 1,
            })
    }
}

/// What a cluster says that a service holds, after all its writes up to `stamp`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Announcement {
    pub digest: Digest,
    pub stamp: u64,
}
