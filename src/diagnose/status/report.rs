//! The answers of `status`, and their text.

use std::time::Duration;

use serde::Serialize;

use super::compare::Comparison;
use super::verdict::Verdict;
use crate::diagnose::context::Site;
use crate::diagnose::output::{Report, counted, joined, roughly, some_of};
use crate::diagnose::summary::{ClusterSummary, Exporter, Polling, ServiceSummary, State};
use crate::model::ServiceKey;

#[derive(Serialize)]
pub(crate) struct Overview {
    #[serde(flatten)]
    pub site: Site,
    pub polling: Polling,
    pub clusters: Vec<ClusterSummary>,
    pub services: Vec<ServiceSummary>,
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
    pub errors: Vec<String>,
    /// Whether the verdict decides the exit code.
    #[serde(skip)]
    pub check: bool,
}

/// What is left to say of a service when Cloud Map cannot be read.
#[derive(Serialize)]
pub(crate) struct LocalVerdict {
    pub verdict: Verdict,
    pub errors: Vec<String>,
}

impl Report for LocalVerdict {
    fn lines(&self) -> Vec<String> {
        let verdict = [self.verdict.to_string()].into_iter();
        verdict.chain(error_lines(&self.errors)).collect()
    }

    fn succeeded(&self) -> bool {
        false
    }
}

fn or_dash(text: String) -> String {
    if text.is_empty() { "-".into() } else { text }
}

fn state_words(exporter: &Exporter) -> Vec<&'static str> {
    let all = [(exporter.silent, "silent"), (exporter.drained, "drained")];
    all.into_iter()
        .filter_map(|(applies, word)| applies.then_some(word))
        .collect()
}

pub(super) fn error_lines(errors: &[String]) -> impl Iterator<Item = String> {
    let blank = errors.first().map(|_| String::new());
    blank
        .into_iter()
        .chain(errors.iter().map(|error| format!("error: {error}")))
}

impl Overview {
    fn cluster_row(&self, cluster: &ClusterSummary) -> String {
        let state = match cluster.state {
            State::Live => "live",
            State::Silent => "SILENT",
            State::NoBeacon => "no beacon",
            State::Unknown => "unknown",
        };
        let same_id = self
            .clusters
            .iter()
            .filter(|other| other.id == cluster.id && other.uid.is_some());
        let uid = cluster.uid.as_ref().filter(|_| same_id.count() > 1);
        let age = cluster
            .heartbeat_age_seconds
            .map(|age| format!("{} ago", roughly(Duration::from_secs(age))));
        format!(
            "{}{}\t{state}{}{}{}\t{}\t{}\t{}\t{}\t{}",
            cluster.id,
            uid.map(|uid| format!(" (UID {uid})")).unwrap_or_default(),
            if cluster.drained { ", drained" } else { "" },
            if cluster.weight.is_full() {
                String::new()
            } else {
                format!(", weight {}", cluster.weight)
            },
            if cluster.blind {
                ", cannot see its API server"
            } else {
                ""
            },
            or_dash(age.unwrap_or_default()),
            cluster.controller,
            cluster.services,
            cluster.ready_endpoints,
            match cluster.pages {
                Some(pages) => format!("{} ({})", cluster.instances, counted(pages, "page")),
                None => cluster.instances.to_string(),
            },
        )
    }
}

fn service_row(service: &ServiceSummary) -> String {
    let exporter = |exporter: &Exporter| {
        let share = &exporter.traffic;
        let weight = (!share.weight.is_full()).then(|| format!("weight {}", share.weight));
        let overridden = share
            .overridden
            .then(|| format!("(OVERRIDDEN: gets {}%)", share.share_percent));
        let counts = format!(
            "{}/{}",
            exporter.ready.len(),
            exporter.ready.len() + exporter.not_ready.len()
        );
        let words = [
            vec![exporter.cluster.as_str(), &counts],
            state_words(exporter),
            weight
                .iter()
                .chain(&overridden)
                .map(String::as_str)
                .collect(),
        ];
        words.concat().join(" ")
    };
    format!(
        "{}\t{}\t{}\t{}\t{}\t{}",
        service.name,
        service.service_type.as_str(),
        service.ready_endpoints,
        service.instances,
        joined(service.exporters.iter().map(exporter)),
        or_dash(joined(
            service.conflicts.iter().map(|conflict| conflict.field)
        )),
    )
}

impl Report for Overview {
    fn lines(&self) -> Vec<String> {
        let mut lines = self.site.lines();
        let switch = if self.polling.on {
            "on, because"
        } else {
            "off:"
        };
        lines.extend([
            format!("Polling:\t{switch} {}", self.polling.message),
            String::new(),
        ]);
        if !self.clusters.is_empty() {
            lines.push("CLUSTER\tSTATE\tHEARTBEAT\tCONTROLLER\tSERVICES\tREADY\tINSTANCES".into());
            lines.extend(
                self.clusters
                    .iter()
                    .map(|cluster| self.cluster_row(cluster)),
            );
            lines.push(String::new());
        }
        if !self.services.is_empty() {
            lines.push("SERVICE\tTYPE\tREADY\tINSTANCES\tEXPORTERS (READY/ALL)\tCONFLICTS".into());
            lines.extend(self.services.iter().map(service_row));
        } else if !self.errors.is_empty() {
            lines.pop();
        } else if self.clusters.is_empty() {
            lines.push("Cloud Map has nothing of this clusterset. If it should, check the id, account, region and layout above.".into());
        } else {
            lines.push("No service is exported.".into());
        }
        lines.extend(error_lines(&self.errors));
        lines
    }

    fn succeeded(&self) -> bool {
        self.errors.is_empty()
    }
}

fn service_lines(service: &ServiceSummary) -> Vec<String> {
    let mut lines = vec![
        format!(
            "{} in Cloud Map: {} [{}], {}",
            service.name,
            service.service_type.as_str(),
            joined(&service.ports),
            match service.instances {
                0 => "in pages".into(),
                count => counted(count, "instance"),
            }
        ),
        String::new(),
        "EXPORTER\tREADY\tNOT READY\tSHARE\tWHY".into(),
    ];
    for exporter in &service.exporters {
        let name = [vec![exporter.cluster.as_str()], state_words(exporter)].concat();
        let [ready, not_ready] =
            [&exporter.ready, &exporter.not_ready].map(|all| or_dash(some_of(all)));
        let (share, why) = (
            exporter.traffic.share_percent,
            exporter.traffic.why.as_deref().unwrap_or("-"),
        );
        lines.push(format!(
            "{}\t{ready}\t{not_ready}\t{share}%\t{why}",
            joined(name)
        ));
    }
    let conflicts = service.conflicts.iter().map(|conflict| {
        format!(
            "{} and {} differ in {}. The export of {0} is the older",
            conflict.oldest, conflict.differing, conflict.field
        )
    });
    lines.extend(section("Conflicts", &conflicts.collect::<Vec<_>>()));
    lines
}

fn section(title: &str, items: &[String]) -> Vec<String> {
    let head = items.first().map(|_| [String::new(), format!("{title}:")]);
    head.into_iter()
        .flatten()
        .chain(items.iter().map(|item| format!("  {item}")))
        .collect()
}

impl Report for Detail {
    fn lines(&self) -> Vec<String> {
        let mut lines = vec![self.verdict.to_string(), String::new()];
        lines.extend(self.site.lines());
        lines.push(String::new());
        match &self.service {
            Some(service) => lines.extend(service_lines(service)),
            None => lines.push(format!("No cluster exports {} to Cloud Map.", self.name)),
        }
        if let Some(here) = &self.here {
            lines.extend([
                String::new(),
                format!("Export here:\t{}", here.export),
                format!("Import here:\t{}", here.import),
            ]);
            lines.extend(section("Conditions", &here.conditions));
            lines.extend(section("Notes", &here.notes));
            lines.extend(section("Disagreements", &here.disagreements));
        }
        lines.extend(error_lines(&self.errors));
        lines
    }

    fn succeeded(&self) -> bool {
        self.errors.is_empty() && (!self.check || self.verdict.flows == Some(true))
    }
}
