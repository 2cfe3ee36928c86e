//! The next writes that take an import's objects towards the desired state. Some depend on the result
//! of others, so the caller plans again until nothing is left.

pub(crate) mod capabilities;
pub(crate) mod optional_fields;
pub(crate) mod write_backoff;

mod inputs;
mod per_cluster;
mod ports;
mod slices;
mod status;
mod step;

use std::collections::BTreeSet;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;

use super::lifecycle::has_ready_endpoint;
use super::objects::{DerivedService, Existing, ImportObject, Manager, ServiceContent};
use crate::model::conditions::{
    ConditionUpdate, DERIVED_SERVICE, FAMILY_NOT_SUPPORTED, FROZEN, PENDING, READY, SERVING,
};
use crate::model::names::short_hash;
use crate::model::{IpFamily, ServiceKey};
pub(crate) use inputs::{DesiredImport, PerCluster, PlanContext};
use ports::{servable, service_ports};
pub(crate) use status::not_serving;
use status::status;
pub(crate) use step::{NewService, SliceWrite, Step, put_metadata, remove_all, remove_endpoints};
use step::{delete_service, update_service};

/// `attempt` rises while a user's Service has the name.
pub(crate) fn derived_name(key: &ServiceKey, attempt: u32) -> String {
    format!(
        "derived-{}",
        short_hash([key.as_str(), &attempt.to_string()])
    )
}

/// The next writes, in order. The status is written once no other write is left, or one was refused.
pub(crate) fn plan(
    desired: &DesiredImport,
    existing: &Existing,
    context: &PlanContext,
) -> Vec<Step> {
    if desired.is_disputed {
        let import = existing.import.as_ref();
        let outdated = import.filter(|import| import.metadata() != desired.metadata);
        let annotate = outdated.and_then(|import| put_metadata(import, desired.metadata.clone()));
        return annotate.into_iter().chain(restated(desired)).collect();
    }
    let shape = &desired.shape;
    let headless = shape.is_headless();
    let published_ips = existing.published_ips();
    let (mut usable, unusable): (Vec<_>, Vec<_>) = existing
        .services
        .iter()
        .partition(|service| service.ips.is_empty() == headless && !service.deleting);
    usable.sort_by_key(|service| {
        let holds_the_ip = service
            .ips
            .first()
            .is_some_and(|ip| published_ips.first() == Some(ip));
        (
            service.content.retire_at.is_some(),
            service.manager != Manager::Us,
            !holds_the_ip,
            service.name.clone(),
        )
    });
    let primary = usable.first().copied();

    let mut supported_families = shape.families.clone();
    supported_families.retain(|family| !context.capabilities.refused_families.contains(family));
    let mut ips = if headless {
        Vec::new()
    } else {
        primary.map_or(published_ips, |service| service.ips.clone())
    };
    let mut seen = BTreeSet::new();
    ips.retain(|ip| {
        (shape.families.is_empty() || shape.families.contains(&IpFamily::of(*ip)))
            && seen.insert(IpFamily::of(*ip))
    });
    let unsupported = !shape.families.is_empty()
        && match primary {
            Some(service) if !headless => ips.is_empty() && service.content.dual_stack,
            _ => supported_families.is_empty(),
        };
    let families = if headless || unsupported {
        shape.families.clone()
    } else {
        ips.iter().map(|ip| IpFamily::of(*ip)).collect()
    };

    let mut steps = Vec::new();
    let spec = shape.to_spec(&ips, &families);
    let current = |import: &ImportObject| {
        import.spec.as_ref() == Some(&spec) && import.metadata() == desired.metadata
    };
    if !existing.import.as_deref().is_some_and(current) {
        steps.push(Step::PutImport {
            old: existing.import.clone(),
            metadata: desired.metadata.clone(),
            spec,
        });
    }
    let Some(import) = &existing.import else {
        return steps;
    };
    steps.extend(unusable.iter().copied().filter_map(delete_service));

    let content = ServiceContent {
        owner: import.uid.clone(),
        ports: service_ports(&shape.ports),
        routing: shape.routing.clone(),
        dual_stack: false,
        metadata: context.service_metadata.apply(&desired.metadata),
        per_cluster: false,
        retire_at: None,
    };
    if !headless && shape.ports.is_empty() {
        steps.extend(remove_endpoints(existing));
    } else if primary.is_some() {
        steps.extend(update_services_and_slices(
            desired, &usable, &content, &families, existing, context,
        ));
        steps.extend(per_cluster::plan(
            desired, &content, &families, existing, context,
        ));
    } else if unusable.is_empty() && !unsupported {
        let family = supported_families.first().copied().unwrap_or(IpFamily::V4);
        steps.push(Step::CreateService(NewService {
            name: None,
            content: ServiceContent {
                dual_stack: !headless && supported_families.len() > 1,
                ..content
            },
            family: (!headless).then_some(family),
            ips,
        }));
    }

    if steps.is_empty() || context.rejection.is_some() {
        let (reason, message) = match context.rejection {
            Some(rejection) => (PENDING, rejection),
            None if unsupported => (
                FAMILY_NOT_SUPPORTED,
                "This cluster has none of the service's IP families",
            ),
            None if primary.is_none() => (PENDING, "The derived Service cannot be created yet"),
            None => ("Ready", "The service is imported"),
        };
        let ready = ConditionUpdate::new(READY, reason == "Ready", reason, message);
        let serving = match desired.frozen {
            Some(_) => ConditionUpdate::unknown(SERVING, FROZEN, "Its endpoints are not followed"),
            None => ConditionUpdate::serving(has_ready_endpoint(&existing.slices)),
        };
        let named =
            primary.map(|one| ConditionUpdate::new(DERIVED_SERVICE, true, "Created", &one.name));
        let own = [ready, serving].into_iter().chain(named).collect();
        steps.extend(status(desired, import, own, context));
    }
    steps
}

fn restated(desired: &DesiredImport) -> Vec<Step> {
    Vec::from_iter(desired.restated.iter().cloned().map(Step::PutSlice))
}

/// Keeps the derived Services and their slices current. The first Service is the import's; any
/// others are the AWS controller's, whose addresses clients may still use for a while.
fn update_services_and_slices(
    desired: &DesiredImport,
    services: &[&Arc<DerivedService>],
    content: &ServiceContent,
    families: &[IpFamily],
    existing: &Existing,
    context: &PlanContext,
) -> Vec<Step> {
    let headless = desired.shape.is_headless();
    let published = existing.published_ips();
    let (mut serving, mut updates, mut retired) = (Vec::new(), Vec::new(), Vec::new());
    for (index, old) in services.iter().copied().enumerate() {
        let grace_ends = || {
            context
                .now
                .saturating_add(context.takeover_grace)
                .unwrap_or(Timestamp::MAX)
        };
        let retire_at = match old.content.retire_at {
            _ if index == 0 => None,
            None if old.manager == Manager::AwsController && !headless => Some(grace_ends()),
            Some(at) if at > context.now => Some(at),
            // The AWS controller has run again since, and has put this address back in the import.
            Some(_) if old.ips.iter().any(|ip| published.contains(ip)) => Some(grace_ends()),
            _ => {
                retired.extend(delete_service(old));
                continue;
            }
        };
        // A Service cannot give up its first family, so families are only ever added.
        let lacks_family = index == 0
            && !headless
            && desired
                .shape
                .families
                .iter()
                .any(|family| !old.ips.iter().any(|ip| IpFamily::of(*ip) == *family));
        let content = ServiceContent {
            retire_at,
            dual_stack: old.content.dual_stack || lacks_family,
            ..content.clone()
        };
        updates.extend(update_service(old, content));
        serving.push(old.name.clone());
    }

    let groups = servable(&desired.groups, headless, families, content, services);
    let (writes, deletions) = slices::plan(desired, content, &serving, &groups, &existing.slices);
    // Deleting an AWS controller's Service takes its slices along.
    if !writes.is_empty() || !desired.unread_clusters.is_empty() {
        retired.clear();
    }
    // Slices come first: kube-proxy drops a renamed port's traffic until one has the new name.
    let steps = [writes, restated(desired), updates, deletions, retired];
    steps.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests;
