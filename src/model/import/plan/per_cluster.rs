//! The Services `<name>-<cluster id>`, each of which leads to one exporter.

use super::inputs::{DesiredImport, PerCluster, PlanContext};
use super::ports::servable;
use super::slices;
use super::step::{NewService, Step, delete_service, delete_slice, update_service};
use crate::model::IpFamily;
use crate::model::conditions::{ConditionUpdate, SERVICE_SKIPPED};
use crate::model::import::findings::condition;
use crate::model::import::objects::{Existing, ServiceContent};

/// `content` and `families` are those of the import's own Service.
pub(super) fn plan(
    desired: &DesiredImport,
    content: &ServiceContent,
    families: &[IpFamily],
    existing: &Existing,
    context: &PlanContext,
) -> Vec<Step> {
    let headless = desired.shape.is_headless();
    let mut content = ServiceContent {
        per_cluster: true,
        dual_stack: !headless && families.len() > 1,
        ..content.clone()
    };
    // Another cluster's endpoints are on no node of this one.
    content.routing.node_local = false;

    let mut steps = Vec::new();
    let mut unwanted: Vec<_> = existing.per_cluster_services.iter().collect();
    let mut orphans: Vec<_> = existing.per_cluster_slices.iter().collect();
    let possible = (desired.per_cluster.iter()).filter(|one| one.obstacle(context).is_none());
    for wanted in possible {
        let Some(index) = unwanted.iter().position(|old| old.name == wanted.name) else {
            let family = families.first().copied().unwrap_or(IpFamily::V4);
            steps.push(Step::CreateService(NewService {
                name: Some(wanted.name.clone()),
                content: content.clone(),
                family: (!headless).then_some(family),
                ips: Vec::new(),
            }));
            continue;
        };
        // Neither can change, so the Service is deleted, and created in the next round.
        let old = unwanted[index];
        let has_family = |ip: &_| families.is_empty() || families.contains(&IpFamily::of(*ip));
        if old.deleting
            || old.ips.is_empty() != headless
            || !headless && !old.ips.iter().any(has_family)
        {
            continue;
        }
        unwanted.remove(index);
        let own = orphans.extract_if(.., |slice| slice.content.service == wanted.name);
        let own: Vec<_> = own.cloned().collect();
        let groups = servable(&wanted.groups, headless, families, &content, &[old]);
        let names = std::slice::from_ref(&wanted.name);
        let (writes, deletions) = slices::plan(desired, &content, names, &groups, &own);
        steps.extend(writes);
        let content = ServiceContent {
            dual_stack: content.dual_stack || old.content.dual_stack,
            ..content.clone()
        };
        steps.extend(update_service(old, content));
        steps.extend(deletions);
    }
    // Slices go first: a user's Service that took the name would get their endpoints.
    let removals = orphans.into_iter().map(delete_slice);
    let removals = removals.chain(unwanted.into_iter().filter_map(delete_service));
    removals.chain(steps).collect()
}

/// The import's condition, if a Service cannot be created.
pub(super) fn skipped(desired: &DesiredImport, context: &PlanContext) -> Option<ConditionUpdate> {
    let explain = |wanted: &PerCluster| {
        let (reason, why) = wanted.obstacle(context)?;
        let sentence = format!("The Service {} is skipped: {why}", wanted.name);
        Some((reason, sentence))
    };
    let sentences = desired.per_cluster.iter().filter_map(explain);
    condition(SERVICE_SKIPPED, sentences)
}
