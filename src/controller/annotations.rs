//! Reports what is wrong or surprising among the annotations of `kube-system`.

use k8s_openapi::api::core::v1::Namespace;
use tracing::warn;

use crate::api::marks;
use crate::model::ServiceKey;
use crate::worker::Context;

const SYSTEM: &str = "kube-system";

/// Logs each problem once, with an Event. Runs until dropped.
pub(crate) async fn report_problems(context: &Context) {
    let local = &context.local;
    let (key, mut reported) = (ServiceKey::unchecked(SYSTEM, SYSTEM), Vec::new());
    loop {
        let (changed, policy) = (local.caches.namespaces.changed(), local.policy());
        let kinds = [
            ("InvalidAnnotation", policy.faults()),
            (
                "UnknownAnnotation",
                local.settings().unknown(marks::CLUSTER_KEYS),
            ),
            ("FlagOverridden", policy.overrides()),
        ];
        let earlier = std::mem::take(&mut reported);
        for (reason, messages) in kinds {
            for message in messages.iter().filter(|new| !earlier.contains(*new)) {
                warn!(namespace = SYSTEM, "{message}");
                let uid = Some(&*context.cloud_map.identity().uid);
                context
                    .api
                    .warn::<Namespace>(&key, uid, reason, message)
                    .await;
            }
            reported.extend(messages);
        }
        changed.await;
    }
}
