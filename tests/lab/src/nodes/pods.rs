//! Pods that answer, and pods that ask.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::api::{Kind, elements, merge};
use crate::{Cluster, split_key, web, within};

pub const STATEFUL_SET: Kind = Kind::new("apps/v1", "StatefulSet", "statefulsets");

/// Where the pods of [`Cluster::deploy_servers`] listen, in both address families.
pub const SERVER_PORT: u16 = 8080;

const SERVER_IMAGE: &str = "alpine/socat:1.7.4.4";
const CLIENT_IMAGE: &str = "nicolaka/netshoot:v0.15";
const POD_PATIENCE: Duration = Duration::from_secs(240);

/// Prints what the server at `$1` (`host:port`) says, or else why it said nothing.
pub(super) const REQUEST: &str = r#"socat -T 5 -u "TCP:$1,connect-timeout=5" - 2>&1"#;

impl Cluster {
    /// Creates a Deployment or StatefulSet, with `changes` merged into its spec, and waits for its pods.
    ///
    /// They have the label `app=<name>`, answer each connection with `<cluster>/<pod name>`, and
    /// stop at once on SIGTERM. `container` is merged into their one container.
    pub async fn deploy_servers(
        &self,
        kind: Kind,
        key: &str,
        changes: &Value,
        container: &Value,
    ) -> Result<()> {
        let (namespace, name) = split_key(key)?;
        let mut server = json!({
            "name": "server",
            "image": SERVER_IMAGE,
            "args": [
                "-U",
                format!("TCP6-LISTEN:{SERVER_PORT},fork,reuseaddr,ipv6only=0,backlog=128"),
                format!("SYSTEM:echo {}/$HOSTNAME", self.name()),
            ],
            "readinessProbe": {"tcpSocket": {"port": SERVER_PORT}, "periodSeconds": 1, "timeoutSeconds": 10},
        });
        merge(&mut server, container);
        let mut spec = json!({
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": {"containers": [server]}},
        });
        merge(&mut spec, changes);
        self.create(
            kind,
            namespace,
            &json!({"metadata": {"name": name}, "spec": spec}),
        )
        .await?;
        self.await_rollout(kind, key).await
    }

    /// Waits until a Deployment or StatefulSet has all its pods available, and no older one is left.
    pub async fn await_rollout(&self, kind: Kind, key: &str) -> Result<()> {
        let (namespace, name) = split_key(key)?;
        within(
            POD_PATIENCE,
            &format!("the pods of {key} in cluster {}", self.name()),
            async || {
                let workload = self.get(kind, namespace, name).await?;
                let (wanted, status) = (&workload["spec"]["replicas"], &workload["status"]);
                ensure!(
                    status["observedGeneration"] == workload["metadata"]["generation"],
                    "the change is not seen yet"
                );
                let labels = workload["spec"]["selector"]["matchLabels"]
                    .as_object()
                    .into_iter()
                    .flatten();
                let selector: Vec<String> = labels
                    .map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default()))
                    .collect();
                let pods = self.list(Kind::POD, namespace, &selector.join(",")).await?;
                let states: Vec<&Value> = pods
                    .iter()
                    .flat_map(|pod| elements(&pod["status"]["containerStatuses"]))
                    .collect();
                let counted = |field: &str| status[field].as_u64().unwrap_or(0);
                let done = *wanted == counted("updatedReplicas")
                    && *wanted == counted("availableReplicas");
                ensure!(
                    done && *wanted == pods.len(),
                    "status {status}, containers {}",
                    json!(states)
                );
                Ok(())
            },
        )
        .await
    }

    /// Starts a pod that has `bash`, `dig`, `nslookup`, `nc` and `socat`, and only waits.
    pub async fn start_client(&self, namespace: &str) -> Result<ClientPod> {
        ClientPod::start(self, namespace, &["sleep", "infinity"]).await
    }
}

/// A running pod to send requests from.
pub struct ClientPod {
    cluster: Cluster,
    namespace: String,
    name: String,
}

impl ClientPod {
    pub(super) async fn start(
        cluster: &Cluster,
        namespace: &str,
        command: &[&str],
    ) -> Result<Self> {
        let name = format!("client-{}", fastrand::u32(..));
        let pod = json!({"metadata": {"name": name}, "spec": {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "containers": [{"name": "client", "image": CLIENT_IMAGE, "command": command}],
        }});
        // A new namespace's service account comes a moment later.
        within(POD_PATIENCE, "a client pod", async || {
            cluster.create(Kind::POD, namespace, &pod).await
        })
        .await?;
        let client = Self {
            cluster: cluster.clone(),
            namespace: namespace.to_owned(),
            name,
        };
        within(POD_PATIENCE, "the client pod to run", async || {
            client.check_running().await
        })
        .await?;
        Ok(client)
    }

    /// What `command` prints in the pod. It must succeed.
    pub async fn exec(&self, command: &[&str]) -> Result<String> {
        self.cluster
            .kubectl(&[&["exec", "-n", &self.namespace, &self.name, "--"], command].concat())
            .await?
            .success()
    }

    /// The records of one type (`A`, `AAAA`, `SRV`) that the cluster's DNS has for `name`, sorted.
    pub async fn resolve(&self, name: &str, record: &str) -> Result<Vec<String>> {
        let answer = self
            .exec(&["dig", "+short", "+time=5", name, record])
            .await?;
        let mut records: Vec<String> = answer.lines().map(str::to_owned).collect();
        records.sort();
        Ok(records)
    }

    /// The answers to `count` connections to `target` (`host:port`, then any socat options). None may fail.
    pub async fn ask(&self, target: &str, count: usize) -> Result<Vec<String>> {
        let script = format!("for ((i = 0; i < {count}; i++)); do {REQUEST} || exit; done");
        let output = self.exec(&["bash", "-c", &script, "ask", target]).await;
        let output = output.with_context(|| {
            format!("cannot reach {target} from cluster {}", self.cluster.name())
        })?;
        let answers: Vec<String> = output.lines().map(str::to_owned).collect();
        ensure!(
            answers.len() == count,
            "{target} answered {} of {count} requests",
            answers.len()
        );
        Ok(answers)
    }

    pub(super) async fn check_running(&self) -> Result<()> {
        let pod = self
            .cluster
            .get(Kind::POD, &self.namespace, &self.name)
            .await?;
        ensure!(
            pod["status"]["phase"] == "Running",
            "the client pod is not running: {}",
            pod["status"]
        );
        Ok(())
    }

    pub(super) async fn log(&self) -> Result<String> {
        let path = format!(
            "/api/v1/namespaces/{}/pods/{}/log",
            self.namespace, self.name
        );
        let reply = web::get(self.cluster.client(), &path).await?;
        ensure!(
            reply.status == 200,
            "cannot read the client pod's log: {}",
            reply.body
        );
        Ok(reply.body)
    }

    pub async fn delete(self) -> Result<()> {
        self.cluster
            .delete(Kind::POD, &self.namespace, &self.name)
            .await
    }
}
