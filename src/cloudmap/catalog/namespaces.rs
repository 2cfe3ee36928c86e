//! The Cloud Map namespaces that the account sees.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, instrument};

use crate::cloudmap::client::wire::{Cursor, ListNamespaces, Namespace};
use crate::cloudmap::client::{Error, ErrorKind, Gateway, Operation};
use crate::model::{Priority, REMOVAL_TIMEOUT, printable};
use crate::tasks::{Backoff, jitter, until};

const RETRY: Backoff = Backoff::from_millis(1000, 10_000);
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(600);

pub struct Namespaces {
    gateway: Arc<Gateway>,
    /// Ids, ARNs or accounts that decide between namespaces of one name.
    preferred: Vec<String>,
    state: Mutex<State>,
    refresh_requested: Notify,
    /// Notified after each listing and each addition.
    changes: Notify,
}

#[derive(Default)]
struct State {
    by_id: BTreeMap<String, Entry>,
    accounts: BTreeSet<String>,
    /// When the last complete listing began.
    listed: Option<Instant>,
    /// When a later one began that failed.
    failed: Option<(Instant, Error)>,
}

struct Entry {
    namespace: Arc<Namespace>,
    last_seen: Instant,
    /// A call has said that it does not exist.
    not_found: bool,
    /// It has been the only candidate for its name, so it wins over a later namespace of that name.
    chosen: bool,
}

impl Namespaces {
    pub fn new(gateway: Arc<Gateway>, preferred: Vec<String>) -> Self {
        Self {
            gateway,
            preferred,
            state: Mutex::default(),
            refresh_requested: Notify::new(),
            changes: Notify::new(),
        }
    }

    pub fn all(&self) -> Vec<Arc<Namespace>> {
        self.state
            .lock()
            .by_id
            .values()
            .map(|entry| entry.namespace.clone())
            .collect()
    }

    pub fn by_id(&self, id: &str) -> Option<Arc<Namespace>> {
        self.state
            .lock()
            .by_id
            .get(id)
            .map(|entry| entry.namespace.clone())
    }

    /// The owners of every namespace seen so far; `None` before the first listing.
    pub fn accounts(&self) -> Option<BTreeSet<String>> {
        let state = self.state.lock();
        state.listed.map(|_| state.accounts.clone())
    }

    /// Fails if several namespaces have the name and nothing decides between them.
    pub fn lookup(&self, name: &str) -> Result<Option<Arc<Namespace>>, Error> {
        match &self.candidates(&self.state.lock(), name)[..] {
            [] => Ok(None),
            [namespace] => Ok(Some(namespace.clone())),
            several => Err(ambiguity(name, several)),
        }
    }

    /// The best namespaces of a name: preferred ones first, then one that was chosen before.
    fn candidates(&self, state: &State, name: &str) -> Vec<Arc<Namespace>> {
        let rank = |entry: &Entry| (self.is_preferred(&entry.namespace), entry.chosen);
        let named = state
            .by_id
            .values()
            .filter(|entry| *entry.namespace.name == *name);
        let best = named.clone().map(rank).max();
        named
            .filter(|entry| Some(rank(entry)) == best)
            .map(|entry| entry.namespace.clone())
            .collect()
    }

    fn is_preferred(&self, namespace: &Namespace) -> bool {
        let names = [
            Some(namespace.id.as_str()),
            namespace.arn.as_deref(),
            namespace.account(),
        ];
        self.preferred
            .iter()
            .any(|preferred| names.contains(&Some(preferred)))
    }

    pub async fn list(&self, priority: Priority) -> Result<(), Error> {
        let began = Instant::now();
        let result = self.list_pages(priority).await;
        let mut state = self.state.lock();
        state.failed = result.clone().err().map(|error| (began, error));
        if result.is_ok() {
            state.listed = Some(began);
            // One listing that lacks a namespace proves nothing by itself.
            state.by_id.retain(|_, entry| {
                entry.last_seen >= began
                    || !entry.not_found && began - entry.last_seen < REMOVAL_TIMEOUT
            });
        }
        self.publish(&mut state);
        result
    }

    /// Records which namespace each name now means, and wakes those who wait.
    fn publish(&self, state: &mut State) {
        let names: BTreeSet<_> = state
            .by_id
            .values()
            .map(|entry| entry.namespace.name.clone())
            .collect();
        for name in names {
            if let [only] = &self.candidates(state, &name)[..]
                && let Some(entry) = state.by_id.get_mut(&only.id)
            {
                entry.chosen = true;
            }
        }
        let count = state.by_id.len() as i64;
        self.gateway.metrics().cloud_map_namespaces.set(count);
        self.changes.notify_waiters();
    }

    async fn list_pages(&self, priority: Priority) -> Result<(), Error> {
        let (page, mut found) = (Cursor::default(), Vec::new());
        let mut call = ListNamespaces { page };
        loop {
            let page = self.gateway.call(priority, &call).await?;
            found.extend(page.items);
            match page.next {
                Some(token) => call.page.advance(token),
                None => break,
            }
        }
        // All at once, or the first of two namespaces of one name would be chosen.
        self.add(found);
        Ok(())
    }

    pub fn add(&self, namespaces: Vec<Namespace>) {
        let state = &mut *self.state.lock();
        for namespace in namespaces {
            if let Some(account) = namespace.account()
                && state.accounts.insert(account.into())
            {
                info!(account, "Cloud Map shows namespaces of this account");
            }
            let old = state.by_id.get(&namespace.id);
            let entry = Entry {
                namespace: Arc::new(namespace),
                last_seen: Instant::now(),
                not_found: old.is_some_and(|old| old.not_found),
                chosen: old.is_some_and(|old| old.chosen),
            };
            state.by_id.insert(entry.namespace.id.clone(), entry);
        }
        self.publish(state);
    }

    /// Records whether a call found the namespace.
    pub fn record_found(&self, namespace: &Namespace, found: bool) {
        if let Some(entry) = self.state.lock().by_id.get_mut(&namespace.id) {
            entry.not_found = !found;
        }
        if !found {
            self.refresh();
        }
    }

    /// Completes at the first listing or addition after this call.
    pub fn changed(&self) -> Notified<'_> {
        self.changes.notified()
    }

    /// Asks for a listing soon.
    pub fn refresh(&self) {
        self.refresh_requested.notify_one();
    }

    /// When the last complete listing began.
    pub fn listed(&self) -> Option<Instant> {
        self.state.lock().listed
    }

    /// Waits until there has been one listing.
    pub async fn first_listed(&self) {
        until(&self.changes, || self.listed()).await;
    }

    /// Waits for a listing that began at `since` or later.
    pub async fn listed_since(&self, since: Instant) -> Result<(), Error> {
        let asked = Instant::now();
        let outcome = || {
            let state = self.state.lock();
            if state.listed >= Some(since) {
                return Some(Ok(()));
            }
            if let Some((began, error)) = &state.failed
                && *began >= asked
            {
                return Some(Err(error.clone()));
            }
            self.refresh();
            None
        };
        until(&self.changes, outcome).await
    }

    /// Lists at start, on request, and now and then.
    #[instrument(name = "namespaces", skip_all)]
    pub async fn run(&self) {
        let (mut priority, mut failures) = (Priority::First, 0);
        loop {
            if self.list(priority).await.is_err() {
                failures += 1;
                sleep(RETRY.after(failures)).await;
                continue;
            }
            failures = 0;
            // Drop requests made during this listing. A caller that it does not satisfy asks again.
            self.refresh_requested.notified().now_or_never();
            sleep(MIN_INTERVAL).await;
            priority = match timeout(jitter(MAX_INTERVAL), self.refresh_requested.notified()).await
            {
                Ok(()) => Priority::First,
                Err(_) => Priority::Background,
            };
        }
    }
}

fn ambiguity(name: &str, namespaces: &[Arc<Namespace>]) -> Error {
    let describe = |namespace: &Arc<Namespace>| {
        let account = namespace.account().unwrap_or("unknown");
        format!("{} of account {account}", namespace.id)
    };
    let message = format!(
        "Several Cloud Map namespaces are named \"{}\": {}. Choose one with --prefer-namespace=ID, the same in every cluster",
        printable(name),
        Vec::from_iter(namespaces.iter().map(describe)).join(", "),
    );
    Error::ours(Operation::ListNamespaces, ErrorKind::Invalid, &message)
}
