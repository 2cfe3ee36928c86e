//! Carries out one step of a plan, and takes the answer into the caches.

use std::fmt::Debug;

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::Request;
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tracing::info;

use super::{Importer, objects};
use crate::api::ServiceImport;
use crate::cluster::{Failure, Projection, Store};
use crate::model::ServiceKey;
use crate::model::import::plan::Step;

pub trait Object: Resource + Clone + Debug + DeserializeOwned {}

impl<K: Resource + Clone + Debug + DeserializeOwned> Object for K {}

pub async fn create<K: Object>(
    api: &Api<K>,
    object: Value,
    params: &PostParams,
) -> kube::Result<K> {
    let body = objects::without_nulls(object).to_string().into_bytes();
    let request = Request::new(api.resource_url()).create(params, body);
    api.clone()
        .into_client()
        .request(request.map_err(kube::Error::BuildRequest)?)
        .await
}

pub async fn patch<K: Object>(api: &Api<K>, name: &str, patch: Value) -> kube::Result<K> {
    api.patch(name, &PatchParams::default(), &Patch::Merge(patch))
        .await
}

pub fn is_taken(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.is_already_exists())
}

async fn delete<T>(
    api: Api<T::Object>,
    store: &Store<T>,
    name: ServiceKey,
    uid: &str,
    uid_of: fn(&T) -> &str,
) -> Result<(), Failure>
where
    T: Projection<Object: Object>,
{
    let params = DeleteParams::background().preconditions(Preconditions {
        uid: Some(uid.into()),
        resource_version: None,
    });
    let held_back = match api.delete(name.name(), &params).await {
        Ok(answer) => answer
            .left()
            .filter(|object| !object.finalizers().is_empty()),
        Err(kube::Error::Api(status)) if status.is_not_found() => None,
        Err(error) => return Err(error.into()),
    };
    match held_back {
        Some(object) => store.written(&object),
        None => store.deleted(&name, |known| uid_of(known) == uid),
    }
    Ok(())
}

impl Importer {
    pub(super) fn services(&self, key: &ServiceKey) -> Api<Service> {
        Api::namespaced(self.api.client.clone(), key.namespace())
    }

    async fn has_selector(&self, key: &ServiceKey, name: &str) -> kube::Result<bool> {
        let spec = self.services(key).get(name).await?.spec;
        let selector = spec.and_then(|spec| spec.selector);
        Ok(selector.is_some_and(|selector| !selector.is_empty()))
    }

    pub(super) async fn apply(&self, key: &ServiceKey, step: Step) -> Result<(), Failure> {
        let caches = &self.local.caches.import;
        let imports = || self.api.custom::<ServiceImport>(key.namespace());
        let slices = || Api::<EndpointSlice>::namespaced(self.api.client.clone(), key.namespace());
        let beside = |name: &str| ServiceKey::unchecked(key.namespace(), name);
        match step {
            Step::PutImport {
                old,
                metadata,
                spec,
            } => {
                let import = objects::import(key, old.as_deref(), &metadata, &spec);
                let written = match old {
                    Some(_) => patch(&imports(), key.name(), import).await?,
                    None => create(&imports(), import, &PostParams::default()).await?,
                };
                caches.imports.written(&written);
                if old.is_none() {
                    info!(service = %key, "imported");
                }
            }
            Step::SetStatus { status, .. } => {
                let status = Patch::Merge(objects::import_status(&status));
                caches.imports.written(
                    &imports()
                        .patch_status(key.name(), &PatchParams::default(), &status)
                        .await?,
                );
            }
            Step::CreateService {
                content,
                families,
                ips,
            } => {
                let created = self
                    .create_service(key, &content, families.first().copied(), ips)
                    .await;
                self.take_service(created, &content)?;
            }
            Step::UpdateService { old, content } => {
                // Kubernetes keeps the endpoints that a selector found, even once the selector is
                // gone. Only a new Service is rid of them; the next round makes it, with this address.
                if !old.intact && self.has_selector(key, &old.name).await? {
                    let (api, name) = (self.services(key), beside(&old.name));
                    return delete(api, &caches.services, name, &old.uid, |known| &known.uid).await;
                }
                let mut service = objects::service(key, &old.name, &content, old.ips.is_empty());
                service["metadata"]["uid"] = json!(old.uid);
                self.take_service(
                    patch(&self.services(key), &old.name, service).await,
                    &content,
                )?;
            }
            Step::PutSlice(write) => {
                let slice = || objects::slice(key, &write);
                let written = match write.uid {
                    Some(_) => patch(&slices(), &write.name, slice()).await,
                    None => match create(&slices(), slice(), &PostParams::default()).await {
                        // The name is a hash of ours, so this is our slice, with its labels edited.
                        Err(error) if is_taken(&error) => {
                            patch(&slices(), &write.name, slice()).await
                        }
                        created => created,
                    },
                };
                caches.slices.written(&written?);
            }
            Step::DeleteSlice { name, uid } => {
                delete(slices(), &caches.slices, beside(&name), &uid, |slice| {
                    &slice.uid
                })
                .await?;
            }
            Step::DeleteService { name, uid } => {
                delete(
                    self.services(key),
                    &caches.services,
                    beside(&name),
                    &uid,
                    |service| &service.uid,
                )
                .await?;
            }
            Step::DeleteImport { uid } => {
                delete(imports(), &caches.imports, key.clone(), &uid, |import| {
                    &import.uid
                })
                .await?;
                info!(service = %key, "no longer imported");
            }
        }
        Ok(())
    }
}
