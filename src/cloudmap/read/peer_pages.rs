//! Reads other clusters' pages: the groups that a beacon announces, or all in turn if it is silent.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::context::Context;
use super::scheduler::{Answer, Read};
use crate::model::format::pages::Scope;
use crate::model::{Priority, Source};

pub(crate) struct PeerPages {
    context: Arc<Context>,
    /// When the last read of each peer that has ended was sent.
    last_reads: Mutex<BTreeMap<Source, Instant>>,
}

impl PeerPages {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        Self {
            context,
            last_reads: Mutex::default(),
        }
    }

    /// Queues the reads that the beacons call for.
    pub(crate) fn schedule(&self) {
        let (context, scheduler) = (&self.context, &self.context.scheduler);
        for (source, outdated, polled) in context.peers.page_reads() {
            scheduler.await_pages(&source, outdated);
            if let Some(read) = polled.map(|scope| Read::of_pages(&source, scope)) {
                let last = self.last_reads.lock().get(&source).copied();
                let last = last.max(scheduler.last_sent(&read));
                let due = last.map(|last| last + context.settings.poll_interval);
                scheduler.schedule(&read, Priority::Pages, due.unwrap_or_else(Instant::now));
            }
        }
    }

    pub(crate) fn take_in(&self, source: &Source, scope: Scope, answer: Answer) {
        let peers = &self.context.peers;
        self.last_reads.lock().insert(source.clone(), answer.began);
        match answer.result {
            Ok(found) => {
                let changed = peers.take_in_pages((source, scope), &found.instances, answer.began);
                self.context.listeners.notify(&changed);
            }
            Err(error) if error.is_permission_denied() => peers.deny_pages(source),
            Err(_) => {}
        }
        self.schedule();
    }
}
