//! Reconciles the mirror: starts the writes of each service whose instances differ from what is wanted.

use std::sync::Arc;

use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::{Instrument, info_span};

use super::cleanup::delete_empty_services;
use super::desired::Wish;
use super::joined::record_joined_namespaces;
use super::state::Mirror;
use super::writes::publish_service;
use crate::cloudmap::read::Lister;
use crate::cloudmap::write::retry::underway;
use crate::model::export::{Earlier, Mirroring, Progress};
use crate::model::format::Format;
use crate::model::{MAX_LAG, ServiceKey};
use crate::tasks::propagate;

impl Mirror {
    /// Listeners are called when the progress changes.
    pub(crate) fn set(&self, key: &ServiceKey, wish: Wish) -> Mirroring {
        let (instances, wish) = (&self.context.instances, Arc::new(wish));
        let writing = self.desired.update(key, &wish);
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
            let shown_by = Instant::from_std(known.first_read) + MAX_LAG;
            instances.index.recheck_at(key, shown_by);
        }
        let refusal = self.refusal(key, &wish, &known);
        let nothing_sent = (&Default::default(), &Default::default());
        let progress = match writing {
            Some((Progress::Underway, since)) => match instances.read_error(key) {
                Some(error) => Progress::Failed(error.to_string()),
                None => underway(&self.context.access, since),
            },
            Some((progress, _)) => progress,
            None if self.plan((key, &wish), &known, nothing_sent).is_empty() => {
                if wish.export.is_some() && refusal.is_none() {
                    self.desired.mark_in_place(key);
                }
                Progress::Done
            }
            None => {
                let wake = Arc::new(Notify::new());
                instances.index.set_writing(key, Some(wake.clone()));
                self.desired.insert(key, wish, wake);
                Progress::Underway
            }
        };
        refusal.map_or(Mirroring::On(progress), Mirroring::Foreign)
    }

    /// Instances that no object here tells of are left for a listing to find.
    fn must_read(&self, key: &ServiceKey, wish: &Wish) -> bool {
        let context = &self.context;
        let may_have_some = || {
            context.settings.format == Format::Instances
                || !context.provisioner.is_first_listing_done()
                || context.instances.index.get(key).is_some()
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
        let error = self.context.instances.read_error(key);
        error.map_or(Progress::Underway, |error| {
            Progress::ReadsFailing(error.to_string())
        })
    }

    /// Whether reads show exactly the instances that every export should have.
    pub(crate) fn is_complete(&self) -> bool {
        let is_in_place = |key| self.desired.is_in_place(&key);
        (self.pages.exports()).is_some_and(|keys| keys.into_iter().all(is_in_place))
    }

    /// Runs until dropped.
    pub(crate) async fn run(self: &Arc<Self>, lister: &Lister) {
        tokio::join!(
            biased;
            self.start_writes(),
            self.make_room(),
            delete_empty_services(&self.context),
            record_joined_namespaces(self, lister),
        );
    }

    async fn start_writes(self: &Arc<Self>) {
        let mut tasks = JoinSet::new();
        loop {
            let unstarted = tokio::select! {
                biased;
                Some(joined) = tasks.join_next() => {
                    propagate(joined);
                    continue;
                }
                unstarted = self.desired.take_unstarted() => unstarted,
            };
            for (key, wish, wake) in unstarted {
                let span = info_span!("publish", service = %key);
                tasks.spawn(publish_service(self.clone(), key, wish, wake).instrument(span));
            }
        }
    }

    async fn make_room(&self) {
        loop {
            self.pages.lacks_room().await;
            let chosen = self.room.make_room();
            self.context.listeners.notify(&chosen);
        }
    }
}
