//! A service as Cloud Map is known to hold it. Where no read has succeeded, there is no view.

use std::time::Instant;

use super::format::pages::Versions;
use super::{ClusterId, MAX_LAG, Share, Source};

#[derive(Clone, Debug)]
pub struct View {
    /// A cluster that has just left still has one, without instances.
    pub shares: Vec<Share>,
    /// Every instance of the service, other systems' too.
    pub total: usize,
    /// The instances that no cluster of this clusterset wrote.
    pub foreign: usize,
    /// Instances have been announced that no read has shown yet.
    pub expecting: bool,
    pub namespace_missing: bool,
    pub first_read: Instant,
    pub last_read: Instant,
    /// One for each cluster that has pages, whether or not they hold the service.
    pub pages: Vec<PagesOf>,
    /// A cluster that has none may only have been missing from the reads so far.
    pub pages_unknown: bool,
}

/// How current a cluster's pages are, where the service's keys lie.
#[derive(Clone, Debug)]
pub struct PagesOf {
    pub cluster: ClusterId,
    pub known: Versions,
    /// For the import to record. Absent if the cluster's instances count instead.
    pub written: Option<Versions>,
    /// The least version that has the service's last change.
    pub changed: u64,
    /// Higher versions are mistakes.
    pub horizon: u64,
    /// No newer pages are to be waited for.
    pub is_final: bool,
}

impl View {
    /// Of a service without instances.
    pub fn empty(first_read: Instant, last_read: Instant) -> Self {
        Self {
            shares: Vec::new(),
            total: 0,
            foreign: 0,
            expecting: false,
            namespace_missing: false,
            first_read,
            last_read,
            pages: Vec::new(),
            pages_unknown: false,
        }
    }

    /// The shares that have instances.
    pub fn present(&self) -> impl Iterator<Item = &Share> {
        self.shares.iter().filter(|share| share.instances > 0)
    }

    pub fn has_instances_of(&self, source: &Source) -> bool {
        self.present().any(|share| share.source == *source)
    }

    /// Whether the reads so far may all predate what the previous leader saw or wrote.
    pub fn within_startup_lag(&self) -> bool {
        self.last_read.duration_since(self.first_read) < MAX_LAG
    }
}
