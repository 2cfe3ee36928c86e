//! Single reads of the cluster, where the controller would watch.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use anyhow::Context;
use k8s_openapi::NamespaceResourceScope;
use kube::api::{DynamicObject, ListParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;

use super::deadline::Deadline;
use crate::cluster::projections::NamespaceObject;
use crate::cluster::{ApiServer, Projection};
use crate::config::connect;
use crate::config::flags::KubernetesFlags;
use crate::model::{ServiceKey, printable};
use crate::tasks::Fence;
use crate::telemetry::Metrics;
use crate::telemetry::logs::describe;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ReadError {
    #[error("these Kubernetes credentials may not read {0}")]
    Forbidden(&'static str),
    #[error("the API server knows no {0}")]
    Missing(&'static str),
    #[error("{0}")]
    Unavailable(String),
}

pub(crate) type ReadResult<T> = Result<T, ReadError>;

#[derive(Clone)]
pub(crate) struct Kubernetes {
    pub api: ApiServer,
    pub deadline: Deadline,
}

pub(crate) fn named(name: &str) -> ListParams {
    ListParams::default().fields(&format!("metadata.name={name}"))
}

/// A kind that the cluster does not serve has no objects.
pub(crate) fn or_none<T>(read: ReadResult<Vec<T>>) -> ReadResult<Vec<T>> {
    match read {
        Err(ReadError::Missing(_)) => Ok(Vec::new()),
        read => read,
    }
}

/// For what a command can do without: `None` if it may not be read. Any other error is kept.
pub(crate) fn if_allowed<T>(read: ReadResult<T>) -> ReadResult<Option<T>> {
    match read {
        Err(ReadError::Forbidden(_)) => Ok(None),
        read => read.map(Some),
    }
}

impl Kubernetes {
    pub(crate) async fn connect(
        flags: &KubernetesFlags,
        context: Option<String>,
        metrics: Arc<Metrics>,
        deadline: Deadline,
    ) -> ReadResult<Self> {
        let (limits, flags) = (connect::client_limits(flags), flags.clone());
        // A kubeconfig's credential command blocks its thread, and may hang.
        let client = tokio::task::spawn_blocking(move || {
            Handle::current().block_on(connect::kubernetes(&flags, context.as_deref()))
        });
        let client = deadline.run(client).await;
        let client =
            client.with_context(|| format!("the kubeconfig gave no credentials within {deadline}"));
        let client = client.and_then(|joined| joined?);
        let client = client.map_err(|error| ReadError::Unavailable(describe(error.as_ref())))?;
        Ok(Self {
            api: ApiServer::new(client, &limits, Fence::default(), metrics),
            deadline,
        })
    }

    pub(crate) fn client(&self) -> Client {
        self.api.client.clone()
    }

    /// A built-in kind, in every namespace.
    pub(crate) fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client())
    }

    /// A built-in kind, in one namespace or in all.
    pub(crate) fn within<K>(&self, namespace: Option<&str>) -> Api<K>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        namespace.map_or(self.all(), |only| Api::namespaced(self.client(), only))
    }

    /// The same for a custom kind.
    pub(crate) fn custom<K: Resource<DynamicType = ()>>(
        &self,
        namespace: Option<&str>,
    ) -> Api<DynamicObject> {
        namespace.map_or(self.api.all_custom::<K>(), |only| {
            self.api.custom::<K>(only)
        })
    }

    pub(crate) async fn call<T>(
        &self,
        what: &'static str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> ReadResult<T> {
        let deadline = self.deadline;
        let failure = match deadline.run(request).await {
            Some(Ok(answer)) => return Ok(answer),
            Some(Err(kube::Error::Api(status))) => match status.code {
                403 => return Err(ReadError::Forbidden(what)),
                404 => return Err(ReadError::Missing(what)),
                code => format!("answers {code} {}", printable(&status.message)),
            },
            Some(Err(error)) => format!("cannot be reached ({})", describe(&error)),
            None => format!("did not answer within {deadline}"),
        };
        let message = format!("the Kubernetes API server {failure}");
        Err(ReadError::Unavailable(message))
    }

    /// Lists page by page, and holds on to no more than what `keep` makes of each object.
    pub(crate) async fn list<K: Clone + Debug + DeserializeOwned, T>(
        &self,
        what: &'static str,
        api: Api<K>,
        which: ListParams,
        mut keep: impl FnMut(&K) -> Option<T>,
    ) -> ReadResult<Vec<T>> {
        let (mut which, mut kept) = (which.limit(self.api.page_size), Vec::new());
        loop {
            let page = self.call(what, api.list(&which)).await?;
            kept.extend(page.items.iter().filter_map(&mut keep));
            match page.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => which = which.continue_token(&token),
                None => return Ok(kept),
            }
        }
    }

    /// Each projection with the service that it belongs to.
    pub(crate) async fn project<P>(
        &self,
        what: &'static str,
        api: Api<P::Object>,
        which: ListParams,
    ) -> ReadResult<Vec<(ServiceKey, P)>>
    where
        P: Projection<Object: Resource + Clone + Debug + DeserializeOwned>,
    {
        let keep = |object: &P::Object| {
            let name = P::service(object).map_or_else(|| object.name_any(), Into::into);
            let namespace = object.namespace().unwrap_or_default();
            Some((
                ServiceKey::unchecked(&namespace, &name),
                P::project(object)?,
            ))
        };
        self.list(what, api, which, keep).await
    }

    /// By name.
    pub(crate) async fn namespaces(&self) -> ReadResult<BTreeMap<String, NamespaceObject>> {
        let keep = |one: &_| Some((ResourceExt::name_any(one), NamespaceObject::project(one)?));
        let all = self.list("Namespaces", self.all(), ListParams::default(), keep);
        Ok(all.await?.into_iter().collect())
    }
}
