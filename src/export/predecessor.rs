//! Whether the AWS controller ran in this cluster, which makes its instances under our id ours.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use tokio::sync::Mutex;
use tokio::time::Instant;
use tracing::warn;

use crate::api::marks;
use crate::cluster::{ApiServer, Caches, Failure, shows_aws_controller};

/// How long the absence of a Lease is cached.
const ABSENCE_TTL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct PredecessorCheck {
    found_none: Mutex<Option<Instant>>,
}

impl PredecessorCheck {
    /// Called only once such instances are seen, so that other clusters never read these Leases.
    pub(crate) async fn ran_here(&self, caches: &Caches, api: &ApiServer) -> Result<bool, Failure> {
        if !caches.export.aws_slices.is_empty() {
            return Ok(true);
        }
        let mut found_none = self.found_none.lock().await;
        if found_none.is_some_and(|at| at.elapsed() < ABSENCE_TTL) {
            return Ok(false);
        }
        for namespace in BTreeSet::from([marks::AWS_NAMESPACE, api.client.default_namespace()]) {
            let leases = Api::<Lease>::namespaced(api.client.clone(), namespace);
            match leases.get_opt(marks::LEASE).await.map_err(Failure::from) {
                Ok(Some(lease)) if shows_aws_controller(&lease) => return Ok(true),
                Err(failure @ Failure::Unavailable(_)) => return Err(failure),
                // The export would otherwise only say that nothing shows the AWS controller ran here.
                Err(failure) => {
                    warn!(error = %failure, "cannot tell whether the AWS controller ran here, so its instances are not adopted. Grant get on its Lease in {namespace}")
                }
                Ok(_) => {}
            }
        }
        *found_none = Some(Instant::now());
        Ok(false)
    }
}
