//! A cluster's instance in the change feed. The format is shared between clusters and releases;
//! docs/formats.md specifies it.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;

use super::attributes::{self, Attributes, Flaw, UID};
use super::digest::{Announcement, Digest, Tag};
use super::namespace_filter::NamespaceFilter;
use super::pages::PageIndex;
use crate::model::names::stable_hash;
use crate::model::policy::{ClusterTraffic, Weight};
use crate::model::{
    ClusterId, ClustersetId, Liveness, PeerStatus, ServiceKey, Source, Writer, is_label_value,
};

const FORMAT: &str = "1";
/// What remains of an instance's 5,000 characters beside the longest other attributes.
const CHANGES_ROOM: usize = 4000;
/// The most full namespaces that a beacon names.
pub(crate) const MAX_FULL: usize = 4;
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(15);

const FORMAT_KEY: &str = "MCS_BEACON";
const CLAIMED: &str = "MCS_CLAIMED";
const EPOCH: &str = "MCS_EPOCH";
const HEARTBEAT_KEY: &str = "MCS_HEARTBEAT";
const INTERVAL: &str = "MCS_INTERVAL";
const SEQUENCE: &str = "MCS_SEQUENCE";
const FORGOTTEN: &str = "MCS_FORGOTTEN";
const DRAINED: &str = "MCS_DRAINED";
const WEIGHT: &str = "MCS_WEIGHT";
const REPLACES: &str = "MCS_REPLACES";
const JOINED: &str = "MCS_JOINED";
const SERVICE: &str = "MCS_SERVICE";
const CHANGES: &str = "MCS_CHANGES";
const BRIEF: &str = "MCS_BRIEF";
const BLIND: &str = "MCS_BLIND";
const FULL: &str = "MCS_FULL";
const READS: &str = "MCS_READS";
const PAGES: &str = "MCS_PAGES";
const WRITTEN: &str = "MCS_WRITTEN";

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
    /// The longest time between two writes.
    pub interval: Duration,
    /// The number of changes in this epoch.
    pub sequence: u64,
    /// The last change that no longer fits. A reader that is further behind has a gap.
    pub forgotten: u64,
    pub drained: bool,
    /// Absent if its annotation has never parsed. The weight in its specs then counts.
    pub weight: Option<Weight>,
    /// It exports in place of stale clusters with an older claim to its id.
    pub replaces: bool,
    /// Where it exports into services that others created, so that the next leader looks there.
    pub joined: NamespaceFilter,
    /// The feed service's own id, which saves the next leader a listing.
    pub service: String,
    /// The latest change of each service, oldest first.
    pub changes: Vec<(ServiceKey, Announcement)>,
    /// The changes of a burst, which had no room for their names.
    pub brief: Option<BriefChanges>,
    /// Its controller cannot see its API server, so its endpoints may be out of date.
    pub blind: bool,
    /// Cloud Map namespaces whose quota has lately refused it an instance.
    pub full: Vec<Tag>,
    /// Its release can read pages, which 0.1.0 cannot.
    pub reads_pages: bool,
    /// Present while its pages count. Without it, its instances do.
    pub pages: Option<PageIndex>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BriefChanges {
    /// The number of the last one. To release 0.1.0, which cannot read them, they are forgotten.
    pub last: u64,
    pub changes: Vec<(ServiceHash, Announcement)>,
}

/// Stands for a service's name: the first 48 bits of its hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServiceHash(u64);

impl ServiceHash {
    pub fn of(key: &ServiceKey) -> Self {
        Self(stable_hash([key.as_str()]) >> 16)
    }
}

/// The heartbeat of a cluster that has this TTL.
pub(crate) fn interval_for(cluster_ttl: Duration) -> Duration {
    if cluster_ttl.is_zero() {
        HEARTBEAT
    } else {
        (cluster_ttl / 4).clamp(Duration::from_secs(1), HEARTBEAT)
    }
}

/// Adds the writer's time, in Unix milliseconds. It spares `status` and `doctor` the wait for a
/// heartbeat. No controller reads it, and nothing is removed by it.
pub(crate) fn set_written(attributes: &mut Attributes, now: u64) {
    attributes.insert(WRITTEN.into(), now.to_string());
}

pub(crate) fn written(attributes: &Attributes) -> Option<u64> {
    attributes.get(WRITTEN)?.parse().ok()
}

impl Beacon {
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

    pub(crate) fn status(&self, liveness: Liveness) -> PeerStatus {
        PeerStatus {
            liveness,
            drained: self.drained,
            weight: self.weight,
        }
    }

    /// The characters that its changes may take.
    pub(super) fn changes_room(&self) -> usize {
        let pages = self
            .pages
            .as_ref()
            .map(|index| PAGES.len() + index.encode().len());
        CHANGES_ROOM - pages.unwrap_or(0)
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
            (SEQUENCE, self.sequence.to_string()),
            (
                FORGOTTEN,
                self.brief
                    .as_ref()
                    .map_or(self.forgotten, |brief| brief.last)
                    .to_string(),
            ),
            (DRAINED, self.drained.to_string()),
            (SERVICE, self.service.clone()),
        ]
        .map(|(key, value)| (key.to_owned(), value))
        .into();
        if self.weight != Some(Weight::FULL) {
            let weight = self.weight.map(|weight| weight.to_string());
            attributes.insert(WEIGHT.into(), weight.unwrap_or_else(|| "unknown".into()));
        }
        attributes.extend(self.replaces.then(|| (REPLACES.into(), "true".into())));
        attributes.extend(self.joined.encode().map(|text| (JOINED.to_owned(), text)));
        let changes: Vec<_> = self
            .changes
            .iter()
            .map(|(key, change)| entry(key, change))
            .collect();
        attributes::put_long(&mut attributes, CHANGES, &changes.join(","));
        if let Some(brief) = &self.brief {
            let entries = brief
                .changes
                .iter()
                .map(|(service, change)| brief_entry(*service, change));
            let text = format!("{}.{}", self.forgotten, entries.collect::<String>());
            attributes::put_long(&mut attributes, BRIEF, &text);
        }
        attributes.extend(self.blind.then(|| (BLIND.into(), "true".into())));
        attributes.extend((!self.full.is_empty()).then(|| (FULL.into(), Tag::join(&self.full))));
        attributes.extend(self.reads_pages.then(|| (READS.into(), "pages".into())));
        attributes.extend((self.pages.as_ref()).map(|index| (PAGES.into(), index.encode())));
        attributes
    }

    /// A beacon that is damaged in any part is ignored, and its cluster is polled.
    pub fn decode(attributes: &Attributes) -> Result<Self, Flaw> {
        let get = |key: &str| attributes.get(key).map(String::as_str);
        let number = |key: &str| get(key)?.parse::<u64>().ok();
        let read = || {
            get(FORMAT_KEY)
                .filter(|format| *format == FORMAT && !attributes::is_oversized(attributes))?;
            let changes = attributes::get_long(attributes, CHANGES).unwrap_or_default();
            let (forgotten, brief) = match attributes::get_long(attributes, BRIEF) {
                None => (number(FORGOTTEN)?, None),
                Some(text) => {
                    let (forgotten, entries) = text.split_once('.')?;
                    let brief = BriefChanges {
                        last: number(FORGOTTEN)?,
                        changes: read_brief_entries(entries)?,
                    };
                    (forgotten.parse().ok()?, Some(brief))
                }
            };
            Some(Self {
                brief,
                reads_pages: get(READS).is_some_and(|all| all.split(',').any(|one| one == "pages")),
                pages: get(PAGES).map(PageIndex::decode),
                blind: get(BLIND) == Some("true"),
                full: get(FULL).and_then(Tag::split).unwrap_or_default(),
                cluster: get(attributes::CLUSTER)?.parse().ok()?,
                uid: get(UID)
                    .filter(|uid| !uid.is_empty() && is_label_value(uid))?
                    .into(),
                claimed: number(CLAIMED)?,
                epoch: number(EPOCH)?,
                heartbeat: number(HEARTBEAT_KEY)?,
                interval: Duration::from_millis(number(INTERVAL)?).min(HEARTBEAT),
                sequence: number(SEQUENCE)?,
                forgotten,
                drained: get(DRAINED) == Some("true"),
                weight: get(WEIGHT).map_or(Some(Weight::FULL), |text| text.parse().ok()),
                replaces: get(REPLACES) == Some("true"),
                joined: get(JOINED)
                    .and_then(NamespaceFilter::decode)
                    .unwrap_or_default(),
                service: get(SERVICE).unwrap_or_default().into(),
                changes: changes
                    .split_terminator(',')
                    .map(read_entry)
                    .collect::<Option<_>>()?,
            })
        };
        read().ok_or(Flaw::Beacon)
    }
}

pub(super) fn entry(key: &ServiceKey, change: &Announcement) -> String {
    let Announcement {
        digest,
        stamp,
        withdrawn,
    } = change;
    let dot = if withdrawn.is_empty() { "" } else { "." };
    format!(
        "{key}={:x}.{:x}.{stamp:x}{dot}{}",
        digest.hash,
        digest.count,
        Tag::join(withdrawn)
    )
}

fn read_entry(entry: &str) -> Option<(ServiceKey, Announcement)> {
    let (key, value) = entry.split_once('=')?;
    let mut fields = value.split('.');
    let mut number = || u64::from_str_radix(fields.next()?, 16).ok();
    let digest = Digest {
        hash: number()?.try_into().ok()?,
        count: number()?.try_into().ok()?,
    };
    let stamp = number()?;
    let withdrawn = fields.next().and_then(Tag::split).unwrap_or_default();
    Some((
        key.parse().ok()?,
        Announcement {
            digest,
            stamp,
            withdrawn,
        },
    ))
}

/// The bytes that a brief change has for its service, digest, instances and stamp.
const BRIEF_FIELDS: [usize; 4] = [6, 4, 2, 6];
const BRIEF_BYTES: usize = 18;
/// In base 64.
pub(super) const BRIEF_LENGTH: usize = BRIEF_BYTES / 3 * 4;
pub(super) const MAX_BRIEF_STAMP: u64 = (1 << 48) - 1;

fn brief_entry(service: ServiceHash, Announcement { digest, stamp, .. }: &Announcement) -> String {
    let numbers = [service.0, digest.hash.into(), digest.count.into(), *stamp];
    let fields = numbers.into_iter().zip(BRIEF_FIELDS);
    let bytes = fields.flat_map(|(number, width)| number.to_be_bytes().into_iter().skip(8 - width));
    BASE64.encode(bytes.collect::<Vec<_>>())
}

fn read_brief_entries(text: &str) -> Option<Vec<(ServiceHash, Announcement)>> {
    let bytes = BASE64.decode(text).ok()?;
    let (entries, rest) = bytes.as_chunks::<BRIEF_BYTES>();
    let read = |entry: &[u8; BRIEF_BYTES]| {
        let mut bytes = entry.iter();
        let [service, hash, count, stamp] = BRIEF_FIELDS.map(|width| {
            bytes
                .by_ref()
                .take(width)
                .fold(0, |number, byte| number << 8 | u64::from(*byte))
        });
        let digest = Digest {
            hash: hash as u32,
            count: count as u32,
        };
        (
            ServiceHash(service),
            Announcement {
                digest,
                stamp,
                withdrawn: Vec::new(),
            },
        )
    };
    rest.is_empty().then(|| entries.iter().map(read).collect())
}
