//! The three kinds of write, for any kind of object.

use std::fmt::Debug;

use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::Request;
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cluster::{Failure, Projection, Store};
use crate::model::ServiceKey;

pub(crate) trait Object: Resource + Clone + Debug + DeserializeOwned {}

impl<K: Resource + Clone + Debug + DeserializeOwned> Object for K {}

/// `object` need not be a `K`, since custom objects are written typed and read untyped.
pub(crate) async fn create<K: Object>(
    api: &Api<K>,
    object: &impl Serialize,
    params: &PostParams,
) -> kube::Result<K> {
    let body = serde_json::to_vec(object).map_err(kube::Error::SerdeError)?;
    let request = Request::new(api.resource_url()).create(params, body);
    api.clone()
        .into_client()
        .request(request.map_err(kube::Error::BuildRequest)?)
        .await
}

pub(crate) async fn patch<K: Object>(
    api: &Api<K>,
    name: &str,
    patch: impl Serialize + Debug,
) -> kube::Result<K> {
    api.patch(name, &PatchParams::default(), &Patch::Merge(patch))
        .await
}

pub(crate) fn already_exists(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.is_already_exists())
}

/// Deletes the object if it has this UID, and records the answer in `store`.
pub(crate) async fn delete<T>(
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
    let finalizing = match api.delete(name.name(), &params).await {
        Ok(answer) => answer
            .left()
            .filter(|object| !object.finalizers().is_empty()),
        Err(kube::Error::Api(status)) if status.is_not_found() => None,
        Err(error) => return Err(error.into()),
    };
    match finalizing {
        Some(object) => store.written(&object),
        None => store.deleted(&name, |known| uid_of(known) == uid),
    }
    Ok(())
}
