//! Records in the beacon where this cluster exports into services that others created.
//!
//! A leader looks for orphaned instances in every service that a cloudmap-mcs created. Others'
//! services can be thousands, so of those it reads only the ones that this record points to.

use std::ops::BitOr;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::state::Mirror;
use crate::cloudmap::read::Lister;
use crate::model::MAX_LAG;
use crate::model::format::NamespaceFilter;
use crate::tasks::pause_after_pass;

/// By then, the last writes of an earlier leader have landed and the sweep has had time to see them.
const KEEP_INHERITED: Duration = Duration::from_secs(600);

/// Runs until dropped.
pub(super) async fn record_joined_namespaces(mirror: &Mirror, lister: &Lister) {
    let context = &mirror.context;
    context.feed.first_read().await;
    let began = Instant::now();
    loop {
        let states = context.instances.index.all();
        let is_foreign = |key| mirror.is_foreign(key);
        // What the last leader recorded stays until it has been searched.
        let searched = began.elapsed() >= KEEP_INHERITED
            && lister.has_listed_since(began)
            && states
                .iter()
                .all(|(key, state)| state.was_read || !is_foreign(key));
        // An old read of the feed may have hidden that record. So at first, every namespace that is
        // being searched counts, and the next leader searches it too.
        let is_early = began.elapsed() < MAX_LAG;
        let joined = states
            .iter()
            .filter(|(key, state)| {
                is_foreign(key) && (is_early || state.writing || mirror.has_instances(key))
            })
            .map(|(key, _)| NamespaceFilter::of(key.namespace()))
            .fold(NamespaceFilter::default(), BitOr::bitor);
        if searched {
            context.announcer.set_joined(joined);
        } else {
            context.announcer.add_joined(joined);
        }
        sleep(pause_after_pass(states.len())).await;
    }
}
