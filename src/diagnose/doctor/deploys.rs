//! Finds the workloads behind exported Services that would drop requests in a rollout.

mod advice;

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::core::v1::{PodTemplateSpec, Service};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use serde::Serialize;
use serde_json::Value;

use super::finding::Finding;
use super::local::Local;
use crate::diagnose::kubernetes::{Kubernetes, ReadError, ReadResult};
use crate::diagnose::output::{counted, joined, some_of};
use crate::model::{Metadata, ServiceKey, printable};
use advice::advise;

/// An exported Service that has a selector.
struct Exported {
    key: ServiceKey,
    selector: Metadata,
    targets: Vec<IntOrString>,
}

#[derive(Clone, Serialize)]
pub(crate) struct UnsafeWorkload {
    kind: &'static str,
    namespace: String,
    name: String,
    lacks: Vec<&'static str>,
    /// A strategic merge patch.
    patch: Value,
}

impl UnsafeWorkload {
    fn title(&self) -> String {
        printable(&format!("{} {}/{}", self.kind, self.namespace, self.name))
    }

    /// Names and the patch hold nothing that a shell would read.
    pub(crate) fn lines(&self) -> Vec<String> {
        let Self {
            namespace,
            name,
            patch,
            ..
        } = self;
        let kind = self.kind.to_lowercase();
        vec![
            String::new(),
            format!("{} lacks {}:", self.title(), joined(&self.lacks)),
            format!("  kubectl patch {kind} {name} -n {namespace} -p '{patch}'"),
        ]
    }
}

/// `None` if nothing is exported, or nothing from `namespace`.
pub(crate) async fn check(
    kubernetes: &Kubernetes,
    local: &Local,
    namespace: Option<&str>,
) -> Option<ReadResult<(Finding, Vec<UnsafeWorkload>)>> {
    let exports = local.exports.as_ref().ok()?.iter();
    let mut keys: BTreeSet<_> = exports.map(|(key, _)| key).collect();
    keys.retain(|key| namespace.is_none_or(|only| key.namespace() == only));
    if keys.is_empty() {
        return None;
    }
    let version = local.version.as_deref().unwrap_or_default();
    let minor = version
        .split('.')
        .nth(1)
        .and_then(|minor| minor.parse().ok());
    let can_sleep = minor.is_none_or(|minor: u32| minor >= 30);
    Some(match workloads(kubernetes, &keys, can_sleep).await {
        Ok(all) => Ok(judge(all)),
        Err(why @ ReadError::Forbidden(_)) => {
            let message = format!("{why}. Run doctor with your own kubeconfig");
            Ok((Finding::skip(message), Vec::new()))
        }
        Err(why) => Err(why),
    })
}

fn judge(all: Vec<Option<UnsafeWorkload>>) -> (Finding, Vec<UnsafeWorkload>) {
    let total = counted(all.len(), "workload");
    let lacking: Vec<_> = all.into_iter().flatten().collect();
    let finding = if lacking.is_empty() {
        Finding::ok(format!(
            "{total} behind exported Services, and none lacks a setting for safe deploys"
        ))
    } else {
        let names = some_of(lacking.iter().map(UnsafeWorkload::title));
        Finding::warn(
            format!("a rollout can drop requests from other clusters: {names}"),
            "Put the patches below into their manifests. Applying one starts a rollout. See docs/deploys.md",
        )
    };
    (finding, lacking)
}

/// One entry for each workload behind an export: `None` if it is safe.
async fn workloads(
    kubernetes: &Kubernetes,
    exports: &BTreeSet<&ServiceKey>,
    can_sleep: bool,
) -> ReadResult<Vec<Option<UnsafeWorkload>>> {
    let exported = |service: &Service| {
        let key = ServiceKey::unchecked(&service.namespace()?, &service.name_any());
        let spec = service.spec.as_ref().filter(|_| exports.contains(&key))?;
        let ports = spec.ports.iter().flatten();
        Some(Exported {
            key,
            selector: spec.selector.clone().filter(|labels| !labels.is_empty())?,
            targets: ports.filter_map(|port| port.target_port.clone()).collect(),
        })
    };
    let all = Api::all(kubernetes.client());
    let services = kubernetes
        .list("Services", all, ListParams::default(), exported)
        .await?;

    let examine =
        |kind, namespace: String, name, template: &PodTemplateSpec, min_ready: Option<i32>| {
            let labels = template.metadata.as_ref()?.labels.as_ref()?;
            let selects = |service: &&Exported| {
                let mut wanted = service.selector.iter();
                service.key.namespace() == namespace
                    && wanted.all(|(key, value)| labels.get(key) == Some(value))
            };
            let selecting: Vec<_> = services.iter().filter(selects).collect();
            let pod = template.spec.as_ref().filter(|_| !selecting.is_empty())?;
            let targets: Vec<_> = selecting
                .iter()
                .flat_map(|one| one.targets.clone())
                .collect();
            let advice = advise(pod, min_ready.unwrap_or(0).into(), &targets, can_sleep);
            Some(advice.map(|advice| UnsafeWorkload {
                kind,
                namespace,
                name,
                lacks: advice.lacks,
                patch: advice.patch,
            }))
        };
    // The three kinds have the same fields, and no trait in common.
    macro_rules! list {
        ($kind:ident) => {
            kubernetes.list(
                concat!(stringify!($kind), "s"),
                Api::all(kubernetes.client()),
                ListParams::default(),
                |one: &$kind| {
                    let (spec, name) = (one.spec.as_ref()?, one.name_any());
                    examine(
                        stringify!($kind),
                        one.namespace()?,
                        name,
                        &spec.template,
                        spec.min_ready_seconds,
                    )
                },
            )
        };
    }
    let (deployments, stateful, daemons) =
        tokio::join!(list!(Deployment), list!(StatefulSet), list!(DaemonSet));
    Ok([deployments?, stateful?, daemons?].concat())
}
