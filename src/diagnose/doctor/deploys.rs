//! Finds the workloads and pods behind exported Services that would drop requests when they stop.

mod advice;

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use k8s_openapi::api::core::v1::{Pod, PodSpec, PodTemplateSpec};
use kube::api::{ListParams, ObjectMeta};
use serde::Serialize;

use super::finding::Finding;
use super::local::{Local, served};
use crate::api::ExportedSelectors;
use crate::diagnose::context::Context;
use crate::diagnose::kubernetes::{Kubernetes, ReadResult, or_none};
use crate::diagnose::output::{counted, joined, some_of};
use crate::model::export::local::{Exportable, ServiceObject};
use crate::model::export::selectors::{SelectorsObject, opts_out, selects};
use crate::model::policy::Annotations;
use crate::model::{Metadata, printable};
use advice::{Advice, advise, lacks_hook};

#[derive(Clone, Serialize)]
pub(crate) struct UnsafeWorkload {
    kind: &'static str,
    namespace: String,
    name: String,
    #[serde(flatten)]
    advice: Advice,
    /// Those of its pods.
    #[serde(skip)]
    labels: Metadata,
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

pub(crate) struct Deploys {
    /// How many Deployments, StatefulSets and DaemonSets are behind exported Services.
    workloads: usize,
    pub unsafe_workloads: Vec<UnsafeWorkload>,
    /// Of the other pods there, those without a hook, and whether the policy would give them one now.
    bare_pods: Vec<(String, bool)>,
    has_policy_api: bool,
}

/// The exported Services with their selectors, and the policy's parameter, by namespace.
struct Exported<'a> {
    services: BTreeMap<&'a str, Vec<(Metadata, &'a Exportable)>>,
    parameters: BTreeMap<String, SelectorsObject>,
}

impl Exported<'_> {
    /// If an export selects the pod: the target ports, and whether the policy covers it.
    fn find(&self, namespace: &str, pod: &ObjectMeta) -> Option<(Vec<&str>, bool)> {
        let (labels, all) = (pod.labels.as_ref()?, self.services.get(namespace)?.iter());
        let selecting = Vec::from_iter(all.filter(|(selector, _)| selects(selector, labels)));
        selecting.first()?;
        let ports = selecting.iter().flat_map(|(_, service)| &service.ports);
        let is_covered = (self.parameters.get(namespace)).is_some_and(|one| one.covers(labels))
            && !(pod.annotations.iter()).any(|all| opts_out(&Annotations::ours_among(all)));
        Some((ports.map(|(_, target)| &**target).collect(), is_covered))
    }
}

/// `None` if nothing is exported, or nothing from `namespace`.
pub(crate) async fn check(
    context: &Context,
    local: &Local,
    namespace: Option<&str>,
) -> Option<ReadResult<Deploys>> {
    let kubernetes = context.kubernetes().ok()?;
    let mut keys = Vec::from_iter(local.exports.as_ref().ok()?.iter().map(|(key, _)| key));
    keys.retain(|key| namespace.is_none_or(|only| key.namespace() == only));
    keys.first()?;
    let version = local.version.as_deref().unwrap_or_default();
    let minor = version.split('.').nth(1).and_then(|one| one.parse().ok());
    let can_sleep = minor.is_none_or(|minor: u32| minor >= 30);
    let read = async {
        let all = &local.services.as_ref().map_err(Clone::clone)?.all;
        let mut services = BTreeMap::<_, Vec<_>>::new();
        for key in keys {
            if let Some(ServiceObject::Exportable(service)) = all.get(key)
                && !service.selector.is_empty()
            {
                (services.entry(key.namespace()).or_default()).push((service.labels(), service));
            }
        }
        let api = kubernetes.custom::<ExportedSelectors>(namespace);
        let parameters = kubernetes.project("ExportedSelectors", api, ListParams::default());
        let parameters = or_none(parameters.await)?.into_iter();
        let parameters = parameters.map(|(key, one)| (key.namespace().into(), one));
        let exported = Exported {
            services,
            parameters: parameters.collect(),
        };
        read(kubernetes, namespace, &exported, can_sleep).await
    };
    Some(read.await)
}

async fn read(
    kubernetes: &Kubernetes,
    only: Option<&str>,
    exported: &Exported<'_>,
    can_sleep: bool,
) -> ReadResult<Deploys> {
    let all = ListParams::default;
    let examine = |kind, meta: &ObjectMeta, template: &PodTemplateSpec| {
        let (namespace, name) = (meta.namespace.clone()?, meta.name.clone()?);
        let (pod, spec) = (template.metadata.as_ref()?, template.spec.as_ref()?);
        let (targets, is_covered) = exported.find(&namespace, pod)?;
        let advice = advise(spec, &targets, is_covered, can_sleep);
        Some(advice.map(|advice| UnsafeWorkload {
            kind,
            namespace,
            name,
            advice,
            labels: pod.labels.clone().unwrap_or_default(),
        }))
    };
    let deployment =
        |one: &Deployment| examine("Deployment", &one.metadata, &one.spec.as_ref()?.template);
    let stateful_set =
        |one: &StatefulSet| examine("StatefulSet", &one.metadata, &one.spec.as_ref()?.template);
    let daemon_set =
        |one: &DaemonSet| examine("DaemonSet", &one.metadata, &one.spec.as_ref()?.template);
    let found = tokio::try_join!(
        kubernetes.list("Deployments", kubernetes.within(only), all(), deployment),
        kubernetes.list("StatefulSets", kubernetes.within(only), all(), stateful_set),
        kubernetes.list("DaemonSets", kubernetes.within(only), all(), daemon_set),
    )?;
    let found = <[_; 3]>::from(found).concat();
    let unsafe_workloads = Vec::from_iter(found.iter().flatten().cloned());

    let restarts = |spec: &&PodSpec| spec.restart_policy.as_deref() == Some("Always");
    let bare = |Pod { metadata, spec, .. }: &Pod| {
        let (namespace, labels) = (metadata.namespace.as_ref()?, metadata.labels.as_ref()?);
        let (targets, is_covered) = exported.find(namespace, metadata)?;
        let mut named = unsafe_workloads.iter();
        let is_bare = lacks_hook(spec.as_ref().filter(restarts)?, &targets)
            && metadata.deletion_timestamp.is_none()
            && !named.any(|one| one.namespace == *namespace && selects(&one.labels, labels));
        let name = printable(&format!("{namespace}/{}", metadata.name.as_ref()?));
        is_bare.then_some((name, is_covered))
    };
    let running = all().fields("status.phase!=Succeeded,status.phase!=Failed");
    let (bare_pods, stable, beta) = tokio::try_join!(
        kubernetes.list("Pods", kubernetes.within(only), running, bare),
        served(kubernetes, "admissionregistration.k8s.io/v1"),
        served(kubernetes, "admissionregistration.k8s.io/v1beta1"),
    )?;
    Ok(Deploys {
        workloads: found.len(),
        unsafe_workloads,
        bare_pods,
        has_policy_api: (&stable | &beta).contains("mutatingadmissionpolicies"),
    })
}

pub(crate) fn judge(found: &Deploys) -> Finding {
    let uncovered = match found.has_policy_api {
        true => {
            "They have a hook of their own, opt out of the chart's admission policy, or that is off (deploys.preStopSeconds). \
             If the chart was installed before the cluster served such policies, run `helm upgrade`"
        }
        false => {
            "This cluster does not serve MutatingAdmissionPolicy, with which the chart adds the hook from Kubernetes 1.36 on"
        }
    };
    let pods = |wanted: bool| {
        let pods = found.bare_pods.iter();
        some_of(pods.filter_map(|(name, is_covered)| (*is_covered == wanted).then_some(name)))
    };
    let problems = [
        (
            "a rollout can drop requests from other clusters",
            some_of(found.unsafe_workloads.iter().map(UnsafeWorkload::title)),
            &*format!(
                "{uncovered}. Put the patches below into their manifests. Applying one starts a rollout"
            ),
        ),
        (
            "these pods are older than their export or the admission policy, and can drop requests when they stop",
            pods(true),
            "Replace them at a quiet time, with `kubectl rollout restart`. If the new ones lack the hook too, see that \
             `kubectl get mutatingadmissionpolicies` lists the chart's",
        ),
        (
            "these pods have no preStop hook",
            pods(false),
            "Give them one as in docs/deploys.md, or finish their rollout",
        ),
    ];
    let total = counted(found.workloads, "workload");
    Finding::warn_of_listed(&problems).unwrap_or(Finding::ok(
        total + " behind exported Services, and neither one of those nor a pod there lacks a preStop hook",
    ))
}
