//! The sweep: a slow round of the services in use, which finds damage, and peers that have no beacon.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::instances::Instances;
use crate::model::export::pending::LONGEST_OPERATION;
use crate::model::{MAX_LAG, Priority};

const BETWEEN_READS: Duration = Duration::from_millis(2500);
/// However few services there are, none is swept more often than this.
const SHORTEST_ROUND: Duration = Duration::from_secs(20);

/// Runs until dropped. A service that is due for a recheck goes first, then the least recently read.
pub(crate) async fn sweep(instances: &Instances) {
    loop {
        sleep(BETWEEN_READS).await;
        let now = Instant::now();
        let services = instances.index.all();
        let candidates = services.into_iter().filter_map(|(key, state)| {
            let is_due =
                state.recheck_at.is_some_and(|due| due <= now) && !instances.is_failing(&key);
            let attempted = instances.last_attempt(&key);
            // An earlier leader's write may still land, even where nobody needs the service.
            let settles = state.known_since + LONGEST_OPERATION + MAX_LAG;
            let is_unsettled = attempted.is_some_and(|at| at < settles) && settles <= now;
            let is_old = || {
                attempted.is_none_or(|at| now - at >= SHORTEST_ROUND)
                    && (is_unsettled || !instances.is_unused(&key))
            };
            ((is_due || is_old()) && !instances.is_absent(&key))
                .then_some((!is_due, attempted, key))
        });
        if let Some((.., key)) = candidates.min() {
            instances.read_at(&key, Priority::Background, now);
        }
    }
}
