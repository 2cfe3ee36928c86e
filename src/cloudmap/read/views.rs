//! A service's view, from its instances and every cluster's pages.
//!
//! Where clusters write pages, most services have no Cloud Map service of their own. One that no
//! listing and no beacon has named is taken to have no instances, without a read.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::pages::PageReader;
use super::reader::ServiceReader;
use crate::cloudmap::access::Access;
use crate::cloudmap::catalog::Provisioner;
use crate::cloudmap::client::Operation;
use crate::cloudmap::settings::Settings;
use crate::model::ServiceKey;
use crate::model::format::Format;
use crate::model::view::View;

const CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// Views wait no longer than this for the feed and the pages that it names.
const PAGES_WAIT: Duration = Duration::from_secs(3);

pub(crate) struct Views {
    pub access: Arc<Access>,
    pub settings: Arc<Settings>,
    pub provisioner: Arc<Provisioner>,
    pub services: Arc<ServiceReader>,
    pub pages: Arc<PageReader>,
    pub start: Mutex<Start>,
}

/// How far the first reads have got.
#[derive(Default)]
pub(crate) struct Start {
    has_pages: bool,
    /// The first listing has ended, or keeps failing.
    has_listing: bool,
    /// Services that were asked for too early.
    waiting: BTreeSet<ServiceKey>,
}

impl Views {
    /// `None` if the service has not been read. It then is, and listeners are called.
    pub(crate) fn get(&self, key: &ServiceKey) -> Option<Arc<View>> {
        let mut start = self.start.lock();
        let is_unnamed = self.uses_pages() && self.services.index().get(key).is_none();
        if !start.has_pages || is_unnamed && !start.has_listing {
            start.waiting.insert(key.clone());
            return None;
        }
        drop(start);
        let feed_reads = self.pages.lock().feed_reads;
        let mut view =
            match feed_reads.filter(|_| is_unnamed && self.provisioner.is_first_listing_done()) {
                // The feed would have announced instances.
                Some((first, last)) => Arc::new(View::empty(first.into_std(), last.into_std())),
                None => self.services.view_or_request(key)?,
            };
        let state = &mut *self.pages.lock();
        let own = self.settings.own_source().filter(|_| state.own.is_some());
        if state.peers.has_pages() || state.peers.is_early() || own.is_some() {
            let view = Arc::make_mut(&mut view);
            state
                .peers
                .add_to(key, view, own.as_ref(), Instant::now().into_std());
            if let Some((source, stored)) = own.zip(state.own.as_ref())
                && let Some(share) = stored.cover().find(key, 0).share(&source)
            {
                view.shares.retain(|other| other.source != source);
                view.shares.push(share);
            }
        }
        Some(view)
    }

    /// Whether this cluster or another has pages.
    pub(crate) fn uses_pages(&self) -> bool {
        let writes = self.settings.format == Format::Packed && self.settings.mode.exports();
        writes || self.pages.lock().peers.has_pages()
    }

    pub(crate) fn is_started(&self) -> bool {
        self.start.lock().has_pages
    }

    /// Every service that is known.
    pub(crate) fn keys(&self) -> Vec<ServiceKey> {
        let mut keys: BTreeSet<_> = self.services.index().keys().into_iter().collect();
        let state = self.pages.lock();
        keys.extend(state.peers.services());
        keys.extend(state.own.iter().flat_map(|own| own.cover().services()));
        keys.into_iter().collect()
    }

    /// Lets views out once the first reads are in.
    pub(crate) async fn follow_start(&self) {
        self.access.namespaces.first_listed().await;
        let deadline = Instant::now() + PAGES_WAIT;
        while Instant::now() < deadline && !self.has_read_pages() {
            sleep(CHECK_INTERVAL).await;
        }
        self.advance(|start| start.has_pages = true);
        let outage = || self.access.gateway.lasting_outage(Operation::ListServices);
        while !self.provisioner.is_first_listing_done() && outage().is_none() {
            sleep(CHECK_INTERVAL).await;
        }
        self.advance(|start| start.has_listing = true);
    }

    fn has_read_pages(&self) -> bool {
        let state = self.pages.lock();
        let own = self.settings.own_source().filter(|_| state.own.is_some());
        let mut named = state.peers.named();
        state.feed_reads.is_some()
            && named.all(|(source, stored, _)| {
                Some(source) == own.as_ref()
                    || stored
                        .outdated()
                        .iter()
                        .all(|(group, _)| stored.read_at(*group).is_some())
            })
    }

    fn advance(&self, step: impl FnOnce(&mut Start)) {
        let mut start = self.start.lock();
        step(&mut start);
        let waiting = std::mem::take(&mut start.waiting);
        drop(start);
        waiting.iter().for_each(|key| self.services.notify(key));
    }
}
