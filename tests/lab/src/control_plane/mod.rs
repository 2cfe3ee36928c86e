//! One cluster's etcd, API server and controller manager, on loopback.
//!
//! Nothing here holds a task or a connection, so a control plane outlives the runtime that started it.

mod crds;
pub(crate) mod credentials;
mod etcd;
pub(crate) mod pool;
mod snapshot;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;

pub use self::crds::Crds;
use self::credentials::{ADMIN, CONTROLLER_GROUP, Tokens};
use self::snapshot::Snapshot;
use crate::api::{Api, Kind};
use crate::port::Port;
use crate::process::{Process, last_lines, scratch_folder};
use crate::wait::within;
use crate::{kubeconfig, tools, web};

const START_PATIENCE: Duration = Duration::from_secs(180);

/// What kind of cluster to start. The default is dual-stack, with the project's CRDs, from the pool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterSpec {
    pub families: Families,
    pub crds: Crds,
    /// Whether it serves MutatingAdmissionPolicy.
    pub policies: bool,
    /// Start a new control plane even if a used one would do. Any other choice here implies it.
    pub fresh: bool,
}

impl ClusterSpec {
    pub fn fresh() -> Self {
        Self {
            fresh: true,
            ..Self::default()
        }
    }

    pub fn with_families(families: Families) -> Self {
        Self {
            families,
            ..Self::default()
        }
    }

    pub fn with_policies() -> Self {
        Self {
            policies: true,
            ..Self::default()
        }
    }

    pub fn with_crds(crds: Crds) -> Self {
        Self {
            crds,
            ..Self::default()
        }
    }
}

/// The address families of a cluster's Service range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Families {
    /// IPv4 first.
    #[default]
    DualStack,
    Ipv4,
}

pub(crate) struct ControlPlane {
    // Fields drop in this order: the programs, then their ports and files.
    programs: Mutex<Vec<(&'static str, Process)>>,
    api_command: Command,
    api_port: Port,
    etcd_command: Command,
    etcd_port: Port,
    _etcd_peer_port: Port,
    folder: TempDir,
    tokens: Tokens,
    beginning: Option<Snapshot>,
    disturbed: AtomicBool,
}

impl ControlPlane {
    async fn start(spec: &ClusterSpec) -> Result<Self> {
        let folder = scratch_folder("cluster")?;
        let (api_port, etcd_port, etcd_peer_port) =
            (Port::reserve()?, Port::reserve()?, Port::reserve()?);
        fs::write(
            folder.path().join("audit-policy.json"),
            audit_policy().to_string(),
        )?;
        let etcd = etcd_command(folder.path(), &etcd_port, &etcd_peer_port).await?;
        let mut plane = Self {
            programs: Mutex::default(),
            api_command: api_server_command(folder.path(), &api_port, &etcd_port, spec).await?,
            api_port,
            etcd_command: etcd,
            etcd_port,
            _etcd_peer_port: etcd_peer_port,
            tokens: credentials::write(folder.path())?,
            folder,
            beginning: None,
            disturbed: AtomicBool::new(false),
        };
        let admin = kubeconfig::write(
            plane.folder.path(),
            ADMIN,
            "lab",
            &plane.server(),
            &plane.token(ADMIN),
        )?;
        let api = Api::connect(&admin).await?;
        let etcd_client = web::client(&plane.etcd_port.url())?;

        plane.start_etcd().await?;
        plane.start_api_server(&api).await?;
        // The garbage collector looks for new kinds only every 30 s, so the CRDs come before it.
        spec.crds.install(&api).await?;
        plane.spawn(
            "kube-controller-manager",
            &controller_manager_command(plane.folder.path(), &admin).await?,
        )?;
        let beginning = plane
            .await_program("kube-controller-manager", async || {
                for namespace in ["default", "kube-system", "kube-public", "kube-node-lease"] {
                    api.get(Kind::SERVICE_ACCOUNT, namespace, "default").await?;
                }
                api.get(Kind::SERVICE, "default", "kubernetes").await?;
                Snapshot::take(&etcd_client).await
            })
            .await?;
        plane.beginning = Some(beginning);
        Ok(plane)
    }

    /// The `cluster` object of a kubeconfig.
    pub(crate) fn server(&self) -> Value {
        json!({
            "server": format!("https://{}", self.api_port.address()),
            "certificate-authority": self.folder.path().join("ca.crt"),
        })
    }

    pub(crate) fn token(&self, user: &str) -> String {
        self.tokens.of(user)
    }

    pub(crate) fn audit_log(&self) -> PathBuf {
        self.folder.path().join("audit.log")
    }

    pub(crate) fn stop_api_server(&self) {
        // The controller manager backs off for a long time afterwards, which the next test would feel.
        self.disturbed.store(true, Ordering::Relaxed);
        self.programs
            .lock()
            .retain(|(name, _)| *name != "kube-apiserver");
    }

    pub(crate) async fn start_api_server(&self, api: &Api) -> Result<()> {
        self.spawn("kube-apiserver", &self.api_command)?;
        self.await_program("kube-apiserver", async || {
            let reply = web::get(api.client(), "/readyz").await?;
            ensure!(reply.status == 200, "{}", reply.body);
            Ok(())
        })
        .await
    }

    pub(crate) async fn replace_stored(&self, key: &str, old: &str, new: &str) -> Result<()> {
        etcd::replace(&web::client(&self.etcd_port.url())?, key, old, new).await
    }

    async fn start_etcd(&self) -> Result<()> {
        let client = web::client(&self.etcd_port.url())?;
        self.spawn("etcd", &self.etcd_command)?;
        self.await_program("etcd", async || Snapshot::take(&client).await.map(drop))
            .await
    }

    /// Replaces the data folder `to` with a copy of `from`, while etcd and the API server are stopped.
    pub(crate) async fn copy_etcd(&self, api: &Api, from: &str, to: &str) -> Result<()> {
        self.stop_api_server();
        self.programs.lock().retain(|(name, _)| *name != "etcd");
        let [from, to] = [from, to].map(|name| self.folder.path().join(name));
        if to.exists() {
            fs::remove_dir_all(&to)?;
        }
        let copied = Command::new("cp").arg("-R").args([from, to]).status()?;
        ensure!(copied.success(), "cp ended with {copied}");
        self.start_etcd().await?;
        self.start_api_server(api).await
    }

    fn is_undisturbed(&self) -> bool {
        !self.disturbed.load(Ordering::Relaxed) && self.check_running().is_ok()
    }

    async fn wipe(&self) -> Result<()> {
        self.check_running()?;
        // A deletion under way would go on to empty the next test's namespace of that name.
        let api = Api::connect(&self.folder.path().join(format!("{ADMIN}.kubeconfig"))).await?;
        let namespaces = api.list(Kind::NAMESPACE, "", "").await?;
        ensure!(
            namespaces
                .iter()
                .all(|namespace| namespace["status"]["phase"] == "Active"),
            "a namespace is being deleted"
        );
        let beginning = self
            .beginning
            .as_ref()
            .context("it never finished starting")?;
        beginning
            .restore(&web::client(&self.etcd_port.url())?)
            .await
    }

    fn spawn(&self, name: &'static str, command: &Command) -> Result<()> {
        let mut programs = self.programs.lock();
        ensure!(
            programs.iter().all(|(running, _)| *running != name),
            "{name} is already running"
        );
        programs.push((name, Process::spawn(command, &self.log(name))?));
        Ok(())
    }

    fn log(&self, program: &str) -> PathBuf {
        self.folder.path().join(format!("{program}.log"))
    }

    fn check_running(&self) -> Result<()> {
        self.programs
            .lock()
            .iter_mut()
            .try_for_each(|(name, process)| match process.exit_status() {
                Some(status) => Err(anyhow!(
                    "{name} ended ({status}):\n{}",
                    last_lines(&self.log(name), 15)
                )),
                None => Ok(()),
            })
    }

    /// Waits for `check`, but no longer than the programs run.
    async fn await_program<T>(
        &self,
        name: &str,
        mut check: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        within(
            START_PATIENCE,
            &format!("{name} to start"),
            async || match self.check_running() {
                Ok(()) => check().await.map(Ok),
                Err(ended) => Ok(Err(ended)),
            },
        )
        .await
        .with_context(|| last_lines(&self.log(name), 15))?
    }
}

/// Logs the requests of controllers, whether they run as a lab user or as a service account.
fn audit_policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [{"level": "Metadata", "userGroups": [CONTROLLER_GROUP, "system:serviceaccounts"]}, {"level": "None"}],
    })
}

async fn go_program(name: &str, folder: &Path) -> Result<Command> {
    let mut command = Command::new(tools::find(name).await?);
    // Trades memory for the CPU that garbage collection would take.
    let trade = [("GOGC", "400"), ("GOMEMLIMIT", "4GiB")];
    command.current_dir(folder).envs(trade);
    Ok(command)
}

async fn etcd_command(folder: &Path, client_port: &Port, peer_port: &Port) -> Result<Command> {
    let (client, peer) = (client_port.url(), peer_port.url());
    let mut command = go_program("etcd", folder).await?;
    command
        .args([
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            "--heartbeat-interval=50",
            "--election-timeout=250",
        ])
        .arg(format!("--listen-client-urls={client}"))
        .arg(format!("--advertise-client-urls={client}"))
        .arg(format!("--listen-peer-urls={peer}"))
        .arg(format!("--initial-advertise-peer-urls={peer}"))
        .arg(format!("--initial-cluster=default={peer}"));
    if cfg!(target_arch = "aarch64") {
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
    }
    Ok(command)
}

async fn api_server_command(
    folder: &Path,
    port: &Port,
    etcd: &Port,
    spec: &ClusterSpec,
) -> Result<Command> {
    // A range of its own, so that an address from the wrong cluster stands out.
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    let number = 101 + STARTED.fetch_add(1, Ordering::Relaxed) % 99;
    let range = match spec.families {
        Families::DualStack => format!("10.{number}.0.0/16,fd00:{number}::/108"),
        Families::Ipv4 => format!("10.{number}.0.0/16"),
    };
    let mut command = go_program("kube-apiserver", folder).await?;
    command
        .arg(format!("--etcd-servers={}", etcd.url()))
        .arg(format!("--secure-port={port}"))
        .arg(format!("--service-cluster-ip-range={range}"))
        .args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--tls-cert-file=api.crt",
            "--tls-private-key-file=api.key",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://lab.invalid",
            "--service-account-key-file=sa.pub",
            "--service-account-signing-key-file=sa.key",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            // A Pod need not wait for its namespace's service account.
            "--disable-admission-plugins=ServiceAccount",
            "--audit-policy-file=audit-policy.json",
            "--audit-log-path=audit.log",
            "--audit-log-maxsize=100000",
            "--enable-priority-and-fairness=false",
            "--profiling=false",
        ]);
    if spec.policies {
        command.args([
            "--feature-gates=MutatingAdmissionPolicy=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
        ]);
    }
    Ok(command)
}

async fn controller_manager_command(folder: &Path, kubeconfig: &Path) -> Result<Command> {
    let mut command = go_program("kube-controller-manager", folder).await?;
    command.arg("--kubeconfig").arg(kubeconfig).args([
        "--secure-port=0",
        "--leader-elect=false",
        "--kube-api-qps=200",
        "--kube-api-burst=400",
        // Every version knows these names.
        "--controllers=endpointslice,garbagecollector,namespace,serviceaccount",
    ]);
    Ok(command)
}
