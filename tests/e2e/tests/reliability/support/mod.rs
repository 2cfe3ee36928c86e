//! What the tests of this target share.

mod exported;
mod peer;

use std::time::Duration;

use anyhow::{Result, ensure};
use cloudmap_sim::{Calls, FaultId, Mark};
pub use mcs_e2e::sentry::Sentry;
use mcs_lab::{Controller, Lab, eventually};

pub use self::exported::{Exported, await_converged, await_converged_within, registered};
pub use self::peer::Peer;

pub const FEED_NAMESPACE: &str = "cloudmap-mcs.internal";

/// Flags with which clusters have no pages, and read each other's instances.
pub const POLLED: &[&str] = &["--change-feed=off", "--poll-interval=1s"];

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Waits until the fault has struck, so that no test passes without it.
pub async fn await_strike(lab: &Lab, fault: FaultId) -> Result<()> {
    eventually(&format!("{fault:?} to strike"), async || {
        ensure!(lab.cloud_map.fault_hits(fault) > 0, "no call has met it");
        Ok(())
    })
    .await
}

/// The attempts at Cloud Map writes since `mark`, other than those of beacons.
pub fn service_writes(lab: &Lab, mark: Mark) -> Calls {
    let writes = lab.cloud_map.calls_since(mark).writes();
    writes.matching(|call| {
        let is_page = call.service.as_deref().is_some_and(mcs_lab::holds_pages);
        is_page || call.namespace.as_deref() != Some(FEED_NAMESPACE)
    })
}

pub fn ensure_no_calls(calls: &Calls) -> Result<()> {
    ensure!(calls.is_empty(), "unexpected calls:\n{calls}");
    Ok(())
}

/// The warnings and errors that it has logged since it last started.
pub fn complaints(controller: &Controller) -> Vec<String> {
    ["WARN", "ERROR"]
        .iter()
        .flat_map(|level| controller.log_lines_with(&format!(r#""level":"{level}""#)))
        .collect()
}

/// Fails unless `text` has every one of `words`, in whatever case.
pub fn ensure_mentions(text: &str, words: &[&str]) -> Result<()> {
    for word in words {
        ensure!(
            text.to_lowercase().contains(&word.to_lowercase()),
            "{word:?} is missing from: {text}"
        );
    }
    Ok(())
}
