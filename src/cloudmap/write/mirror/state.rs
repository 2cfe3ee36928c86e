//! The mirror's state: what is wanted, whose instances are ours, and how the two differ.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::desired::{DesiredExports, Wish};
use super::room::Room;
use crate::cloudmap::read::Context;
use crate::cloudmap::write::pages::OwnPages;
use crate::cloudmap::write::retry::RetryState;
use crate::model::export::pending::PendingWrites;
use crate::model::export::{Earlier, join};
use crate::model::format::{Instance, KnownInstances, Limits, MAX_INSTANCES, Plan, plan_instances};
use crate::model::{ServiceKey, Source};

pub(crate) struct Mirror {
    pub(super) context: Arc<Context>,
    pub(super) pages: Arc<OwnPages>,
    pub(super) desired: DesiredExports,
    pub(super) room: Room,
    id_prefix: String,
    /// The AWS controller's instances under this cluster's id are ours.
    adopted: AtomicBool,
    is_read: AtomicBool,
}

impl Mirror {
    pub(crate) fn new(context: Arc<Context>, pages: Arc<OwnPages>) -> Self {
        Self {
            desired: DesiredExports::default(),
            room: Room::new(context.clone(), pages.clone()),
            id_prefix: context.settings.identity.id_prefix(),
            adopted: AtomicBool::new(false),
            is_read: AtomicBool::new(false),
            context,
            pages,
        }
    }

    /// Whether another cluster reads the mirror, so that the metrics of exports count it.
    pub(crate) fn is_read(&self) -> bool {
        self.is_read.load(Ordering::Relaxed)
    }

    pub(crate) fn set_read(&self, is_read: bool) {
        self.is_read.store(is_read, Ordering::Relaxed);
    }

    pub(crate) fn pending_writes(&self) -> usize {
        self.desired.pending_writes()
    }

    /// Takes over the AWS controller's instances under this cluster's id. Returns whether that is new.
    pub(crate) fn adopt(&self) -> bool {
        !self.adopted.swap(true, Ordering::Relaxed)
    }

    /// The sources whose instances this process writes.
    pub(crate) fn own_sources(&self) -> Vec<Source> {
        let (settings, adopted) = (&self.context.settings, self.adopted.load(Ordering::Relaxed));
        let predecessor = adopted.then(|| settings.identity.predecessor());
        settings
            .own_source()
            .into_iter()
            .chain(predecessor)
            .collect()
    }

    pub(super) fn own_instances(&self, known: &KnownInstances) -> Vec<Arc<Instance>> {
        let sources = self.own_sources();
        let own = sources.iter().flat_map(|source| known.instances_of(source));
        own.cloned().collect()
    }

    /// Whether the service has instances of this cluster, or is about to.
    pub(crate) fn has(&self, key: &ServiceKey) -> bool {
        let wish = self.desired.wish(key);
        wish.map_or_else(|| self.has_instances(key), |wish| wish.export.is_some())
    }

    pub(crate) fn has_instances(&self, key: &ServiceKey) -> bool {
        let (known, own) = (self.context.instances.get(key), self.own_sources());
        known.is_some_and(|known| known.sources().any(|source| own.contains(source)))
    }

    /// Whether a listing has shown that others created the service.
    pub(super) fn is_foreign(&self, key: &ServiceKey) -> bool {
        (self.context.access.service(key)).is_some_and(|service| !service.ours)
    }

    /// `None` until a listing or a creation has shown the service.
    fn has_dns_records(&self, key: &ServiceKey) -> Option<bool> {
        self.context.access.service(key).map(|service| service.dns)
    }

    /// Why the export may not join its Cloud Map service.
    pub(super) fn refusal(
        &self,
        key: &ServiceKey,
        wish: &Wish,
        known: &KnownInstances,
    ) -> Option<String> {
        let is_asked = wish.export.as_ref()?.needs_instances;
        let mut counts = known.counts;
        // One read that lacks the clusterset's instances may be an old one.
        counts.of_clusterset = counts.of_clusterset.max(known.count());
        let was_joined = wish.earlier == Earlier::Registered;
        // A refusal would end the join for good, and nothing is written before this is known.
        let has_dns_records = self.has_dns_records(key).unwrap_or(was_joined);
        join::refusal(counts, has_dns_records, (is_asked, was_joined))
    }

    pub(super) fn plan(
        &self,
        (key, wish): (&ServiceKey, &Wish),
        known: &KnownInstances,
        (pending, retries): (&PendingWrites, &RetryState),
    ) -> Plan {
        let (stored, uncertain) = (self.own_instances(known), known.uncertain_ids());
        let mut owned = pending.owned(&stored);
        for held in &mut owned {
            held.pending |= uncertain.contains(&*held.instance.id);
        }
        let arriving = owned.iter().filter(|held| !held.seen).count();
        let gives_one_up = self.room.must_give_up(key) && pending.is_empty();
        let room = match gives_one_up {
            true => 0,
            false => MAX_INSTANCES.saturating_sub(known.counts.total + arriving),
        };
        let location = self.context.access.layout.locate(key);
        let limits = Limits {
            id_prefix: &self.id_prefix,
            room: room.min(retries.room()),
            namespace_full: self.room.is_full(&location.namespace),
            gives_one_up,
            is_in_dns: self.has_dns_records(key) == Some(true),
            unusable: &pending.unusable_ids(),
            refused: &retries.refused_keys(),
            first_counter: self.context.stamps.peek(),
            least_stamp: wish.least_stamp.unwrap_or(0),
        };
        let export = (wish.export.as_ref()).filter(|_| self.refusal(key, wish, known).is_none());
        plan_instances(export, &owned, &limits)
    }
}
