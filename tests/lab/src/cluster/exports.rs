//! ServiceExports and their conditions.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{Cluster, Pod, split_key};
use crate::api::{Kind, elements, text};
use crate::wait::{eventually, throughout};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: String,
}

impl Condition {
    /// The condition of type `name` in an object's status.
    pub fn of(object: &Value, name: &str) -> Option<Self> {
        let condition = elements(&object["status"]["conditions"])
            .iter()
            .find(|condition| condition["type"] == name)?;
        Some(Self {
            status: text(&condition["status"]),
            reason: text(&condition["reason"]),
            message: text(&condition["message"]),
            last_transition_time: text(&condition["lastTransitionTime"]),
        })
    }

    /// Finds the condition that `expected` describes: `Type=Status`, or `Type=Status/Reason`.
    pub fn expect(object: &Value, expected: &str) -> Result<Self> {
        let (name, state) = expected
            .split_once('=')
            .context("write a condition as Type=Status/Reason")?;
        let condition = Self::of(object, name)
            .with_context(|| format!("the status is {}", object["status"]))?;
        let with_reason = format!("{}/{}", condition.status, condition.reason);
        ensure!(
            state == condition.status || state == with_reason,
            "it is {name}={with_reason}: {}",
            condition.message
        );
        Ok(condition)
    }
}

impl Cluster {
    pub async fn export(&self, key: &str) -> Result<Value> {
        self.export_with(key, json!({})).await
    }

    /// Creates a ServiceExport with more fields, as `{"spec": {"exportedLabels": {...}}}`.
    pub async fn export_with(&self, key: &str, mut export: Value) -> Result<Value> {
        let (namespace, name) = split_key(key)?;
        export["metadata"]["name"] = json!(name);
        self.create(Kind::EXPORT, namespace, &export).await
    }

    /// The usual beginning: a namespace, a Service with `pods` ready Pods, and its export.
    pub async fn export_service(&self, key: &str, pods: usize) -> Result<Vec<Pod>> {
        self.create_namespace(split_key(key)?.0).await?;
        self.create_service(key).await?;
        let pods = self.add_pods(key, pods).await?;
        self.export(key).await?;
        Ok(pods)
    }

    /// Deletes the ServiceExport, without waiting for its finalizer.
    pub async fn unexport(&self, key: &str) -> Result<()> {
        let (namespace, name) = split_key(key)?;
        self.delete(Kind::EXPORT, namespace, name).await
    }

    pub async fn service_export(&self, key: &str) -> Result<Value> {
        let (namespace, name) = split_key(key)?;
        self.get(Kind::EXPORT, namespace, name).await
    }

    pub async fn await_no_export(&self, key: &str) -> Result<()> {
        let (namespace, name) = split_key(key)?;
        self.await_gone(Kind::EXPORT, namespace, name).await
    }

    /// Waits for a condition of the export, written as `Ready=True` or `Valid=False/NoService`.
    pub async fn await_condition(&self, key: &str, expected: &str) -> Result<Condition> {
        let what = format!("{expected} on the export {key} in cluster {}", self.name());
        eventually(&what, async || {
            Condition::expect(&self.service_export(key).await?, expected)
        })
        .await
    }

    /// Waits until the export is ready and, unless its format leaves it out, mirrored as instances.
    pub async fn await_registered(&self, key: &str) -> Result<()> {
        let what = format!(
            "the export {key} in cluster {} to be registered",
            self.name()
        );
        eventually(&what, async || self.check_registered(key).await).await
    }

    pub async fn check_registered(&self, key: &str) -> Result<()> {
        let export = self.service_export(key).await?;
        Condition::expect(&export, "Ready=True")?;
        Condition::expect(&export, "Registered=False/NotMirrored")
            .or_else(|_| Condition::expect(&export, "Registered=True"))
            .map(drop)
    }

    /// Annotates the export, so that it is mirrored in any format, and into anybody's service.
    pub async fn ask_for_instances(&self, key: &str) -> Result<()> {
        let (namespace, name) = split_key(key)?;
        let patch =
            json!({"metadata": {"annotations": {"cloudmap-mcs.internal/format": "instances"}}});
        self.patch(Kind::EXPORT, namespace, name, &patch)
            .await
            .map(drop)
    }

    pub async fn ensure_condition(
        &self,
        key: &str,
        expected: &str,
        period: Duration,
    ) -> Result<()> {
        let what = format!("{expected} on the export {key} in cluster {}", self.name());
        throughout(period, &what, async || {
            Condition::expect(&self.service_export(key).await?, expected)
        })
        .await
    }

    /// The Events about objects with this key, of any kind.
    pub async fn events(&self, key: &str) -> Result<Vec<Value>> {
        let (namespace, name) = split_key(key)?;
        let mut events = self.list(Kind::EVENT, namespace, "").await?;
        events.retain(|event| event["regarding"]["name"] == name);
        Ok(events)
    }
}
