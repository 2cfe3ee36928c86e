//! What `prune` would remove, or has removed.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::diagnose::context::Site;
use crate::diagnose::output::{Report, counted, joined};
use crate::model::ServiceKey;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Kind {
    Instances,
    Pages,
    Beacon,
    Service,
    Namespace,
}

#[derive(Debug, Serialize)]
pub(crate) struct Item {
    pub kind: Kind,
    /// The name in Cloud Map: of a namespace, or of a namespace and a service.
    pub name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub instances: Vec<String>,
    pub removed: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PruneReport {
    #[serde(flatten)]
    pub site: Site,
    pub dry_run: bool,
    /// The services that lose their last endpoint.
    pub last_exporter_of: Vec<ServiceKey>,
    #[serde(skip)]
    pub warning: Option<String>,
    pub items: Vec<Item>,
    pub notes: Vec<String>,
    pub errors: Vec<String>,
}

impl PruneReport {
    /// Records how the removal of the items of one kind went. Each cause of failure is reported once.
    pub(crate) fn record_outcomes(&mut self, kind: Kind, outcomes: Vec<Result<(), String>>) {
        let mut reported = BTreeSet::new();
        for (item, outcome) in self
            .items
            .iter_mut()
            .filter(|item| item.kind == kind)
            .zip(outcomes)
        {
            match outcome {
                Ok(()) => item.removed = true,
                Err(why) if reported.insert(why.clone()) => {
                    self.errors.push(format!("{}: {why}", item.name))
                }
                Err(_) => {}
            }
        }
    }

    fn sum(&self, counts: impl Fn(&Item) -> bool) -> String {
        let of = |kind: Kind, noun: &str| {
            let items = self
                .items
                .iter()
                .filter(|item| item.kind == kind && counts(item));
            let count: usize = items.map(|item| item.instances.len().max(1)).sum();
            (count > 0).then(|| counted(count, noun))
        };
        let sums = [
            of(Kind::Instances, "instance"),
            of(Kind::Pages, "page"),
            of(Kind::Beacon, "beacon"),
            of(Kind::Service, "service"),
            of(Kind::Namespace, "namespace"),
        ];
        Some(joined(sums.iter().flatten()))
            .filter(|sum| !sum.is_empty())
            .unwrap_or("nothing".into())
    }
}

impl Report for PruneReport {
    fn lines(&self) -> Vec<String> {
        let warning = self
            .warning
            .iter()
            .flat_map(|warning| [warning.clone(), String::new()]);
        let mut lines: Vec<_> = warning.chain(self.site.lines()).collect();
        lines.push(String::new());
        for item in &self.items {
            let verb = match (self.dry_run, item.removed) {
                (true, _) => "would remove",
                (false, true) => "removed",
                (false, false) => "NOT REMOVED",
            };
            let what = match item.kind {
                Kind::Instances => format!("{} of", counted(item.instances.len(), "instance")),
                Kind::Pages => format!("{} in", counted(item.instances.len(), "page")),
                Kind::Beacon => "the beacon in".into(),
                Kind::Service => "the service".into(),
                Kind::Namespace => "the namespace".into(),
            };
            lines.push(format!("{verb}\t{what} {}", item.name));
        }
        if self.items.is_empty() {
            lines.push("There is nothing to remove.".into());
        } else if self.dry_run {
            let all = self.sum(|_| true);
            lines.extend([
                String::new(),
                format!("Nothing was changed. Pass --yes to remove {all}."),
            ]);
        } else {
            lines.extend([
                String::new(),
                format!("Removed {}.", self.sum(|item| item.removed)),
            ]);
        }
        lines.extend(self.notes.iter().cloned());
        lines.extend(self.errors.iter().map(|error| format!("error: {error}")));
        lines
    }

    fn succeeded(&self) -> bool {
        self.errors.is_empty()
    }
}
