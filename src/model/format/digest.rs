//! Digests, by which a reader tells whether Cloud Map shows what a cluster wrote.

use std::sync::Arc;

use super::instance::Instance;
use crate::model::EndpointKey;
use crate::model::names::stable_hash;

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
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Announcement {
    pub digest: Digest,
    /// 0 while the service is being rebuilt: readers then keep what the digest lacks.
    pub stamp: u64,
    /// Endpoints that were withdrawn lately. No read matches the digest of a service that keeps changing.
    pub withdrawn: Vec<Tag>,
}

/// Stands for a name in a beacon: the first 24 bits of its hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag(u32);

impl Tag {
    pub const DIGITS: usize = 6;

    pub fn of(name: &str) -> Self {
        Self((stable_hash([name]) >> 40) as u32)
    }

    pub fn of_endpoint(key: &EndpointKey) -> Self {
        Self::of(&endpoint_name(key))
    }

    pub(super) fn join(tags: &[Self]) -> String {
        tags.iter().map(|tag| format!("{:06x}", tag.0)).collect()
    }

    pub(super) fn split(text: &str) -> Option<Vec<Self>> {
        let starts = (0..text.len()).step_by(Self::DIGITS);
        starts
            .map(|at| {
                u32::from_str_radix(text.get(at..at + Self::DIGITS)?, 16)
                    .ok()
                    .map(Self)
            })
            .collect()
    }
}

/// Instance ids and tags are hashes of this.
pub(super) fn endpoint_name(key: &EndpointKey) -> String {
    match key {
        None => String::new(),
        Some((address, None)) => address.to_string(),
        Some((address, Some((name, port)))) => format!("{address} {name} {port}"),
    }
}
