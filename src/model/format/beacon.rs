//! A cluster's instance in the change feed. The format is shared between clusters and releases;
//! docs/formats.md specifies it.

use std::sync::Arc;
use std::time::Duration;

use super::attributes::{self, Attributes, Flaw, UID};
use super::namespace_filter::NamespaceFilter;
use super::pages::PageIndex;
use crate::model::policy::{ClusterTraffic, Weight};
use crate::model::{ClusterId, ClustersetId, Source, Writer, is_label_value};

const FORMAT: &str = "1";
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(15);
/// A beacon that has not moved for this long has missed a heartbeat.
pub(crate) const OVERDUE: Duration = Duration::from_secs(25);

const FORMAT_KEY: &str = "MCS_BEACON";
const CLAIMED: &str = "MCS_CLAIMED";
const EPOCH: &str = "MCS_EPOCH";
const HEARTBEAT_KEY: &str = "MCS_HEARTBEAT";
const INTERVAL: &str = "MCS_INTERVAL";
const DRAINED: &str = "MCS_DRAINED";
const WEIGHT: &str = "MCS_WEIGHT";
const REPLACES: &str = "MCS_REPLACES";
const JOINED: &str = "MCS_JOINED";
const SERVICE: &str = "MCS_SERVICE";
const BLIND: &str = "MCS_BLIND";
const PAGES: &str = "MCS_PAGES";
const WRITTEN: &str = "MCS_WRITTEN";
/// Version 1 requires these. They say that no change is listed, and that the writer reads pages.
const CONSTANTS: [(&str, &str); 3] = [
    ("MCS_SEQUENCE", "0"),
    ("MCS_FORGOTTEN", "0"),
    ("MCS_READS", "pages"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Beacon {
    pub cluster: ClusterId,
    pub uid: Arc<str>,
    /// Since when this cluster has used its id, in Unix milliseconds.
    pub claimed: u64,
    /// Rises with each leader.
    pub epoch: u64,
    /// Rises with each write.
    pub heartbeat: u64,
    /// The time of the write, in Unix milliseconds by its writer's clock. 0 if it does not tell.
    /// That clock may be wrong, so this decides nothing alone.
    pub written: u64,
    /// The longest time between two writes.
    pub interval: Duration,
    pub drained: bool,
    /// Absent if its annotation has never parsed. The weight in its specs then counts.
    pub weight: Option<Weight>,
    /// It exports in place of stale clusters with an older claim to its id.
    pub replaces: bool,
    /// Where it exports into services that others created, so that the next leader looks there.
    pub joined: NamespaceFilter,
    /// The feed service's own id, which saves the next leader a listing.
    pub service: String,
    /// Its controller cannot see its API server, so its endpoints may be out of date.
    pub blind: bool,
    /// Its instances count unless this is present and complete.
    pub pages: Option<PageIndex>,
}

/// The heartbeat of a cluster that has this TTL.
pub(crate) fn interval_for(cluster_ttl: Duration) -> Duration {
    if cluster_ttl.is_zero() {
        HEARTBEAT
    } else {
        (cluster_ttl / 4).clamp(Duration::from_secs(1), HEARTBEAT)
    }
}

impl Beacon {
    /// Its writer's `--cluster-ttl`, if that is so short that the interval shows it.
    pub(crate) fn short_ttl(&self) -> Option<Duration> {
        (self.interval < HEARTBEAT).then(|| self.interval * 4)
    }

    pub fn source(&self) -> Source {
        Source {
            cluster: self.cluster.clone(),
            writer: Writer::Uid(self.uid.clone()),
        }
    }

    pub(crate) fn traffic(&self) -> ClusterTraffic {
        ClusterTraffic {
            drained: self.drained,
            weight: self.weight,
        }
    }

    pub(crate) fn complete_pages(&self) -> Option<&PageIndex> {
        self.pages.as_ref().filter(|index| index.complete)
    }

    pub fn position(&self) -> (u64, u64) {
        (self.epoch, self.heartbeat)
    }

    pub fn encode(&self, clusterset: &ClustersetId) -> Attributes {
        let mut attributes: Attributes = [
            (FORMAT_KEY, FORMAT.to_owned()),
            (attributes::CLUSTER, self.cluster.to_string()),
            (attributes::HIDDEN_CLUSTERSET, clusterset.to_string()),
            (attributes::CONTROLLER, attributes::controller_version()),
            (UID, self.uid.to_string()),
            (CLAIMED, self.claimed.to_string()),
            (EPOCH, self.epoch.to_string()),
            (HEARTBEAT_KEY, self.heartbeat.to_string()),
            (INTERVAL, self.interval.as_millis().to_string()),
            (DRAINED, self.drained.to_string()),
            (SERVICE, self.service.clone()),
        ]
        .map(|(key, value)| (key.to_owned(), value))
        .into();
        if self.weight != Some(Weight::FULL) {
            let weight = self.weight.map(|weight| weight.to_string());
            attributes.insert(WEIGHT.into(), weight.unwrap_or_else(|| "unknown".into()));
        }
        attributes.extend((self.written > 0).then(|| (WRITTEN.into(), self.written.to_string())));
        attributes.extend(self.replaces.then(|| (REPLACES.into(), "true".into())));
        attributes.extend(self.joined.encode().map(|text| (JOINED.to_owned(), text)));
        attributes.extend(CONSTANTS.map(|(key, value)| (key.into(), value.into())));
        attributes.extend(self.blind.then(|| (BLIND.into(), "true".into())));
        attributes.extend((self.pages.as_ref()).map(|index| (PAGES.into(), index.encode())));
        attributes
    }

    /// A beacon that is damaged in any part is ignored, and its cluster is polled.
    pub fn decode(attributes: &Attributes) -> Result<Self, Flaw> {
        let get = |key: &str| attributes.get(key).map(String::as_str);
        let number = |key: &str| attributes::parsed::<u64>(attributes, key);
        let read = || {
            get(FORMAT_KEY)
                .filter(|format| *format == FORMAT && !attributes::is_oversized(attributes))?;
            Some(Self {
                pages: get(PAGES).map(PageIndex::decode),
                blind: get(BLIND) == Some("true"),
                cluster: attributes::parsed(attributes, attributes::CLUSTER)?,
                uid: get(UID)
                    .filter(|uid| !uid.is_empty() && is_label_value(uid))?
                    .into(),
                claimed: number(CLAIMED)?,
                epoch: number(EPOCH)?,
                heartbeat: number(HEARTBEAT_KEY)?,
                written: number(WRITTEN).unwrap_or(0),
                interval: Duration::from_millis(number(INTERVAL)?).min(HEARTBEAT),
                drained: get(DRAINED) == Some("true"),
                weight: get(WEIGHT).map_or(Some(Weight::FULL), |text| text.parse().ok()),
                replaces: get(REPLACES) == Some("true"),
                joined: get(JOINED)
                    .and_then(NamespaceFilter::decode)
                    .unwrap_or_default(),
                service: get(SERVICE).unwrap_or_default().into(),
            })
        };
        read().ok_or(Flaw::Beacon)
    }
}
