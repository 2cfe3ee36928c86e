//! One read of the change feed, decoded.

use std::collections::BTreeMap;

use crate::model::format::RawInstance;
use crate::model::format::attributes::Flaw;
use crate::model::format::beacon::Beacon;
use crate::model::{Identity, Source};

/// This cluster's instances in the feed.
#[derive(Clone, Debug, Default)]
pub(crate) struct OwnBeacons {
    pub ids: Vec<String>,
    /// The newest that can be read, with its id.
    pub latest: Option<(String, Beacon)>,
}

pub(crate) struct FeedRead {
    pub own: OwnBeacons,
    /// The newest beacon of each cluster, this one included.
    pub beacons: Vec<Beacon>,
    pub skipped: Vec<(String, Flaw)>,
}

impl FeedRead {
    pub(crate) fn decode(instances: &[RawInstance], identity: &Identity) -> Self {
        let mut skipped = Vec::new();
        let mut newest: BTreeMap<Source, (&String, Beacon)> = BTreeMap::new();
        for RawInstance { id, attributes } in instances {
            match Beacon::decode(attributes) {
                Ok(beacon) => {
                    let known = newest.get(&beacon.source());
                    if known.is_none_or(|(_, known)| known.position() <= beacon.position()) {
                        newest.insert(beacon.source(), (id, beacon));
                    }
                }
                Err(flaw) => skipped.push((id.clone(), flaw)),
            }
        }
        let prefix = identity.id_prefix();
        let ids = instances.iter().map(|instance| &instance.id);
        let mut ids: Vec<_> = ids.filter(|id| id.starts_with(&prefix)).cloned().collect();
        ids.sort();
        let latest = newest
            .get(&identity.source())
            .filter(|(id, _)| ids.contains(id));
        let latest = latest.map(|(id, beacon)| ((*id).clone(), beacon.clone()));
        Self {
            own: OwnBeacons { ids, latest },
            beacons: newest.into_values().map(|(_, beacon)| beacon).collect(),
            skipped,
        }
    }
}
