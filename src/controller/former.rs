//! Withdraws what this cluster has stored under an earlier id, or in an earlier place.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::cloudmap::{Access, CloudMap, Error, Settings};
use crate::model::peers::FeedRead;
use crate::model::{ABSENCE_TIMEOUT, Identity, Layout, NEW_PEER_WAIT, Origin, Priority};
use crate::worker::Context;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// `access` and `settings` are those of the earlier `origin`, and `current` is this term's.
pub(super) async fn withdraw(
    origin: &Origin,
    (access, mut settings): (Access, Settings),
    current: &Context,
) {
    let advice = origin.how_to_prune(&settings.identity.cluster);
    // Where there is no beacon, no page is to be written.
    settings.change_feed = loop {
        match has_beacon(&access, &settings).await {
            Ok(has_beacon) => break has_beacon,
            Err(error) if error.is_transient() => sleep(NEW_PEER_WAIT).await,
            Err(error) => return warn!(cause = %error, "{advice}"),
        }
    };
    let accounts = access.namespaces.accounts().unwrap_or_default();
    if origin.region != settings.region
        || (origin.account.as_ref()).is_some_and(|account| !accounts.contains(account))
    {
        return warn!("{advice}");
    }
    let pages = |layout: &Layout, of: &Identity| layout.pages(&of.clusterset, &of.source());
    if pages(&access.layout, &settings.identity)
        == pages(&current.local.layout, current.cloud_map.identity())
    {
        return;
    }
    info!("withdrawing this cluster's earlier records. Should this process end first: {advice}");
    // The old records no longer follow their pods, so they wait for the new ones only while those advance.
    let mut pending = i64::MAX;
    while (timeout(ABSENCE_TIMEOUT, published(&current.cloud_map)).await).is_err() {
        let left = current.metrics.mirror_pending_writes.get();
        if left >= std::mem::replace(&mut pending, left) || left == 0 {
            warn!("the new records are not complete, and the earlier ones go all the same");
            break;
        }
    }
    sleep(NEW_PEER_WAIT).await;

    let (former, exports) = (
        CloudMap::new(access, settings),
        &current.local.caches.export.exports,
    );
    former.mute();
    tokio::select! {
        biased;
        has_left = former.leave(|key| exports.get(key).is_some()) => match has_left {
            true => info!("this cluster's earlier records are withdrawn"),
            false => warn!("{advice}"),
        },
        () = former.run() => {}
    }
}

async fn has_beacon(access: &Access, settings: &Settings) -> Result<bool, Error> {
    access.namespaces.list(Priority::Change).await?;
    let feed = access.layout.feed(&settings.identity.clusterset);
    let found = access.discover(&feed, Priority::Change).await?;
    let own = FeedRead::decode(&found.instances, &settings.identity).own;
    Ok(!own.ids.is_empty())
}

async fn published(current: &CloudMap) {
    while !current.has_read_all() || !current.is_published() {
        sleep(CHECK_INTERVAL).await;
    }
}
