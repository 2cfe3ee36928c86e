//! What must hold after every single write: no steady endpoint is dropped, no removed one returns
//! from pages, nothing foreign is changed, and the budget is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use cloudmap_mcs::api::marks;
use cloudmap_mcs::testing::ServiceKey;
use cloudmap_sim::{Call, Mark, OUTSIDE};
use serde_json::Value;
use tokio::time::Instant;

use super::cluster::Cluster;
use super::returns::Returns;
use super::routes::{self, Route, Routes};
use super::world::{CLUSTER_TTL, FOREIGN_SERVICE, World};
use crate::api_server::{Author, Change, Kind, Name};
use crate::peer::{CLUSTERSET, key};

/// From the end of an API server's trouble until every watch has caught up.
const CATCHING_UP: Duration = Duration::from_secs(30);
/// How much longer a beacon can seem to stand still than it does.
const LONGEST_LAG: Duration = Duration::from_secs(35);
/// A leader that has not renewed its Lease for this long may begin a new term.
const LAPSE: Duration = Duration::from_secs(8);
/// From a plan until the last of its writes has landed.
const WRITING: Duration = Duration::from_millis(500);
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

/// What has happened since the clusters last agreed, and may still be on its way to an import.
#[derive(Default)]
struct Excuses {
    interrupted: BTreeSet<(ServiceKey, Route)>,
    /// Pods that have not been ready all along. An import that has one as not ready may let it go.
    unready: BTreeSet<(ServiceKey, Route)>,
    /// Imports went back to older endpoints, and exports to older pods.
    restored_etcd: bool,
    /// Somebody damaged the instances of these. That excuses nothing that comes from pages.
    damaged: BTreeSet<ServiceKey>,
    /// Clusters that had the feed off, so that readers may go from their pages to their instances.
    feed_off: BTreeSet<&'static str>,
    /// Clusters whose beacons have named incomplete pages, with the same effect.
    incomplete: BTreeSet<&'static str>,
    /// A change of type needs another derived Service.
    headless: BTreeSet<ServiceKey>,
    /// Clusters that were drained or silent. Their endpoints may be not ready, but not missing.
    sidelined: BTreeSet<&'static str>,
    /// The same for one importer, or all, that could not reach the cluster or avoided it.
    shunned: BTreeSet<(Option<usize>, &'static str)>,
    /// The clusters that have had each address. Of several, one that seems silent loses it.
    users: BTreeMap<String, BTreeSet<&'static str>>,
    /// Those that were silent. If their pages were lost too, a restart shows older ones or none.
    silent: BTreeSet<&'static str>,
    lost_pages: BTreeSet<&'static str>,
    /// Clusters that may themselves publish something older: their watches were late, or their id is shared.
    may_go_back: BTreeSet<&'static str>,
    /// Exports that have said that the quota cuts them short. The cut spares what their leader knows
    /// its pages to have, so not what came from instances, nor what old reads or damage hid from it.
    cut_short: BTreeSet<(&'static str, ServiceKey)>,
    old_reads: bool,
    /// Clusters that got a new leader after their pages were damaged.
    inherited_damage: BTreeSet<&'static str>,
}

struct Record {
    changes_seen: usize,
    makers: BTreeMap<Name, Author>,
    made: BTreeMap<Name, Instant>,
    slices: BTreeMap<ServiceKey, BTreeMap<Name, Arc<Value>>>,
    /// Routes that were in two slices when somebody took them out of this one, and until when the
    /// controller may not know. No write can depend on another object, so it may drop the other copy.
    lost_copies: BTreeMap<Name, (ServiceKey, Routes, Instant)>,
    watches_late_until: Instant,
    /// Exports whose end a late watch may deliver after the pods of their next life.
    ended_unseen: BTreeSet<ServiceKey>,
    name: &'static str,
    has_checks: bool,
    starts: usize,
    /// The Lease's holder, and when it last renewed.
    lease: (Value, Instant),
    beacon: Vec<String>,
    beacon_moved: Instant,
}

impl Record {
    fn new(cluster: &Cluster) -> Self {
        let now = Instant::now();
        Self {
            name: cluster.id,
            has_checks: cluster.has_checks(),
            starts: 0,
            lease: (Value::Null, now),
            changes_seen: 0,
            makers: BTreeMap::new(),
            made: BTreeMap::new(),
            slices: BTreeMap::new(),
            lost_copies: BTreeMap::new(),
            watches_late_until: now,
            ended_unseen: BTreeSet::new(),
            beacon: Vec::new(),
            beacon_moved: now,
        }
    }

    /// `left` is what the import has after the change.
    fn note_lost_copies(&mut self, key: &ServiceKey, change: &Change, left: &Routes) {
        if change.author != Author::Somebody {
            self.lost_copies.remove(&change.name);
        } else if change.name.kind == Kind::EndpointSlice {
            let mut copies = routes::imported(change.before.as_deref());
            copies.retain(|route, _| left.contains_key(route));
            let until = self.watches_late_until.max(change.at + WRITING);
            (self.lost_copies.entry(change.name.clone())).or_insert((key.clone(), copies, until));
        }
    }

    /// `routes`, with the copies that the controller must believe the import to have at that time.
    fn with_lost_copies(&self, key: &ServiceKey, mut routes: Routes, at: Instant) -> Routes {
        let all = self.lost_copies.values();
        let unknown = all.filter(|(of, _, until)| of == key && at < *until);
        for (route, is_ready) in unknown.flat_map(|(_, copies, _)| copies) {
            *routes.entry(route.clone()).or_default() |= is_ready;
        }
        routes
    }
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

    pub fn expect_late_watches(&mut self, cluster: usize, trouble_ends: Instant) {
        let until = &mut self.clusters[cluster].watches_late_until;
        *until = (trouble_ends + CATCHING_UP).max(*until);
    }

    pub fn note_restored_etcd(&mut self) {
        self.excuses.restored_etcd = true;
    }

    pub fn note_damaged_mirror(&mut self, key: ServiceKey) {
        self.excuses.damaged.insert(key);
    }

    pub fn note_shunned(&mut self, importer: Option<usize>, cluster: &'static str) {
        self.excuses.shunned.insert((importer, cluster));
    }

    pub fn note_old_reads(&mut self) {
        self.excuses.old_reads = true;
    }

    pub fn note_lost_pages(&mut self, cluster: &'static str) {
        self.excuses.lost_pages.insert(cluster);
    }

    /// The cluster has a new process, or a new leader.
    fn note_restart(&mut self, cluster: usize, at: Instant) {
        self.returns.note_restart(cluster, at);
        let damaged = self.excuses.lost_pages.get(self.clusters[cluster].name);
        self.excuses.inherited_damage.extend(damaged);
    }

    /// For when the clusters agree with the reference model.
    pub fn forget_excuses(&mut self, world: &World) {
        self.excuses = Excuses::default();
        let slices = self
            .clusters
            .iter()
            .flat_map(|record| record.slices.values().flat_map(BTreeMap::values));
        let stamps = slices.filter_map(|slice| {
            routes::text(&slice["metadata"]["annotations"][marks::STAMP])
                .parse()
                .ok()
        });
        self.agreed = (Instant::now(), stamps.max().unwrap_or(0));
        self.returns.note_agreement(|importer, key| {
            let name = Kind::ServiceImport.named(key.namespace(), key.name());
            world.clusters[importer].api.objects().get(&name).is_ok()
        });
        self.note_wishes(world);
    }

    /// Takes in what users want now. Every earlier write must have been judged.
    pub fn note_wishes(&mut self, world: &World) {
        let (mut offered, mut ready) = (BTreeSet::new(), BTreeSet::new());
        let excuses = &mut self.excuses;
        for (cluster, record) in world.clusters.iter().zip(&mut self.clusters) {
            let late = record.watches_late_until > Instant::now();
            record.ended_unseen.retain(|_| late);
            if late || cluster.is_duplicate() {
                excuses.may_go_back.insert(cluster.id);
            }
            if !cluster.uses_the_feed() {
                excuses.feed_off.insert(cluster.id);
            }
            for key in &world.keys {
                match cluster.offers(key) {
                    Some(workload) => {
                        excuses
                            .headless
                            .extend(workload.headless.then(|| key.clone()));
                        (self.ever_headless)
                            .extend(workload.headless.then(|| (cluster.id, key.clone())));
                        if workload.drained || cluster.drained {
                            excuses.sidelined.insert(cluster.id);
                        }
                    }
                    None => record.ended_unseen.extend(late.then(|| key.clone())),
                }
                for (route, is_ready) in routes::offered(cluster, key) {
                    offered.insert((key.clone(), route.clone()));
                    (world.network.state().owners).insert(route.address.clone(), cluster.id);
                    (excuses.users.entry(route.address.clone()).or_default()).insert(cluster.name);
                    self.duplicates_routes
                        .extend(cluster.is_duplicate().then(|| route.clone()));
                    if !is_ready {
                        excuses.unready.insert((key.clone(), route));
                        continue;
                    }
                    // Late watches can likewise show a port's old removal after its new pods.
                    if record.ended_unseen.contains(key) || late && route.port_name != "http" {
                        excuses.interrupted.insert((key.clone(), route.clone()));
                    }
                    ready.insert((key.clone(), route));
                }
            }
            excuses
                .sidelined
                .extend(cluster.drained.then_some(cluster.id));
        }
        let with_readiness = offered.iter().map(|one| (one.clone(), ready.contains(one)));
        (self.returns).note_wishes(with_readiness.collect(), |id| {
            excuses.may_go_back.contains(id)
        });
        let before = std::mem::replace(&mut self.ready, ready);
        excuses.interrupted.extend(&before - &self.ready);
        let before = std::mem::replace(&mut self.offered, offered);
        excuses.interrupted.extend(&before - &self.offered);
    }

    /// Call it every few seconds.
    pub fn note_beacons(&mut self, world: &World) {
        let feed = world.layout.feed(&CLUSTERSET.parse().unwrap());
        let beacons = world
            .simulator
            .admin()
            .instances(&feed.namespace, &feed.service);
        for (cluster, record) in world.clusters.iter().zip(&mut self.clusters) {
            let uid = cluster.uid();
            let own = beacons.values().filter(|b| b["MCS_UID"] == uid);
            let mut indexes = own.clone().filter_map(|beacon| beacon.get("MCS_PAGES"));
            if indexes.any(|index| index.contains(";false;")) {
                self.excuses.incomplete.insert(cluster.id);
            }
            let newest = own
                .map(|beacon| vec![beacon["MCS_EPOCH"].clone(), beacon["MCS_HEARTBEAT"].clone()])
                .max_by_key(|position| (position[0].clone(), position[1].parse::<u64>().unwrap()));
            let Some(newest) = newest else { continue };
            if std::mem::replace(&mut record.beacon, newest) != record.beacon {
                record.beacon_moved = Instant::now();
            }
            if record.beacon_moved.elapsed() + LONGEST_LAG >= CLUSTER_TTL {
                self.excuses.sidelined.insert(cluster.id);
                self.excuses.silent.insert(cluster.id);
            }
        }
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

    /// Whether the slice was made after the clusters last agreed, from pages that were written before.
    fn is_new_but_stamped_earlier(&self, cluster: usize, name: &Name, slice: &Value) -> bool {
        let annotations = &slice["metadata"]["annotations"];
        let stamp = routes::text(&annotations[marks::STAMP]).parse::<u64>();
        self.clusters[cluster]
            .made
            .get(name)
            .is_some_and(|at| *at > self.agreed.0)
            && annotations[marks::PAGES].is_string()
            && stamp.is_ok_and(|stamp| stamp < self.agreed.1)
    }

    /// A duplicate's pods are promised only to itself, and the original's to everybody else, unless
    /// they have died and the duplicate may be its heir.
    fn is_promised(&self, cluster: usize, route: &Route) -> bool {
        let (silent, shunned) = (&self.excuses.silent, &self.excuses.shunned);
        self.duplicate.is_none_or(|(duplicate, id)| {
            let is_duplicates = self.duplicates_routes.contains(route);
            let has_died = silent.contains(id) && shunned.contains(&(None, id));
            route.cluster != id
                || is_duplicates == (cluster == duplicate) && (is_duplicates || !has_died)
        })
    }

    /// Without checks, a duplicate is the heir of a silent original, and decides the ports and families.
    fn is_dropped_by_heir(&self, route: &Route, imported: &Routes) -> bool {
        let kind = |of: &Route| (of.port_name.clone(), of.address.contains(':'));
        let of_heir = imported
            .keys()
            .filter(|one| one.cluster == route.cluster && self.duplicates_routes.contains(one));
        let kinds = BTreeSet::from_iter(of_heir.map(kind));
        self.excuses.silent.contains(&*route.cluster)
            && !kinds.is_empty()
            && !kinds.contains(&kind(route))
    }

    fn judge_import(
        &self,
        cluster: usize,
        key: &ServiceKey,
        change: &Change,
        before: &Routes,
        after: &Routes,
    ) -> anyhow::Result<()> {
        let excuses = &self.excuses;
        // A deregistration has no version, so an old read of instances brings back any earlier type.
        let may_seem_headless = excuses.old_reads
            && (self.ever_headless.iter()).any(|(id, of)| {
                let mut ends = [*id, self.clusters[cluster].name].into_iter();
                of == key && ends.any(|end| excuses.feed_off.contains(end))
            });
        let loses_its_ip = change.name.kind != Kind::EndpointSlice
            && change.after.is_none()
            && !excuses.headless.contains(key)
            && !may_seem_headless;
        let record = &self.clusters[cluster];
        let others = record.slices[key].iter();
        let others = others.filter_map(|(name, slice)| (*name != change.name).then_some(slice));
        let slices = others.chain(&change.before).map(Arc::as_ref);
        let polled: BTreeSet<_> = slices.filter_map(polled_source).collect();
        let rests_on_instances = |id: &str| {
            id != record.name && polled.contains(id)
                || excuses.feed_off.contains(id)
                || excuses.silent.contains(id)
                || excuses.incomplete.contains(id)
                    && change.after.as_deref().and_then(polled_source) == Some(id)
        };
        let is_from_the_past = excuses.old_reads
            && (change.before.as_ref())
                .is_some_and(|slice| self.is_new_but_stamped_earlier(cluster, &change.name, slice));
        for (route, was_ready) in before {
            let held = (key.clone(), route.clone());
            if !self.ready.contains(&held)
                || excuses.interrupted.contains(&held)
                || !was_ready && excuses.unready.contains(&held)
                || excuses.restored_etcd
                || excuses.damaged.contains(key) && rests_on_instances(&route.cluster)
                || excuses.cut_short.contains(&(&route.cluster, key.clone()))
                    && (excuses.old_reads
                        || excuses.inherited_damage.contains(&*route.cluster)
                        || polled.contains(&*route.cluster))
                || self
                    .returns
                    .may_replay(cluster, key, route, is_from_the_past)
                || excuses.silent.contains(&*route.cluster)
                    && excuses.lost_pages.contains(&*route.cluster)
                || !self.is_promised(cluster, route)
                || !record.has_checks && self.is_dropped_by_heir(route, after)
            {
                continue;
            }
            ensure!(!loses_its_ip, "{key} lost its IP in spite of {route:?}");
            let is_ready = after
                .get(route)
                .with_context(|| format!("{key} lost {route:?}"))?;
            let is_excused = || {
                let mut importers = [None, Some(cluster)].into_iter();
                excuses.sidelined.contains(&*route.cluster)
                    || importers.any(|one| excuses.shunned.contains(&(one, &route.cluster)))
                    || excuses
                        .users
                        .get(&route.address)
                        .is_some_and(|users| users.len() > 1)
            };
            ensure!(
                *is_ready || !was_ready || is_excused(),
                "{key} took the traffic from {route:?}"
            );
        }
        Ok(())
    }
}

/// The cluster that a slice is from, unless it came from that cluster's pages.
fn polled_source(slice: &Value) -> Option<&str> {
    let metadata = &slice["metadata"];
    let source = metadata["labels"][marks::SOURCE_CLUSTER].as_str();
    source.filter(|_| metadata["annotations"][marks::PAGES].is_null())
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
