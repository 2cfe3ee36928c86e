//! Measurements that several scenarios take.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cloudmap_sim::{Call, Calls};
use futures::future::try_join_all;
use mcs_lab::{AuditMark, AuditedRequest, Cluster, holds_pages};
use tokio::time::sleep;

use super::{Exported, Stage};
use crate::report::{Column, Run, Target};

pub const FEED_NAMESPACE: &str = "cloudmap-mcs.internal";
const QUIET_SPELL: Duration = Duration::from_secs(5);
/// Two heartbeats, or five rounds of polling.
const REST: Duration = Duration::from_secs(30);
/// Above this rate a controller with the feed is taken to be still catching up, for at most so long.
const CATCHING_UP: (f64, Duration) = (3.0, Duration::from_secs(180));
const TIMED_CHANGES: usize = 30;

pub fn is_beacon(call: &Call) -> bool {
    call.namespace.as_deref() == Some(FEED_NAMESPACE) && !is_page(call)
}

pub fn is_page(call: &Call) -> bool {
    call.service.as_deref().is_some_and(holds_pages)
}

pub fn record_throttled_share(run: Run<'_>, calls: &Calls) {
    let share = 100.0 * calls.throttled().count() as f64 / calls.count() as f64;
    run.count("cold start: calls", calls.count(), Target::None);
    run.record(
        "cold start: calls throttled (%)",
        share,
        Target::AtMost(5.0),
    );
}

/// Measurements of one kind, at least one.
pub struct Samples(Vec<f64>);

impl Samples {
    pub fn new(mut values: Vec<f64>) -> Result<Self> {
        ensure!(!values.is_empty(), "nothing was measured");
        values.sort_by(f64::total_cmp);
        Ok(Self(values))
    }

    pub fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }

    pub fn worst(&self) -> f64 {
        self.0[self.0.len() - 1]
    }
}

impl Stage {
    pub fn audit_marks(&self) -> Result<Vec<AuditMark>> {
        self.lab
            .clusters()
            .iter()
            .map(Cluster::audit_mark)
            .collect()
    }

    /// Writes to Kubernetes in all clusters, other than to a Lease.
    pub fn kubernetes_writes(&self, marks: &[AuditMark]) -> Result<Vec<AuditedRequest>> {
        let mut writes = Vec::new();
        for (cluster, mark) in self.lab.clusters().iter().zip(marks) {
            writes.extend(cluster.writes_since(*mark)?);
        }
        Ok(writes)
    }

    /// Waits for a spell in which nothing is written but beacons and leases, and returns its calls.
    /// What a quota refuses is no write.
    pub async fn await_no_writes(&self, run: Run<'_>) -> Result<Calls> {
        let is_write = |call: &Call| !is_beacon(call) && call.result != "ResourceLimitExceeded";
        self.await_quiet(run, is_write, |_| true).await
    }

    /// Like [`Self::await_no_writes`], but the mirror may go on, and the exports' status with it.
    pub async fn await_no_page_writes(&self, run: Run<'_>) -> Result<Calls> {
        let is_for_import = |request: &AuditedRequest| {
            !matches!(request.resource.as_str(), "serviceexports" | "events")
        };
        self.await_quiet(run, is_page, is_for_import).await
    }

    async fn await_quiet(
        &self,
        run: Run<'_>,
        call_counts: impl Fn(&Call) -> bool,
        request_counts: impl Fn(&AuditedRequest) -> bool,
    ) -> Result<Calls> {
        let quiet = async {
            loop {
                let (mark, marks) = (self.lab.cloud_map.mark(), self.audit_marks()?);
                sleep(QUIET_SPELL).await;
                let calls = self.lab.cloud_map.calls_since(mark);
                let requests = self.kubernetes_writes(&marks)?;
                if !calls.writes().iter().any(&call_counts) && !requests.iter().any(&request_counts)
                {
                    return Ok(calls);
                }
            }
        };
        self.supervise(run, || "waiting for the writes to end".to_owned(), quiet)
            .await
    }

    /// Lets the controllers come to rest, and returns the calls of the half minute after that.
    pub async fn calls_at_rest(&self, run: Run<'_>) -> Result<Calls> {
        run.progress("coming to rest");
        let start = Instant::now();
        let (busy_rate, longest) = CATCHING_UP;
        loop {
            let calls = self.await_no_writes(run).await?;
            if matches!(run.column, Column::Polling | Column::Aws)
                || self.highest_rate(&calls) <= busy_rate
                || start.elapsed() > longest
            {
                break;
            }
        }
        run.progress(&format!(
            "at rest after {:.0?}; counting calls for {REST:?}",
            start.elapsed()
        ));
        let mark = self.lab.cloud_map.mark();
        sleep(REST).await;
        self.controllers
            .iter()
            .try_for_each(|controller| controller.check_running())?;
        let calls = self.lab.cloud_map.calls_since(mark);
        run.progress(&format!(
            "calls by all clusters: {:?}",
            calls.per_operation()
        ));
        Ok(calls)
    }

    /// The busiest cluster's calls a second.
    pub fn highest_rate(&self, calls: &Calls) -> f64 {
        self.lab
            .clusters()
            .iter()
            .map(|cluster| calls.by(cluster.name()).per_second())
            .fold(0.0, f64::max)
    }

    pub async fn record_rest(&self, run: Run<'_>) -> Result<()> {
        let (calls, run) = (self.calls_at_rest(run).await?, run.cost());
        run.record(
            "at rest: calls a second, busiest cluster",
            self.highest_rate(&calls),
            Target::AtMost(if run.scenario.is_tight() { 1.5 } else { 2.0 }),
        );
        run.count(
            "at rest: calls throttled",
            calls.throttled().count(),
            Target::ZERO,
        );
        Ok(())
    }

    /// Replaces one endpoint, and returns the seconds until cluster b has the new one, less the
    /// time that Cloud Map takes to show a write.
    pub async fn added_delay(&self, service: &Exported) -> Result<f64> {
        let written = Instant::now();
        let address = service.replace_one().await?;
        let arrival = self.remote().until(|imported| imported.arrival(&address));
        let arrived = tokio::time::timeout(self.patience(), arrival)
            .await
            .with_context(|| {
                format!(
                    "{address} of {} never arrived{}",
                    service.key,
                    self.log_ends()
                )
            })??;
        let latency = self.lab.cloud_map.config().latency;
        Ok((arrived - written).as_secs_f64()
            - (latency.instance_operation + latency.discovery_lag).as_secs_f64())
    }

    /// Times changes to `count` different services, each within its own turn of `spacing`.
    pub async fn time_changes(&self, count: usize, spacing: Duration) -> Result<Samples> {
        // Random moments, so that the changes do not keep step with a controller's timers.
        let mut random = fastrand::Rng::with_seed(1);
        let services = self
            .services
            .iter()
            .step_by((self.services.len() / count).max(1))
            .take(count);
        let changes = services.zip(0u32..).map(|(service, turn)| {
            let wait = spacing * turn + (spacing / 2).mul_f64(random.f64());
            async move {
                sleep(wait).await;
                self.added_delay(service).await
            }
        });
        Samples::new(try_join_all(changes).await?)
    }

    pub async fn record_added_delay(&self, run: Run<'_>) -> Result<()> {
        run.progress(&format!("timing {TIMED_CHANGES} changes"));
        let delays = self
            .time_changes(TIMED_CHANGES, Duration::from_secs(2))
            .await?;
        run.record("added delay: p50 (s)", delays.median(), Target::AtMost(0.7));
        run.record(
            &format!("added delay: worst of {TIMED_CHANGES} (s)"),
            delays.worst(),
            Target::AtMost(2.0),
        );
        Ok(())
    }

    /// The CPU time of each running controller.
    pub fn cpu_seconds(&self) -> Result<Vec<f64>> {
        self.controllers
            .iter()
            .map(|controller| Ok(controller.usage()?.cpu.as_secs_f64()))
            .collect()
    }
}
