//! Compact projections of one kind of object, indexed by the service that each belongs to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use kube::Resource;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use crate::model::ServiceKey;

pub trait Projection: PartialEq + Sized + Send + Sync + 'static {
    type Object: Resource;

    /// `None` for an object that is of no interest.
    fn project(object: &Self::Object) -> Option<Self>;

    /// The name of the service that the object belongs to, if that is not its own.
    fn service(_object: &Self::Object) -> Option<&str> {
        None
    }
}

pub struct Change<'a> {
    pub key: &'a ServiceKey,
    /// It is the answer to a write of this process.
    pub by_us: bool,
}

/// It hears of changes for as long as somebody holds it.
pub type Subscriber = Arc<Reaction>;
type Reaction = dyn Fn(Change) + Send + Sync;

pub struct Store<T> {
    state: Mutex<State<T>>,
    subscribers: Mutex<Vec<Weak<Reaction>>>,
    changed: Notify,
}

/// Keyed by `namespace/name`; the namespace of a cluster-scoped object is empty.
type Entries<T> = BTreeMap<ServiceKey, Entry<T>>;

struct Entry<T> {
    service: ServiceKey,
    version: u64,
    value: Arc<T>,
}

struct State<T> {
    entries: Entries<T>,
    /// Service, then object. An object under its service's own name is left out.
    members: BTreeSet<(ServiceKey, ServiceKey)>,
    /// A list under way. It counts only once it is whole.
    listing: Entries<T>,
    synced: bool,
    /// The newest version that the watch has delivered.
    watched: u64,
    /// Versions from answers to our writes, which the watch has yet to reach.
    ahead: BTreeMap<ServiceKey, u64>,
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self {
            state: Mutex::new(State {
                entries: BTreeMap::new(),
                members: BTreeSet::new(),
                listing: BTreeMap::new(),
                synced: false,
                watched: 0,
                ahead: BTreeMap::new(),
            }),
            subscribers: Mutex::default(),
            changed: Notify::new(),
        }
    }
}

fn identify(object: &impl Resource) -> (ServiceKey, u64) {
    let meta = object.meta();
    let namespace = meta.namespace.as_deref().unwrap_or_default();
    let version = meta
        .resource_version
        .as_deref()
        .and_then(|text| text.parse().ok());
    (
        ServiceKey::unchecked(namespace, meta.name.as_deref().unwrap_or_default()),
        version.unwrap_or(0),
    )
}

fn entry<T: Projection>(object: &T::Object, name: &ServiceKey, version: u64) -> Option<Entry<T>> {
    let value = Arc::new(T::project(object)?);
    let service =
        T::service(object).map(|service| ServiceKey::unchecked(name.namespace(), service));
    Some(Entry {
        service: service.unwrap_or_else(|| name.clone()),
        version,
        value,
    })
}

impl<T: Projection> State<T> {
    /// Returns the services that this changes.
    fn set(&mut self, name: ServiceKey, new: Option<Entry<T>>) -> Vec<ServiceKey> {
        if let (Some(old), Some(new)) = (self.entries.get_mut(&name), &new)
            && old.service == new.service
            && old.value == new.value
        {
            old.version = new.version;
            return Vec::new();
        }
        let mut changed = Vec::new();
        if let Some(old) = self.entries.remove(&name) {
            self.members.remove(&(old.service.clone(), name.clone()));
            changed.push(old.service);
        }
        if let Some(new) = new {
            if new.service != name {
                self.members.insert((new.service.clone(), name.clone()));
            }
            changed.push(new.service.clone());
            self.entries.insert(name, new);
        }
        changed.dedup();
        changed
    }
}

impl<T: Projection> Store<T> {
    pub fn get(&self, name: &ServiceKey) -> Option<Arc<T>> {
        self.versioned(name).map(|(value, _)| value)
    }

    /// A cluster-scoped object.
    pub fn named(&self, name: &str) -> Option<Arc<T>> {
        self.get(&ServiceKey::unchecked("", name))
    }

    /// With the resource version, for a write that must not overwrite what we have not seen.
    pub fn versioned(&self, name: &ServiceKey) -> Option<(Arc<T>, u64)> {
        let state = self.state.lock();
        let entry = state.entries.get(name)?;
        Some((entry.value.clone(), entry.version))
    }

    pub fn of_service(&self, key: &ServiceKey) -> Vec<Arc<T>> {
        let state = self.state.lock();
        let members = state
            .members
            .range((key.clone(), ServiceKey::unchecked(key.namespace(), ""))..);
        let names = members
            .take_while(|(service, _)| service == key)
            .map(|(_, name)| name);
        let entries = names
            .chain([key])
            .filter_map(|name| state.entries.get(name));
        let entries = entries.filter(|entry| entry.service == *key);
        entries.map(|entry| entry.value.clone()).collect()
    }

    /// Every projection, with its service.
    pub fn all(&self) -> Vec<(ServiceKey, Arc<T>)> {
        let state = self.state.lock();
        let entries = state.entries.values();
        entries
            .map(|entry| (entry.service.clone(), entry.value.clone()))
            .collect()
    }

    /// The services that have objects, in one namespace or in all.
    pub fn keys(&self, namespace: Option<&str>) -> Vec<ServiceKey> {
        let state = self.state.lock();
        let first = namespace.map(|namespace| ServiceKey::unchecked(namespace, ""));
        let entries = first.map_or(state.entries.range(..), |first| {
            state.entries.range(first..)
        });
        let inside = |name: &ServiceKey| namespace.is_none_or(|wanted| name.namespace() == wanted);
        let entries = entries.take_while(|(name, _)| inside(name));
        entries.map(|(_, entry)| entry.service.clone()).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.state.lock().entries.is_empty()
    }

    pub fn subscribe(&self, subscriber: &Subscriber) {
        let mut subscribers = self.subscribers.lock();
        subscribers.retain(|subscriber| subscriber.strong_count() > 0);
        subscribers.push(Arc::downgrade(subscriber));
    }

    /// Completes at the first change after this call.
    pub fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }

    /// Waits for the first whole list.
    pub async fn synced(&self) {
        loop {
            let changed = self.changed();
            if self.state.lock().synced {
                return;
            }
            changed.await;
        }
    }

    /// Takes in the answer to a write, so that the next decision does not repeat it.
    pub fn written(&self, object: &T::Object) {
        let (name, version) = identify(object);
        let changed = {
            let mut state = self.state.lock();
            if version <= state.watched {
                return;
            }
            state.ahead.insert(name.clone(), version);
            let new = entry(object, &name, version);
            state.set(name, new)
        };
        self.tell(&changed, true);
    }

    /// The same for an object that we have deleted, unless another has taken its name meanwhile.
    pub fn deleted(&self, name: &ServiceKey, is_it: impl Fn(&T) -> bool) {
        let changed = {
            let mut state = self.state.lock();
            if !state
                .entries
                .get(name)
                .is_some_and(|entry| is_it(&entry.value))
            {
                return;
            }
            state.set(name.clone(), None)
        };
        self.tell(&changed, true);
    }

    fn tell(&self, changed: &[ServiceKey], by_us: bool) {
        if changed.is_empty() {
            return;
        }
        let subscribers: Vec<_> = self
            .subscribers
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .collect();
        for key in changed {
            subscribers
                .iter()
                .for_each(|subscriber| subscriber(Change { key, by_us }));
        }
        self.changed.notify_waiters();
    }
}

/// What a watch feeds. One watch can feed several stores.
pub trait Sink<K>: Send + Sync {
    fn begin_list(&self);
    fn listed(&self, object: &K);
    fn end_list(&self);
    fn watched(&self, object: &K, exists: bool);
}

impl<T: Projection> Sink<T::Object> for Store<T> {
    fn begin_list(&self) {
        self.state.lock().listing.clear();
    }

    fn listed(&self, object: &T::Object) {
        let (name, version) = identify(object);
        if let Some(mut new) = entry::<T>(object, &name, version) {
            let mut state = self.state.lock();
            // Sharing keeps a second list from doubling the memory.
            if let Some(old) = state
                .entries
                .get(&name)
                .filter(|old| old.value == new.value)
            {
                new.value = old.value.clone();
            }
            state.listing.insert(name, new);
        }
    }

    fn end_list(&self) {
        let mut changed = Vec::new();
        {
            let mut state = self.state.lock();
            let listing = std::mem::take(&mut state.listing);
            let names = state
                .entries
                .keys()
                .filter(|name| !listing.contains_key(name));
            for name in names.cloned().collect::<Vec<_>>() {
                changed.extend(state.set(name, None));
            }
            // Versions go back when etcd is restored, so a list overrules all that was known.
            state.watched = listing
                .values()
                .map(|entry| entry.version)
                .max()
                .unwrap_or(0);
            state.ahead.clear();
            for (name, new) in listing {
                changed.extend(state.set(name, Some(new)));
            }
            state.synced = true;
        }
        self.tell(&changed, false);
        self.changed.notify_waiters();
    }

    fn watched(&self, object: &T::Object, exists: bool) {
        let (name, version) = identify(object);
        let changed = {
            let mut state = self.state.lock();
            state.watched = version;
            // The removal of an object's last finalizer is answered with the version of its deletion.
            let known = |ahead: &u64| *ahead > version || *ahead == version && exists;
            let is_known = state.ahead.get(&name).is_some_and(known);
            state.ahead.retain(|_, ahead| *ahead > version);
            if is_known {
                return;
            }
            let new = exists.then(|| entry(object, &name, version)).flatten();
            state.set(name, new)
        };
        self.tell(&changed, false);
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::json;

    use super::*;

    #[derive(Debug, PartialEq)]
    struct Text(String);

    impl Projection for Text {
        type Object = ConfigMap;

        fn project(object: &ConfigMap) -> Option<Self> {
            object.data.as_ref()?.get("text").cloned().map(Self)
        }

        fn service(_: &ConfigMap) -> Option<&str> {
            Some("web")
        }
    }

    fn object(name: &str, version: u64, text: &str) -> ConfigMap {
        let metadata =
            json!({"namespace": "demo", "name": name, "resourceVersion": version.to_string()});
        serde_json::from_value(json!({"metadata": metadata, "data": {"text": text}})).unwrap()
    }

    fn texts(store: &Store<Text>) -> Vec<String> {
        let members = store.of_service(&ServiceKey::unchecked("demo", "web"));
        members.iter().map(|text| text.0.clone()).collect()
    }

    #[test]
    fn a_list_counts_only_once_it_is_whole() {
        let store = Store::default();
        store.watched(&object("a", 1, "old"), true);
        store.begin_list();
        store.listed(&object("web", 2, "new"));
        assert_eq!(texts(&store), ["old"]);
        store.end_list();
        assert_eq!(texts(&store), ["new"]);
    }

    #[test]
    fn a_late_event_does_not_undo_a_write() {
        let store = Store::default();
        store.written(&object("a", 5, "ours"));
        store.watched(&object("a", 4, "earlier"), true);
        assert_eq!(texts(&store), ["ours"]);
        store.watched(&object("a", 6, "later"), true);
        assert_eq!(texts(&store), ["later"]);
    }

    #[test]
    fn a_late_answer_does_not_bring_back_a_deleted_object() {
        let store = Store::<Text>::default();
        store.watched(&object("a", 6, "ours"), false);
        store.written(&object("a", 5, "ours"));
        assert!(store.is_empty());
    }

    #[test]
    fn subscribers_hear_only_of_changes_to_the_projection() {
        let (store, heard) = (Store::<Text>::default(), Arc::new(Mutex::new(Vec::new())));
        let log = heard.clone();
        let subscriber: Subscriber = Arc::new(move |change| log.lock().push(change.by_us));
        store.subscribe(&subscriber);
        store.watched(&object("a", 1, "one"), true);
        store.watched(&object("a", 2, "one"), true);
        store.written(&object("a", 3, "two"));
        store.watched(&object("a", 3, "two"), true);
        assert_eq!(*heard.lock(), [false, true]);
    }
}
