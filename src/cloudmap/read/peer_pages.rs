//! Reads other clusters' pages: the groups that a beacon announces, or all in turn if it is silent.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::listeners::Listeners;
use super::scheduler::{Answer, Read, Scheduler};
use crate::cloudmap::feed::PeerTable;
use crate::cloudmap::settings::Settings;
use crate::model::format::pages::Scope;
use crate::model::{Priority, Source};

pub(crate) struct PeerPages {
    settings: Arc<Settings>,
    peers: Arc<PeerTable>,
    scheduler: Arc<Scheduler>,
    listeners: Arc<Listeners>,
    /// When the last read of each peer that has ended was sent.
    last_reads: Mutex<BTreeMap<Source, Instant>>,
}

impl PeerPages {
    pub(crate) fn new(
        settings: Arc<Settings>,
        peers: Arc<PeerTable>,
        scheduler: Arc<Scheduler>,
        listeners: Arc<Listeners>,
    ) -> Self {
        Self {
            settings,
            peers,
            scheduler,
            listeners,
            last_reads: Mutex::default(),
        }
    }

    /// Queues the reads that the beacons call for.
    pub(crate) fn schedule(&self) {
        for (source, outdated, polled) in self.peers.page_reads() {
            self.scheduler.await_pages(&source, outdated);
            if let Some(read) = polled.map(|scope| Read::of_pages(&source, scope)) {
                let last = self.last_reads.lock().get(&source).copied();
                let last = last.max(self.scheduler.last_sent(&read));
                let at = last.map_or_else(Instant::now, |last| last + self.settings.poll_interval);
                self.scheduler.schedule(&read, Priority::Pages, at);
            }
        }
    }

    pub(crate) fn take_in(&self, source: &Source, scope: Scope, answer: Answer) {
        self.last_reads.lock().insert(source.clone(), answer.began);
        match answer.result {
            Ok(found) => {
                let changed =
                    (self.peers).take_in_pages((source, scope), &found.instances, answer.began);
                self.listeners.notify(&changed);
            }
            Err(error) if error.is_permission_denied() => self.peers.deny_pages(source),
            Err(_) => {}
        }
        self.schedule();
    }
}
