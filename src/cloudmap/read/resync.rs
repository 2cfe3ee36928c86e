//! Reads services again when what is cached of them may be wrong.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::debug;

use super::context::Context;
use super::listing::Lister;
use super::polling::Polling;
use crate::model::Priority;

const BETWEEN_RESYNCS: Duration = Duration::from_secs(5);

/// Runs until dropped.
pub(crate) async fn resync(context: &Context, lister: &Lister, polling: &Polling) {
    context.access.namespaces.first_listed().await;
    tokio::join!(biased; after_damage(context, lister), after_new_namespaces(context, lister, polling));
}

async fn after_damage(context: &Context, lister: &Lister) {
    let (access, instances) = (&context.access, &context.instances);
    loop {
        instances.damage_found().await;
        debug!("reading every service again, since somebody has deleted an instance");
        access.metrics().resyncs_total.inc();
        let now = Instant::now();
        for key in instances.index.keys() {
            if !instances.is_unused(&key) {
                instances.read_at(&key, Priority::Background, now);
            }
        }
        lister.list_soon();
        sleep(BETWEEN_RESYNCS).await;
    }
}

/// Until a listing shows a namespace, its services are read under its name. Its `HttpName` or
/// owner may turn out to differ.
async fn after_new_namespaces(context: &Context, lister: &Lister, polling: &Polling) {
    let (access, instances) = (&context.access, &context.instances);
    let mut known = access.services.covered();
    loop {
        access.namespaces.changed().await;
        let before = std::mem::replace(&mut known, access.services.covered());
        let visible = access.namespaces.all();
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
        for (key, state) in instances.index.all() {
            let was_read = !state.namespace_missing && !instances.is_failing(&key);
            if let Some(guessed_right) = new.get(&access.layout.locate(&key).namespace)
                && !(*guessed_right && was_read)
                && !state.writing
                && !instances.is_unused(&key)
            {
                instances.read_now(&key, Priority::First);
            }
        }
        if polling.is_on() {
            lister.list_soon();
        }
    }
}
