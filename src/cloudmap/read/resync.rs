//! Reads services again when what is cached of them may be wrong.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::debug;

use super::instances::Instances;
use super::listing::Lister;
use super::polling::Polling;
use crate::cloudmap::access::Access;
use crate::model::Priority;

const BETWEEN_RESYNCS: Duration = Duration::from_secs(5);

pub(crate) struct Resync<'a> {
    pub access: &'a Access,
    pub instances: &'a Instances,
    pub lister: &'a Lister,
    pub polling: &'a Polling,
}

impl Resync<'_> {
    /// Runs until dropped.
    pub(crate) async fn run(&self) {
        self.access.namespaces.first_listed().await;
        tokio::join!(biased; self.after_damage(), self.after_new_namespaces());
    }

    async fn after_damage(&self) {
        loop {
            self.instances.damage_found().await;
            debug!("reading every service again, since somebody has deleted an instance");
            self.access.gateway.metrics().resyncs_total.inc();
            let now = Instant::now();
            for key in self.instances.index().keys() {
                if !self.instances.is_unused(&key) {
                    self.instances.read_at(&key, Priority::Background, now);
                }
            }
            self.lister.list_soon();
            sleep(BETWEEN_RESYNCS).await;
        }
    }

    /// Until a listing shows a namespace, its services are read under its name. Its `HttpName` or
    /// owner may turn out to differ.
    async fn after_new_namespaces(&self) {
        let mut known = self.access.services.covered();
        loop {
            self.access.namespaces.changed().await;
            let before = std::mem::replace(&mut known, self.access.services.covered());
            let visible = self.access.namespaces.all();
            let new: BTreeMap<_, _> = known
                .iter()
                .filter(|namespace| !before.contains(namespace))
                .map(|namespace| {
                    let all = visible.iter().chain(&before);
                    let guessed_right = *namespace.http_name == *namespace.name
                        && all.filter(|other| other.name == namespace.name).count() == 1;
                    (&namespace.name, guessed_right)
                })
                .collect();
            if new.is_empty() {
                continue;
            }
            for (key, state) in self.instances.index().all() {
                let was_read = !state.namespace_missing && !self.instances.is_failing(&key);
                if let Some(guessed_right) = new.get(&self.access.layout.locate(&key).namespace)
                    && !(*guessed_right && was_read)
                    && !state.writing
                    && !self.instances.is_unused(&key)
                {
                    self.instances
                        .read_at(&key, Priority::First, Instant::now());
                }
            }
            if self.polling.is_on() {
                self.lister.list_soon();
            }
        }
    }
}
