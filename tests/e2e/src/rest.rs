//! Controllers at rest write nothing but beacons and Leases.

use std::time::Duration;

use anyhow::{Result, ensure};
use cloudmap_sim::{Call, Calls};
use mcs_lab::{Cluster, Controller, Lab, eventually, holds_pages};
use tokio::time::sleep;

pub const FEED_NAMESPACE: &str = "cloudmap-mcs.internal";

/// Long enough for a change to cross the feed, which is read once a second.
pub const A_WHILE: Duration = Duration::from_secs(3);

/// Waits until nothing but beacons and leases has been written for a while. A write loop fails it.
pub async fn await_rest(lab: &Lab, controllers: &[Controller]) -> Result<()> {
    for controller in controllers {
        controller.await_synced().await?;
    }
    eventually("the controllers to come to rest", async || {
        ensure_no_writes(lab, sleep(A_WHILE)).await?;
        for controller in controllers {
            let metrics = controller.metrics().await?;
            for gauge in [
                "cloudmap_mcs_pending_writes",
                "cloudmap_mcs_mirror_pending_writes",
                "cloudmap_mcs_queue_depth",
            ] {
                let value = metrics.get(gauge, &[]).unwrap_or(0.0);
                ensure!(value == 0.0, "{gauge} is {value}");
            }
        }
        Ok(())
    })
    .await
}

/// Fails if a controller writes anything but a beacon or a lease while `period` runs.
pub async fn ensure_no_writes<T>(lab: &Lab, period: impl Future<Output = T>) -> Result<T> {
    let mark = lab.cloud_map.mark();
    let audit_marks = lab.clusters().iter().map(Cluster::audit_mark);
    let audit_marks = audit_marks.collect::<Result<Vec<_>>>()?;
    let outcome = period.await;
    let writes = record_writes(&lab.cloud_map.calls_since(mark));
    ensure!(writes.is_empty(), "Cloud Map was written to:\n{writes}");
    for (cluster, mark) in lab.clusters().iter().zip(audit_marks) {
        let writes = cluster.writes_since(mark)?;
        ensure!(
            writes.is_empty(),
            "cluster {} was written to: {writes:#?}",
            cluster.name()
        );
    }
    Ok(outcome)
}

/// The writes of pages and of the mirror: all but those of a beacon.
pub fn record_writes(calls: &Calls) -> Calls {
    let is_beacon = |call: &Call| {
        let in_feed = call.namespace.as_deref() == Some(FEED_NAMESPACE)
            || call
                .service
                .as_ref()
                .is_some_and(|name| name.starts_with("_feed."));
        call.operation == "RegisterInstance" && in_feed && !is_page(call)
    };
    calls.writes().matching(|call| !is_beacon(call))
}

/// Of [`record_writes`], those of pages and their service.
pub fn page_writes(calls: &Calls) -> Calls {
    calls.writes().matching(is_page)
}

/// Of [`record_writes`], the others.
pub fn mirror_writes(calls: &Calls) -> Calls {
    record_writes(calls).matching(|call| !is_page(call))
}

fn is_page(call: &Call) -> bool {
    call.service.as_deref().is_some_and(holds_pages)
}
