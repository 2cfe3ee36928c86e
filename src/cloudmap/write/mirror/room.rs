//! The room that a Cloud Map namespace's quota leaves. Where the mirror shares a namespace with the
//! pages, it stops short of the quota, and gives instances up when a page is refused all the same.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::cloudmap::client::{Error, ErrorKind, Operation};
use crate::cloudmap::read::Context;
use crate::cloudmap::write::pages::OwnPages;
use crate::model::{Layout, REMOVAL_TIMEOUT, ServiceKey};

/// How often all the services of a full namespace together try whether it has room again.
const BETWEEN_QUOTA_PROBES: Duration = Duration::from_secs(2);

pub(super) struct Room {
    context: Arc<Context>,
    pages: Arc<OwnPages>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// For each full namespace, when one of its services may try again.
    full_until: BTreeMap<Arc<str>, Instant>,
    /// Instances that have been sent, and that no read has shown.
    arriving: BTreeMap<ServiceKey, usize>,
    /// How many instances the mirrors may have since a page was refused, and until when.
    ceiling: Option<(usize, Instant)>,
    /// The service that is to give one up, until then.
    chosen: Option<ServiceKey>,
}

impl Room {
    pub(super) fn new(context: Arc<Context>, pages: Arc<OwnPages>) -> Self {
        Self {
            context,
            pages,
            state: Mutex::default(),
        }
    }

    fn is_shared(&self) -> bool {
        matches!(self.context.access.layout, Layout::Single(_)) && self.context.settings.change_feed
    }

    pub(super) fn full_until(&self, namespace: &str) -> Option<Instant> {
        self.state.lock().full_until.get(namespace).copied()
    }

    /// Whether its quota has lately refused an instance.
    pub(super) fn is_full(&self, namespace: &str) -> bool {
        (self.full_until(namespace)).is_some_and(|until| Instant::now() < until + REMOVAL_TIMEOUT)
    }

    /// When it becomes full, the other services give up what they can.
    pub(super) fn mark_full(&self, namespace: &Arc<str>) {
        let was_full = self.is_full(namespace);
        let until = Instant::now() + BETWEEN_QUOTA_PROBES;
        (self.state.lock().full_until).insert(namespace.clone(), until);
        if !was_full {
            let mut keys = self.context.instances.index.keys();
            keys.retain(|key| self.context.access.layout.locate(key).namespace == *namespace);
            self.context.listeners.notify(&keys);
        }
    }

    pub(super) fn mark_not_full(&self, namespace: &str) {
        self.state.lock().full_until.remove(namespace);
    }

    pub(super) fn set_arriving(&self, key: &ServiceKey, count: usize) {
        let arriving = &mut self.state.lock().arriving;
        match count {
            0 => arriving.remove(key),
            _ => arriving.insert(key.clone(), count),
        };
    }

    /// Counts one more instance of the service as arriving, unless its room is kept for pages.
    pub(super) fn take(&self, key: &ServiceKey) -> Result<(), Error> {
        if !self.is_shared() {
            return Ok(());
        }
        let (quota, context) = (self.context.settings.instance_quota, &self.context);
        let of_feed = context.peers.instance_count() + self.pages.instance_count();
        let limit = quota.saturating_sub((quota / 20).max(2) + of_feed);
        let (shown, mut state) = (context.instances.index.total(), self.state.lock());
        state.ceiling.take_if(|(_, until)| *until <= Instant::now());
        let limit = state
            .ceiling
            .map_or(limit, |(ceiling, _)| ceiling.min(limit));
        if shown + state.arriving.values().sum::<usize>() >= limit {
            let message = format!(
                "The Cloud Map quota \"Instances per namespace\" (--instance-quota={quota}) is nearly used up, and the \
                 rest is kept for the pages that clusters read. So some endpoints are not registered. Raise the \
                 quota and the flag, or use --cloud-map-format=packed"
            );
            return Err(Error::ours(
                Operation::RegisterInstance,
                ErrorKind::Quota,
                &message,
            ));
        }
        *state.arriving.entry(key.clone()).or_default() += 1;
        Ok(())
    }

    /// A page has been refused. Returns the service that is to give an instance up: this cluster's largest.
    pub(super) fn make_room(&self) -> Option<ServiceKey> {
        // Until the pages count, other clusters route by the mirror.
        let may_shrink = self.is_shared() && self.context.announcer.has_named_pages();
        let index = may_shrink.then_some(&self.context.instances.index)?;
        let owned = index.all().into_iter().filter(|(_, state)| state.own > 0);
        let (key, _) = owned.max_by_key(|(_, state)| state.own)?;
        let until = Instant::now() + REMOVAL_TIMEOUT;
        let ceiling = (index.total().saturating_sub(1), until);
        let mut state = self.state.lock();
        (state.ceiling, state.chosen) = (Some(ceiling), Some(key.clone()));
        Some(key)
    }

    pub(super) fn must_give_up(&self, key: &ServiceKey) -> bool {
        let state = self.state.lock();
        let lasts = (state.ceiling).is_some_and(|(_, until)| Instant::now() < until);
        lasts && state.chosen.as_ref() == Some(key)
    }

    /// An instance of the service is being deregistered.
    pub(super) fn freed(&self, key: &ServiceKey) {
        self.state.lock().chosen.take_if(|chosen| chosen == key);
    }
}
