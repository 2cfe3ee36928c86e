//! What this cluster's next beacon is to say, apart from its changes.

use std::collections::BTreeMap;

use tokio::time::Instant;

use crate::model::format::beacon::{Beacon, MAX_FULL};
use crate::model::format::pages::PageIndex;
use crate::model::format::{NamespaceFilter, Tag};
use crate::model::policy::ClusterPolicy;

/// What the beacon says of the whole cluster.
#[derive(Default)]
pub(super) struct Notices {
    pub policy: ClusterPolicy,
    pub blind: bool,
    pub joined: NamespaceFilter,
    pub full_until: BTreeMap<Tag, Instant>,
    /// Absent until this leader has decided on its format. The beacon then says what the last one did.
    pub pages: Option<Option<PageIndex>>,
}

impl Notices {
    pub(super) fn full(&self) -> impl Iterator<Item = Tag> {
        let current = self
            .full_until
            .iter()
            .filter(|(_, until)| **until > Instant::now());
        current.map(|(namespace, _)| *namespace)
    }

    pub(super) fn are_in(&self, beacon: &Beacon) -> bool {
        self.policy.resolve(Some(beacon.traffic())) == beacon.traffic()
            && self.blind == beacon.blind
            && beacon.joined.contains(self.joined)
            && self.full().take(MAX_FULL).eq(beacon.full.iter().copied())
            && (self.pages.as_ref())
                .is_none_or(|pages| !PageIndex::has_news(pages.as_ref(), beacon.pages.as_ref()))
    }

    pub(super) fn put_in(&self, beacon: &mut Beacon) {
        let traffic = self.policy.resolve(Some(beacon.traffic()));
        (beacon.drained, beacon.weight) = (traffic.drained, traffic.weight);
        beacon.blind = self.blind;
        beacon.joined = self.joined;
        if let Some(pages) = &self.pages {
            beacon.pages.clone_from(pages);
        }
        beacon.full = self.full().take(MAX_FULL).collect();
    }
}
