//! What the publications of all services share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::desired::DesiredExports;
use crate::cloudmap::access::Access;
use crate::cloudmap::catalog::Provisioner;
use crate::cloudmap::feed::{Announcer, FeedReader};
use crate::cloudmap::read::{PageReader, ServiceReader};
use crate::cloudmap::settings::Settings;
use crate::model::export::Stamps;
use crate::model::format::{Instance, Tag, pages};
use crate::model::{ServiceKey, Source};

/// How often all the services of a full namespace together try whether it has room again.
const BETWEEN_QUOTA_PROBES: Duration = Duration::from_secs(2);

pub(crate) struct WriteContext {
    pub access: Arc<Access>,
    pub settings: Arc<Settings>,
    pub reader: Arc<ServiceReader>,
    pub pages: Arc<PageReader>,
    pub feed: Arc<FeedReader>,
    pub provisioner: Arc<Provisioner>,
    pub announcer: Arc<Announcer>,
    pub desired: DesiredExports,
    pub id_prefix: String,
    /// The AWS controller's instances under this cluster's id are ours.
    adopted: AtomicBool,
    stamps: Mutex<Stamps>,
    /// For each full Cloud Map namespace, when one of its services may try again.
    full_until: Mutex<BTreeMap<Arc<str>, Instant>>,
}

impl WriteContext {
    pub(crate) fn new(
        access: Arc<Access>,
        settings: Arc<Settings>,
        reader: Arc<ServiceReader>,
        pages: Arc<PageReader>,
        feed: Arc<FeedReader>,
        provisioner: Arc<Provisioner>,
        announcer: Arc<Announcer>,
    ) -> Self {
        Self {
            desired: DesiredExports::default(),
            id_prefix: settings.identity.id_prefix(),
            adopted: AtomicBool::new(false),
            stamps: Mutex::new(Stamps::starting_at(settings.stamp_clock.now_millis())),
            full_until: Mutex::default(),
            access,
            settings,
            reader,
            pages,
            feed,
            provisioner,
            announcer,
        }
    }

    /// Takes over the AWS controller's instances under this cluster's id. Returns whether that is new.
    pub(crate) fn adopt(&self) -> bool {
        !self.adopted.swap(true, Ordering::Relaxed)
    }

    /// The sources whose instances this process writes.
    pub(crate) fn own_sources(&self) -> Vec<Source> {
        let adopted = self.adopted.load(Ordering::Relaxed);
        let predecessor = adopted.then(|| self.settings.identity.predecessor());
        self.settings
            .own_source()
            .into_iter()
            .chain(predecessor)
            .collect()
    }

    /// Their instances, as reads have shown them.
    pub(crate) fn stored(&self, key: &ServiceKey) -> Vec<Arc<Instance>> {
        let (cache, sources) = (self.reader.cache(), self.own_sources());
        sources
            .iter()
            .flat_map(|source| cache.instances_of(key, source))
            .collect()
    }

    /// The least that the next stamp can be.
    pub(crate) fn peek_stamp(&self) -> u64 {
        self.stamps
            .lock()
            .peek(self.settings.stamp_clock.now_millis())
    }

    /// A stamp above this leader's others and above those of `stored`.
    pub(crate) fn take_stamp(&self, stored: &[Arc<Instance>]) -> u64 {
        self.stamps
            .lock()
            .take(stored, self.settings.stamp_clock.now_millis())
    }

    /// The highest version that can be meant now.
    pub(crate) fn horizon(&self) -> u64 {
        pages::horizon(self.settings.stamp_clock.now_millis())
    }

    /// From now on every stamp is above these, unless they are far in the future.
    pub(crate) fn outbid(&self, stamps: impl IntoIterator<Item = u64>) {
        let horizon = self.horizon();
        let highest = stamps.into_iter().filter(|stamp| *stamp <= horizon).max();
        self.stamps.lock().pass(highest.unwrap_or(0));
    }

    /// Whether an earlier leader wrote it.
    pub(crate) fn is_inherited(&self, instance: &Instance) -> bool {
        self.stamps.lock().is_inherited(instance)
    }

    pub(crate) fn full_until(&self, namespace: &str) -> Option<Instant> {
        self.full_until.lock().get(namespace).copied()
    }

    pub(crate) fn mark_full(&self, namespace: &Arc<str>) {
        let until = Instant::now() + BETWEEN_QUOTA_PROBES;
        self.full_until.lock().insert(namespace.clone(), until);
        let was_full = self.is_full(namespace);
        self.announcer.set_full(Tag::of(namespace));
        if !was_full {
            self.reader.notify_all();
        }
    }

    /// Whether any cluster has lately found the namespace full.
    pub(crate) fn is_full(&self, namespace: &str) -> bool {
        self.announcer.is_full(Tag::of(namespace))
    }

    pub(crate) fn mark_not_full(&self, namespace: &str) {
        self.full_until.lock().remove(namespace);
    }
}
