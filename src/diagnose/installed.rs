//! The controller's Deployment, which tells a command that runs elsewhere how the controller is set up.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use k8s_openapi::api::apps::v1::Deployment;
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use super::kubernetes::{Kubernetes, Read};
use crate::api::marks;

#[derive(Clone, Debug, Default)]
pub struct Installed {
    pub namespace: String,
    pub name: String,
    pub service_account: String,
    pub replicas: i32,
    pub ready: i32,
    /// By flag, without its dashes. `AWS_REGION` goes by its own name.
    settings: BTreeMap<String, String>,
}

impl Installed {
    pub async fn find(kubernetes: &Kubernetes) -> Read<Option<Self>> {
        let ours = format!("app.kubernetes.io/name={}", marks::CONTROLLER);
        let all = kubernetes.list(
            "Deployments",
            Api::all(kubernetes.client()),
            ListParams::default().labels(&ours),
            Self::of,
        );
        Ok(all
            .await?
            .into_iter()
            .max_by_key(|one| (one.ready, one.replicas)))
    }

    pub fn of(deployment: &Deployment) -> Option<Self> {
        let spec = deployment.spec.as_ref()?;
        let pod = spec.template.spec.as_ref()?;
        let mut containers = pod.containers.iter();
        let container = containers.find(|container| container.name == "controller");
        let container = container.or(pod.containers.first())?;

        let mut settings = BTreeMap::new();
        for variable in container.env.iter().flatten() {
            let name = match variable.name.strip_prefix("CLOUDMAP_MCS_") {
                Some(flag) => flag.to_lowercase().replace('_', "-"),
                None => variable.name.clone(),
            };
            settings.extend(
                variable
                    .value
                    .as_ref()
                    .map(|value| (name, value.replace("$$", "$"))),
            );
        }
        let mut arguments = container.args.iter().flatten().peekable();
        while let Some(argument) = arguments.next() {
            let flag = argument.trim_start_matches('-');
            let (name, value) = flag.split_once('=').unwrap_or_else(|| {
                let next = arguments.next_if(|next| !next.starts_with('-'));
                (flag, next.map_or("true", String::as_str))
            });
            settings.insert(name.into(), value.replace("$$", "$"));
        }
        let status = deployment.status.as_ref();
        Some(Self {
            namespace: deployment.namespace()?,
            name: deployment.name_any(),
            service_account: pod
                .service_account_name
                .as_deref()
                .unwrap_or("default")
                .into(),
            replicas: spec.replicas.unwrap_or(1),
            ready: status.and_then(|status| status.ready_replicas).unwrap_or(0),
            settings,
        })
    }

    pub fn text(&self, flag: &str) -> Option<&str> {
        let value = self.settings.get(flag).map(String::as_str);
        value.filter(|value| !value.is_empty())
    }

    pub fn parsed<T: FromStr>(&self, flag: &str) -> Option<T> {
        self.text(flag)?.parse().ok()
    }

    pub fn list(&self, flag: &str) -> Vec<String> {
        let items = self.text(flag).into_iter().flat_map(|text| text.split(','));
        items.map(|item| item.trim().into()).collect()
    }

    pub fn region(&self) -> Option<&str> {
        self.text("cloud-map-region").or(self.text("AWS_REGION"))
    }
}

impl fmt::Display for Installed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    use crate::diagnose::fixtures::installed;

    #[test]
    fn arguments_in_any_spelling_override_variables() {
        let found = installed(
            &[
                ("CLOUDMAP_MCS_CLUSTER_ID", "a"),
                ("CLOUDMAP_MCS_MODE", "both"),
                ("AWS_REGION", "eu-west-1"),
            ],
            &[
                "--leader-elect",
                "-mode",
                "import",
                "--exclude-namespaces=x,y",
            ],
        );
        assert_eq!(found.text("cluster-id"), Some("a"));
        assert_eq!(found.text("mode"), Some("import"));
        assert_eq!(found.text("leader-elect"), Some("true"));
        assert_eq!(found.list("exclude-namespaces"), ["x", "y"]);
        assert_eq!(found.region(), Some("eu-west-1"));
    }
}
