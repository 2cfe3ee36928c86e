//! The stored objects: versions, finalizers, owners, cluster IPs and watches.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::time::Duration;

use cloudmap_mcs::testing::WallClock;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::Instant;
use tracing::debug;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Namespace,
    Service,
    EndpointSlice,
    ServiceExport,
    ServiceImport,
    Lease,
    Event,
}

impl Kind {
    const ALL: [Self; 7] = [
        Self::Namespace,
        Self::Service,
        Self::EndpointSlice,
        Self::ServiceExport,
        Self::ServiceImport,
        Self::Lease,
        Self::Event,
    ];

    pub fn of_plural(plural: &str) -> Option<Self> {
        let is_it = |kind: &Self| format!("{kind:?}s").eq_ignore_ascii_case(plural);
        Self::ALL.into_iter().find(is_it)
    }

    pub fn named(self, namespace: &str, name: &str) -> Name {
        Name {
            kind: self,
            namespace: namespace.into(),
            name: name.into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}/{}", self.kind, self.namespace, self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Author {
    Controller,
    Somebody,
    /// It came back, or went, with an older copy of etcd.
    Restore,
}

#[derive(Clone, Debug)]
pub struct Change {
    pub at: Instant,
    pub author: Author,
    pub name: Name,
    pub before: Option<Arc<Value>>,
    pub after: Option<Arc<Value>>,
}

/// A status code, a reason and a message.
#[derive(Debug)]
pub struct Refusal(pub u16, pub &'static str, pub String);

type Answer = Result<Arc<Value>, Refusal>;
/// When it is delivered, and its line.
pub type WatchEvent = (Instant, String);

/// A copy of etcd.
#[derive(Clone)]
pub struct Backup {
    stored: BTreeMap<Name, Arc<Value>>,
    versions: Vec<usize>,
}

pub struct Objects {
    cluster: &'static str,
    pub(super) clock: WallClock,
    stored: BTreeMap<Name, Arc<Value>>,
    history: Vec<Change>,
    /// The place in `history` of the change that made each version. A restore shortens it.
    versions: Vec<usize>,
    /// No watch can start before this version.
    compacted: u64,
    /// Each with the version after which it starts.
    watches: Vec<(Kind, u64, UnboundedSender<WatchEvent>)>,
    pub(super) watch_lag: Duration,
}

impl Objects {
    pub(super) fn new(cluster: &'static str, clock: WallClock) -> Self {
        Self {
            cluster,
            clock,
            stored: BTreeMap::new(),
            history: Vec::new(),
            versions: Vec::new(),
            compacted: 0,
            watches: Vec::new(),
            watch_lag: Duration::ZERO,
        }
    }

    pub fn history(&self) -> &[Change] {
        &self.history
    }

    pub fn version(&self) -> u64 {
        self.versions.len() as u64
    }

    pub fn get(&self, name: &Name) -> Answer {
        let missing = || Refusal(404, "NotFound", format!("{name} not found"));
        self.stored.get(name).cloned().ok_or_else(missing)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Arc<Value>)> {
        self.stored.iter()
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = (&Name, &Arc<Value>)> {
        self.iter().filter(move |(name, _)| name.kind == kind)
    }

    /// Checks and completes a new object, and stores nothing.
    pub(super) fn admit(&self, name: &Name, mut object: Value) -> Result<Value, Refusal> {
        if name.kind != Kind::Namespace {
            self.get(&Kind::Namespace.named("", &name.namespace))?;
            object["metadata"]["namespace"] = json!(name.namespace);
        }
        if name.kind == Kind::Service {
            self.allocate(&mut object["spec"])?;
        }
        if self.stored.contains_key(name) {
            return Err(Refusal(409, "AlreadyExists", format!("{name} exists")));
        }
        let metadata = &mut object["metadata"];
        metadata["name"] = json!(name.name);
        metadata["uid"] = json!(format!("{}-{}", self.cluster, self.history.len()));
        metadata["creationTimestamp"] = json!(self.clock.now().to_string());
        Ok(object)
    }

    fn allocate(&self, spec: &mut Value) -> Result<(), Refusal> {
        let holds = |(_, other): (_, &Arc<Value>)| other["spec"]["clusterIP"] == spec["clusterIP"];
        if spec["clusterIP"].is_null() {
            let free = Ipv4Addr::from_bits(0xac14_0000 + self.history.len() as u32);
            spec["clusterIP"] = json!(free);
        } else if spec["clusterIP"] != "None" && self.all(Kind::Service).any(holds) {
            let message = "spec.clusterIPs: provided IP is already allocated";
            return Err(Refusal(422, "Invalid", message.into()));
        }
        if spec["clusterIPs"].is_null() {
            spec["clusterIPs"] = json!([spec["clusterIP"]]);
        }
        self.assign_families(spec);
        Ok(())
    }

    /// The cluster is dual-stack, with IPv4 first.
    fn assign_families(&self, spec: &mut Value) {
        spec["ipFamilies"] = json!(["IPv4"]);
        if spec["ipFamilyPolicy"] == "PreferDualStack" {
            spec["ipFamilies"] = json!(["IPv4", "IPv6"]);
            if spec["clusterIP"] != "None" && spec["clusterIPs"][1].is_null() {
                let free = Ipv6Addr::from_bits(0xfd99 << 112 | u128::from(self.version()));
                spec["clusterIPs"] = json!([spec["clusterIP"], free]);
            }
        }
    }

    pub fn create(&mut self, author: Author, name: &Name, object: Value) -> Answer {
        let object = self.admit(name, object)?;
        Ok(self.commit(author, name, object, true))
    }

    /// A JSON merge patch. A UID or a version in it is a precondition.
    pub fn patch(&mut self, author: Author, name: &Name, patch: &Value) -> Answer {
        let mut object = Value::clone(&*self.get(name)?);
        merge(&mut object, patch);
        self.replace(author, name, object)
    }

    pub(super) fn replace(&mut self, author: Author, name: &Name, mut object: Value) -> Answer {
        let old = self.get(name)?;
        for (field, code, reason) in [
            ("resourceVersion", 409, "Conflict"),
            ("uid", 422, "Invalid"),
        ] {
            let (held, given) = (&old["metadata"][field], &mut object["metadata"][field]);
            if !given.is_null() && given != held {
                return Err(Refusal(code, reason, format!("metadata.{field} differs")));
            }
            *given = held.clone();
        }
        if name.kind == Kind::Service && object["spec"]["clusterIP"] != old["spec"]["clusterIP"] {
            let message = "spec.clusterIPs[0]: may not change once set";
            return Err(Refusal(422, "Invalid", message.into()));
        }
        if name.kind == Kind::Service {
            self.assign_families(&mut object["spec"]);
        }
        if object == *old {
            return Ok(old);
        }
        let stays = object["metadata"]["deletionTimestamp"].is_null() || has_finalizers(&object);
        Ok(self.commit(author, name, object, stays))
    }

    pub fn delete(&mut self, author: Author, name: &Name) -> Answer {
        let old = self.get(name)?;
        if !old["metadata"]["deletionTimestamp"].is_null() {
            return Ok(old);
        }
        let patch = json!({"metadata": {"deletionTimestamp": self.clock.now().to_string()}});
        self.patch(author, name, &patch)
    }

    /// Deletes an object, if there is one, whatever its finalizers.
    pub fn purge(&mut self, name: &Name) {
        if let Ok(old) = self.get(name) {
            self.commit(Author::Somebody, name, Value::clone(&old), false);
        }
    }

    pub fn purge_where(&mut self, is_due: impl Fn(&Self, &Name, &Value) -> bool) {
        let due = self
            .iter()
            .filter(|(name, object)| is_due(self, name, object));
        for name in due.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.purge(&name);
        }
    }

    /// One pass of the garbage collector.
    pub fn collect_orphans(&mut self) {
        self.purge_where(|objects, name, object| {
            let owner = &object["metadata"]["ownerReferences"][0];
            owner["name"].as_str().is_some_and(|import| {
                let found = objects.get(&Kind::ServiceImport.named(&name.namespace, import));
                !found.is_ok_and(|found| found["metadata"]["uid"] == owner["uid"])
            })
        });
    }

    fn commit(
        &mut self,
        author: Author,
        name: &Name,
        mut object: Value,
        stays: bool,
    ) -> Arc<Value> {
        let version = self.version() + 1;
        object["metadata"]["resourceVersion"] = json!(version.to_string());
        let object = Arc::new(object);
        let before = match stays {
            true => self.stored.insert(name.clone(), object.clone()),
            false => self.stored.remove(name),
        };
        if author == Author::Controller && name.kind != Kind::Lease {
            let verb = if stays { "writes" } else { "deletes" };
            debug!("{} {verb} {name}: {object}", self.cluster);
        }
        let change = Change {
            at: Instant::now(),
            author,
            name: name.clone(),
            before,
            after: stays.then(|| object.clone()),
        };
        let event = self.event(&change, version);
        self.watches.retain(|(kind, after, watch)| {
            *kind != name.kind || version <= *after || watch.send(event.clone()).is_ok()
        });
        self.versions.push(self.history.len());
        self.history.push(change);
        object
    }

    fn event(&self, change: &Change, version: u64) -> WatchEvent {
        let kind = match (&change.before, &change.after) {
            (None, _) => "ADDED",
            (_, None) => "DELETED",
            _ => "MODIFIED",
        };
        let latest = change.after.as_deref().or(change.before.as_deref());
        let mut event = json!({"type": kind, "object": latest});
        event["object"]["metadata"]["resourceVersion"] = json!(version.to_string());
        (Instant::now() + self.watch_lag, format!("{event}\n"))
    }

    pub(super) fn watch(&mut self, kind: Kind, after: u64) -> UnboundedReceiver<WatchEvent> {
        let (watch, events) = unbounded_channel();
        if after < self.compacted {
            let expired = Refusal(410, "Expired", "too old resource version".into());
            let event = json!({"type": "ERROR", "object": expired.status()});
            watch.send((Instant::now(), format!("{event}\n"))).unwrap();
            return events;
        }
        for (place, version) in self.versions.iter().zip(1..).skip(after as usize) {
            let change = &self.history[*place];
            if change.name.kind == kind {
                watch.send(self.event(change, version)).unwrap();
            }
        }
        self.watches.push((kind, after, watch));
        events
    }

    pub(super) fn end_watches(&mut self) {
        self.watches.clear();
    }

    pub fn back_up(&self) -> Backup {
        Backup {
            stored: self.stored.clone(),
            versions: self.versions.clone(),
        }
    }

    /// No watch is told, and one from a version that is now in the future is accepted.
    pub(super) fn restore(&mut self, backup: &Backup) {
        let names: BTreeSet<_> = self.stored.keys().chain(backup.stored.keys()).collect();
        let changes = names.into_iter().map(|name| Change {
            at: Instant::now(),
            author: Author::Restore,
            name: name.clone(),
            before: self.stored.get(name).cloned(),
            after: backup.stored.get(name).cloned(),
        });
        self.history
            .extend(changes.filter(|change| change.before != change.after));
        Backup {
            stored: self.stored,
            versions: self.versions,
        } = backup.clone();
        self.expire_watches();
    }

    /// Makes every watcher list again.
    pub fn expire_watches(&mut self) {
        self.compacted = self.version();
        self.end_watches();
    }
}

impl Refusal {
    pub(super) fn status(&self) -> Value {
        let Self(code, reason, message) = self;
        json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message})
    }
}

fn has_finalizers(object: &Value) -> bool {
    !object["metadata"]["finalizers"][0].is_null()
}

fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(changes) = patch else {
        return *target = patch.clone();
    };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, change) in changes {
        match change {
            Value::Null => drop(target.as_object_mut().unwrap().remove(key)),
            _ => merge(&mut target[key], change),
        }
    }
}
