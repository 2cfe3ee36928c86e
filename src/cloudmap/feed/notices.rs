//! What this cluster's next beacon is to say.

use crate::model::format::NamespaceFilter;
use crate::model::format::beacon::Beacon;
use crate::model::format::pages::PageIndex;
use crate::model::policy::ClusterPolicy;

#[derive(Default)]
pub(super) struct Notices {
    pub policy: ClusterPolicy,
    pub blind: bool,
    pub joined: NamespaceFilter,
    pub pages: Option<PageIndex>,
}

impl Notices {
    pub(super) fn are_in(&self, beacon: &Beacon) -> bool {
        self.policy.resolve(Some(beacon.traffic())) == beacon.traffic()
            && self.blind == beacon.blind
            && beacon.joined.contains(self.joined)
            && !PageIndex::has_news(self.pages.as_ref(), beacon.pages.as_ref())
    }

    pub(super) fn put_in(&self, beacon: &mut Beacon) {
        let traffic = self.policy.resolve(Some(beacon.traffic()));
        (beacon.drained, beacon.weight) = (traffic.drained, traffic.weight);
        beacon.blind = self.blind;
        beacon.joined = self.joined;
        beacon.pages.clone_from(&self.pages);
    }
}
