//! Carries out the choice of formats: starts and ends the pages, and says who needs instances.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tracing::{debug, info, warn};

use super::context::WriteContext;
use super::page_writes::PageWrites;
use super::pages::DesiredPages;
use super::publication::publish;
use crate::cloudmap::client::wire::DeleteService;
use crate::model::export::Claim;
use crate::model::export::handover::{Facts, Handover, Instances, Stage};
use crate::model::format::Format;
use crate::model::format::pages::{Book, PageIndex, StoredPages};
use crate::model::{ClusterId, Priority, ServiceKey};

const PERIOD: Duration = Duration::from_secs(1);
/// A new cluster's first instances may show before its beacon.
const BEACON_WAIT: Duration = Duration::from_secs(10);

pub(crate) struct Formats {
    context: Arc<WriteContext>,
    pub pages: Mutex<DesiredPages>,
    pub choice: Mutex<Choice>,
    start_pages: Notify,
}

pub(crate) struct Choice {
    pub handover: Handover,
    pub is_leaving: bool,
    /// While pages give way to instances: whether each export's instances have been seen.
    pub unpacked: BTreeMap<ServiceKey, bool>,
    /// Since when each cluster has had instances and no beacon.
    without_beacon: BTreeMap<ClusterId, Instant>,
    old_peers: BTreeSet<ClusterId>,
}

impl Formats {
    pub(crate) fn new(context: Arc<WriteContext>) -> Self {
        let pages = DesiredPages {
            book: Book::new(context.id_prefix.clone()),
            ..DesiredPages::default()
        };
        let choice = Choice {
            handover: Handover::new(context.settings.format),
            is_leaving: false,
            unpacked: BTreeMap::new(),
            without_beacon: BTreeMap::new(),
            old_peers: BTreeSet::new(),
        };
        Self {
            context,
            pages: Mutex::new(pages),
            choice: Mutex::new(choice),
            start_pages: Notify::new(),
        }
    }

    /// The first call after the feed was read decides it.
    pub(crate) fn stage(&self) -> Stage {
        if self.choice.lock().handover.stage == Stage::Unknown {
            self.step();
        }
        self.choice.lock().handover.stage
    }

    /// Runs until dropped.
    pub(crate) async fn run(&self) {
        let choosing = async {
            let mut claim = self.context.feed.watch_claim();
            loop {
                self.step();
                let _ = timeout(PERIOD, claim.changed()).await;
            }
        };
        let writing = async {
            loop {
                self.start_pages.notified().await;
                let writes = PageWrites::new(&self.context, &self.pages);
                Box::pin(publish(writes, &self.context.pages.on_own_read)).await;
                self.finish_removal().await;
            }
        };
        tokio::join!(biased; choosing, writing);
    }

    fn step(&self) {
        let (context, claim) = (&*self.context, self.context.feed.claim());
        if claim == Claim::Unknown {
            return;
        }
        let source = context.settings.identity.source();
        let mut choice = self.choice.lock();
        let mut pages = self.pages.lock();
        if context.settings.format == Format::Packed {
            self.find_old_peers(&mut choice);
        }
        let beacon = context.pages.lock().peers.newest_beacon(&source).cloned();
        // With the feed off, this cluster takes its beacon away.
        let announced = beacon
            .and_then(|beacon| beacon.pages)
            .filter(|_| context.settings.change_feed);
        let before = (choice.handover.stage, choice.handover.instances);
        let is_calm = matches!(before.0, Stage::Packed(Some(_)));
        let facts = Facts {
            may_export: !matches!(claim, Claim::Lost(_)) && !choice.is_leaving,
            announced: announced.as_ref().map(|index| index.complete),
            has_service: context
                .access
                .services
                .get(&context.pages.location(&source))
                .is_some(),
            pages_empty: pages.book.is_empty_and_shown(),
            old_peers: !choice.old_peers.is_empty(),
            knows_peers: is_calm
                || context.settings.format == Format::Packed
                    && pages.book.is_shown()
                    && self.has_read_instances(),
            instances_written: pages.is_reported()
                && choice.unpacked.values().all(|seen| *seen)
                && pages
                    .book
                    .services()
                    .all(|key| choice.unpacked.contains_key(key)),
        };
        choice.handover.step(&facts, Instant::now().into_std());
        let (stage, instances) = (choice.handover.stage, choice.handover.instances);
        drop(choice);
        if std::mem::discriminant(&stage) != std::mem::discriminant(&before.0) {
            self.enter(stage, before.0, &mut pages, announced);
        }
        if instances != before.1 {
            let mut keys: BTreeSet<_> = context.reader.index().keys().into_iter().collect();
            keys.extend(
                pages
                    .book
                    .services()
                    .filter(|_| instances == Instances::All)
                    .cloned(),
            );
            drop(pages);
            keys.iter().for_each(|key| context.reader.notify(key));
        }
    }

    fn enter(
        &self,
        stage: Stage,
        before: Stage,
        pages: &mut DesiredPages,
        announced: Option<PageIndex>,
    ) {
        let context = &*self.context;
        let first = || PageIndex::starting_at(context.peek_stamp());
        let inherited =
            announced.filter(|index| before == Stage::Unknown && index.since <= context.horizon());
        let index = pages.index.take().or(inherited);
        pages.index = stage.announces_pages().then(|| index.unwrap_or_else(first));
        context.announcer.set_pages(pages.index.clone());
        pages.is_closing = stage == Stage::Removing;
        if stage.writes_pages() || pages.is_closing {
            let own = &mut context.pages.lock().own;
            if own.is_none() {
                *own = Some(StoredPages::expecting(
                    pages.index.as_ref().map_or(0, |index| index.pages),
                ));
                self.start_pages.notify_one();
            }
        }
        context.pages.on_own_read.notify_one();
        match stage {
            Stage::Packed(_) => info!("exporting in the packed format"),
            Stage::Unpacking(_) => info!(
                "switching to the instances format. The pages count until every export has its instances"
            ),
            Stage::Unpacked(_) => info!("this cluster's instances count again"),
            Stage::Removing => info!("removing this cluster's pages"),
            _ => {}
        }
    }

    async fn finish_removal(&self) {
        let context = &*self.context;
        let location = context.pages.location(&context.settings.identity.source());
        if let Some(service) = context.access.services.get(&location) {
            let call = DeleteService {
                service: service.handle.to_string(),
            };
            // If it stays, the next listing shows it, and it is tried again.
            if let Err(error) = context
                .access
                .gateway
                .call(Priority::Background, &call)
                .await
            {
                debug!("the service of this cluster's pages stays: {error}");
            }
            context.access.services.evict(&location);
        }
        self.choice.lock().handover.removed();
        self.choice.lock().unpacked.clear();
        let mut pages = self.pages.lock();
        if context.settings.format == Format::Instances {
            pages.book = Book::new(context.id_prefix.clone());
        }
        let waiting = std::mem::take(&mut pages.waiting);
        (pages.is_closing, pages.failure, pages.pending_writes) = (false, None, 0);
        context.pages.lock().own = None;
        drop(pages);
        waiting
            .services()
            .for_each(|key| context.reader.notify(key));
    }

    fn has_read_instances(&self) -> bool {
        let (reader, provisioner) = (&self.context.reader, &self.context.provisioner);
        let states = reader.index().all();
        provisioner.is_first_listing_done()
            && states
                .iter()
                .all(|(key, state)| state.was_read || state.failing || reader.is_unused(key))
    }

    /// A beacon of release 0.1.0, or instances without any beacon, may mean an importer of instances alone.
    fn find_old_peers(&self, choice: &mut Choice) {
        let (context, now) = (&*self.context, Instant::now());
        let (views, own) = (
            context.reader.cache().views(),
            context.settings.identity.source(),
        );
        let state = context.pages.lock();
        let sources = views
            .iter()
            .flat_map(|(_, view)| view.present())
            .map(|share| &share.source);
        let silent = sources
            .filter(|source| source.cluster != own.cluster && !state.peers.has_beacon(source));
        let since = |id: &ClusterId| (id.clone(), *choice.without_beacon.get(id).unwrap_or(&now));
        choice.without_beacon = silent.map(|source| since(&source.cluster)).collect();
        let lasting = choice
            .without_beacon
            .iter()
            .filter(|(_, since)| now >= **since + BEACON_WAIT);
        let mut causes: BTreeMap<_, _> = lasting
            .map(|(id, _)| (id.clone(), "it has instances and no beacon"))
            .collect();
        let old = state.peers.old_releases().filter(|id| **id != own.cluster);
        causes.extend(old.map(|id| (id.clone(), "its beacon is that of release 0.1.0")));

        let gauge = &context.access.gateway.metrics().peer_needs_instances;
        gauge.reset();
        for (peer, cause) in &causes {
            gauge.with_label_values(&[peer.as_str()]).set(1);
            if !choice.old_peers.contains(peer) {
                warn!(%peer, "writing instances too, since cluster {peer} may be unable to read pages: {cause}. Upgrade it, or prune it if it is gone");
            }
        }
        if causes.is_empty() && !choice.old_peers.is_empty() {
            info!("every cluster can read pages now");
        }
        choice.old_peers = causes.into_keys().collect();
    }
}
