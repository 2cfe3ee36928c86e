//! One cluster, as a test sees it. A service is named by its key, `namespace/name`.

mod admission;
mod audit;
mod exports;
mod fixed;
mod imports;
mod pods;
mod services;

use std::ffi::OsStr;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

pub use self::audit::{AuditMark, AuditedRequest};
pub use self::exports::Condition;
pub use self::imports::ImportedEndpoint;
pub use self::pods::{NewPod, Pod};
pub use self::services::Endpoint;
use crate::api::{Api, Kind, text};
use crate::control_plane::credentials::{ADMIN, controller_user};
use crate::control_plane::pool::Lease;
use crate::control_plane::{ClusterSpec, ControlPlane};
use crate::process::{Output, scratch_folder};
use crate::wait::eventually;
use crate::{kubeconfig, tools};

/// A handle that is cheap to clone. It is also an [`Api`] with an administrator's rights.
#[derive(Clone)]
pub struct Cluster(Arc<Shared>);

struct Shared {
    name: String,
    /// Picks the pod address range, `10.<number>.0.0/16`.
    number: u8,
    api: Api,
    kubeconfig: PathBuf,
    folder: TempDir,
    addresses_given: AtomicUsize,
    users_given: AtomicUsize,
    first_audit_mark: AuditMark,
    plane: Option<Lease>,
}

/// A user for one controller, with every right, whose requests are audited.
#[derive(Clone, Debug)]
pub struct User {
    pub name: String,
    pub kubeconfig: PathBuf,
}

impl Cluster {
    /// Takes a control plane from the pool, or starts one. `number` picks its pod address range.
    pub async fn start(name: &str, number: u8, spec: &ClusterSpec) -> Result<Self> {
        let plane = Lease::take(spec)
            .await
            .with_context(|| format!("cannot start cluster {name}"))?;
        let folder = scratch_folder(name)?;
        let kubeconfig = kubeconfig::write(
            folder.path(),
            name,
            name,
            &plane.server(),
            &plane.token(ADMIN),
        )?;
        Self::new(name, number, kubeconfig, folder, Some(plane)).await
    }

    /// Drives a cluster that something else runs. It has no audit log, and cannot be restarted.
    pub async fn attach(name: &str, number: u8, kubeconfig: &Path) -> Result<Self> {
        Self::new(
            name,
            number,
            kubeconfig.to_owned(),
            scratch_folder(name)?,
            None,
        )
        .await
    }

    async fn new(
        name: &str,
        number: u8,
        kubeconfig: PathBuf,
        folder: TempDir,
        plane: Option<Lease>,
    ) -> Result<Self> {
        Ok(Self(Arc::new(Shared {
            name: name.to_owned(),
            number,
            api: Api::connect(&kubeconfig).await?,
            kubeconfig,
            folder,
            addresses_given: AtomicUsize::new(0),
            users_given: AtomicUsize::new(0),
            first_audit_mark: plane
                .as_ref()
                .map(|plane| AuditMark::end_of(&plane.audit_log()))
                .unwrap_or_default(),
            plane,
        })))
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The administrator's kubeconfig. Its context has the cluster's name.
    pub fn kubeconfig(&self) -> &Path {
        &self.0.kubeconfig
    }

    pub fn new_user(&self) -> Result<User> {
        let Some(plane) = &self.0.plane else {
            return Ok(User {
                name: ADMIN.to_owned(),
                kubeconfig: self.0.kubeconfig.clone(),
            });
        };
        let name = controller_user(self.0.users_given.fetch_add(1, Ordering::Relaxed));
        let kubeconfig = kubeconfig::write(
            self.0.folder.path(),
            &name,
            self.name(),
            &plane.server(),
            &plane.token(&name),
        )?;
        Ok(User { name, kubeconfig })
    }

    /// An existing service account, with only the rights that RBAC gives it.
    pub async fn service_account_user(&self, namespace: &str, account: &str) -> Result<User> {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let request =
            json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}});
        let token = text(&self.post(&path, &request).await?["status"]["token"]);
        let (file, server) = (
            format!("{namespace}.{account}"),
            kubeconfig::server(self.kubeconfig())?,
        );
        Ok(User {
            name: format!("system:serviceaccount:{namespace}:{account}"),
            kubeconfig: kubeconfig::write(
                self.0.folder.path(),
                &file,
                self.name(),
                &server,
                &token,
            )?,
        })
    }

    /// Kills the API server. Its data stays in etcd.
    pub fn stop_api_server(&self) -> Result<()> {
        self.plane().map(ControlPlane::stop_api_server)
    }

    /// Starts it again on the same port, and waits until it is ready.
    pub async fn start_api_server(&self) -> Result<()> {
        self.plane()?.start_api_server(self).await
    }

    /// Keeps a copy of etcd's data. The API server restarts.
    pub async fn back_up_etcd(&self) -> Result<()> {
        self.plane()?.copy_etcd(self, "etcd", "backup").await
    }

    /// Goes back to that copy, revisions included. The API server restarts.
    pub async fn restore_etcd(&self) -> Result<()> {
        self.plane()?.copy_etcd(self, "backup", "etcd").await
    }

    pub async fn restart_api_server(&self) -> Result<()> {
        self.stop_api_server()?;
        self.start_api_server().await
    }

    /// Runs kubectl against this cluster, in the repository's root.
    pub async fn kubectl(&self, arguments: &[impl AsRef<OsStr>]) -> Result<Output> {
        tools::run_against(self.kubeconfig(), "kubectl", arguments).await
    }

    /// Runs helm against this cluster, in the repository's root.
    pub async fn helm(&self, arguments: &[impl AsRef<OsStr>]) -> Result<Output> {
        tools::run_against(self.kubeconfig(), "helm", arguments).await
    }

    /// Runs `kubectl apply --server-side` on a manifest's text.
    pub async fn apply_yaml(&self, manifest: &str) -> Result<()> {
        let folder = scratch_folder("manifest")?;
        let file = folder.path().join("manifest.yaml");
        std::fs::write(&file, manifest)?;
        self.kubectl(&["apply", "--server-side", "-f", &file.to_string_lossy()])
            .await?
            .success()
            .map(drop)
    }

    /// Does nothing if it exists.
    pub async fn create_namespace(&self, name: &str) -> Result<()> {
        self.apply(Kind::NAMESPACE, "", &json!({"metadata": {"name": name}}))
            .await
            .map(drop)
    }

    /// Deletes a namespace and waits until it is gone. Its Pods are removed, as a kubelet would do.
    pub async fn delete_namespace(&self, name: &str) -> Result<()> {
        self.delete(Kind::NAMESPACE, "", name).await?;
        for pod in self.list(Kind::POD, name, "").await? {
            self.force_delete(Kind::POD, name, crate::api::name_of(&pod))
                .await?;
        }
        self.await_gone(Kind::NAMESPACE, "", name).await
    }

    /// Creates the two ClusterProperty objects.
    pub async fn set_identity(&self, cluster_id: &str, clusterset_id: &str) -> Result<()> {
        for (name, value) in [
            ("cluster.clusterset.k8s.io", cluster_id),
            ("clusterset.k8s.io", clusterset_id),
        ] {
            let property = json!({"metadata": {"name": name}, "spec": {"value": value}});
            self.apply(Kind::CLUSTER_PROPERTY, "", &property).await?;
        }
        Ok(())
    }

    /// The UID of `kube-system`.
    pub async fn uid(&self) -> Result<String> {
        Ok(text(
            &self.get(Kind::NAMESPACE, "", "kube-system").await?["metadata"]["uid"],
        ))
    }

    /// Makes the API server refuse new objects of a kind in a namespace, through a full quota.
    pub async fn reject_new(&self, kind: Kind, namespace: &str) -> Result<()> {
        let group = kind
            .api_version
            .split_once('/')
            .map(|(group, _)| format!(".{group}"))
            .unwrap_or_default();
        let none = json!({format!("count/{}{group}", kind.resource): "0"});
        let quota = json!({"metadata": {"name": kind.resource}, "spec": {"hard": none}});
        self.create(Kind::QUOTA, namespace, &quota).await?;
        // No quota controller runs here to fill the status in.
        let status = json!({"status": {"hard": none, "used": none}});
        self.patch(
            Kind::QUOTA,
            namespace,
            &format!("{}/status", kind.resource),
            &status,
        )
        .await
        .map(drop)
    }

    /// Undoes [`Self::reject_new`].
    pub async fn accept_new(&self, kind: Kind, namespace: &str) -> Result<()> {
        self.delete(Kind::QUOTA, namespace, kind.resource).await
    }

    /// Waits until the object exists and passes `check`, and returns it.
    pub async fn await_object(
        &self,
        kind: Kind,
        namespace: &str,
        name: &str,
        check: impl Fn(&Value) -> bool,
    ) -> Result<Value> {
        eventually(
            &format!(
                "the {} {namespace}/{name} in cluster {}",
                kind.name,
                self.name()
            ),
            async || {
                let mut object = self.get(kind, namespace, name).await?;
                crate::api::merge(&mut object, &json!({"metadata": {"managedFields": null}}));
                ensure!(check(&object), "it is {object:#}");
                Ok(object)
            },
        )
        .await
    }

    pub async fn await_gone(&self, kind: Kind, namespace: &str, name: &str) -> Result<()> {
        eventually(
            &format!(
                "the {} {namespace}/{name} to leave cluster {}",
                kind.name,
                self.name()
            ),
            async || {
                let Some(object) = self.find(kind, namespace, name).await? else {
                    return Ok(());
                };
                anyhow::bail!(
                    "it has the finalizers {} and the status {}",
                    object["metadata"]["finalizers"],
                    object["status"]
                )
            },
        )
        .await
    }

    fn plane(&self) -> Result<&ControlPlane> {
        self.0
            .plane
            .as_deref()
            .with_context(|| format!("the lab does not run the control plane of {}", self.name()))
    }
}

impl Deref for Cluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.0.api
    }
}

/// The namespace and the name in a service's key.
pub fn split_key(key: &str) -> Result<(&str, &str)> {
    key.split_once('/')
        .with_context(|| format!("{key:?} is not of the form namespace/name"))
}
