//! What must hold after every single write: no steady endpoint is dropped, no removed one returns
//! from pages, nothing foreign is changed, and the budget is kept.

mod excuses;
mod imports;
mod record;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use cloudmap_mcs::api::marks;
use cloudmap_mcs::testing::ServiceKey;
use cloudmap_sim::{Call, Mark, OUTSIDE};
use tokio::time::Instant;

use self::excuses::Excuses;
use self::record::Record;
use super::returns::Returns;
use super::routes::{self, Route};
use super::world::{FOREIGN_SERVICE, World};
use crate::api_server::{Author, Change, Kind};
use crate::peer::{CLUSTERSET, key};

/// A leader that has not renewed its Lease for this long may begin a new term.
const LAPSE: Duration = Duration::from_secs(8);
const MOST_RETRIES_A_SECOND: usize = 10;
const CUT_SHORT: &str = "leaves no room for another page";

pub struct Referee {
    began: Instant,
    last_judged: Instant,
    /// When the clusters last agreed, and the newest stamp that any slice had then.
    agreed: (Instant, u64),
    clusters: Vec<Record>,
    calls_seen: Mark,
    /// Who first wrote each instance id.
    writers: BTreeMap<String, String>,
    /// When each write was refused, in the last second.
    refusals: BTreeMap<String, Vec<Duration>>,
    offered: BTreeSet<(ServiceKey, Route)>,
    /// The part of `offered` that is ready.
    ready: BTreeSet<(ServiceKey, Route)>,
    excuses: Excuses,
    /// The services that each cluster has ever exported as headless.
    ever_headless: BTreeSet<(&'static str, ServiceKey)>,
    returns: Returns,
    /// The cluster that has another's id, and every route that it has offered.
    duplicate: Option<(usize, &'static str)>,
    duplicates_routes: BTreeSet<Route>,
    /// When a controller last wrote anything but a beacon or a Lease.
    pub last_write: Instant,
}

impl Referee {
    pub fn new(world: &World) -> Self {
        let now = Instant::now();
        let foreign = world.simulator.admin().all_instances().into_iter();
        Self {
            began: now,
            last_judged: now,
            agreed: (now, 0),
            clusters: world.clusters.iter().map(Record::new).collect(),
            calls_seen: Mark::default(),
            writers: foreign.map(|found| (found.id, OUTSIDE.into())).collect(),
            refusals: BTreeMap::new(),
            offered: BTreeSet::new(),
            ready: BTreeSet::new(),
            excuses: Excuses::default(),
            ever_headless: BTreeSet::new(),
            returns: Returns::default(),
            duplicate: None,
            duplicates_routes: BTreeSet::new(),
            last_write: now,
        }
    }

    pub fn follow_new_clusters(&mut self, world: &World) {
        let new = world.clusters.iter().skip(self.clusters.len());
        self.clusters.extend(new.map(Record::new));
        let mut clusters = world.clusters.iter().enumerate();
        self.duplicate = clusters
            .find_map(|(index, cluster)| cluster.is_duplicate().then_some((index, cluster.id)));
    }

    /// Goes through every write since the last time.
    pub fn judge(&mut self, world: &mut World) -> anyhow::Result<()> {
        let unanswered = std::mem::take(&mut world.network.state().unanswered);
        let mut changes = Vec::new();
        for (index, cluster) in world.clusters.iter_mut().enumerate() {
            for (_, to) in unanswered.iter().filter(|(from, _)| *from == cluster.name) {
                self.note_shunned(Some(index), to);
            }
            ensure!(!cluster.has_crashed(), "{} has crashed", cluster.name);
            if let Some(breach) = cluster.meters.iter().find_map(|meter| meter.breach()) {
                bail!("{} is over its budget: {breach}", cluster.name);
            }
            if std::mem::replace(&mut self.clusters[index].starts, cluster.starts) != cluster.starts
            {
                self.note_restart(index, self.last_judged);
            }
            let objects = cluster.api.objects();
            let seen = &mut self.clusters[index].changes_seen;
            let new = &objects.history()[std::mem::replace(seen, objects.history().len())..];
            changes.extend(new.iter().map(|change| (index, change.clone())));
        }
        // What an export has said can excuse a later write in another cluster.
        changes.sort_by_key(|(_, change)| change.at);
        for (index, change) in changes {
            let (at, writer) = (change.at - self.began, world.clusters[index].name);
            self.judge_change(index, &change)
                .with_context(|| format!("at {at:.3?} {writer} wrote {}", change.name))?;
        }
        let (calls, mark) = world.simulator.calls_and_mark(self.calls_seen);
        (self.calls_seen, self.last_judged) = (mark, Instant::now());
        for call in calls.iter().filter(|call| call.is_write()) {
            self.judge_call(call).with_context(|| call.to_string())?;
        }
        Ok(())
    }

    fn judge_call(&mut self, call: &Call) -> anyhow::Result<()> {
        let service = call.service.as_deref().unwrap_or_default();
        if !call.is_ok() && !call.is_throttled() {
            let subject = format!(
                "{} {} {service} {:?}",
                call.caller, call.operation, call.instance
            );
            let refusals = self.refusals.entry(subject).or_default();
            refusals.retain(|at| *at + Duration::from_secs(1) > call.at);
            refusals.push(call.at);
            ensure!(
                refusals.len() <= MOST_RETRIES_A_SECOND,
                "it is retried without a pause"
            );
        }
        if !service.ends_with(CLUSTERSET) {
            self.last_write = Instant::now();
        }
        ensure!(
            !service.starts_with(FOREIGN_SERVICE),
            "the service is foreign"
        );
        if let Some(id) = &call.instance {
            let writer = self
                .writers
                .entry(id.clone())
                .or_insert(call.caller.clone());
            ensure!(*writer == call.caller, "the instance was made by {writer}");
        }
        Ok(())
    }

    fn judge_change(&mut self, cluster: usize, change: &Change) -> anyhow::Result<()> {
        let (record, name) = (&mut self.clusters[cluster], &change.name);
        if change.before.is_none() && change.author != Author::Restore {
            record.makers.insert(name.clone(), change.author);
            record.made.insert(name.clone(), change.at);
        }
        let is_ours = record.makers[name] == Author::Controller;
        let object = change.after.as_ref().or(change.before.as_ref()).unwrap();
        let key = match name.kind {
            Kind::ServiceImport => Some(key(&name.namespace, &name.name)),
            _ => routes::imported_for(name, object),
        };
        let shown = key.map(|key| {
            let slices = record.slices.entry(key.clone()).or_default();
            let before = routes::imported(slices.values().map(Arc::as_ref));
            match change
                .after
                .clone()
                .filter(|_| name.kind == Kind::EndpointSlice)
            {
                Some(slice) => slices.insert(name.clone(), slice),
                None => slices.remove(name),
            };
            let after = routes::imported(slices.values().map(Arc::as_ref));
            record.note_lost_copies(&key, change, &after);
            (key, before, after)
        });
        if let Some((key, ..)) = &shown
            && (change.author != Author::Controller
                || name.kind == Kind::ServiceImport && change.after.is_none())
        {
            self.returns.note_deletion(cluster, key, change.at);
        }
        let mut conditions = routes::items(&object["status"]["conditions"]);
        if conditions.any(|condition| routes::text(&condition["message"]).contains(CUT_SHORT)) {
            let export = (record.name, crate::peer::key(&name.namespace, &name.name));
            self.excuses.cut_short.insert(export);
        }
        if name.kind == Kind::Lease {
            let now = (object["spec"]["holderIdentity"].clone(), change.at);
            let (holder, renewed) = std::mem::replace(&mut record.lease, now);
            if holder != record.lease.0 || renewed + LAPSE < change.at {
                self.note_restart(cluster, change.at);
            }
        }
        if change.author != Author::Controller || name.kind == Kind::Lease {
            return Ok(());
        }
        self.last_write = Instant::now();
        ensure!(is_ours || only_marks_an_export(change), "it is foreign");
        match shown {
            Some((key, before, after)) => {
                let (excuses, record) = (&self.excuses, &self.clusters[cluster]);
                // A deregistration has no version, so instances promise nothing.
                let is_paged = object["metadata"]["annotations"][marks::PAGES].is_string();
                let is_promised = |route: &Route| {
                    is_paged
                        && route.cluster != record.name
                        && record.watches_late_until <= change.at
                        && !excuses.restored_etcd
                        && !excuses.may_go_back.contains(&*route.cluster)
                        // The cut removes an endpoint before its time, and newer pages have it again.
                        && !excuses.cut_short.contains(&(&route.cluster, key.clone()))
                };
                self.returns
                    .judge(cluster, &key, &before, &after, is_promised)?;
                let after = record.with_lost_copies(&key, after, change.at);
                self.judge_import(cluster, &key, change, &before, &after)
            }
            None => Ok(()),
        }
    }
}

/// Of a user's objects, the controller may change an export's status and its own finalizer.
fn only_marks_an_export(change: &Change) -> bool {
    let (Kind::ServiceExport, Some(before)) = (change.name.kind, &change.before) else {
        return false;
    };
    let Some(after) = &change.after else {
        return before["metadata"]["deletionTimestamp"].is_string();
    };
    let is_kept = |part: &str| before.pointer(part) == after.pointer(part);
    [
        "/spec",
        "/metadata/labels",
        "/metadata/annotations",
        "/metadata/deletionTimestamp",
    ]
    .into_iter()
    .all(is_kept)
        && routes::items(&after["metadata"]["finalizers"]).all(|name| name == marks::FINALIZER)
}
