//! The Kubernetes API with objects as plain JSON, so tests see exactly what is stored.

use std::path::Path;

use anyhow::{Context, Result, bail};
use futures::stream::BoxStream;
use futures::{AsyncBufReadExt, StreamExt, TryStreamExt};
use http::{Method, Request};
use kube::Client;
use serde_json::{Value, json};

use crate::kubeconfig;
use crate::web::{self, Reply};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    pub api_version: &'static str,
    pub name: &'static str,
    pub resource: &'static str,
}

impl Kind {
    pub const NAMESPACE: Self = Self::new("v1", "Namespace", "namespaces");
    pub const NODE: Self = Self::new("v1", "Node", "nodes");
    pub const POD: Self = Self::new("v1", "Pod", "pods");
    pub const SERVICE: Self = Self::new("v1", "Service", "services");
    pub const SERVICE_ACCOUNT: Self = Self::new("v1", "ServiceAccount", "serviceaccounts");
    pub const CONFIG_MAP: Self = Self::new("v1", "ConfigMap", "configmaps");
    pub const QUOTA: Self = Self::new("v1", "ResourceQuota", "resourcequotas");
    pub const DEPLOYMENT: Self = Self::new("apps/v1", "Deployment", "deployments");
    pub const EVENT: Self = Self::new("events.k8s.io/v1", "Event", "events");
    pub const LEASE: Self = Self::new("coordination.k8s.io/v1", "Lease", "leases");
    pub const SLICE: Self = Self::new("discovery.k8s.io/v1", "EndpointSlice", "endpointslices");
    pub const CRD: Self = Self::new(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "customresourcedefinitions",
    );
    // v1alpha1 is the one version that every edition of these CRDs serves.
    pub const EXPORT: Self = Self::new(
        "multicluster.x-k8s.io/v1alpha1",
        "ServiceExport",
        "serviceexports",
    );
    pub const IMPORT: Self = Self::new(
        "multicluster.x-k8s.io/v1alpha1",
        "ServiceImport",
        "serviceimports",
    );
    pub const CLUSTER_PROPERTY: Self = Self::new(
        "about.k8s.io/v1alpha1",
        "ClusterProperty",
        "clusterproperties",
    );

    pub const fn new(
        api_version: &'static str,
        name: &'static str,
        resource: &'static str,
    ) -> Self {
        Self {
            api_version,
            name,
            resource,
        }
    }

    fn collection(self, namespace: &str) -> String {
        let root = if self.api_version.contains('/') {
            "apis"
        } else {
            "api"
        };
        let scope = if namespace.is_empty() {
            String::new()
        } else {
            format!("/namespaces/{namespace}")
        };
        format!("/{root}/{}{scope}/{}", self.api_version, self.resource)
    }

    fn object(self, namespace: &str, name: &str) -> String {
        format!("{}/{name}", self.collection(namespace))
    }

    fn typed(self, object: &Value) -> Value {
        let mut typed = json!({"apiVersion": self.api_version, "kind": self.name});
        merge(&mut typed, object);
        typed
    }
}

/// What a watch saw.
#[derive(Clone, Debug)]
pub enum Change {
    Applied(Value),
    Deleted(Value),
}

/// An administrator's access to one cluster.
///
/// An empty namespace means a cluster-scoped kind, or all namespaces. Objects need no `apiVersion`
/// or `kind`. A name may end in a subresource, as in `web/status`.
#[derive(Clone)]
pub struct Api {
    client: Client,
}

impl Api {
    pub async fn connect(kubeconfig: &Path) -> Result<Self> {
        Ok(Self {
            client: kubeconfig::client(kubeconfig).await?,
        })
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub async fn get(&self, kind: Kind, namespace: &str, name: &str) -> Result<Value> {
        self.find(kind, namespace, name)
            .await?
            .with_context(|| format!("there is no {} {namespace}/{name}", kind.name))
    }

    pub async fn find(&self, kind: Kind, namespace: &str, name: &str) -> Result<Option<Value>> {
        let path = kind.object(namespace, name);
        let reply = web::get(&self.client, &path).await?;
        if reply.status == 404 {
            Ok(None)
        } else {
            parse(&path, &reply).map(Some)
        }
    }

    /// The objects that match a label selector; an empty one matches all.
    pub async fn list(&self, kind: Kind, namespace: &str, selector: &str) -> Result<Vec<Value>> {
        Ok(self.list_with_version(kind, namespace, selector).await?.0)
    }

    pub async fn create(&self, kind: Kind, namespace: &str, object: &Value) -> Result<Value> {
        self.post(&kind.collection(namespace), &kind.typed(object))
            .await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        parse(
            path,
            &self
                .send(Method::POST, path, "application/json", body)
                .await?,
        )
    }

    /// Creates or changes an object by server-side apply.
    pub async fn apply(&self, kind: Kind, namespace: &str, object: &Value) -> Result<Value> {
        let path = format!(
            "{}?fieldManager=lab&force=true",
            kind.object(namespace, name_of(object))
        );
        parse(
            &path,
            &self
                .send(
                    Method::PATCH,
                    &path,
                    "application/apply-patch+yaml",
                    &kind.typed(object),
                )
                .await?,
        )
    }

    pub async fn replace(&self, kind: Kind, namespace: &str, object: &Value) -> Result<Value> {
        let path = kind.object(namespace, name_of(object));
        parse(
            &path,
            &self
                .send(Method::PUT, &path, "application/json", &kind.typed(object))
                .await?,
        )
    }

    /// Changes an object by a JSON merge patch.
    pub async fn patch(
        &self,
        kind: Kind,
        namespace: &str,
        name: &str,
        patch: &Value,
    ) -> Result<Value> {
        let path = kind.object(namespace, name);
        parse(
            &path,
            &self
                .send(Method::PATCH, &path, "application/merge-patch+json", patch)
                .await?,
        )
    }

    /// Asks for a deletion, without waiting for finalizers or a grace period.
    pub async fn delete(&self, kind: Kind, namespace: &str, name: &str) -> Result<()> {
        let path = kind.object(namespace, name);
        parse(
            &path,
            &self
                .send(Method::DELETE, &path, "application/json", &json!({}))
                .await?,
        )
        .map(drop)
    }

    /// Removes an object at once, with no grace period and whatever its finalizers.
    pub async fn force_delete(&self, kind: Kind, namespace: &str, name: &str) -> Result<()> {
        let path = kind.object(namespace, name);
        let options = json!({"gracePeriodSeconds": 0});
        let left = parse(
            &path,
            &self
                .send(Method::DELETE, &path, "application/json", &options)
                .await?,
        )?;
        if left["metadata"]["finalizers"].is_array() {
            let patch = json!({"metadata": {"finalizers": null}});
            let reply = self
                .send(Method::PATCH, &path, "application/merge-patch+json", &patch)
                .await?;
            if reply.status != 404 {
                parse(&path, &reply)?;
            }
        }
        Ok(())
    }

    /// The objects as they are now, and every change from then on, with none missed.
    pub async fn watch(
        &self,
        kind: Kind,
        namespace: &str,
        selector: &str,
    ) -> Result<(Vec<Value>, BoxStream<'static, Result<Change>>)> {
        let (objects, version) = self.list_with_version(kind, namespace, selector).await?;
        let path = format!(
            "{}?watch=true&timeoutSeconds=86400&resourceVersion={version}&labelSelector={}",
            kind.collection(namespace),
            escape(selector)
        );
        let lines = self
            .client
            .request_stream(Request::get(path).body(Vec::new())?)
            .await?
            .lines();
        let changes = lines.map_err(anyhow::Error::from).and_then(async |line| {
            let mut event: Value = serde_json::from_str(&line)?;
            let object = event["object"].take();
            match event["type"].as_str() {
                Some("ADDED" | "MODIFIED") => Ok(Change::Applied(object)),
                Some("DELETED") => Ok(Change::Deleted(object)),
                _ => bail!("the watch failed: {object}"),
            }
        });
        Ok((objects, changes.boxed()))
    }

    async fn list_with_version(
        &self,
        kind: Kind,
        namespace: &str,
        selector: &str,
    ) -> Result<(Vec<Value>, String)> {
        let path = format!(
            "{}?labelSelector={}",
            kind.collection(namespace),
            escape(selector)
        );
        let mut list = parse(&path, &web::get(&self.client, &path).await?)?;
        let objects = list["items"]
            .as_array_mut()
            .map(std::mem::take)
            .unwrap_or_default();
        Ok((objects, text(&list["metadata"]["resourceVersion"])))
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<Reply> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", content_type);
        web::send(&self.client, request.body(serde_json::to_vec(body)?)?).await
    }
}

fn parse(path: &str, reply: &Reply) -> Result<Value> {
    let body = serde_json::from_str::<Value>(&reply.body);
    if reply.status >= 300 {
        let message = body
            .as_ref()
            .ok()
            .and_then(|status| status["message"].as_str())
            .unwrap_or(&reply.body);
        bail!("{path} answered {}: {message}", reply.status);
    }
    Ok(body?)
}

fn escape(selector: &str) -> String {
    selector.replace('=', "%3D").replace(' ', "%20")
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// A JSON string's text; empty for anything else.
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// A JSON array's elements; none for anything else.
pub fn elements(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Applies a JSON merge patch: objects merge, `null` removes, anything else replaces.
pub fn merge(target: &mut Value, patch: &Value) {
    let (Some(target), Some(changes)) = (target.as_object_mut(), patch.as_object()) else {
        *target = patch.clone();
        return;
    };
    for (field, change) in changes {
        if change.is_null() {
            target.remove(field);
        } else {
            merge(target.entry(field).or_insert(Value::Null), change);
        }
    }
}
