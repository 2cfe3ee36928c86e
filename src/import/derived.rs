//! Creates derived Services, and learns from refusals what this cluster's Services can be.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use kube::api::PostParams;
use serde_json::json;
use tracing::warn;

use super::writer::{create, is_taken, patch};
use super::{Importer, objects};
use crate::cluster::Failure;
use crate::model::import::objects::{Existing, ServiceContent};
use crate::model::import::plan::derived_name;
use crate::model::{IpFamily, ServiceKey};

/// The API server allocates addresses one at a time, and goes on with requests that have timed
/// out. A longer queue there would only time out, and grow with the retries.
pub const CREATIONS_AT_ONCE: usize = 4;
const MOST_NAMES: u32 = 16;
/// The address of a deleted Service is freed a moment after the Service has gone.
const PLEAS_FOR_OLD_IPS: u32 = 4;
const BETWEEN_PLEAS: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Abilities {
    accepted_families: BTreeSet<IpFamily>,
    pub refused_families: BTreeSet<IpFamily>,
    /// Values of `trafficDistribution` that are newer than this cluster.
    pub refused_distributions: BTreeSet<Arc<str>>,
    pub keeps_slice_objects: bool,
}

impl Abilities {
    pub fn learn_from(&mut self, existing: &Existing) {
        let ips = existing.services.iter().flat_map(|service| &service.ips);
        self.accepted_families
            .extend(ips.map(|ip| IpFamily::of(*ip)));
        let import = existing.import.as_ref();
        self.keeps_slice_objects |=
            import.is_some_and(|import| import.status.endpoint_slice_objects.is_some());
    }

    /// A family to try, unless one of these is known to work.
    pub fn untried(&self, families: &[IpFamily]) -> Option<IpFamily> {
        if families
            .iter()
            .any(|family| self.accepted_families.contains(family))
        {
            return None;
        }
        families
            .iter()
            .copied()
            .find(|family| !self.refused_families.contains(family))
    }
}

fn is_invalid(error: &kube::Error, field: &str) -> bool {
    matches!(error, kube::Error::Api(status) if status.is_invalid() && status.message.contains(field))
}

impl Importer {
    /// `family` is absent for a headless one.
    pub(super) async fn create_service(
        &self,
        key: &ServiceKey,
        content: &ServiceContent,
        family: Option<IpFamily>,
        mut ips: Vec<IpAddr>,
    ) -> kube::Result<Service> {
        let api = self.services(key);
        let (mut attempt, mut pleas) = (0, 0);
        loop {
            let name = derived_name(key, attempt);
            let service = objects::service(key, &name, content, family.is_none());
            let new = family.map_or(service.clone(), |family| {
                objects::addressed(service.clone(), family, &ips)
            });
            let turn = self.creations.acquire().await;
            let created = create(&api, new, &PostParams::default()).await;
            drop(turn);
            let error = match created {
                Ok(created) => return Ok(created),
                Err(error) => error,
            };
            // Addresses are allocated before the name is looked at, so either error can hide our own Service.
            let ip_refused = !ips.is_empty() && is_invalid(&error, "spec.clusterIP");
            if !is_taken(&error) && !ip_refused {
                if let Some(family) = family.filter(|_| is_invalid(&error, "spec.ipFamilies")) {
                    self.abilities.lock().refused_families.insert(family);
                }
                return Err(error);
            }
            match api.get_opt(&name).await? {
                Some(holder) if has_lost_its_labels(&holder, key, &ips) => {
                    let headless = holder
                        .spec
                        .and_then(|spec| spec.cluster_ip)
                        .is_some_and(|ip| ip == "None");
                    let mut restored = objects::service(key, &name, content, headless);
                    restored["metadata"]["uid"] = json!(holder.metadata.uid);
                    return patch(&api, &name, restored).await;
                }
                Some(_) if attempt < MOST_NAMES => attempt += 1,
                None if ip_refused && pleas < PLEAS_FOR_OLD_IPS => {
                    pleas += 1;
                    tokio::time::sleep(BETWEEN_PLEAS).await;
                }
                None if ip_refused => {
                    warn!(service = %key, ?ips, "the import's address cannot be had again, so it gets a new one");
                    ips.clear();
                }
                _ => return Err(error),
            }
        }
    }

    /// A refusal that has taught us something is no failure: the next plan differs.
    pub(super) fn take_service(
        &self,
        written: kube::Result<Service>,
        content: &ServiceContent,
    ) -> Result<(), Failure> {
        match (written, &content.routing.traffic_distribution) {
            (Ok(service), _) => self.local.caches.import.services.written(&service),
            (Err(error), _) if is_invalid(&error, "not configured on this cluster") => {}
            (Err(error), Some(value)) if is_invalid(&error, "spec.trafficDistribution") => {
                if self
                    .abilities
                    .lock()
                    .refused_distributions
                    .insert(value.clone())
                {
                    warn!(
                        value = &**value,
                        "this cluster does not know this trafficDistribution, so imports go without it"
                    );
                }
            }
            (Err(error), _) => return Err(error.into()),
        }
        Ok(())
    }

    /// Asks by a dry run whether the cluster has a family.
    pub(super) async fn try_family(
        &self,
        key: &ServiceKey,
        family: IpFamily,
    ) -> Result<(), Failure> {
        let probe = json!({
            "metadata": {"generateName": "derived-"},
            "spec": {"ports": [{"port": 80}], "ipFamilies": [family]},
        });
        let params = PostParams {
            dry_run: true,
            ..PostParams::default()
        };
        let families = match create(&self.services(key), probe, &params).await {
            Err(error) if is_invalid(&error, "spec.ipFamilies") => Err(family),
            // Any other refusal says nothing of the family, and must not hold the import up.
            answer => match answer.map_err(Failure::from) {
                Ok(_) | Err(Failure::Rejected(_)) => Ok(family),
                Err(failure) => return Err(failure),
            },
        };
        let mut abilities = self.abilities.lock();
        match families {
            Ok(family) => abilities.accepted_families.insert(family),
            Err(family) => abilities.refused_families.insert(family),
        };
        Ok(())
    }
}

/// Whether a Service under one of our names is ours, rather than a user's.
fn has_lost_its_labels(service: &Service, key: &ServiceKey, import_ips: &[IpAddr]) -> bool {
    let ip = service
        .spec
        .as_ref()
        .and_then(|spec| spec.cluster_ip.as_ref()?.parse().ok());
    let mut owners = service.owner_references().iter();
    owners.any(|owner| owner.kind == "ServiceImport" && owner.name == key.name())
        || ip.is_some_and(|ip| import_ips.contains(&ip))
}
