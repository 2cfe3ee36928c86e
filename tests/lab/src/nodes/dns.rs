//! CoreDNS as a pod, set up from `docs/dns.md` so that the page cannot drift from what works.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{Cluster, Kind};

pub(super) const IMAGE: &str = "lab/coredns:1";

const MANUAL: &str = include_str!("../../../../docs/dns.md");
const NAMESPACE: &str = "kube-system";
const ROLE: Kind = Kind::new(
    "rbac.authorization.k8s.io/v1",
    "ClusterRole",
    "clusterroles",
);
const BINDING: Kind = Kind::new(
    "rbac.authorization.k8s.io/v1",
    "ClusterRoleBinding",
    "clusterrolebindings",
);

pub(super) async fn start(cluster: &Cluster, number: u8) -> Result<()> {
    let named = json!({"name": "coredns"});
    for object in serde_saphyr::from_multiple::<Value>(documented("Permissions", "yaml")?)? {
        cluster
            .create(
                if object["kind"] == ROLE.name {
                    ROLE
                } else {
                    BINDING
                },
                "",
                &object,
            )
            .await?;
    }
    cluster
        .create(
            Kind::SERVICE_ACCOUNT,
            NAMESPACE,
            &json!({"metadata": named}),
        )
        .await?;
    let corefile = CorefileForm::Recommended.text()?;
    cluster
        .create(
            Kind::CONFIG_MAP,
            NAMESPACE,
            &json!({"metadata": named, "data": {"Corefile": corefile}}),
        )
        .await?;

    let labels = json!({"k8s-app": "kube-dns"});
    let service = json!({"metadata": {"name": "kube-dns"}, "spec": {
        // Where `nodes.sh` points the kubelet.
        "clusterIP": format!("10.10{number}.0.10"),
        "selector": labels,
        "ports": [{"name": "dns", "port": 53, "protocol": "UDP"}, {"name": "dns-tcp", "port": 53}],
    }});
    cluster.create(Kind::SERVICE, NAMESPACE, &service).await?;
    let deployment = json!({"metadata": named, "spec": {
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": {
            "serviceAccountName": "coredns",
            "dnsPolicy": "Default",
            "volumes": [{"name": "config", "configMap": named}],
            "containers": [{
                "name": "coredns",
                "image": IMAGE,
                "args": ["-conf", "/etc/coredns/Corefile"],
                "volumeMounts": [{"name": "config", "mountPath": "/etc/coredns"}],
                "readinessProbe": {"httpGet": {"path": "/ready", "port": 8181}, "periodSeconds": 1, "timeoutSeconds": 10},
            }],
        }},
    }});
    cluster
        .create(Kind::DEPLOYMENT, NAMESPACE, &deployment)
        .await?;
    cluster
        .await_rollout(Kind::DEPLOYMENT, &format!("{NAMESPACE}/coredns"))
        .await
}

/// The two Corefiles of the manual.
#[derive(Clone, Copy, Debug)]
pub enum CorefileForm {
    Recommended,
    OneBlock,
}

impl CorefileForm {
    pub fn text(self) -> Result<String> {
        // EKS's other plugins, less those for monitoring and for names outside the cluster.
        let others = "errors\nready\ncache 30\nloadbalance\n";
        Ok(match self {
            Self::Recommended => {
                documented("Corefile", "text")?.replacen("{\n", &format!("{{\n{others}"), 1)
            }
            Self::OneBlock => format!(
                ".:53 {{\n{others}{}}}\n",
                documented("In one block", "text")?
            ),
        })
    }
}

impl Cluster {
    /// Restarts CoreDNS with this Corefile.
    pub async fn use_corefile(&self, form: CorefileForm) -> Result<()> {
        let config = json!({"data": {"Corefile": form.text()?}});
        self.patch(Kind::CONFIG_MAP, NAMESPACE, "coredns", &config)
            .await?;
        let restart = json!({"spec": {"template": {"metadata": {"annotations": {"corefile": format!("{form:?}")}}}}});
        self.patch(Kind::DEPLOYMENT, NAMESPACE, "coredns", &restart)
            .await?;
        self.await_rollout(Kind::DEPLOYMENT, &format!("{NAMESPACE}/coredns"))
            .await
    }
}

/// The first code block in `language` after a heading of the manual.
fn documented(heading: &str, language: &str) -> Result<&'static str> {
    let block = MANUAL
        .split_once(&format!("# {heading}\n"))
        .and_then(|(_, section)| section.split_once(&format!("```{language}\n")))
        .and_then(|(_, rest)| rest.split_once("```"));
    Ok(block
        .with_context(|| format!("docs/dns.md has no {language} block under {heading}"))?
        .0)
}
