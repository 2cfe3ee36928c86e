//! A cluster's instance in the change feed. The format is shared between clusters and releases;
//! docs/formats.md specifies it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::attributes::{self, Attributes, Flaw};
use super::digest::{Announcement, Digest};
use crate::model::{ClusterId, ClustersetId, ServiceKey, Source, Writer, is_label_value};

const FORMAT: &str = "1";
/// What remains of an instance's 5,000 characters beside the longest other attributes.
pub const CHANGES_ROOM: usize = 4200;
pub const HEARTBEAT: Duration = Duration::from_secs(15);

const FORMAT_KEY: &str = "MCS_BEACON";
const UID: &str = "MCS_UID";
const CLAIMED: &str = "MCS_CLAIMED";
const EPOCH: &str = "MCS_EPOCH";
const BEAT: &str = "MCS_HEARTBEAT";
const INTERVAL: &str = "MCS_INTERVAL";
const SEQUENCE: &str = "MCS_SEQUENCE";
const FORGOTTEN: &str = "MCS_FORGOTTEN";
const DRAINED: &str = "MCS_DRAINED";
const SERVICE: &str = "MCS_SERVICE";
const CHANGES: &str = "MCS_CHANGES";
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
    /// The feed service's own id, which saves the next leader a listing.
    pub service: String,
    /// The latest change of each service, oldest first.
    pub changes: Vec<(ServiceKey, Announcement)>,
}

/// The heartbeat of a cluster that has this TTL.
pub fn interval_for(cluster_ttl: Duration) -> Duration {
    if cluster_ttl.is_zero() {
        HEARTBEAT
    } else {
        (cluster_ttl / 4).clamp(Duration::from_secs(1), HEARTBEAT)
    }
}

/// Adds the writer's time, in Unix milliseconds. It spares `status` and `doctor` the wait for a
/// heartbeat. No controller reads it, and nothing is removed by it.
pub fn set_written(attributes: &mut Attributes, now: u64) {
    attributes.insert(WRITTEN.into(), now.to_string());
}

pub fn written(attributes: &Attributes) -> Option<u64> {
    attributes.get(WRITTEN)?.parse().ok()
}

impl Beacon {
    pub fn source(&self) -> Source {
        Source {
            cluster: self.cluster.clone(),
            writer: Writer::Uid(self.uid.clone()),
        }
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
            (BEAT, self.heartbeat.to_string()),
            (INTERVAL, self.interval.as_millis().to_string()),
            (SEQUENCE, self.sequence.to_string()),
            (FORGOTTEN, self.forgotten.to_string()),
            (DRAINED, self.drained.to_string()),
            (SERVICE, self.service.clone()),
        ]
        .map(|(key, value)| (key.to_owned(), value))
        .into();
        let changes: Vec<_> = self
            .changes
            .iter()
            .map(|(key, change)| entry(key, change))
            .collect();
        attributes::put_long(&mut attributes, CHANGES, &changes.join(","));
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
            Some(Self {
                cluster: get(attributes::CLUSTER)?.parse().ok()?,
                uid: get(UID)
                    .filter(|uid| !uid.is_empty() && is_label_value(uid))?
                    .into(),
                claimed: number(CLAIMED)?,
                epoch: number(EPOCH)?,
                heartbeat: number(BEAT)?,
                interval: Duration::from_millis(number(INTERVAL)?).min(HEARTBEAT),
                sequence: number(SEQUENCE)?,
                forgotten: number(FORGOTTEN)?,
                drained: get(DRAINED) == Some("true"),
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

fn entry(key: &ServiceKey, change: &Announcement) -> String {
    format!(
        "{key}={:x}.{:x}.{:x}",
        change.digest.hash, change.digest.count, change.stamp
    )
}

fn read_entry(entry: &str) -> Option<(ServiceKey, Announcement)> {
    let (key, value) = entry.split_once('=')?;
    let mut numbers = value
        .split('.')
        .map(|number| u64::from_str_radix(number, 16).ok());
    let digest = Digest {
        hash: numbers.next()??.try_into().ok()?,
        count: numbers.next()??.try_into().ok()?,
    };
    Some((
        key.parse().ok()?,
        Announcement {
            digest,
            stamp: numbers.next()??,
        },
    ))
}

/// The changes that a leader has announced, and those that wait for the next beacon.
#[derive(Debug, Default)]
pub struct ChangeLog {
    waiting: VecDeque<(ServiceKey, Announcement)>,
    recent: VecDeque<(u64, ServiceKey, Announcement)>,
    sequence: u64,
    forgotten: u64,
}

impl ChangeLog {
    pub fn push(&mut self, key: &ServiceKey, change: Announcement) {
        match self.waiting.iter_mut().find(|(waiting, _)| waiting == key) {
            Some((_, older)) => *older = change,
            None => self.waiting.push_back((key.clone(), change)),
        }
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Moves waiting changes into the beacon. They take at most half of its room, so that a reader
    /// who misses one write has no gap.
    pub fn fill(&mut self, beacon: &mut Beacon) {
        let length = |key: &ServiceKey, change: &Announcement| entry(key, change).len() + 1;
        let mut added = 0;
        while let Some((key, change)) = self
            .waiting
            .pop_front_if(|(key, change)| added + length(key, change) <= CHANGES_ROOM / 2)
        {
            added += length(&key, &change);
            self.sequence += 1;
            self.recent.retain(|(_, announced, _)| *announced != key);
            self.recent.push_back((self.sequence, key, change));
        }
        let mut used: usize = self
            .recent
            .iter()
            .map(|(_, key, change)| length(key, change))
            .sum();
        while used > CHANGES_ROOM
            && let Some((sequence, key, change)) = self.recent.pop_front()
        {
            used -= length(&key, &change);
            self.forgotten = sequence;
        }
        beacon.sequence = self.sequence;
        beacon.forgotten = self.forgotten;
        beacon.changes = self
            .recent
            .iter()
            .map(|(_, key, change)| (key.clone(), *change))
            .collect();
    }
}
