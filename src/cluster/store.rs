//! A kube-runtime reflector that holds compact projections of one kind of object.
//!
//! Beside the reflector's store are an index by service, and the answers to our own writes until
//! the watch delivers them, so that a reconcile never acts on a cache that lacks its last write.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;
use std::iter::repeat;
use std::net::IpAddr;
use std::sync::{Arc, Weak};

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use kube::Resource;
use kube_runtime::reflector::store::Writer;
use kube_runtime::reflector::{self, ObjectRef, reflector};
use kube_runtime::watcher::Event;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use crate::model::ServiceKey;
use crate::tasks::until;

/// The part of an object that the controller needs.
pub(crate) trait Projection: PartialEq + Sized + Send + Sync + 'static {
    type Object: Resource + Send + Sync;

    /// `None` for an object that is of no interest.
    fn project(object: &Self::Object) -> Option<Self>;

    /// The name of the service that the object belongs to, if that is not its own.
    fn service(_object: &Self::Object) -> Option<&str> {
        None
    }

    /// The addresses that it holds in this cluster.
    fn addresses(&self) -> &[IpAddr] {
        &[]
    }
}

pub(crate) struct Change<'a> {
    pub key: &'a ServiceKey,
    /// The addresses that the store has gained or lost. Of several changes, the first has them all.
    pub addresses: &'a BTreeSet<IpAddr>,
    /// It is the answer to a write of this process.
    pub by_us: bool,
}

/// Called for each change until it is dropped.
pub(crate) type Subscriber = Arc<Callback>;
type Callback = dyn Fn(Change) + Send + Sync;

/// What the reflector holds for one object.
struct Entry<T> {
    /// `namespace/name`; the namespace of a cluster-scoped object is empty.
    name: ServiceKey,
    service: ServiceKey,
    version: u64,
    /// `None` stands for a deletion, and is never in the reflector's store.
    value: Option<Arc<T>>,
}

impl<T> Clone for Entry<T> {
    fn clone(&self) -> Self {
        Self {
            name: self.name.clone(),
            service: self.service.clone(),
            version: self.version,
            value: self.value.clone(),
        }
    }
}

impl<T: Projection> Entry<T> {
    fn of(object: &T::Object, exists: bool) -> Self {
        let meta = object.meta();
        let namespace = meta.namespace.as_deref().unwrap_or_default();
        let name = ServiceKey::unchecked(namespace, meta.name.as_deref().unwrap_or_default());
        let service = T::service(object).map(|service| ServiceKey::unchecked(namespace, service));
        let version = meta.resource_version.as_deref();
        Self {
            service: service.unwrap_or_else(|| name.clone()),
            name,
            version: version.and_then(|text| text.parse().ok()).unwrap_or(0),
            value: exists.then(|| T::project(object)).flatten().map(Arc::new),
        }
    }

    /// Whether this event from the watch makes the remembered result of a `write` obsolete.
    fn supersedes(&self, write: &Self) -> bool {
        if self.name != write.name {
            return write.value.is_some() && self.version >= write.version;
        }
        // A deletion of ours carries the version of the object that it deleted.
        let precedes_deletion = self.value.is_some() && write.value.is_none();
        self.version > write.version || self.version == write.version && !precedes_deletion
    }
}

/// The store needs only the name. A version or UID would be copied into each of its keys.
impl<T> reflector::Lookup for Entry<T> {
    type DynamicType = ();

    fn kind(_: &()) -> Cow<'_, str> {
        std::any::type_name::<T>().into()
    }

    fn group(_: &()) -> Cow<'_, str> {
        "".into()
    }

    fn version(_: &()) -> Cow<'_, str> {
        "".into()
    }

    fn plural(kind: &()) -> Cow<'_, str> {
        Self::kind(kind)
    }

    fn name(&self) -> Option<Cow<'_, str>> {
        Some(self.name.name().into())
    }

    fn namespace(&self) -> Option<Cow<'_, str>> {
        Some(self.name.namespace().into())
    }

    fn resource_version(&self) -> Option<Cow<'_, str>> {
        None
    }

    fn uid(&self) -> Option<Cow<'_, str>> {
        None
    }
}

pub(crate) struct Store<T: 'static> {
    /// Taken by the reflector when it starts.
    writer: Mutex<Option<Writer<Entry<T>>>>,
    state: Mutex<State<T>>,
    subscribers: Mutex<Vec<Weak<Callback>>>,
    changed: Notify,
}

struct State<T: 'static> {
    /// A hash map, so it is only ever read by name. `index` gives the order.
    reflected: reflector::Store<Entry<T>>,
    /// Our writes that the watch has yet to deliver. They hide what `reflected` holds.
    written: BTreeMap<ServiceKey, Entry<T>>,
    /// Service, then object.
    index: BTreeSet<(ServiceKey, ServiceKey)>,
    /// How many objects hold each address, and those that subscribers have yet to hear of.
    addresses: BTreeMap<IpAddr, u32>,
    changed_addresses: BTreeSet<IpAddr>,
    /// The objects that are being changed, as they were.
    before: BTreeMap<ServiceKey, Option<Entry<T>>>,
    /// The names and versions in a list that is under way.
    listed: Vec<(ServiceKey, u64)>,
    /// The newest version that the watch has delivered.
    watched: u64,
    synced: bool,
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        let (reflected, writer) = reflector::store();
        Self {
            writer: Mutex::new(Some(writer)),
            state: Mutex::new(State {
                reflected,
                written: BTreeMap::new(),
                index: BTreeSet::new(),
                addresses: BTreeMap::new(),
                changed_addresses: BTreeSet::new(),
                before: BTreeMap::new(),
                listed: Vec::new(),
                watched: 0,
                synced: false,
            }),
            subscribers: Mutex::default(),
            changed: Notify::new(),
        }
    }
}

impl<T: Projection> State<T> {
    fn get(&self, name: &ServiceKey) -> Option<Entry<T>> {
        if let Some(written) = self.written.get(name) {
            return written.value.is_some().then(|| written.clone());
        }
        let reference = ObjectRef::new(name.name()).within(name.namespace());
        self.reflected.get(&reference).map(Arc::unwrap_or_clone)
    }

    /// The index, starting at the service `first`.
    fn index_from(&self, first: ServiceKey) -> impl Iterator<Item = &(ServiceKey, ServiceKey)> {
        let start = ServiceKey::unchecked(first.namespace(), "");
        self.index.range((first, start)..)
    }

    /// Remembers an object as it is, for [`Self::reindex`] to compare with.
    fn about_to_change(&mut self, name: ServiceKey) {
        let old = self.get(&name);
        self.before.entry(name).or_insert(old);
    }

    /// Brings the index up to date, and returns the services that have changed.
    fn reindex(&mut self) -> BTreeSet<ServiceKey> {
        let mut changed = BTreeSet::new();
        for (name, old) in std::mem::take(&mut self.before) {
            let new = self.get(&name);
            if let (Some(old), Some(new)) = (&old, &new)
                && (&old.service, &old.value) == (&new.service, &new.value)
            {
                continue;
            }
            let [before, after] = [&old, &new].map(|entry| {
                let value = entry.as_ref().and_then(|entry| entry.value.as_ref());
                BTreeSet::from_iter(value.into_iter().flat_map(|value| value.addresses()))
            });
            for address in before.symmetric_difference(&after) {
                self.count_address(**address, after.contains(address));
            }
            if let Some(old) = old {
                changed.insert(old.service.clone());
                self.index.remove(&(old.service, old.name));
            }
            if let Some(new) = new {
                changed.insert(new.service.clone());
                self.index.insert((new.service, new.name));
            }
        }
        changed
    }

    fn count_address(&mut self, address: IpAddr, is_added: bool) {
        let before = self.addresses.remove(&address).unwrap_or(0);
        let after = if is_added {
            before + 1
        } else {
            before.saturating_sub(1)
        };
        self.addresses
            .extend((after > 0).then_some((address, after)));
        self.changed_addresses
            .extend((before.min(after) == 0).then_some(address));
    }

    fn write(&mut self, entry: Entry<T>) -> BTreeSet<ServiceKey> {
        self.about_to_change(entry.name.clone());
        self.written.insert(entry.name.clone(), entry);
        self.reindex()
    }

    /// Shares the memory of an unchanged object, so that a second list does not double it.
    fn entry(&self, object: &T::Object, exists: bool) -> Entry<T> {
        let new = Entry::of(object, exists);
        match self.get(&new.name) {
            Some(old) if (&old.service, &old.value) == (&new.service, &new.value) => Entry {
                version: new.version,
                ..old
            },
            _ => new,
        }
    }

    /// Turns a watcher's event into the reflector's, and notes what it is about to change.
    fn project(&mut self, event: &Event<T::Object>) -> Option<Event<Entry<T>>> {
        let entry = match event {
            Event::Init => {
                self.listed.clear();
                return Some(Event::Init);
            }
            Event::InitApply(object) => {
                let entry = self.entry(object, true);
                entry.value.as_ref()?;
                self.listed.push((entry.name.clone(), entry.version));
                return Some(Event::InitApply(entry));
            }
            Event::InitDone => {
                let listed = std::mem::take(&mut self.listed);
                self.watched = listed.iter().map(|(_, at)| *at).max().unwrap_or(0);
                let known: Vec<_> = self.index.iter().map(|(_, name)| name.clone()).collect();
                for name in listed.into_iter().map(|(name, _)| name).chain(known) {
                    self.about_to_change(name);
                }
                // Versions go back when etcd is restored, so a list overrules all that was known.
                self.written.clear();
                self.synced = true;
                return Some(Event::InitDone);
            }
            Event::Apply(object) => self.entry(object, true),
            Event::Delete(object) => self.entry(object, false),
        };
        self.watched = entry.version;
        self.about_to_change(entry.name.clone());
        let delivered = self
            .written
            .values()
            .filter(|write| entry.supersedes(write));
        let delivered: Vec<_> = delivered.map(|write| write.name.clone()).collect();
        for name in delivered {
            self.about_to_change(name.clone());
            self.written.remove(&name);
        }
        Some(match entry.value {
            Some(_) => Event::Apply(entry),
            None => Event::Delete(entry),
        })
    }
}

impl<T: Projection> Store<T> {
    pub(crate) fn get(&self, name: &ServiceKey) -> Option<Arc<T>> {
        self.state.lock().get(name)?.value
    }

    /// The service that the object of this name belongs to.
    pub(crate) fn service_of(&self, name: &ServiceKey) -> Option<ServiceKey> {
        Some(self.state.lock().get(name)?.service)
    }

    /// A cluster-scoped object.
    pub(crate) fn named(&self, name: &str) -> Option<Arc<T>> {
        self.get(&ServiceKey::unchecked("", name))
    }

    /// With the resource version, for a write that must not overwrite what we have not seen.
    pub(crate) fn versioned(&self, name: &ServiceKey) -> Option<(Arc<T>, u64)> {
        let entry = self.state.lock().get(name)?;
        Some((entry.value?, entry.version))
    }

    pub(crate) fn of_service(&self, key: &ServiceKey) -> Vec<Arc<T>> {
        let state = self.state.lock();
        let members = state.index_from(key.clone());
        let members = members.take_while(|(service, _)| service == key);
        let values = members.filter_map(|(_, name)| state.get(name)?.value);
        values.collect()
    }

    /// Every projection, with its service.
    pub(crate) fn all(&self) -> Vec<(ServiceKey, Arc<T>)> {
        let state = self.state.lock();
        let index = state.index.iter();
        let all = index.filter_map(|(key, name)| Some((key.clone(), state.get(name)?.value?)));
        all.collect()
    }

    /// Whether any object holds the address.
    pub(crate) fn has(&self, address: IpAddr) -> bool {
        self.state.lock().addresses.contains_key(&address)
    }

    pub(crate) fn count(&self) -> usize {
        self.state.lock().index.len()
    }

    /// The services that have objects, in one namespace or in all.
    pub(crate) fn keys(&self, namespace: Option<&str>) -> Vec<ServiceKey> {
        let state = self.state.lock();
        let first = ServiceKey::unchecked(namespace.unwrap_or_default(), "");
        let keys = state.index_from(first).map(|(service, _)| service.clone());
        let keys = keys.take_while(|key| namespace.is_none_or(|only| key.namespace() == only));
        let mut keys = Vec::from_iter(keys);
        keys.dedup();
        keys
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.state.lock().index.is_empty()
    }

    pub(crate) fn subscribe(&self, subscriber: &Subscriber) {
        let mut subscribers = self.subscribers.lock();
        subscribers.retain(|subscriber| subscriber.strong_count() > 0);
        subscribers.push(Arc::downgrade(subscriber));
    }

    /// Completes at the first change after this call.
    pub(crate) fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }

    /// Waits until `holds`, which is asked again at each change.
    pub(crate) async fn wait_for(&self, holds: impl Fn() -> bool) {
        until(&self.changed, || holds().then_some(())).await;
    }

    /// Waits for the first whole list.
    pub(crate) async fn synced(&self) {
        self.wait_for(|| self.state.lock().synced).await;
    }

    /// Records the answer to a write, so that the next reconcile does not repeat the write.
    pub(crate) fn written(&self, object: &T::Object) {
        let mut state = self.state.lock();
        let entry = state.entry(object, true);
        if entry.version > state.watched {
            let changed = state.write(entry);
            drop(state);
            self.notify(&changed, true);
        }
    }

    /// Records that we have deleted an object, unless another has taken its name meanwhile.
    pub(crate) fn deleted(&self, name: &ServiceKey, is_it: impl Fn(&T) -> bool) {
        let mut state = self.state.lock();
        if let Some(mut entry) = state.get(name)
            && entry.value.take().is_some_and(|value| is_it(&value))
        {
            let changed = state.write(entry);
            drop(state);
            self.notify(&changed, true);
        }
    }

    /// Reports a recorded write as a change by others, for the reconcilers that did not make it.
    /// The watch will not, since its event changes nothing here.
    pub(crate) fn announce(&self, key: &ServiceKey) {
        self.notify(&BTreeSet::from([key.clone()]), false);
    }

    fn notify(&self, changed: &BTreeSet<ServiceKey>, by_us: bool) {
        if changed.is_empty() {
            return;
        }
        let addresses = std::mem::take(&mut self.state.lock().changed_addresses);
        let (subscribers, none) = (self.subscribers.lock().clone(), BTreeSet::new());
        for subscriber in subscribers.iter().filter_map(Weak::upgrade) {
            for (key, addresses) in changed
                .iter()
                .zip([&addresses].into_iter().chain(repeat(&none)))
            {
                subscriber(Change {
                    key,
                    addresses,
                    by_us,
                });
            }
        }
        self.changed.notify_waiters();
    }
}

/// A store of any projection of `K`. One watch can feed several.
pub(crate) trait Reflect<K>: Send + Sync {
    /// Runs the store's reflector until `events` ends. A store has only one.
    fn reflect<'a>(&'a self, events: BoxStream<'a, Arc<Event<K>>>) -> BoxFuture<'a, ()>;
}

impl<T: Projection> Reflect<T::Object> for Store<T> {
    fn reflect<'a>(&'a self, events: BoxStream<'a, Arc<Event<T::Object>>>) -> BoxFuture<'a, ()> {
        let Some(writer) = self.writer.lock().take() else {
            return ready(()).boxed();
        };
        let projected = events.filter_map(|event| ready(self.state.lock().project(&event)));
        let applied = reflector(writer, projected.map(Ok)).try_for_each(|event| {
            let changed = self.state.lock().reindex();
            self.notify(&changed, false);
            if matches!(event, Event::InitDone) {
                self.changed.notify_waiters();
            }
            ready(Ok(()))
        });
        applied.map(drop).boxed()
    }
}

#[cfg(test)]
mod tests;
