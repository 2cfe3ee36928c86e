//! What the tasks that read and those that write share, for one term as the leader.

use std::sync::Arc;

use super::instances::Instances;
use super::listeners::Listeners;
use super::scheduler::Scheduler;
use crate::cloudmap::access::Access;
use crate::cloudmap::catalog::Provisioner;
use crate::cloudmap::feed::{Announcer, FeedReader, PeerTable};
use crate::cloudmap::settings::Settings;
use crate::cloudmap::stamps::StampClock;
use crate::model::ServiceKey;

pub(crate) struct Context {
    pub access: Arc<Access>,
    pub settings: Arc<Settings>,
    pub provisioner: Arc<Provisioner>,
    pub peers: Arc<PeerTable>,
    pub feed: Arc<FeedReader>,
    pub announcer: Announcer,
    pub scheduler: Arc<Scheduler>,
    pub instances: Instances,
    pub listeners: Arc<Listeners>,
    pub stamps: StampClock,
}

impl Context {
    pub(crate) fn new(access: Arc<Access>, settings: Arc<Settings>) -> Self {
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
        let clusterset = settings().identity.clusterset.clone();
        let scheduler = Arc::new(Scheduler::new(access(), clusterset));
        let listeners = Arc::new(Listeners::default());
        let instances = Instances::new(
            access(),
            settings(),
            peers.clone(),
            scheduler.clone(),
            listeners.clone(),
        );
        Self {
            access: access(),
            settings: settings(),
            stamps: StampClock::new(settings().stamp_clock),
            announcer: Announcer::new(access(), settings(), feed.clone(), provisioner.clone()),
            provisioner,
            peers,
            feed,
            scheduler,
            instances,
            listeners,
        }
    }

    /// Whether the services have been listed, and each that was asked for is read or `is_excused`.
    pub(crate) fn has_read_all(&self, is_excused: impl Fn(&ServiceKey) -> bool) -> bool {
        self.provisioner.is_first_listing_done()
            && (self.instances.index.all().iter())
                .all(|(key, state)| !state.is_awaited() || is_excused(key))
    }
}
