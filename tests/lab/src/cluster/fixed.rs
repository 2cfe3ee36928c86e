//! Sets what the API server lets nobody choose, by editing the lab's etcd.

use anyhow::Result;

use super::{Cluster, split_key};
use crate::api::{Kind, text};

impl Cluster {
    /// Gives `kube-system` this UID. The control plane then serves no other test.
    pub async fn set_uid(&self, uid: &str) -> Result<()> {
        let (key, old) = ("/registry/namespaces/kube-system", self.uid().await?);
        self.plane()?.replace_stored(key, &old, uid).await?;
        self.await_object(Kind::NAMESPACE, "", "kube-system", |namespace| {
            namespace["metadata"]["uid"] == uid
        })
        .await
        .map(drop)
    }

    /// Gives a ServiceExport this creation time, as `2024-01-01T00:00:00Z`.
    pub async fn backdate_export(&self, key: &str, created: &str) -> Result<()> {
        let (namespace, name) = split_key(key)?;
        let old = text(&self.service_export(key).await?["metadata"]["creationTimestamp"]);
        let stored = format!("/registry/multicluster.x-k8s.io/serviceexports/{key}");
        self.plane()?.replace_stored(&stored, &old, created).await?;
        self.await_object(Kind::EXPORT, namespace, name, |export| {
            export["metadata"]["creationTimestamp"] == created
        })
        .await
        .map(drop)
    }
}
