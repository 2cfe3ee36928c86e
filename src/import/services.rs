//! Writes derived Services, and learns from refusals what this cluster's Services can be.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Service;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tracing::warn;

use super::objects;
use super::state::TakenNames;
use crate::cluster::Failure;
use crate::model::import::objects::{DerivedService, Existing, ServiceContent};
use crate::model::import::plan::capabilities::Capabilities;
use crate::model::import::plan::{NewService, derived_name};
use crate::model::{IpFamily, ServiceKey};
use crate::telemetry::logs::describe;
use crate::worker::Context;
use crate::worker::requests::{already_exists, create, delete, patch};

/// The API server allocates addresses one at a time, and goes on with requests that have timed
/// out. A longer queue there would only time out, and grow with the retries.
const MAX_CONCURRENT_CREATIONS: usize = 4;
const MAX_NAME_ATTEMPTS: u32 = 16;
/// The address of a deleted Service is freed a moment after the Service has gone.
const MAX_IP_RETRIES: u32 = 4;
const IP_RETRY_DELAY: Duration = Duration::from_millis(250);
/// An importer need not watch other Services, so it asks this often whether a taken name is free.
pub(super) const NAME_CHECK_INTERVAL: Duration = Duration::from_secs(20);

fn is_invalid(error: &kube::Error, field: &str) -> bool {
    matches!(error, kube::Error::Api(status) if status.is_invalid() && status.message.contains(field))
}

pub(crate) struct DerivedServices {
    context: Context,
    capabilities: Mutex<Capabilities>,
    creations: Semaphore,
}

impl DerivedServices {
    pub(crate) fn new(context: Context) -> Self {
        Self {
            context,
            capabilities: Mutex::default(),
            creations: Semaphore::new(MAX_CONCURRENT_CREATIONS),
        }
    }

    /// Returns all that is known now.
    pub(crate) fn learn_from(&self, existing: &Existing) -> Capabilities {
        let mut capabilities = self.capabilities.lock();
        capabilities.learn_from(existing);
        capabilities.clone()
    }

    fn api(&self, key: &ServiceKey) -> Api<Service> {
        Api::namespaced(self.context.api.client.clone(), key.namespace())
    }

    /// Creates the Service, or notes that another has the name which it needs.
    pub(crate) async fn create(
        &self,
        key: &ServiceKey,
        new: NewService,
        taken: &mut TakenNames,
    ) -> Result<(), Failure> {
        let written = match &new.name {
            None => self.create_under_free_name(key, new.clone()).await,
            Some(name) => match self.api(key).get_opt(name).await? {
                None => self.post(key, name, &new).await,
                Some(holder) if has_lost_its_labels(&holder, key, &[]) => {
                    self.restore(key, holder, &new.content).await
                }
                Some(_) => {
                    taken.insert(name.clone(), Instant::now() + NAME_CHECK_INTERVAL);
                    return Ok(());
                }
            },
        };
        self.record(written, &new.content)
    }

    /// Looks whether another Service still has the name of a per-cluster one.
    pub(crate) async fn check_name(
        &self,
        key: &ServiceKey,
        name: Arc<str>,
        taken: &mut TakenNames,
    ) -> Result<(), Failure> {
        match self.api(key).get_opt(&name).await? {
            Some(_) => taken.insert(name, Instant::now() + NAME_CHECK_INTERVAL),
            None => taken.remove(&name),
        };
        Ok(())
    }

    pub(crate) async fn update(
        &self,
        key: &ServiceKey,
        old: &DerivedService,
        content: &ServiceContent,
    ) -> Result<(), Failure> {
        // Kubernetes keeps the endpoints that a selector found, even once the selector is gone.
        // Only a new Service is rid of them; the next round creates it, with this address.
        if !old.intact && self.has_selector(key, &old.name).await? {
            return self.delete(key, &old.name, &old.uid).await;
        }
        let service = objects::service(key, &old.name, content, old.ips.is_empty());
        let owns_distribution = old.content.routing.traffic_distribution.is_some();
        let had = old.content.metadata.as_deref();
        let service = objects::service_patch(service, &old.uid, owns_distribution, had);
        self.record(patch(&self.api(key), &old.name, service).await, content)
    }

    pub(crate) async fn delete(
        &self,
        key: &ServiceKey,
        name: &str,
        uid: &str,
    ) -> Result<(), Failure> {
        let store = &self.context.local.caches.import.services;
        let name = ServiceKey::unchecked(key.namespace(), name);
        delete(self.api(key), store, name, uid, |service| &service.uid).await
    }

    async fn has_selector(&self, key: &ServiceKey, name: &str) -> kube::Result<bool> {
        let spec = self.api(key).get(name).await?.spec;
        let selector = spec.and_then(|spec| spec.selector);
        Ok(selector.is_some_and(|selector| !selector.is_empty()))
    }

    async fn post(&self, key: &ServiceKey, name: &str, new: &NewService) -> kube::Result<Service> {
        let mut service = objects::service(key, name, &new.content, new.family.is_none());
        if let Some(family) = new.family {
            objects::request_addresses(&mut service, family, &new.ips);
        }
        let _permit = self.creations.acquire().await;
        create(&self.api(key), &service, &PostParams::default()).await
    }

    /// Gives a Service of ours its labels back. It keeps its addresses, or its lack of them.
    async fn restore(
        &self,
        key: &ServiceKey,
        old: Service,
        content: &ServiceContent,
    ) -> kube::Result<Service> {
        let (name, uid) = (old.name_any(), old.uid().unwrap_or_default());
        let ip = old.spec.and_then(|spec| spec.cluster_ip);
        let new = objects::service(key, &name, content, ip.as_deref() == Some("None"));
        let new = objects::service_patch(new, &uid, true, None);
        patch(&self.api(key), &name, new).await
    }

    async fn create_under_free_name(
        &self,
        key: &ServiceKey,
        mut new: NewService,
    ) -> kube::Result<Service> {
        let api = self.api(key);
        let (mut attempt, mut ip_retries) = (0, 0);
        loop {
            let name = derived_name(key, attempt);
            let error = match self.post(key, &name, &new).await {
                Ok(created) => return Ok(created),
                Err(error) => error,
            };
            // Addresses are allocated before the name is looked at, so either error can hide our own Service.
            let ip_refused = !new.ips.is_empty() && is_invalid(&error, "spec.clusterIP");
            if !already_exists(&error) && !ip_refused {
                if let Some(family) = new.family.filter(|_| is_invalid(&error, "spec.ipFamilies")) {
                    self.capabilities.lock().refused_families.insert(family);
                }
                return Err(error);
            }
            let holder = api.get_opt(&name).await.inspect_err(|_| {
                warn!(service = %key, error = describe(&error), "the Service {name} can be neither created nor read");
            });
            match holder? {
                Some(holder) if has_lost_its_labels(&holder, key, &new.ips) => {
                    return self.restore(key, holder, &new.content).await;
                }
                Some(_) if attempt < MAX_NAME_ATTEMPTS => attempt += 1,
                None if ip_refused && ip_retries < MAX_IP_RETRIES => {
                    ip_retries += 1;
                    tokio::time::sleep(IP_RETRY_DELAY).await;
                }
                None if ip_refused => {
                    warn!(service = %key, ips = ?new.ips, error = describe(&error), "the import's address cannot be had again, so it gets a new one");
                    new.ips.clear();
                }
                _ => return Err(error),
            }
        }
    }

    /// Records the answer to a write. A refusal that reveals a missing capability is no failure,
    /// since the next plan does without it.
    fn record(
        &self,
        written: kube::Result<Service>,
        content: &ServiceContent,
    ) -> Result<(), Failure> {
        match (written, &content.routing.traffic_distribution) {
            (Ok(service), _) => self.context.local.caches.import.services.written(&service),
            (Err(error), _) if is_invalid(&error, "not configured on this cluster") => {}
            (Err(error), Some(value)) if is_invalid(&error, "spec.trafficDistribution") => {
                let refused = &mut self.capabilities.lock().refused_distributions;
                if refused.insert(value.clone()) {
                    warn!(
                        value = &**value,
                        error = describe(&error),
                        "this cluster does not know this trafficDistribution, so imports go without it"
                    );
                }
            }
            (Err(error), _) => return Err(error.into()),
        }
        Ok(())
    }

    /// Asks by a dry run whether the cluster has a family.
    pub(crate) async fn probe_family(
        &self,
        key: &ServiceKey,
        family: IpFamily,
    ) -> Result<(), Failure> {
        let params = PostParams {
            dry_run: true,
            ..PostParams::default()
        };
        let answer = create(&self.api(key), &objects::family_probe(family), &params).await;
        let mut capabilities = self.capabilities.lock();
        match answer {
            Err(error) if is_invalid(&error, "spec.ipFamilies") => {
                capabilities.refused_families.insert(family)
            }
            // Any other refusal says nothing of the family, and must not hold the import up.
            answer => match answer.map_err(Failure::from) {
                Ok(_) | Err(Failure::Rejected(_)) => capabilities.accepted_families.insert(family),
                Err(failure) => return Err(failure),
            },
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
