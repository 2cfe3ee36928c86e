//! A service as Cloud Map is known to hold it. Where no read has succeeded, there is no view.

use std::time::Instant;

use super::{MAX_LAG, Share, Source};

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
}

impl View {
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
