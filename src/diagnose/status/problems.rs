//! `status --problems`: of the overview and of this cluster's objects, only what needs attention.

use std::collections::BTreeSet;
use std::fmt::Display;

use kube::api::ListParams;
use serde::Serialize;

use super::local::troubles;
use super::report::{Overview, error_lines};
use crate::api::{ServiceExport, ServiceImport, ServiceType};
use crate::diagnose::context::{ControllerSettings, Site};
use crate::diagnose::kubernetes::{Kubernetes, ReadResult, or_none};
use crate::diagnose::output::{Report, counted, some_of};
use crate::diagnose::summary::{ClusterSummary, ServiceSummary, State};
use crate::model::export::local::ExportObject;
use crate::model::import::merge::Shape;
use crate::model::import::objects::ImportObject;
use crate::model::{ClusterId, ServiceKey};

#[derive(Debug, Serialize)]
pub(crate) struct Problem {
    /// `cluster ID`, `NAMESPACE/NAME` or `change feed`.
    pub subject: String,
    pub message: String,
}

fn problem(subject: impl Display, message: impl Display) -> Problem {
    Problem {
        subject: subject.to_string(),
        message: message.to_string(),
    }
}

#[derive(Serialize)]
pub(crate) struct Problems {
    #[serde(flatten)]
    site: Site,
    problems: Vec<Problem>,
    /// What was looked at, in words.
    checked: String,
    errors: Vec<String>,
    #[serde(skip)]
    check: bool,
}

/// This cluster's exports and imports. An export that has failed shows nowhere else.
#[derive(Default)]
pub(crate) struct OwnObjects {
    exports: Vec<(ServiceKey, ExportObject)>,
    imports: Vec<(ServiceKey, ImportObject)>,
}

impl OwnObjects {
    pub(crate) async fn read(
        kubernetes: &Kubernetes,
        settings: &ControllerSettings,
        namespace: Option<&str>,
    ) -> ReadResult<Self> {
        let (api, mut own) = (&kubernetes.api, Self::default());
        if settings.mode.exports() {
            let all = namespace.map_or_else(
                || api.all_custom::<ServiceExport>(),
                |namespace| api.custom::<ServiceExport>(namespace),
            );
            let all = kubernetes.project("ServiceExports", all, ListParams::default());
            own.exports = or_none(all.await)?;
        }
        if settings.mode.imports() {
            let all = namespace.map_or_else(
                || api.all_custom::<ServiceImport>(),
                |namespace| api.custom::<ServiceImport>(namespace),
            );
            let all = kubernetes.project("ServiceImports", all, ListParams::default());
            own.imports = or_none(all.await)?;
        }
        Ok(own)
    }

    /// At most one for each object.
    fn problems(&self, cluster: Option<&ClusterId>) -> impl Iterator<Item = Problem> {
        let exports = self.exports.iter().filter_map(|(key, export)| {
            let message = match troubles("ServiceExport", &export.conditions).next() {
                Some(trouble) => trouble,
                None if export.deleting => "the ServiceExport is being deleted".into(),
                None if export.conditions.is_empty() => {
                    "no controller has handled the ServiceExport".into()
                }
                None => return None,
            };
            Some(problem(key, message))
        });
        let imports = self.imports.iter().filter_map(move |(key, import)| {
            let trouble = troubles("ServiceImport", &import.status.conditions).next();
            let trouble = trouble.or_else(|| {
                let (shape, cluster) = (Shape::from_spec(import.spec.as_ref()?), cluster?);
                let mut exporters = import.status.clusters.iter();
                let unreachable = shape.routing.node_local
                    && shape.service_type != ServiceType::Headless
                    && exporters.all(|exporter| exporter.cluster != cluster.as_str());
                unreachable.then(|| "internalTrafficPolicy is Local, and no pod is here".into())
            });
            Some(problem(key, trouble?))
        });
        exports.chain(imports)
    }
}

fn of_cluster(cluster: &ClusterSummary, overview: &Overview, feed_on: bool) -> Vec<Problem> {
    let mut others = overview.clusters.iter().filter(|one| one.uid.is_some());
    let all = [
        (
            cluster.state == State::Silent,
            "silent. Check its controller or, if it is retired, prune it",
        ),
        (
            cluster.state == State::NoBeacon && feed_on && !cluster.is_aws_controller(),
            "no beacon, so it is polled and its loss would go unnoticed",
        ),
        (cluster.drained, "drained"),
        (
            cluster.blind,
            "cannot see its API server, so its endpoints may be out of date",
        ),
        (
            cluster.uid.is_some()
                && others.any(|one| one.id == cluster.id && one.uid > cluster.uid),
            "another cluster has the same id. Run `cloudmap-mcs doctor`",
        ),
    ];
    let found = all.into_iter().filter(|(applies, _)| *applies);
    found
        .map(|(_, message)| problem(format!("cluster {}", cluster.id), message))
        .collect()
}

fn of_service(service: &ServiceSummary) -> Vec<Problem> {
    let exporters = || service.exporters.iter();
    let empty: Vec<_> = exporters().filter(|one| one.ready.is_empty()).collect();
    let mut messages = Vec::new();
    if service.ready_endpoints == 0 {
        messages.push("no ready endpoint in any cluster".into());
    } else if exporters().all(|one| one.silent || one.ready.is_empty()) {
        messages.push("ready endpoints only in silent clusters".into());
    } else if empty.iter().any(|one| !one.drained) {
        let ids = some_of(empty.iter().map(|one| &one.cluster));
        messages.push(format!("no ready endpoint in {ids}"));
    }
    messages.extend(exporters().filter(|one| one.traffic.overridden).map(|one| {
        let (share, why) = (
            one.traffic.share_percent,
            one.traffic.why.as_deref().unwrap_or_default(),
        );
        format!("{} gets {share}% of the traffic: it {why}", one.cluster)
    }));
    messages.extend(service.conflicts.iter().map(|one| {
        format!(
            "{} and {} differ in {}",
            one.oldest, one.differing, one.field
        )
    }));
    let about = |message| problem(&service.name, message);
    messages.into_iter().map(about).collect()
}

impl Problems {
    /// `own` is absent if there is no cluster to ask.
    pub(crate) fn among(overview: Overview, own: Option<&OwnObjects>, check: bool) -> Self {
        let feed_on = overview.polling.reason != Some("feed_off");
        let clusters = overview.clusters.iter();
        let mut problems: Vec<_> = clusters
            .flat_map(|cluster| of_cluster(cluster, &overview, feed_on))
            .collect();
        if overview.polling.reason == Some("feed_unavailable") {
            problems.push(problem("change feed", &overview.polling.message));
        }
        let mut services: Vec<_> = overview.services.iter().flat_map(of_service).collect();
        let conflicted = overview
            .services
            .iter()
            .filter(|one| !one.conflicts.is_empty());
        let conflicted: BTreeSet<_> = conflicted.map(|one| one.name.as_str()).collect();
        let is_repeated = |found: &Problem| {
            found.message.starts_with("ServiceExport Conflict=")
                && conflicted.contains(&*found.subject)
        };
        let cluster = overview.site.cluster.as_ref();
        let of_objects = own.into_iter().flat_map(|own| own.problems(cluster));
        services.extend(of_objects.filter(|found| !is_repeated(found)));
        services.sort_by(|one, other| one.subject.cmp(&other.subject));
        problems.extend(services);
        let checked = format!(
            "{} and {} in Cloud Map{}",
            counted(overview.clusters.len(), "cluster"),
            counted(overview.services.len(), "service"),
            match own {
                Some(_) => ", and this cluster's exports and imports",
                None => ". No cluster's own exports and imports were read",
            }
        );
        Self {
            site: overview.site,
            problems,
            checked,
            errors: overview.errors,
            check,
        }
    }
}

impl Report for Problems {
    fn lines(&self) -> Vec<String> {
        let count = match self.problems.len() {
            0 if self.errors.is_empty() => "No problem".into(),
            0 => "Not everything could be read. No problem".into(),
            count => counted(count, "problem"),
        };
        let mut lines = vec![format!("{count} among {}.", self.checked), String::new()];
        let rows = self.problems.iter();
        lines.extend(rows.map(|one| format!("{}\t{}", one.subject, one.message)));
        lines.extend(self.problems.first().map(|_| String::new()));
        lines.extend(self.site.lines());
        lines.extend(error_lines(&self.errors));
        lines
    }

    fn succeeded(&self) -> bool {
        self.errors.is_empty() && (!self.check || self.problems.is_empty())
    }
}
