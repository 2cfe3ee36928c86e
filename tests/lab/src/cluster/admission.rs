//! The chart's admission policy, which gives exported pods a `preStop` hook.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::{Cluster, split_key};
use crate::api::merge;
use crate::eventually;

impl Cluster {
    /// Applies the policy alone, for a controller that runs beside the cluster with `--write-selectors`.
    pub async fn install_pre_stop_policy(&self) -> Result<()> {
        let template = [
            "template",
            "mcs",
            "charts/cloudmap-mcs",
            "--show-only=templates/deploys.yaml",
            "--api-versions=admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy",
        ];
        self.apply_yaml(&self.helm(&template).await?.success()?)
            .await
    }

    /// What the API server would make of a pod of the service, with `changes` merged into it.
    pub async fn admit_pod(&self, key: &str, changes: &Value) -> Result<Value> {
        let (namespace, name) = split_key(key)?;
        let mut pod = json!({
            "metadata": {"generateName": "trial-", "labels": {"app": name}},
            "spec": {"containers": [{"name": "main", "image": "localhost/app"}]},
        });
        merge(&mut pod, changes);
        let path = format!("/api/v1/namespaces/{namespace}/pods?dryRun=All");
        self.post(&path, &pod).await
    }

    /// Waits until new pods of the service get the hook, or until they no longer do.
    pub async fn await_pre_stop(&self, key: &str, is_added: bool) -> Result<()> {
        eventually(&format!("the policy to follow {key}"), async || {
            let pod = self.admit_pod(key, &json!({})).await?;
            let hook = &pod["spec"]["containers"][0]["lifecycle"]["preStop"];
            ensure!(hook.is_object() == is_added, "the hook is {hook}");
            Ok(())
        })
        .await
    }
}
