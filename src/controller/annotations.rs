//! Reports what is wrong or surprising among the annotations of `kube-system` and of Services.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Service;
use tokio::time::Instant;
use tracing::warn;

use crate::api::marks;
use crate::model::LabelSelector;
use crate::model::conditions::UNKNOWN_CLUSTER;
use crate::model::export::lifecycle::PROGRESS_CHECK_INTERVAL;
use crate::model::policy::Preference;
use crate::tasks::{pause_after_pass, sleep_until};
use crate::telemetry::UnhealthyObjects;
use crate::worker::Context;

const MISPLACED: &str = "MisplacedAnnotation";

/// Logs each problem once, with an Event. `prefer` is the flag. Runs until dropped.
pub(crate) async fn report_problems(context: &Context, prefer: Option<&Preference>) {
    let local = &context.local;
    let (mut reported, mut unknown) = (Vec::new(), Vec::new());
    loop {
        let (changed, policy) = (local.caches.namespaces.changed(), local.policy());
        let mut named = policy.named_clusters();
        let preferred = prefer.into_iter().flat_map(Preference::ids);
        named.extend(preferred.map(|id| ("--prefer (the chart's prefer)", id)));
        unknown = context.unknown_clusters(&named).unwrap_or(unknown);
        let kinds = [
            ("InvalidAnnotation", policy.faults()),
            (
                "UnknownAnnotation",
                local.settings().unknown(marks::CLUSTER_KEYS),
            ),
            (UNKNOWN_CLUSTER, unknown.clone()),
            ("FlagOverridden", policy.overrides()),
        ];
        let earlier = std::mem::take(&mut reported);
        for (reason, messages) in kinds {
            for message in messages.iter().filter(|new| !earlier.contains(*new)) {
                warn!(namespace = "kube-system", "{message}");
                context.warn_on_cluster(reason, message).await;
            }
            reported.extend(messages);
        }
        // Clusters come and go without a change here.
        let next_look = named
            .first()
            .map(|_| Instant::now() + PROGRESS_CHECK_INTERVAL);
        tokio::select! {
            biased;
            () = changed => {}
            () = sleep_until(next_look) => {}
        }
    }
}

/// The same for Services. `selector` is `--auto-export-selector`.
pub(crate) async fn report_misplaced(context: &Context, selector: Option<&LabelSelector>) {
    let (caches, unhealthy) = (
        &context.local.caches,
        UnhealthyObjects::new("Service", &[MISPLACED]),
    );
    let mut reported = BTreeSet::new();
    loop {
        let (services_changed, exports_changed) =
            (caches.annotated.changed(), caches.export.exports.changed());
        let (mut services, earlier) = (caches.annotated.all(), std::mem::take(&mut reported));
        // Another controller here may do the exporting.
        services.retain(|(key, _)| {
            caches.mode.exports() && context.local.in_scope(key.namespace()) == Some(true)
        });
        for (key, service) in &services {
            let export = caches.export.exports.get(key);
            for message in
                service.misplaced(export.as_deref(), selector, caches.integrations.external)
            {
                let problem = (key.clone(), service.uid.clone(), message);
                if let (_, uid, message) = &problem
                    && !earlier.contains(&problem)
                {
                    warn!(service = %key, "{message}");
                    (context
                        .api
                        .warn::<Service>(key, Some(uid), MISPLACED, message))
                    .await;
                }
                reported.insert(problem);
            }
        }
        let keys = BTreeSet::from_iter(reported.iter().map(|(key, ..)| (MISPLACED, key.clone())));
        unhealthy.publish(&context.metrics, &Vec::from_iter(keys));
        tokio::time::sleep(pause_after_pass(services.len())).await;
        tokio::select! {
            biased;
            () = services_changed => {}
            () = exports_changed => {}
        }
    }
}
