//! Every metric, declared once.

use prometheus::core::Collector;
use prometheus::{
    Gauge, GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge,
    IntGaugeVec, Opts, Registry, TextEncoder,
};

const PREFIX: &str = "cloudmap_mcs";
const SECONDS: &[f64] = &[
    0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 3.0, 5.0, 10.0, 20.0, 40.0, 80.0, 160.0,
];

/// The gauges that stay when a replica steps down.
const KNOWN_TO_A_STANDBY: [&str; 3] = ["build_info", "cloud_map_quota", "kubernetes_cache_stale"];

/// A metric's row in the reference.
pub struct Description {
    pub name: String,
    pub kind: &'static str,
    pub labels: &'static [&'static str],
    pub help: &'static str,
}

trait Declare: Collector + Clone + Sized + 'static {
    const KIND: &'static str;
    fn declare(opts: Opts, labels: &[&str]) -> prometheus::Result<Self>;
    /// Zeroes a gauge. Counters and histograms stay.
    fn clear(&self);
}

macro_rules! declarable {
    ($($type:ty, $kind:literal, $build:expr, $clear:expr;)*) => {$(
        impl Declare for $type {
            const KIND: &'static str = $kind;
            fn declare(opts: Opts, labels: &[&str]) -> prometheus::Result<Self> {
                let build: fn(Opts, &[&str]) -> prometheus::Result<Self> = $build;
                build(opts, labels)
            }
            fn clear(&self) {
                let clear: fn(&Self) = $clear;
                clear(self);
            }
        }
    )*};
}

fn timed(opts: Opts) -> HistogramOpts {
    HistogramOpts::from(opts).buckets(SECONDS.to_vec())
}

declarable! {
    Gauge, "gauge", |opts, _| Self::with_opts(opts), |gauge| gauge.set(0.0);
    GaugeVec, "gauge", Self::new, Self::reset;
    IntGauge, "gauge", |opts, _| Self::with_opts(opts), |gauge| gauge.set(0);
    IntGaugeVec, "gauge", Self::new, Self::reset;
    IntCounter, "counter", |opts, _| Self::with_opts(opts), |_| ();
    IntCounterVec, "counter", Self::new, |_| ();
    Histogram, "histogram", |opts, _| Self::with_opts(timed(opts)), |_| ();
    HistogramVec, "histogram", |opts, labels| Self::new(timed(opts), labels), |_| ();
}

macro_rules! metrics {
    ($($name:ident: $type:ty, [$($label:literal),*], $help:literal;)*) => {
        pub struct Metrics {
            registry: Registry,
            $(#[doc = $help] pub $name: $type,)*
        }

        impl Metrics {
            fn declare_all() -> prometheus::Result<Self> {
                let registry = Registry::new();
                $(
                    let opts = Opts::new(stringify!($name), $help).namespace(PREFIX);
                    let $name = <$type>::declare(opts, &[$($label),*])?;
                    registry.register(Box::new($name.clone()))?;
                )*
                Ok(Self { registry, $($name),* })
            }

            /// Clears what only a leader knows, so that a standby does not report old values.
            pub fn step_down(&self) {
                $(if !KNOWN_TO_A_STANDBY.contains(&stringify!($name)) {
                    self.$name.clear();
                })*
            }

            pub fn descriptions() -> Vec<Description> {
                vec![$(Description {
                    name: format!("{PREFIX}_{}", stringify!($name)),
                    kind: <$type>::KIND,
                    labels: &[$($label),*],
                    help: $help,
                }),*]
            }
        }
    };
}

metrics! {
    build_info: IntGaugeVec, ["version"], "Always 1.";
    leader: IntGauge, [], "1 while this replica does the work, 0 on a standby.";
    first_sync_seconds: Gauge, [], "Time from taking the lead until every known service had been read and reconciled; 0 until then.";
    drained: IntGauge, [], "1 while this whole cluster is drained.";
    weight: IntGauge, [], "This whole cluster's weight, from 0 to 100, on a leader that exports.";
    duplicate_cluster_id: IntGauge, [], "1 while this cluster exports nothing because another has an older claim to its id.";
    replacing_cluster: IntGauge, [], "1 while this cluster exports in place of a stale one with its id, which has not been pruned.";

    exports: IntGaugeVec, ["condition", "status"], "ServiceExports by condition (Valid, Ready, Conflict, Registered, Serving) and its status (True, False, Unknown).";
    imports: IntGauge, [], "ServiceImports that this controller maintains.";
    imported_endpoints: IntGaugeVec, ["source_cluster", "ready"], "Imported endpoints by source cluster and readiness (true, false).";
    refused_endpoints: IntGaugeVec, ["source_cluster", "reason"], "Imported endpoints that get no traffic because their addresses may lead to somebody else, by reason (reused, local_pod, local_service, node_local, out_of_range, unlisted).";
    overridden_imports: IntGaugeVec, ["source_cluster", "request"], "Imports that send traffic to a cluster against a request (drained, zero_weight, avoided), since the others cannot take it.";
    unhealthy_objects: IntGaugeVec, ["kind", "reason"], "Unhealthy objects. A ServiceExport is Invalid, Failed, NotRegistered or in Conflict, or has a ForeignService; a ServiceImport has NoReadyEndpoints or OnlyStaleEndpoints, is Failed, Frozen or Foreign, or has TrafficOverridden, EndpointsRefused, an AddressShared, a PerClusterServiceSkipped or DeclarationDiffers; a Service has a MisplacedAnnotation or, with endpoints-from, the reason of its Event.";
    unhealthy_object: IntGaugeVec, ["kind", "reason", "object_namespace", "object_name"], "1 for each unhealthy object, at most 100 of each kind.";

    reconcile_duration_seconds: HistogramVec, ["controller"], "Duration of one reconcile (export, import, external, auto-export, selectors).";
    reconcile_errors_total: IntCounterVec, ["controller"], "Reconciles that failed and will be repeated.";
    queue_depth: IntGaugeVec, ["queue"], "Services that are due and waiting (export, import, read).";
    pending_writes: IntGauge, [], "Writes that other clusters wait for, planned or sent and not yet seen in discovery: of pages, and of the mirror while a cluster polls it.";
    mirror_pending_writes: IntGauge, [], "The same for the mirror's instances, whoever reads them.";
    export_confirmation_seconds: Histogram, [], "Time from a local change until Cloud Map's discovery shows it, in the form that other clusters read.";

    cloud_map_requests_total: IntCounterVec, ["operation", "outcome"], "Attempts at Cloud Map calls by outcome (success, throttled, denied, unavailable, timeout, quota, not_found, conflict, invalid).";
    cloud_map_request_duration_seconds: HistogramVec, ["operation"], "Duration of one attempt.";
    cloud_map_budget_wait_seconds: HistogramVec, ["operation"], "Time that an attempt waited for the budget.";
    cloud_map_rate_limit: GaugeVec, ["operation"], "Calls a second that the budget allows now. It falls when Cloud Map throttles or fails.";
    cloud_map_namespaces: IntGauge, [], "Cloud Map namespaces that the account sees in this region.";
    cloud_map_instances: IntGaugeVec, ["cloud_map_namespace"], "Instances seen in a Cloud Map namespace, whoever registered them.";
    cloud_map_largest_service_instances: IntGauge, [], "Instances in the fullest Cloud Map service.";
    cloud_map_quota: IntGaugeVec, ["quota"], "The quotas to compare those with (namespaces, instances_per_namespace, instances_per_service), as given by flags.";
    cache_requests_total: IntCounterVec, ["cache", "result"], "Look-ups in a cache (service_ids, instances) by result (hit, miss).";
    skipped_records_total: IntCounterVec, ["reason"], "Cloud Map records that were not understood, by the faulty part. Each counts once.";

    polling: IntGaugeVec, ["reason"], "1 while services are polled, by reason (feed_off, feed_unavailable, peer_without_beacon, peer_stale, peer_without_pages). All are 0 while the change feed serves.";
    beacon_failing: IntGauge, [], "1 while this cluster cannot write its beacon.";
    resyncs_total: IntCounter, [], "Times that every service was read again because somebody had deleted an instance.";
    peer_beacon_age_seconds: GaugeVec, ["peer"], "Time since another cluster's beacon last moved.";
    peer_stale: IntGaugeVec, ["peer"], "1 while another cluster is stale: it has been silent for --cluster-ttl.";
    peer_unreachable: IntGaugeVec, ["peer"], "1 while the checks make traffic leave another cluster: it is unreachable, or down.";
    peer_never_reached: IntGaugeVec, ["peer"], "1 while no pod of another cluster has ever answered this leader's checks.";
    reachability_checks_total: IntCounterVec, ["outcome"], "Connections that --check-reachability has tried, by outcome (accepted, refused, no_answer).";
    peer_missing: IntGaugeVec, ["peer"], "1 while a cluster that --peer lists has neither a beacon nor instances.";
    peer_unlisted: IntGaugeVec, ["peer"], "1 for each cluster that is not imported because --peer does not list it.";
    peer_drained: IntGaugeVec, ["peer"], "1 while another cluster is drained.";
    peer_weight: IntGaugeVec, ["peer"], "Another cluster's weight, from 0 to 100.";
    peer_blind: IntGaugeVec, ["peer"], "1 while another cluster says that it cannot see its API server.";
    peer_needs_instances: IntGaugeVec, ["peer"], "1 for each cluster without a beacon, for which this one mirrors every export although its format is packed.";
    pages: IntGauge, [], "Instances that this cluster's pages take.";
    peer_pages_behind_seconds: GaugeVec, ["peer"], "For how long reads of another cluster's pages have neither matched its beacon nor advanced.";
    peer_pages_unreadable: IntGaugeVec, ["peer"], "A cluster's pages that are damaged, of a later release, or past the limit for one peer. Their ranges keep what they had.";

    kubernetes_requests_total: IntCounterVec, ["verb", "code"], "Requests to the API server by verb and HTTP status; the code is `error` where no answer came.";
    kubernetes_request_duration_seconds: HistogramVec, ["verb"], "Duration of one request to the API server, watches excepted.";
    kubernetes_cache_stale: IntGaugeVec, ["kind"], "1 while the cached objects of a kind may be over 60 s behind the API server.";
    kubernetes_relists_total: IntCounterVec, ["reason"], "Times that a kind was listed again because its watch may have missed changes, by reason (silent, restored, unreachable).";
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let metrics = Self::declare_all()?;
        #[cfg(target_os = "linux")]
        metrics.registry.register(Box::new(
            prometheus::process_collector::ProcessCollector::for_self(),
        ))?;
        metrics
            .build_info
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1);
        for controller in ["export", "import"] {
            metrics
                .reconcile_errors_total
                .with_label_values(&[controller]);
        }
        for reason in ["silent", "restored", "unreachable"] {
            metrics
                .kubernetes_relists_total
                .with_label_values(&[reason]);
        }
        Ok(metrics)
    }

    pub fn render(&self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stepping_down_clears_the_leaders_gauges_and_nothing_else() {
        let metrics = Metrics::new().unwrap();
        metrics.pages.set(3);
        metrics
            .peer_pages_unreadable
            .with_label_values(&["b"])
            .set(1);
        metrics
            .cloud_map_quota
            .with_label_values(&["namespaces"])
            .set(50);
        metrics.resyncs_total.inc();
        metrics.step_down();
        let text = metrics.render().unwrap();
        assert!(!text.contains("peer_pages_unreadable{"), "{text}");
        for line in [
            "_pages 0",
            "\"namespaces\"} 50",
            "_resyncs_total 1",
            "_build_info{",
        ] {
            assert!(text.contains(line), "{line}: {text}");
        }
    }
}
