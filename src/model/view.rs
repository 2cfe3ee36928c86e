//! A service as Cloud Map is known to hold it. Where no read has succeeded, there is no view.

use std::sync::Arc;
use std::time::Instant;

use super::peers::Standing;
use super::settle::MAX_LAG;
use super::snapshot::Instance;
use super::{ClusterId, Source};

#[derive(Clone, Debug)]
pub struct View {
    pub shares: Vec<ShareView>,
    /// Every instance of the service, other systems' too.
    pub total: usize,
    /// Instances have been announced that no read has shown yet.
    pub expecting: bool,
    pub namespace_missing: bool,
    pub first_read: Instant,
    pub last_read: Instant,
}

#[derive(Clone, Debug)]
pub struct ShareView {
    pub source: Source,
    /// By id. Empty for a cluster that has just left.
    pub instances: Vec<Arc<Instance>>,
    /// The newest stamp that the share is known to reflect.
    pub horizon: Option<u64>,
    /// Absent if the source has no beacon.
    pub standing: Option<Standing>,
}

impl View {
    pub fn instances_of(&self, source: &Source) -> &[Arc<Instance>] {
        self.shares
            .iter()
            .find(|share| share.source == *source)
            .map_or(&[], |share| &share.instances)
    }

    pub fn is_empty(&self) -> bool {
        self.shares.iter().all(|share| share.instances.is_empty())
    }

    /// Whether the reads so far may all predate what the previous leader saw or wrote.
    pub fn is_young(&self) -> bool {
        self.last_read.duration_since(self.first_read) < MAX_LAG
    }

    /// Whether this view may be older than an import that has `cluster`'s writes up to `stamp`.
    pub fn is_behind(&self, cluster: &ClusterId, stamp: u64) -> bool {
        let shares = self
            .shares
            .iter()
            .filter(|share| share.source.cluster == *cluster);
        self.is_young()
            && shares
                .filter_map(|share| share.horizon)
                .max()
                .is_none_or(|horizon| horizon < stamp)
    }
}
