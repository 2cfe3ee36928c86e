//! Finds the workloads behind exported Services that would drop requests in a rollout.

mod advice;

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::core::v1::{PodTemplateSpec, Service};
use kube::ResourceExt;
use kube::api::{ListParams, ObjectMeta};
use serde::Serialize;

use super::finding::Finding;
use super::local::Local;
use crate::diagnose::context::Context;
use crate::diagnose::kubernetes::{Kubernetes, ReadResult};
use crate::diagnose::output::{counted, joined, some_of};
use crate::model::{ServiceKey, printable};
use advice::{Advice, advise};

#[derive(Clone, Serialize)]
pub(crate) struct UnsafeWorkload {
    kind: &'static str,
    namespace: String,
    name: String,
    #[serde(flatten)]
    advice: Advice,
}

impl UnsafeWorkload {
    fn title(&self) -> String {
        printable(&format!("{} {}/{}", self.kind, self.namespace, self.name))
    }

    /// Names and the patch hold nothing that a shell would read.
    pub(crate) fn lines(&self) -> Vec<String> {
        let (namespace, name, patch) = (&self.namespace, &self.name, &self.advice.patch);
        let kind = self.kind.to_lowercase();
        vec![
            String::new(),
            format!("{} lacks {}:", self.title(), joined(&self.advice.lacks)),
            format!("  kubectl patch {kind} {name} -n {namespace} -p '{patch}'"),
        ]
    }
}

/// One entry for each workload behind an export: `None` if it is safe.
type Workloads = Vec<Option<UnsafeWorkload>>;

/// `None` if nothing is exported, or nothing from `namespace`.
pub(crate) async fn check(
    context: &Context,
    local: &Local,
    namespace: Option<&str>,
) -> Option<ReadResult<Workloads>> {
    let exports = local.exports.as_ref().ok()?.iter();
    let mut keys: BTreeSet<_> = exports.map(|(key, _)| key).collect();
    keys.retain(|key| namespace.is_none_or(|only| key.namespace() == only));
    keys.first()?;
    let version = local.version.as_deref().unwrap_or_default();
    let minor = version.split('.').nth(1).and_then(|one| one.parse().ok());
    let can_sleep = minor.is_none_or(|minor: u32| minor >= 30);
    Some(workloads(context.kubernetes().ok()?, &keys, can_sleep).await)
}

pub(crate) fn judge(all: &Workloads) -> Finding {
    let names = some_of(all.iter().flatten().map(UnsafeWorkload::title));
    if names.is_empty() {
        let total = counted(all.len(), "workload");
        return Finding::ok(
            total + " behind exported Services, and none lacks a setting for safe deploys",
        );
    }
    Finding::warn(
        format!("a rollout can drop requests from other clusters: {names}"),
        "Put the patches below into their manifests. Applying one starts a rollout. See docs/deploys.md",
    )
}

async fn workloads(
    kubernetes: &Kubernetes,
    exports: &BTreeSet<&ServiceKey>,
    can_sleep: bool,
) -> ReadResult<Workloads> {
    let exported = |service: &Service| {
        let key = ServiceKey::unchecked(&service.namespace()?, &service.name_any());
        let spec = service.spec.as_ref().filter(|_| exports.contains(&key))?;
        let selector = spec.selector.clone().filter(|labels| !labels.is_empty())?;
        Some((key, selector, spec.ports.clone().unwrap_or_default()))
    };
    let (api, all) = (kubernetes.all(), ListParams::default);
    let services = kubernetes.list("Services", api, all(), exported).await?;

    let examine = |kind, meta: &ObjectMeta, template: &PodTemplateSpec, min_ready: Option<i32>| {
        let (namespace, name) = (meta.namespace.clone()?, meta.name.clone()?);
        let labels = template.metadata.as_ref()?.labels.as_ref()?;
        let selecting = Vec::from_iter(services.iter().filter(|(key, selector, _)| {
            let has = |(label, value)| labels.get(label) == Some(value);
            key.namespace() == namespace && selector.iter().all(has)
        }));
        let pod = template.spec.as_ref().filter(|_| !selecting.is_empty())?;
        let ports = selecting.iter().flat_map(|(.., ports)| ports);
        let targets = Vec::from_iter(ports.filter_map(|port| port.target_port.clone()));
        let advice = advise(pod, min_ready.unwrap_or(0).into(), &targets, can_sleep);
        Some(advice.map(|advice| UnsafeWorkload {
            kind,
            namespace,
            name,
            advice,
        }))
    };
    // The three kinds have the same fields, and no trait in common.
    macro_rules! list {
        ($kind:ident) => {{
            let what = concat!(stringify!($kind), "s");
            kubernetes.list(what, kubernetes.all(), all(), |one: &$kind| {
                let (kind, spec) = (stringify!($kind), one.spec.as_ref()?);
                examine(kind, &one.metadata, &spec.template, spec.min_ready_seconds)
            })
        }};
    }
    let (deployments, stateful, daemons) =
        tokio::join!(list!(Deployment), list!(StatefulSet), list!(DaemonSet));
    Ok([deployments?, stateful?, daemons?].concat())
}
