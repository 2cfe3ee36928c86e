//! This cluster's pages, as the exporter and the handover see them.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tracing::debug;

use super::state::PageState;
use super::writes::PageWrites;
use crate::cloudmap::client::wire::DeleteService;
use crate::cloudmap::read::{Answer, Context, Subject};
use crate::cloudmap::write::publication::publish;
use crate::cloudmap::write::retry::underway;
use crate::model::export::handover::Stage;
use crate::model::export::{Claim, Paging, Progress};
use crate::model::format::beacon::OVERDUE;
use crate::model::format::pages::{Book, Listing, PageIndex, Scope, StoredPages};
use crate::model::{LocalExport, Location, Priority, ServiceKey, Share};

pub(crate) struct OwnPages {
    context: Arc<Context>,
    state: Mutex<PageState>,
    /// Signals a new wish or a new read.
    wake: Notify,
    /// Signals that the quota has refused a page.
    no_room: Notify,
}

impl OwnPages {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        let state = PageState {
            book: Book::new(context.settings.identity.id_prefix()),
            ..PageState::default()
        };
        Self {
            context,
            state: Mutex::new(state),
            wake: Notify::new(),
            no_room: Notify::new(),
        }
    }

    pub(crate) fn location(&self) -> Location {
        let identity = &self.context.settings.identity;
        (self.context.access.layout).pages(&identity.clusterset, &identity.source())
    }

    /// Names the services that an earlier leader may have exported. Each must be set or kept.
    pub(crate) fn expect(&self, keys: BTreeSet<ServiceKey>) {
        self.state.lock().unreported = Some(keys);
        self.wake.notify_one();
    }

    /// What the service should export cannot be told, so it stays as it is.
    pub(crate) fn keep(&self, key: &ServiceKey) {
        let mut state = self.state.lock();
        if state.report(key) {
            state.kept.insert(key.clone());
        }
    }

    /// `None` withdraws the export.
    pub(crate) fn set(&self, key: &ServiceKey, wanted: Option<&LocalExport>) -> Paging {
        let listing = wanted.map(Listing::of);
        if let Some(obstacle) = listing.as_ref().and_then(|listing| listing.obstacle(key)) {
            self.keep(key);
            return self.paging(Progress::Failed(obstacle.into()));
        }
        let mut state = self.state.lock();
        if state.set(key, listing, self.context.stamps.peek()) {
            self.wake.notify_one();
        }
        let missing = state.book.missing(key).filter(|_| wanted.is_some());
        // Exports have stopped waiting for the feed.
        let is_unreadable =
            state.stage == Stage::Unknown && self.context.feed.claim() != Claim::Unknown;
        let of_feed = self.context.feed.unavailable().filter(|_| is_unreadable);
        let failure = state.failure.clone().or(of_feed);
        let progress = match (state.waiting.get(key), failure, missing) {
            (.., Some(count)) => Progress::Failed(explain_missing(count)),
            (None, ..) => Progress::Done,
            (Some(_), Some(cause), _) => Progress::Failed(cause),
            (Some((_, true)), ..) if wanted.is_some() => Progress::Done,
            (Some((since, _)), ..) => match self.read_error() {
                Some(cause) if !state.book.is_open() => Progress::ReadsFailing(cause),
                Some(cause) => Progress::Failed(cause),
                None => underway(&self.context.access, Instant::from_std(since)),
            },
        };
        drop(state);
        self.paging(progress)
    }

    fn read_error(&self) -> Option<String> {
        let subject = Subject::Pages(self.context.settings.identity.source());
        let error = self.context.scheduler.lasting_failure(&subject)?;
        Some(error.to_string())
    }

    fn paging(&self, progress: Progress) -> Paging {
        let state = self.state.lock();
        match &state.index {
            Some(index) if index.complete => Paging::Complete(progress),
            Some(_) => Paging::Incomplete(progress),
            None if state.stage == Stage::Unknown && self.context.settings.change_feed => {
                Paging::Incomplete(progress)
            }
            None => Paging::Off,
        }
    }

    /// Withdraws every export, including those that were to be kept.
    pub(crate) fn clear(&self) {
        let mut state = self.state.lock();
        for key in Vec::from_iter(state.book.services().cloned()) {
            state.set(&key, None, self.context.stamps.peek());
        }
        (state.kept, state.unreported) = (BTreeSet::new(), Some(BTreeSet::new()));
        self.wake.notify_one();
    }

    /// If the service's change cannot be written: the stamp from which readers prefer its instances.
    pub(crate) fn outdated_from(&self, key: &ServiceKey) -> Option<u64> {
        let state = self.state.lock();
        let version = state.failure.as_ref().and(state.waiting.version_of(key))?;
        let beacon =
            (self.context.peers).newest_beacon(&self.context.settings.identity.source())?;
        let latest = version.max(beacon.complete_pages()?.as_of);
        Some(latest.saturating_add(OVERDUE.as_millis() as u64))
    }

    /// The services that are wanted, that reads show, or whose progress is awaited.
    pub(crate) fn services(&self) -> BTreeSet<ServiceKey> {
        let state = self.state.lock();
        let stored = state
            .stored
            .iter()
            .flat_map(|stored| stored.cover().services());
        let wanted = state.book.services().chain(state.waiting.services());
        wanted.cloned().chain(stored).collect()
    }

    /// The services that are wanted. `None` until the exporter has reported all.
    pub(crate) fn exports(&self) -> Option<Vec<ServiceKey>> {
        let state = self.state.lock();
        let all = state.book.services().chain(&state.kept);
        state.is_reported().then(|| all.cloned().collect())
    }

    /// Whether the service is in the pages, or may be.
    pub(crate) fn may_have(&self, key: &ServiceKey) -> bool {
        let state = self.state.lock();
        let mut unreported = state.unreported.iter();
        state.book.has(key) || state.kept.contains(key) || unreported.any(|keys| keys.contains(key))
    }

    /// What reads show of the service, while the pages are written.
    pub(crate) fn stored_share(&self, key: &ServiceKey) -> Option<Share> {
        let state = self.state.lock();
        let stored = state
            .stored
            .as_ref()
            .filter(|_| state.stage.writes_pages())?;
        (stored.cover().find(key, 0)).share(&self.context.settings.identity.source())
    }

    /// Whether they have been read, if there are any.
    pub(crate) fn is_read(&self) -> bool {
        let state = self.state.lock();
        let is_undecided = state.stage == Stage::Unknown
            && self.context.settings.change_feed
            && self.context.feed.unavailable().is_none();
        !is_undecided && state.stored.as_ref().is_none_or(StoredPages::is_read)
    }

    pub(crate) fn is_empty_and_shown(&self) -> bool {
        self.state.lock().book.is_empty_and_shown()
    }

    /// How many instances reads show.
    pub(crate) fn instance_count(&self) -> usize {
        let state = self.state.lock();
        state.stored.iter().flat_map(StoredPages::instances).count()
    }

    pub(crate) fn pending_writes(&self) -> usize {
        self.state.lock().pending_writes
    }

    /// Completes when the quota has refused a page. For one waiter.
    pub(crate) async fn lacks_room(&self) {
        self.no_room.notified().await;
    }

    pub(crate) fn stage(&self) -> Stage {
        self.state.lock().stage
    }

    /// `inherited` is what an earlier leader's beacon says of pages that are still current.
    pub(crate) fn set_stage(&self, stage: Stage, inherited: Option<PageIndex>) {
        let (stamps, mut state) = (&self.context.stamps, self.state.lock());
        let inherited = inherited.filter(|index| index.since <= stamps.max_version());
        let index = state.index.take().or(inherited);
        let first = || PageIndex::starting_at(stamps.peek());
        state.index = stage.writes_pages().then(|| index.unwrap_or_else(first));
        state.stage = stage;
        self.context.announcer.set_pages(state.index.clone());
        if stage.writes_pages() || stage == Stage::Removing {
            let expected = state.index.as_ref().map_or(0, |index| index.pages);
            (state.stored).get_or_insert_with(|| StoredPages::unlimited(expected));
        }
        self.wake.notify_one();
    }

    pub(crate) fn take_in(&self, scope: Scope, answer: Answer) {
        if let (Some(stored), Ok(found)) = (&mut self.state.lock().stored, answer.result) {
            let changed =
                stored.take_in(scope, &found.instances, answer.began.into_std(), &|_| true);
            self.context.listeners.notify(&changed);
        }
        self.wake.notify_one();
    }

    /// Runs until dropped.
    pub(crate) async fn run(&self) {
        loop {
            while self.state.lock().stored.is_none() {
                self.wake.notified().await;
            }
            let writes =
                PageWrites::new(&self.context, self.location(), &self.state, &self.no_room);
            Box::pin(publish(writes, &self.wake)).await;
            self.delete_service().await;
            let mut state = self.state.lock();
            (state.stage, state.stored) = (Stage::NoPages, None);
            (state.failure, state.pending_writes) = (None, 0);
            let waiting = std::mem::take(&mut state.waiting);
            self.context.listeners.notify(waiting.services());
        }
    }

    async fn delete_service(&self) {
        let (access, location) = (&self.context.access, self.location());
        if let Some(service) = access.services.get(&location) {
            let call = DeleteService {
                service: service.handle.to_string(),
            };
            // If it stays, the next listing shows it, and it is tried again.
            if let Err(error) = access.gateway.call(Priority::Background, &call).await {
                debug!("the service of this cluster's pages stays: {error}");
            }
            access.services.evict(&location);
        }
    }
}

fn explain_missing(endpoints: usize) -> String {
    let what = match endpoints {
        0 => "this export's latest settings".into(),
        _ => format!("{endpoints} of this Service's endpoints"),
    };
    format!(
        "The Cloud Map quota \"Instances per namespace\" leaves no room for another page, so other clusters lack \
         {what}. Raise the quota in Service Quotas, or remove instances from the \
         namespace of the change feed"
    )
}
