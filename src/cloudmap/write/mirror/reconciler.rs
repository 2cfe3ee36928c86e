//! Reconciles the mirror: starts the writes of each service whose instances differ from what is wanted.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::{Instrument, info_span};

use super::cleanup::delete_empty_services;
use super::desired::Wish;
use super::joined::record_joined_namespaces;
use super::room::Room;
use super::shared::Shared;
use super::writes::publish_service;
use crate::cloudmap::read::Lister;
use crate::cloudmap::write::context::WriteContext;
use crate::cloudmap::write::pages::OwnPages;
use crate::model::export::{Earlier, Mirroring, Progress};
use crate::model::format::Format;
use crate::model::{MAX_LAG, ServiceKey, Source};
use crate::tasks::propagate;

/// A service, what is wanted of it, and what wakes its writes.
type Unstarted = (ServiceKey, Arc<Wish>, Arc<Notify>);

pub(crate) struct Mirror {
    shared: Arc<Shared>,
    pages: Arc<OwnPages>,
    /// The exports whose instances were found as wanted, and that have not been written since.
    in_place: Mutex<BTreeSet<ServiceKey>>,
    unstarted: Mutex<Vec<Unstarted>>,
    has_unstarted: Notify,
}

impl Mirror {
    pub(crate) fn new(context: Arc<WriteContext>, pages: Arc<OwnPages>) -> Self {
        let room = Room::new(context.clone(), pages.clone());
        Self {
            shared: Arc::new(Shared::new(context, room)),
            pages,
            in_place: Mutex::default(),
            unstarted: Mutex::default(),
            has_unstarted: Notify::new(),
        }
    }

    /// Listeners are called when the progress changes.
    pub(crate) fn set(&self, key: &ServiceKey, wish: Wish) -> Mirroring {
        let (shared, context) = (&self.shared, &self.shared.context);
        let (instances, wish) = (&context.instances, Arc::new(wish));
        self.in_place.lock().remove(key);
        let writing = shared.desired.update(key, &wish);
        let known = match writing.is_some() || self.must_read(key, &wish) {
            true => instances.get_or_request(key),
            false => match instances.get(key) {
                None => return Mirroring::On(Progress::Done),
                known => known,
            },
        };
        let Some(known) = known else {
            return Mirroring::On(self.unread(key));
        };
        // An earlier leader's last registrations may not show yet.
        if wish.export.is_none() && known.within_startup_lag() {
            (instances.index()).recheck_at(key, Instant::from_std(known.first_read) + MAX_LAG);
        }
        let refusal = shared.refusal(key, &wish, &known);
        let nothing_sent = (&Default::default(), &Default::default());
        let progress = match writing {
            Some((Progress::Underway, since)) => match instances.read_error(key) {
                Some(error) => Progress::Failed(error.to_string()),
                None => context.underway(since),
            },
            Some((progress, _)) => progress,
            None if shared.plan((key, &wish), &known, nothing_sent).is_empty() => {
                let is_in_place = wish.export.is_some() && refusal.is_none();
                self.in_place
                    .lock()
                    .extend(is_in_place.then(|| key.clone()));
                Progress::Done
            }
            None => {
                let wake = Arc::new(Notify::new());
                instances.index().set_writing(key, Some(wake.clone()));
                shared.desired.insert(key, wish.clone(), wake.clone());
                self.unstarted.lock().push((key.clone(), wish, wake));
                self.has_unstarted.notify_one();
                Progress::Underway
            }
        };
        refusal.map_or(Mirroring::On(progress), Mirroring::Foreign)
    }

    /// Instances that no object here tells of are left for a listing to find.
    fn must_read(&self, key: &ServiceKey, wish: &Wish) -> bool {
        let context = &self.shared.context;
        let may_have_some = || {
            context.settings.format == Format::Instances
                || !context.provisioner.is_first_listing_done()
                || context.instances.index().get(key).is_some()
        };
        match wish.earlier {
            _ if wish.export.is_some() => true,
            Earlier::Registered => true,
            Earlier::Exported => may_have_some(),
            Earlier::NotExported => false,
        }
    }

    /// Of a service that has not been read.
    pub(crate) fn unread(&self, key: &ServiceKey) -> Progress {
        let error = self.shared.context.instances.read_error(key);
        error.map_or(Progress::Underway, |error| {
            Progress::ReadsFailing(error.to_string())
        })
    }

    /// Whether the service has instances of this cluster, or is about to.
    pub(crate) fn has(&self, key: &ServiceKey) -> bool {
        let wish = self.shared.desired.wish(key);
        wish.map_or_else(
            || self.shared.has_own_instances(key),
            |wish| wish.export.is_some(),
        )
    }

    pub(crate) fn has_instances(&self, key: &ServiceKey) -> bool {
        self.shared.has_own_instances(key)
    }

    /// Whether reads show exactly the instances that the export should have.
    pub(crate) fn is_in_place(&self, key: &ServiceKey) -> bool {
        self.in_place.lock().contains(key)
    }

    /// Whether the services have been listed, and read, as far as it can be.
    pub(crate) fn has_read_all(&self) -> bool {
        let WriteContext {
            instances,
            provisioner,
            ..
        } = &*self.shared.context;
        let states = instances.index().all();
        provisioner.is_first_listing_done()
            && (states.iter()).all(|(key, state)| {
                state.was_read || instances.is_failing(key) || !state.is_requested
            })
    }

    /// Takes over the AWS controller's instances under this cluster's id. Returns whether that is new.
    pub(crate) fn adopt(&self) -> bool {
        self.shared.adopt()
    }

    /// The sources whose instances this process writes.
    pub(crate) fn own_sources(&self) -> Vec<Source> {
        self.shared.own_sources()
    }

    /// Says whether another cluster reads the mirror, so that the metrics of exports count it.
    pub(crate) fn set_read(&self, is_read: bool) {
        self.shared.desired.set_read(is_read);
    }

    /// All, and those that another cluster waits for.
    pub(crate) fn pending_writes(&self) -> (usize, usize) {
        let all = self.shared.desired.pending_writes();
        (
            all,
            if self.shared.desired.is_read() {
                all
            } else {
                0
            },
        )
    }

    /// Runs until dropped.
    pub(crate) async fn run(&self, lister: &Lister) {
        let context = &self.shared.context;
        let ttl = context.settings.empty_service_ttl;
        tokio::join!(
            biased;
            self.start_writes(),
            self.make_room(),
            delete_empty_services(&context.access, &context.instances, ttl),
            record_joined_namespaces(&self.shared, lister),
        );
    }

    async fn start_writes(&self) {
        let mut tasks = JoinSet::new();
        loop {
            for (key, wish, wake) in std::mem::take(&mut *self.unstarted.lock()) {
                let span = info_span!("publish", service = %key);
                tasks.spawn(publish_service(self.shared.clone(), key, wish, wake).instrument(span));
            }
            tokio::select! {
                biased;
                Some(joined) = tasks.join_next() => { propagate(joined); }
                () = self.has_unstarted.notified() => {}
            }
        }
    }

    async fn make_room(&self) {
        loop {
            self.pages.lacks_room().await;
            let chosen = self.shared.room.make_room();
            self.shared.context.listeners.notify(&chosen);
        }
    }
}
