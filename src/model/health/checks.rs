//! Which endpoints to dial, and when. One of each cluster is checked in turn, and all of them while
//! the cluster fails or its heartbeat is stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::ops::Bound;
use std::time::{Duration, Instant};

use super::directory::{Directory, Entry};
use super::evidence::{Evidence, SAMPLE, Summary};
use super::streak::{Answers, STREAK_TIME};
use super::verdict::{Heartbeat, Owner, Pods};
use crate::model::policy::Clusters;
use crate::model::{ClusterId, IpFamily, ServiceKey, Source, Writer};

pub(crate) const TICK: Duration = Duration::from_millis(200);
/// So 50 a second, over all clusters.
const CHECKS_PER_TICK: usize = 10;
/// Between two checks of a cluster at rest.
const INTERVAL: Duration = Duration::from_secs(2);
/// Time for one lost packet to be sent again.
pub(crate) const CHECK_TIMEOUT: Duration = Duration::from_millis(1500);

/// What came of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Accepted,
    /// Nothing listens there, but the route works.
    Refused,
    None,
}

impl Answer {
    /// As a metric's label.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Accepted => "accepted",
            Self::Refused => "refused",
            Self::None => "no_answer",
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Check {
    pub source: Source,
    service: ServiceKey,
    pub target: SocketAddr,
    sent: Instant,
}

struct Cluster {
    evidence: Evidence,
    is_overruled: bool,
    /// When the next single check is due, how many in a row were of services that have answered, and
    /// the service of the last in each order.
    due: Instant,
    singles: u32,
    last_of_all: Option<ServiceKey>,
    last_answering: Option<ServiceKey>,
    /// What is left of a pass over all endpoints, the next one last, and when the pass began.
    pass: Vec<(ServiceKey, SocketAddr)>,
    pass_began: Option<Instant>,
}

pub(crate) struct Checks {
    /// Its endpoints are checked only as witnesses.
    own: ClusterId,
    clusters: BTreeMap<Source, Cluster>,
}

fn targets<'a>(entry: &'a Entry, key: &ServiceKey) -> impl Iterator<Item = SocketAddr> + use<'a> {
    let listed = entry.services.get(key).into_iter().flatten();
    listed.filter_map(|one| Some((one.address, one.port?).into()))
}

/// The address of each endpoint that can be checked, once for each of its services.
fn checkable(entry: &Entry) -> impl Iterator<Item = IpAddr> {
    let listed = entry.services.values().flatten();
    listed.filter_map(|one| one.port.map(|_| one.address))
}

/// Whether an endpoint must still fail before none is known to answer.
fn has_untried(entry: &Entry, Evidence { tried, stopped, .. }: &Evidence) -> bool {
    tried.len() < SAMPLE
        && checkable(entry).any(|ip| !tried.contains(&ip) && !stopped.contains(&ip))
}

impl Cluster {
    fn new(now: Instant) -> Self {
        Self {
            evidence: Evidence::default(),
            is_overruled: false,
            due: now,
            singles: 0,
            last_of_all: None,
            last_answering: None,
            pass: Vec::new(),
            pass_began: None,
        }
    }

    fn has_answered(&self, key: &ServiceKey, target: SocketAddr) -> bool {
        (self.evidence.answered).contains_key(&(key.clone(), IpFamily::of(target.ip())))
    }

    /// Any endpoint of the next service. A network policy may keep that from answering, so a failure
    /// is followed by a service that has answered.
    fn next_single(&mut self, entry: &Entry) -> Option<(ServiceKey, SocketAddr)> {
        let next = |last: &Option<ServiceKey>,
                    is_wanted: &dyn Fn(&ServiceKey, SocketAddr) -> bool| {
            let start = last.as_ref().map_or(Bound::Unbounded, Bound::Excluded);
            let later = entry.services.range((start, Bound::Unbounded));
            later.chain(&entry.services).find_map(|(key, _)| {
                let wanted = targets(entry, key).filter(|target| is_wanted(key, *target));
                Some((key.clone(), fastrand::choice(Vec::from_iter(wanted))?))
            })
        };
        let Evidence {
            unanswered,
            unaccepted,
            stopped,
            ..
        } = &self.evidence;
        let is_promising = |key: &ServiceKey, target: SocketAddr| match unaccepted.count {
            0 => self.has_answered(key, target),
            _ => {
                self.evidence.has_service_accepted(key, target.ip())
                    && !stopped.contains(&target.ip())
            }
        };
        // Those may all be gone, so every fourth in a row is of any.
        let singles = if unanswered.count + unaccepted.count > 0 {
            (self.singles + 1) % 4
        } else {
            0
        };
        let answering = (singles > 0)
            .then(|| next(&self.last_answering, &is_promising))
            .flatten();
        self.singles = singles;
        let last = match answering {
            Some(_) => &mut self.last_answering,
            None => &mut self.last_of_all,
        };
        let (key, target) = answering.or_else(|| next(last, &|_, _| true))?;
        *last = Some(key.clone());
        Some((key, target))
    }

    /// The least time between two passes, if all endpoints are to be checked. Where failures could
    /// decide nothing more, the single checks go on alone.
    fn pass_interval(&self, entry: &Entry, has_witness: bool) -> Option<Duration> {
        let Evidence {
            unanswered,
            unaccepted,
            summary,
            answers,
            ..
        } = &self.evidence;
        let is_decided =
            summary.unreachable || summary.down || summary.never_reached || summary.has_lapsed;
        let is_open = |count: usize| count < 2 * SAMPLE || has_witness && answers.is_some();
        let is_silent = matches!(entry.owner.heartbeat, Heartbeat::Silent | Heartbeat::Stale);
        if is_decided || self.is_overruled {
            None
        } else if unanswered.count > 1 || unaccepted.count > 1 && summary.has_accepted {
            is_open(unanswered.count.max(unaccepted.count)).then_some(INTERVAL / 2)
        } else {
            (is_silent && unaccepted.count < 2 * SAMPLE).then_some(STREAK_TIME)
        }
    }

    /// Each service's first endpoint comes before any second, and services that have answered first.
    fn begin_pass(&mut self, entry: &Entry, now: Instant) {
        let all = entry.services.keys().flat_map(|key| {
            let open = targets(entry, key).filter(|one| !self.evidence.stopped.contains(&one.ip()));
            open.enumerate()
                .map(move |(rank, target)| (rank, key, target))
        });
        let mut all = Vec::from_iter(all);
        all.sort_by_cached_key(|(rank, key, target)| (*rank, !self.has_answered(key, *target)));
        let all = all.into_iter().rev();
        self.pass = all.map(|(_, key, target)| (key.clone(), target)).collect();
        self.pass_began = Some(now);
    }
}

impl Checks {
    pub(crate) fn new(own: ClusterId) -> Self {
        Self {
            own,
            clusters: BTreeMap::new(),
        }
    }

    /// The answers of every cluster but `other_than`.
    fn witnesses(&self, other_than: Option<&ClusterId>) -> Vec<Answers> {
        let others = self.clusters.iter();
        let others = others.filter(|(source, _)| Some(&source.cluster) != other_than);
        others.filter_map(|(_, one)| one.evidence.answers).collect()
    }

    /// The checks to begin now. Call it once a [`TICK`].
    pub(crate) fn due(&mut self, directory: &Directory, now: Instant) -> Vec<Check> {
        let mut due = Vec::new();
        let check = |source: &Source, (service, target)| Check {
            source: source.clone(),
            service,
            target,
            sent: now,
        };
        let is_peer = |source: &Source| source.cluster != self.own;
        if !directory.entries().any(|(source, _)| is_peer(source)) {
            return due;
        }
        for (source, entry) in directory.entries() {
            let mut witnesses = self.witnesses(Some(&source.cluster)).into_iter();
            let has_witness = witnesses.any(|run| now < run.last + STREAK_TIME);
            let cluster = self.clusters.entry(source.clone());
            let cluster = cluster.or_insert_with(|| Cluster::new(now));
            if cluster.due <= now && due.len() < CHECKS_PER_TICK {
                cluster.due = now + INTERVAL;
                due.extend(cluster.next_single(entry).map(|next| check(source, next)));
            }
            let interval = cluster.pass_interval(entry, has_witness);
            let Some(interval) = interval.filter(|_| source.cluster != self.own) else {
                cluster.pass = Vec::new();
                continue;
            };
            if cluster.pass.is_empty() && cluster.pass_began.is_none_or(|at| now >= at + interval) {
                cluster.begin_pass(entry, now);
            }
        }
        // The clusters take turns.
        let mut sources = Vec::from_iter(self.clusters.iter_mut());
        fastrand::shuffle(&mut sources);
        while due.len() < CHECKS_PER_TICK && !sources.is_empty() {
            sources.retain_mut(|(source, cluster)| {
                if due.len() < CHECKS_PER_TICK
                    && let Some((key, target)) = cluster.pass.pop()
                    && (directory.get(source))
                        .is_some_and(|entry| targets(entry, &key).any(|one| one == target))
                {
                    due.push(check(source, (key, target)));
                }
                !cluster.pass.is_empty()
            });
        }
        due
    }

    /// Returns the services whose imports must be decided again.
    pub(crate) fn record(
        &mut self,
        directory: &Directory,
        (check, answer): (Check, Answer),
        now: Instant,
    ) -> BTreeSet<ServiceKey> {
        let (witnesses, entry) = (self.witnesses(None), directory.get(&check.source));
        let endpoint = (&check.service, check.target.ip());
        let lives = (self.clusters.get(&check.source)).is_some_and(|one| {
            answer == Answer::Accepted && !one.evidence.may_be_anybody(endpoint)
        });
        // Services that are known only from their slices are listed apart, but speak for their cluster.
        for (source, cluster) in &mut self.clusters {
            if answer != Answer::None
                && source.cluster == check.source.cluster
                && [&source.writer, &check.source.writer].contains(&&Writer::Unknown)
            {
                cluster.evidence.reach(lives, now);
            }
        }
        let Some((cluster, entry)) = self.clusters.get_mut(&check.source).zip(entry) else {
            return BTreeSet::new();
        };
        let (evidence, heartbeat) = (&mut cluster.evidence, entry.owner.heartbeat);
        let mut is_new = false;
        if answer == Answer::None {
            evidence.unanswered.add(check.sent, now);
            if evidence.tried.len() < SAMPLE {
                evidence.tried.insert(check.target.ip());
            }
            if evidence.unanswered.count == 1 {
                cluster.due = now;
            }
        } else {
            is_new = evidence.add_answer(endpoint, lives, now);
        }
        if answer != Answer::Accepted && heartbeat.has_stopped() {
            is_new |= evidence.add_failure(endpoint, (check.sent, now), &witnesses);
        }
        match is_new && heartbeat.has_stopped() {
            true => directory.services_at(&[check.target.ip()].into(), |_| true),
            false => BTreeSet::new(),
        }
    }

    /// Draws the conclusions. Returns the clusters of which they are new. No check counts for
    /// those that are `overruled`.
    pub(crate) fn conclude(&mut self, directory: &Directory, overruled: &Clusters) -> Vec<Source> {
        self.clusters
            .retain(|source, _| directory.get(source).is_some());
        let mut changed = Vec::new();
        for (source, entry) in directory.entries() {
            let witnesses = self.witnesses(Some(&source.cluster));
            let cluster = self.clusters.get_mut(source);
            let Some(Cluster {
                evidence,
                is_overruled,
                ..
            }) = cluster.filter(|_| source.cluster != self.own)
            else {
                continue;
            };
            (evidence.stopped).retain(|address| entry.has(*address));
            (evidence.tried).retain(|address| entry.has(*address));
            let untried = has_untried(entry, evidence);
            let before = (evidence.summary, evidence.stopped.len(), *is_overruled);
            // So many failures stand for the whole cluster.
            match checkable(entry).take(SAMPLE).count() {
                0 => evidence.overrule(),
                enough => evidence.conclude(entry.owner.heartbeat, (enough, untried), &witnesses),
            }
            *is_overruled = overruled.contains(&source.cluster);
            if *is_overruled {
                evidence.overrule();
                evidence.summary.never_reached = false;
            }
            // Its first accepted connection changes nothing while the heartbeat is there.
            let mut after = (evidence.summary, evidence.stopped.len(), *is_overruled);
            if !entry.owner.heartbeat.has_stopped() {
                after.0.has_accepted = before.0.has_accepted;
            }
            changed.extend((before != after).then(|| source.clone()));
        }
        changed
    }

    /// Drops what is known of a service's endpoints in the clusters that no longer have it.
    pub(crate) fn forget(&mut self, directory: &Directory, key: &ServiceKey) {
        for (source, cluster) in &mut self.clusters {
            if !directory.lists(source, key) {
                cluster.evidence.forget(key);
            }
        }
    }

    /// What is known of the cluster, for an import to add what it knows.
    pub(crate) fn evidence_mut(&mut self, source: &Source, now: Instant) -> &mut Evidence {
        let cluster = self.clusters.entry(source.clone());
        &mut cluster.or_insert_with(|| Cluster::new(now)).evidence
    }

    pub(crate) fn pods(
        &self,
        (source, key, address): (&Source, &ServiceKey, IpAddr),
        is_checked: bool,
    ) -> Option<Pods> {
        let cluster = self.clusters.get(source).filter(|one| !one.is_overruled)?;
        (cluster.evidence.of(key, address, is_checked)).filter(|_| source.cluster != self.own)
    }

    pub(crate) fn summary(&self, source: &Source) -> Summary {
        (self.clusters.get(source)).map_or_else(Summary::default, |one| one.evidence.summary)
    }

    /// Of the other clusters.
    pub(crate) fn summaries(&self) -> impl Iterator<Item = (&Source, Summary)> {
        let peers = self.clusters.iter();
        let peers = peers.filter(|(source, _)| source.cluster != self.own);
        peers.map(|(source, one)| (source, one.evidence.summary))
    }

    /// Whether a cluster that had the id before `claimed` has pods that accept connections.
    pub(crate) fn has_living_predecessor(
        &self,
        directory: &Directory,
        cluster: &ClusterId,
        claimed: u64,
    ) -> bool {
        let lives = |Owner { source, status, .. }: &Owner, evidence: &Evidence| {
            let Summary {
                has_accepted,
                has_lapsed,
                down,
                ..
            } = evidence.summary;
            // Slices alone do not tell the two apart, but only the stale one's record acceptance.
            let is_predecessor = match status {
                Some(status) => status.claimed < claimed && !status.expired,
                None => source.writer == Writer::Unknown && evidence.has_inherited(),
            };
            is_predecessor && has_accepted && !has_lapsed && !down
        };
        let mut namesakes = directory
            .entries()
            .filter(|(source, _)| source.cluster == *cluster);
        namesakes.any(|(source, entry)| {
            (self.clusters.get(source))
                .is_some_and(|one| !one.is_overruled && lives(&entry.owner, &one.evidence))
        })
    }
}

#[cfg(test)]
mod tests;
