//! The controller's Deployment, which tells a command that runs elsewhere how the controller is set up.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use kube::api::ListParams;

use super::kubernetes::{Kubernetes, ReadResult};
use crate::api::marks;
use crate::config::arguments::PodFlags;
use crate::config::values;

#[derive(Clone, Debug)]
pub(crate) struct ControllerDeployment {
    pub namespace: String,
    pub name: String,
    pub service_account: String,
    pub replicas: i32,
    pub ready: i32,
    /// Where they name no region, `AWS_REGION` gives it.
    pub flags: PodFlags,
}

impl ControllerDeployment {
    pub(crate) async fn find(kubernetes: &Kubernetes) -> ReadResult<Option<Self>> {
        let ours = format!("app.kubernetes.io/name={}", marks::CONTROLLER);
        let ours = ListParams::default().labels(&ours);
        let all = kubernetes.list("Deployments", kubernetes.all(), ours, Self::of);
        Ok((all.await?.into_iter()).max_by_key(|one| (one.ready, one.replicas)))
    }

    pub(crate) fn of(deployment: &Deployment) -> Option<Self> {
        let spec = deployment.spec.as_ref()?;
        let pod = spec.template.spec.as_ref()?;
        let mut containers = pod.containers.iter();
        let container = containers.find(|container| container.name == "controller");
        let container = container.or(pod.containers.first())?;

        // In a pod's spec, `$$` stands for `$`.
        let unescape = |text: &String| text.replace("$$", "$");
        let variables = container.env.iter().flatten();
        let variables: BTreeMap<_, _> = variables
            .filter_map(|variable| Some((&*variable.name, unescape(variable.value.as_ref()?))))
            .filter(|(_, value)| !value.is_empty())
            .collect();
        let arguments = container.args.iter().flatten().map(unescape);
        let mut flags = PodFlags::of_container(&variables, arguments).ok()?;
        let region = &mut flags.common.cloud_map.cloud_map_region;
        *region = (region.take()).or_else(|| values::region(variables.get("AWS_REGION")?).ok());
        let status = deployment.status.as_ref();
        Some(Self {
            namespace: deployment.namespace()?,
            name: deployment.name_any(),
            service_account: pod.service_account_name.clone().unwrap_or("default".into()),
            replicas: spec.replicas.unwrap_or(1),
            ready: status.and_then(|status| status.ready_replicas).unwrap_or(0),
            flags,
        })
    }
}

impl fmt::Display for ControllerDeployment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnose::fixtures::installed;
    use crate::model::Mode;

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
        let PodFlags {
            common,
            controller,
            refused,
        } = found.flags;
        assert_eq!(common.identity.cluster_id, "a".parse().ok());
        assert_eq!(controller.mode, Mode::Import);
        assert!(controller.leader_elect);
        assert_eq!(controller.exclude_namespaces, ["x", "y"]);
        assert_eq!(refused, [""; 0]);
        assert_eq!(common.cloud_map.cloud_map_region.unwrap(), "eu-west-1");
    }

    #[test]
    fn what_the_controller_would_refuse_is_named() {
        let refused = |variables, arguments| installed(variables, arguments).flags.refused.concat();
        let weight = refused(&[("CLOUDMAP_MCS_WEIGHT", "150")], &[]);
        assert!(
            weight.starts_with("invalid value '150' for '--weight"),
            "{weight}"
        );
        let both = refused(&[], &["--cloud-map-format=Packed", "--change-feed=OFF"]);
        assert!(both.contains("cannot be used with"), "{both}");
    }

    #[test]
    fn a_setting_that_does_not_parse_costs_no_other() {
        let found = installed(
            &[
                ("CLOUDMAP_MCS_CLUSTER_ID", "$(CLUSTER)"),
                ("CLOUDMAP_MCS_CLUSTERSET_ID", "prod"),
                ("CLOUDMAP_MCS_EXCLUDE_NAMESPACES", "replaced"),
            ],
            &[
                "--from-a-later-release",
                "7",
                "--exclude-namespaces=x",
                "--exclude-namespaces=y",
            ],
        );
        let PodFlags {
            common,
            controller,
            refused,
        } = found.flags;
        assert_eq!(common.identity.cluster_id, None);
        assert_eq!(common.identity.clusterset_id, "prod".parse().ok());
        assert_eq!(controller.exclude_namespaces, ["x", "y"]);
        assert_eq!(refused, [""; 0]);
    }
}
