//! `status --problems`: of the overview and of this cluster's objects, only what needs attention.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use serde::Serialize;

use super::compare::describe_condition;
use super::local::OwnObjects;
use super::report::Overview;
use crate::api::{Condition, ServiceType};
use crate::diagnose::context::Site;
use crate::diagnose::output::{Report, counted, error_lines, paragraph, some_of};
use crate::diagnose::summary::{ClusterSummary, ServiceSummary, State, troubles};
use crate::model::conditions::{CONFLICT, SERVING};
use crate::model::import::merge::Shape;
use crate::model::peers::PollReason;
use crate::model::{ClusterId, ServiceKey};

#[derive(Debug, Serialize)]
pub(crate) struct Problem {
    /// `cluster ID`, `NAMESPACE/NAME` or `change feed`.
    pub subject: String,
    pub message: String,
    /// What the message says, without the kind of object that says it.
    #[serde(skip)]
    cause: String,
}

fn problem(subject: impl Display, message: impl Display) -> Problem {
    Problem {
        subject: subject.to_string(),
        message: message.to_string(),
        cause: message.to_string(),
    }
}

fn of_condition(key: &ServiceKey, kind: &str, condition: &Condition) -> Problem {
    Problem {
        cause: condition.message.to_string(),
        ..problem(key, describe_condition(kind, condition))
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

impl OwnObjects {
    /// At most one for each object. The conflicts and the endpoints of `reported` have been judged.
    fn problems(&self, cluster: Option<&ClusterId>, reported: &[ServiceSummary]) -> Vec<Problem> {
        let reported = BTreeMap::from_iter(reported.iter().map(|one| (&one.name, one)));
        let is_new = |key: &ServiceKey, one: &Condition| match (&*one.kind, reported.get(key)) {
            (SERVING, Some(_)) => false,
            (CONFLICT, Some(service)) => service.conflicts.is_empty(),
            _ => true,
        };
        let exports = self.exports.iter().filter_map(|(key, export)| {
            let message = match troubles(&export.conditions).find(|one| is_new(key, one)) {
                Some(trouble) => return Some(of_condition(key, "ServiceExport", trouble)),
                None if export.deleting => "the ServiceExport is being deleted",
                None if export.conditions.is_empty() => {
                    "no controller has handled the ServiceExport"
                }
                None => return None,
            };
            Some(problem(key, message))
        });
        let imports = self.imports.iter().filter_map(|(key, import)| {
            let trouble = troubles(&import.status.conditions).find(|one| is_new(key, one));
            let trouble = trouble.map(|one| of_condition(key, "ServiceImport", one));
            trouble.or_else(|| {
                let (shape, cluster) = (Shape::from_spec(import.spec.as_ref()?), cluster?);
                let mut exporters = import.status.clusters.iter();
                let unreachable = shape.routing.node_local
                    && shape.service_type != ServiceType::Headless
                    && exporters.all(|exporter| exporter.cluster != cluster.as_str());
                unreachable
                    .then(|| problem(key, "internalTrafficPolicy is Local, and no pod is here"))
            })
        });
        exports.chain(imports).collect()
    }
}

fn of_cluster(cluster: &ClusterSummary, overview: &Overview) -> Vec<Problem> {
    let (mut messages, id) = (Vec::new(), &cluster.id);
    let feed_on = overview.polling.reason != Some(PollReason::FeedOff);
    if cluster.state == State::Silent {
        messages.push("silent. Check its controller or, if it is retired, prune it");
    } else if cluster.state == State::NoBeacon && feed_on && !cluster.is_aws_controller() {
        messages.push("no beacon, so it is polled and its loss would go unnoticed");
    }
    messages.extend(cluster.drained.then_some("drained"));
    if cluster.blind {
        messages.push("cannot see its API server, so its endpoints may be out of date");
    }
    let mut others = overview.clusters.iter();
    if cluster.uid.is_some() && others.any(|one| one.id == *id && one.uid > cluster.uid) {
        messages.push("another cluster has the same id. Run `cloudmap-mcs doctor`");
    }
    let about = |message| problem(format!("cluster {id}"), message);
    messages.into_iter().map(about).collect()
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
    for one in exporters().filter(|one| one.traffic.overridden) {
        let (id, share) = (&one.cluster, one.traffic.share_percent);
        let why = one.traffic.why.as_deref().unwrap_or_default();
        messages.push(format!("{id} gets {share}% of the traffic: it {why}"));
    }
    messages.extend(service.describe_conflicts());
    let about = |message| problem(&service.name, message);
    messages.into_iter().map(about).collect()
}

impl Problems {
    /// For a developer, who cannot read Cloud Map.
    pub(crate) fn of_own(site: Site, own: &OwnObjects, check: bool) -> Self {
        Self {
            site,
            problems: own.problems(None, &[]),
            checked: "the namespace's exports and imports. Cloud Map and the other clusters were not checked".into(),
            errors: Vec::new(),
            check,
        }
    }

    /// One row for each cause, with all that it concerns, in the order of the first.
    fn rows(&self) -> Vec<String> {
        let mut causes: BTreeMap<_, (_, _, BTreeSet<_>)> = BTreeMap::new();
        for (place, one) in self.problems.iter().enumerate() {
            let group = causes
                .entry(&one.cause)
                .or_insert((place, &one.message, BTreeSet::new()));
            group.2.insert(&one.subject);
        }
        let groups = BTreeSet::from_iter(causes.into_values()).into_iter();
        (groups.map(|(_, message, subjects)| format!("{}\t{message}", some_of(subjects)))).collect()
    }

    /// `own` is absent if there is no cluster to ask.
    pub(crate) fn among(overview: Overview, own: Option<&OwnObjects>, check: bool) -> Self {
        let clusters = overview.clusters.iter();
        let mut problems = Vec::from_iter(clusters.flat_map(|one| of_cluster(one, &overview)));
        if overview.polling.reason == Some(PollReason::FeedUnavailable) {
            problems.push(problem("change feed", &overview.polling.message));
        }
        let mut services: Vec<_> = overview.services.iter().flat_map(of_service).collect();
        let cluster = overview.site.cluster.as_ref();
        if let Some(own) = own {
            services.extend(own.problems(cluster, &overview.services));
        }
        services.sort_by(|one, other| one.subject.cmp(&other.subject));
        problems.extend(services);
        let clusters = counted(overview.clusters.len(), "cluster");
        let services = counted(overview.services.len(), "service");
        let here = match own {
            Some(_) => ", and this cluster's exports and imports",
            None => ". No cluster's own exports and imports were read",
        };
        // It may be meant, so it fails no check.
        let alone = String::from_iter(overview.alone.map(|alone| format!(". Note that {alone}")));
        Self {
            site: overview.site,
            problems,
            checked: format!("{clusters} and {services} in Cloud Map{here}{alone}"),
            errors: overview.errors,
            check,
        }
    }
}

impl Report for Problems {
    fn lines(&self) -> Vec<String> {
        let rows = self.rows();
        let count = match rows.len() {
            0 if self.errors.is_empty() => "No problem".into(),
            0 => "Not everything could be read. No problem".into(),
            count => counted(count, "problem"),
        };
        let mut lines = vec![format!("{count} among {}.", self.checked)];
        lines.extend(paragraph(rows));
        lines.extend(paragraph(self.site.lines()));
        lines.extend(error_lines(&self.errors));
        lines
    }

    fn succeeded(&self) -> bool {
        self.errors.is_empty() && (!self.check || self.problems.is_empty())
    }
}
