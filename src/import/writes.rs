//! Carries out one step of a plan, and records the answer in the caches.

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Api;
use kube::api::{Patch, PatchParams, PostParams};
use tracing::info;

use super::services::DerivedServices;
use super::state::TakenNames;
use super::{declared, objects};
use crate::api::ServiceImport;
use crate::cluster::Failure;
use crate::model::ServiceKey;
use crate::model::import::declared::Filling;
use crate::model::import::plan::Step;
use crate::worker::Context;
use crate::worker::requests::{already_exists, create, delete, patch};

pub(crate) async fn apply(
    context: &Context,
    services: &DerivedServices,
    key: &ServiceKey,
    step: Step,
    taken: &mut TakenNames,
) -> Result<(), Failure> {
    let (api, caches) = (&context.api, &context.local.caches.import);
    let imports = || api.custom::<ServiceImport>(key.namespace());
    let slices = || Api::<EndpointSlice>::namespaced(api.client.clone(), key.namespace());
    match step {
        Step::PutImport {
            old,
            metadata,
            spec,
        } => {
            if let Some(old) = old.as_ref().filter(|old| old.declared.is_some()) {
                return declared::fill(context, key, old, Filling { metadata, spec }).await;
            }
            let import = objects::import(key, &metadata, spec);
            let written = match &old {
                Some(old) => {
                    patch(&imports(), key.name(), objects::import_patch(import, old)).await?
                }
                None => create(&imports(), &import, &PostParams::default()).await?,
            };
            caches.imports.written(&written);
            if old.is_none() {
                info!(service = %key, "imported");
            }
        }
        Step::SetStatus { status, .. } => {
            let status = Patch::Merge(objects::status_patch(status));
            caches.imports.written(
                &imports()
                    .patch_status(key.name(), &PatchParams::default(), &status)
                    .await?,
            );
        }
        Step::CreateService(new) => services.create(key, new, taken).await?,
        Step::UpdateService { old, content } => services.update(key, &old, &content).await?,
        Step::PutSlice(write) => {
            let (slices, slice) = (slices(), objects::slice(key, &write));
            let update = || patch(&slices, &write.name, objects::slice_patch(&slice));
            let written = match write.old {
                Some(_) => update().await,
                None => match create(&slices, &slice, &PostParams::default()).await {
                    // The name is a hash of ours, so this is our slice, with its labels edited.
                    Err(error) if already_exists(&error) => update().await,
                    created => created,
                },
            };
            caches.slices.written(&written?);
        }
        Step::DeleteSlice { name, uid } => {
            let name = ServiceKey::unchecked(key.namespace(), &name);
            delete(slices(), &caches.slices, name, &uid, |slice| &slice.uid).await?;
        }
        Step::DeleteService { name, uid } => services.delete(key, &name, &uid).await?,
        Step::DeleteImport { uid } => {
            match caches.imports.get(key).filter(|old| old.declared.is_some()) {
                Some(old) => declared::release(context, key, &old).await?,
                None => {
                    delete(imports(), &caches.imports, key.clone(), &uid, |import| {
                        &import.uid
                    })
                    .await?
                }
            }
            info!(service = %key, "no longer imported");
        }
    }
    Ok(())
}
