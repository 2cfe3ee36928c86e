//! A service's view, from every cluster's pages and the instances of those that are polled.
//!
//! A service that no listing has shown is taken to have no instances, without a read.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::context::Context;
use super::polling::Polling;
use crate::cloudmap::client::Operation;
use crate::cloudmap::feed::HEAD_START;
use crate::model::ServiceKey;
use crate::model::view::View;

const CHECK_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct Views {
    context: Arc<Context>,
    polling: Arc<Polling>,
    start: Mutex<Start>,
}

#[derive(Default)]
struct Start {
    step: Step,
    /// Services that were asked for before the last step.
    early: BTreeSet<ServiceKey>,
}

/// How far the first reads have got.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    #[default]
    ReadingPages,
    Listing,
    /// The first listing has ended, or keeps failing.
    Done,
}

impl Views {
    pub(crate) fn new(context: Arc<Context>, polling: Arc<Polling>) -> Self {
        Self {
            context,
            polling,
            start: Mutex::default(),
        }
    }

    /// `None` if nothing has been read. Listeners are called when more is known.
    pub(crate) fn get_or_request(&self, key: &ServiceKey) -> Option<View> {
        let step = {
            let start = &mut *self.start.lock();
            start
                .early
                .extend((start.step < Step::Done).then(|| key.clone()));
            start.step
        };
        if step == Step::ReadingPages {
            return None;
        }
        let (instances, peers) = (&self.context.instances, &self.context.peers);
        let (now, feed_read) = (Instant::now().into_std(), peers.last_read());
        let is_listed = self.context.provisioner.is_first_listing_done();
        let must_read = instances.index.get(key).is_some()
            || feed_read.is_none()
            || self.polling.is_on()
            || step == Step::Done && !is_listed;
        let known = must_read.then(|| instances.get_or_request(key)).flatten();
        let checked = known.as_ref().filter(|_| !instances.is_failing(key));
        let checked = checked.map_or(now, |known| known.last_read);
        let mut view = peers.resolve(key, known.as_deref(), (checked, now));
        if !must_read && is_listed {
            view.confirmed = feed_read;
        }
        (feed_read.is_some() || known.is_some()).then_some(view)
    }

    pub(crate) fn is_started(&self) -> bool {
        self.start.lock().step > Step::ReadingPages
    }

    /// Follows the first reads, and has the services reconciled again that were asked for meanwhile.
    pub(crate) async fn follow_start(&self) {
        let (access, listeners) = (&self.context.access, &self.context.listeners);
        let advance = |step: Step| {
            let (early, next) = (BTreeSet::new(), &mut *self.start.lock());
            std::mem::replace(next, Start { step, early }).early
        };
        access.namespaces.first_listed().await;
        let deadline = Instant::now() + HEAD_START;
        while Instant::now() < deadline && !self.context.peers.has_read_pages() {
            sleep(CHECK_INTERVAL).await;
        }
        listeners.notify(&advance(Step::Listing));
        let outage = || access.gateway.lasting_outage(Operation::ListServices);
        while !self.context.provisioner.is_first_listing_done() && outage().is_none() {
            sleep(CHECK_INTERVAL).await;
        }
        listeners.notify(&advance(Step::Done));
    }
}
