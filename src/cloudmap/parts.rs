//! Builds the parts that talk to Cloud Map, connects them, and runs them.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::time::Instant;
use tracing::{Instrument, info_span};

use super::access::Access;
use super::catalog::Provisioner;
use super::feed::{Announcer, FeedListener, FeedReader, PeerTable};
use super::gauges;
use super::read::{
    Answer, Instances, Listeners, Lister, PeerPages, Polling, Read, Resync, Scheduler, Subject,
    Views, sweep,
};
use super::settings::Settings;
use super::write::{Publisher, StampClock, WriteContext};
use crate::model::ServiceKey;
use crate::model::peers::Changes;

pub(super) struct Parts {
    pub context: Arc<WriteContext>,
    pub views: Views,
    pub lister: Lister,
    pub publisher: Publisher,
    peer_pages: Arc<PeerPages>,
    polling: Arc<Polling>,
}

impl Parts {
    pub(super) fn new(access: Access, settings: Settings) -> Self {
        let (access, settings) = (Arc::new(access), Arc::new(settings));
        let (access, settings) = (|| access.clone(), || settings.clone());
        let peers = Arc::new(PeerTable::new(access(), settings()));
        let feed = Arc::new(FeedReader::new(access(), settings(), peers.clone()));
        let provisioner = Arc::new(Provisioner::new(
            access().gateway.clone(),
            access().namespaces.clone(),
            access().services.clone(),
            settings(),
            feed.location().namespace.clone(),
        ));
        let scheduler = Arc::new(Scheduler::new(
            access(),
            settings().identity.clusterset.clone(),
        ));
        let listeners = Arc::new(Listeners::default());
        let instances = Instances::new(
            access(),
            settings(),
            peers.clone(),
            scheduler.clone(),
            listeners.clone(),
        );
        let instances = Arc::new(instances);
        let peer_pages = PeerPages::new(
            settings(),
            peers.clone(),
            scheduler.clone(),
            listeners.clone(),
        );
        let polling = Arc::new(Polling::new(settings(), instances.clone(), peers.clone()));
        let views = Views::new(
            peers.clone(),
            instances.clone(),
            polling.clone(),
            provisioner.clone(),
        );
        let lister = Lister::new(
            access(),
            settings(),
            instances.clone(),
            feed.clone(),
            peers.clone(),
            polling.clone(),
        );
        let announcer = Announcer::new(access(), settings(), feed.clone(), provisioner.clone());
        let context = Arc::new(WriteContext {
            access: access(),
            settings: settings(),
            stamps: StampClock::new(settings().stamp_clock),
            announcer: Arc::new(announcer),
            provisioner,
            peers,
            feed,
            scheduler,
            instances,
            listeners,
        });
        Self {
            publisher: Publisher::new(context.clone()),
            peer_pages: Arc::new(peer_pages),
            context,
            views,
            lister,
            polling,
        }
    }

    /// Every service that is known.
    pub(super) fn keys(&self) -> BTreeSet<ServiceKey> {
        let mut keys = self.publisher.pages.services();
        keys.extend(self.context.instances.index().keys());
        keys.extend(self.context.peers.services());
        keys
    }

    /// Runs until dropped.
    pub(super) async fn run(&self) {
        let (context, lister, polling) = (&*self.context, &self.lister, &*self.polling);
        let WriteContext {
            access,
            feed,
            announcer,
            instances,
            provisioner,
            ..
        } = context;
        let writing = async {
            if context.settings.mode.exports() {
                let beacon = announcer.run().instrument(info_span!("beacon"));
                tokio::join!(biased; provisioner.run(), self.publisher.run(lister), beacon);
            }
        };
        let reading = async {
            access.namespaces.first_listed().await;
            feed.head_start().await;
            context.scheduler.run(self.take_in()).await;
        };
        let resync = Resync {
            access,
            instances,
            lister,
            polling,
        };
        tokio::join!(
            biased;
            access.namespaces.run(),
            feed.run(self).instrument(info_span!("feed")),
            reading.instrument(info_span!("reader")),
            self.views.follow_start(access, &context.listeners),
            writing,
            lister.run(provisioner).instrument(info_span!("listing")),
            sweep(instances).instrument(info_span!("sweep")),
            resync.run().instrument(info_span!("resync")),
            polling.run(feed, announcer, access.gateway.metrics()).instrument(info_span!("polling")),
            gauges::keep_current(context, &self.publisher).instrument(info_span!("gauges")),
        );
    }

    /// Hands each answer to the part that asked for it.
    fn take_in(&self) -> impl Fn(&Read, Answer) + use<> {
        let (instances, own) = (
            self.context.instances.clone(),
            self.context.settings.own_source(),
        );
        let (own_pages, peer_pages) = (self.publisher.pages.clone(), self.peer_pages.clone());
        move |Read { subject, scope }, answer| match subject {
            Subject::Service(key) => instances.take_in(key, answer),
            Subject::Pages(source) if Some(source) == own.as_ref() => {
                own_pages.take_in(*scope, answer)
            }
            Subject::Pages(source) => peer_pages.take_in(source, *scope, answer),
        }
    }
}

impl FeedListener for Parts {
    fn on_read(&self, changes: Changes) {
        self.peer_pages.schedule();
        let with_instances = self.context.instances.follow_peers(&changes);
        (self.context.listeners).notify(changes.services.union(&with_instances));
    }

    fn on_claim_changed(&self) {
        self.context.listeners.notify(&self.keys());
    }

    fn first_success(&self) -> Option<Instant> {
        self.context.instances.first_success()
    }
}
