//! The answers of `status`, and their text.

use std::time::Duration;

use serde::Serialize;

use super::compare::Comparison;
use super::verdict::Verdict;
use crate::diagnose::context::Site;
use crate::diagnose::output::{Report, counted, error_lines, joined, paragraph, roughly, some_of};
use crate::diagnose::summary::{ClusterSummary, Exporter, ServiceSummary, State};
use crate::model::ServiceKey;
use crate::model::peers::PollReason;

#[derive(Serialize)]
pub(crate) struct Polling {
    on: bool,
    /// As the label of the metric `cloudmap_mcs_polling`.
    pub reason: Option<PollReason>,
    pub message: String,
}

impl From<Option<(PollReason, String)>> for Polling {
    fn from(need: Option<(PollReason, String)>) -> Self {
        let (reason, message) = need.unzip();
        Self {
            on: reason.is_some(),
            reason,
            message: message.unwrap_or_else(|| "The change feed is in use".into()),
        }
    }
}

#[derive(Serialize)]
pub(crate) struct Overview {
    #[serde(flatten)]
    pub site: Site,
    pub polling: Polling,
    pub clusters: Vec<ClusterSummary>,
    pub services: Vec<ServiceSummary>,
    #[serde(skip)]
    pub alone: Option<String>,
    pub errors: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Detail {
    #[serde(flatten)]
    pub site: Site,
    pub name: ServiceKey,
    pub verdict: Verdict,
    /// Absent if nobody exports it.
    pub service: Option<ServiceSummary>,
    /// Absent if the cluster could not be read.
    pub here: Option<Comparison>,
    pub unchecked: Vec<String>,
    pub errors: Vec<String>,
    /// Whether the verdict decides the exit code.
    #[serde(skip)]
    pub check: bool,
}

/// What is left to say of a service when Cloud Map cannot be read.
#[derive(Serialize)]
pub(crate) struct LocalVerdict {
    pub verdict: Verdict,
    pub notes: Vec<String>,
    pub unchecked: Vec<String>,
    pub errors: Vec<String>,
    #[serde(skip)]
    pub check: bool,
}

fn verdict_lines(verdict: &Verdict, unchecked: &[String]) -> Vec<String> {
    let unchecked = unchecked
        .first()
        .map(|_| format!("Not checked: {}.", unchecked.join("; ")));
    [verdict.to_string()].into_iter().chain(unchecked).collect()
}

impl Report for LocalVerdict {
    fn lines(&self) -> Vec<String> {
        let mut lines = verdict_lines(&self.verdict, &self.unchecked);
        lines.extend(self.notes.iter().map(|note| format!("Note: {note}.")));
        lines.extend(error_lines(&self.errors));
        lines
    }

    fn succeeded(&self) -> bool {
        self.errors.is_empty() && (!self.check || self.verdict.flows == Some(true))
    }
}

fn or_dash(text: String) -> String {
    if text.is_empty() { "-".into() } else { text }
}

/// Those of the words that apply.
fn words<const N: usize>(all: [(bool, String); N]) -> Vec<String> {
    let applying = all.into_iter().filter(|(applies, _)| *applies);
    applying.map(|(_, word)| word).collect()
}

fn cluster_row(cluster: &ClusterSummary, all: &[ClusterSummary]) -> String {
    let state = match cluster.state {
        State::Live => "live",
        State::Silent => "SILENT",
        State::NoBeacon => "no beacon",
        State::Unknown => "unknown",
    };
    let weight = cluster.weight;
    let state = words([
        (true, state.into()),
        (cluster.drained, "drained".into()),
        (!weight.is_full(), format!("weight {weight}")),
        (cluster.blind, "cannot see its API server".into()),
    ]);
    let same_id = (all.iter()).filter(|other| other.id == cluster.id && other.uid.is_some());
    let uid = cluster.uid.as_ref().filter(|_| same_id.count() > 1);
    let age = cluster.heartbeat_age_seconds.map(Duration::from_secs);
    let pages = (cluster.pages).map(|pages| format!(" ({})", counted(pages, "page")));
    format!(
        "{}{}\t{}\t{}\t{}\t{}\t{}\t{}{}",
        cluster.id,
        uid.map(|uid| format!(" (UID {uid})")).unwrap_or_default(),
        joined(state),
        age.map_or("-".into(), |age| roughly(age) + " ago"),
        cluster.controller,
        cluster.services,
        cluster.ready_endpoints,
        cluster.instances,
        pages.unwrap_or_default(),
    )
}

fn service_row(service: &ServiceSummary) -> String {
    let exporter = |one: &Exporter| {
        let (ready, share) = (one.ready.len(), &one.traffic);
        let (all, percent) = (ready + one.not_ready.len(), share.share_percent);
        let words = words([
            (true, format!("{} {ready}/{all}", one.cluster)),
            (one.silent, "silent".into()),
            (one.drained, "drained".into()),
            (!share.weight.is_full(), format!("weight {}", share.weight)),
            (share.overridden, format!("(OVERRIDDEN: gets {percent}%)")),
        ]);
        words.join(" ")
    };
    format!(
        "{}\t{}\t{}\t{}\t{}\t{}",
        service.name,
        service.service_type.as_str(),
        service.ready_endpoints,
        service.instances,
        joined(service.exporters.iter().map(exporter)),
        or_dash(joined(service.conflicts.iter().map(|one| one.field))),
    )
}

/// The rows under their head, or nothing if there are none.
fn table(head: &str, rows: impl Iterator<Item = String>) -> impl Iterator<Item = String> {
    let mut rows = rows.peekable();
    let head = rows.peek().map(|_| head.to_owned());
    paragraph(head.into_iter().chain(rows))
}

impl Report for Overview {
    fn lines(&self) -> Vec<String> {
        let mut lines = self.site.lines();
        let switch = if self.polling.on { "on" } else { "off" };
        lines.push(format!("Polling:\t{switch}. {}", self.polling.message));
        lines.extend(self.alone.iter().map(|alone| format!("Note:\t{alone}")));
        let head = "CLUSTER\tSTATE\tHEARTBEAT\tCONTROLLER\tSERVICES\tREADY\tINSTANCES";
        let rows = (self.clusters.iter()).map(|one| cluster_row(one, &self.clusters));
        lines.extend(table(head, rows));
        let head = "SERVICE\tTYPE\tREADY\tINSTANCES\tEXPORTERS (READY/ALL)\tCONFLICTS";
        lines.extend(table(head, self.services.iter().map(service_row)));
        if self.services.is_empty() && self.errors.is_empty() {
            lines.extend(paragraph([match self.clusters.is_empty() {
                true => "Cloud Map has nothing of this clusterset. If it should, check the id, account, region and layout above.".into(),
                false => "No service is exported.".into(),
            }]));
        }
        lines.extend(error_lines(&self.errors));
        lines
    }

    fn succeeded(&self) -> bool {
        self.errors.is_empty()
    }
}

fn service_lines(service: &ServiceSummary) -> Vec<String> {
    let (name, kind) = (&service.name, service.service_type.as_str());
    let ports = joined(&service.ports);
    let stored = match service.instances {
        0 => "in pages".into(),
        count => counted(count, "instance"),
    };
    let mut lines = vec![format!("{name} in Cloud Map: {kind} [{ports}], {stored}")];
    let row = |one: &Exporter| {
        let name = joined(words([
            (true, one.cluster.to_string()),
            (one.silent, "silent".into()),
            (one.drained, "drained".into()),
        ]));
        let [ready, not_ready] = [&one.ready, &one.not_ready].map(|all| or_dash(some_of(all)));
        let share = one.traffic.share_percent;
        let why = one.traffic.why.as_deref().unwrap_or("-");
        format!("{name}\t{ready}\t{not_ready}\t{share}%\t{why}")
    };
    let head = "EXPORTER\tREADY\tNOT READY\tSHARE\tWHY";
    lines.extend(table(head, service.exporters.iter().map(row)));
    let conflicts = service.describe_conflicts().map(|one| format!("  {one}"));
    lines.extend(table("Conflicts:", conflicts));
    lines
}

impl Report for Detail {
    fn lines(&self) -> Vec<String> {
        let mut lines = verdict_lines(&self.verdict, &self.unchecked);
        lines.extend(paragraph(self.site.lines()));
        let absent = (self.errors.is_empty())
            .then(|| format!("No cluster exports {} to Cloud Map.", self.name));
        let service = self.service.as_ref().map(service_lines);
        lines.extend(paragraph(service.unwrap_or(Vec::from_iter(absent))));
        if let Some(here) = &self.here {
            lines.extend(paragraph([
                format!("Export here:\t{}", here.export),
                format!("Import here:\t{}", here.import),
            ]));
            for (head, items) in [
                ("Conditions:", &here.conditions),
                ("Notes:", &here.notes),
                ("Disagreements:", &here.disagreements),
            ] {
                lines.extend(table(head, items.iter().map(|item| format!("  {item}"))));
            }
        }
        lines.extend(error_lines(&self.errors));
        lines
    }

    fn succeeded(&self) -> bool {
        self.errors.is_empty() && (!self.check || self.verdict.flows == Some(true))
    }
}
