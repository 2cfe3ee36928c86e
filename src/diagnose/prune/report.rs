//! What `prune` would remove, or has removed.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::diagnose::context::Site;
use crate::diagnose::output::{Report, counted, joined};
use crate::model::{Location, ServiceKey, Writer, printable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Kind {
    Instances,
    Beacon,
    Pages,
    Service,
    Namespace,
}

/// An instance under the cluster's id, whether or not it can be imported.
#[derive(Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub(crate) struct Record {
    pub id: String,
    #[serde(skip)]
    pub writer: Writer,
}

#[derive(Debug, Serialize)]
pub(crate) struct Item {
    pub kind: Kind,
    /// The name in Cloud Map: of a namespace, or of a namespace and a service.
    pub name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub instances: Vec<Record>,
    pub removed: bool,
    /// A namespace's names no service.
    #[serde(skip)]
    pub location: Location,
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

impl Kind {
    pub(super) fn noun(self) -> &'static str {
        match self {
            Self::Instances => "instance",
            Self::Beacon => "beacon",
            Self::Pages => "page",
            Self::Service => "service",
            Self::Namespace => "namespace",
        }
    }
}

impl Item {
    pub(super) fn new(kind: Kind, location: &Location, mut instances: Vec<Record>) -> Self {
        // Cloud Map returns instances in any order.
        instances.sort_by(|a, b| a.id.cmp(&b.id));
        Self {
            kind,
            name: printable(location.to_string().trim_end_matches('/')),
            instances,
            removed: false,
            location: location.clone(),
        }
    }
}

impl PruneReport {
    pub(super) fn new(mut site: Site, dry_run: bool) -> Self {
        // Printing this cluster's id beside the pruned one's would confuse.
        site.cluster = None;
        Self {
            site,
            dry_run,
            last_exporter_of: Vec::new(),
            warning: None,
            items: Vec::new(),
            notes: Vec::new(),
            errors: Vec::new(),
        }
    }

    pub(super) fn of(&self, kind: Kind) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(move |item| item.kind == kind)
    }

    /// Records how the removal of the items of one kind went. Each cause of failure is reported once.
    pub(super) fn record_outcomes(&mut self, kind: Kind, outcomes: Vec<anyhow::Result<()>>) {
        let mut reported = BTreeSet::new();
        let items = self.items.iter_mut().filter(|item| item.kind == kind);
        for (item, outcome) in items.zip(outcomes) {
            item.removed = outcome.is_ok();
            let why = outcome.err().map(|error| format!("{error:#}"));
            let why = why.filter(|why| reported.insert(why.clone()));
            self.errors
                .extend(why.map(|why| format!("{}: {why}", item.name)));
        }
    }

    /// What has been removed, or would be.
    fn sum(&self) -> String {
        let of = |kind: Kind| {
            let items = self.of(kind).filter(|item| self.dry_run || item.removed);
            let count: usize = items.map(|item| item.instances.len().max(1)).sum();
            (count > 0).then(|| counted(count, kind.noun()))
        };
        use Kind::{Beacon, Instances, Namespace, Pages, Service};
        let kinds = [Instances, Pages, Beacon, Service, Namespace];
        match joined(kinds.into_iter().filter_map(of)) {
            sum if sum.is_empty() => "nothing".into(),
            sum => sum,
        }
    }
}

impl Report for PruneReport {
    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::from_iter(self.warning.iter().map(|warning| format!("{warning}\n")));
        lines.extend(self.site.lines());
        lines.push(String::new());
        for item in &self.items {
            let verb = match (self.dry_run, item.removed) {
                (true, _) => "would remove",
                (false, true) => "removed",
                (false, false) => "NOT REMOVED",
            };
            let (count, noun) = (item.instances.len(), item.kind.noun());
            let what = match item.kind {
                Kind::Instances => format!("{} of", counted(count, noun)),
                Kind::Pages => format!("{} in", counted(count, noun)),
                Kind::Beacon => format!("the {noun} in"),
                Kind::Service | Kind::Namespace => format!("the {noun}"),
            };
            lines.push(format!("{verb}\t{what} {}", item.name));
        }
        let sum = self.sum();
        lines.push(match self.dry_run {
            _ if self.items.is_empty() => "There is nothing to remove.".into(),
            true => format!("\nNothing was changed. Pass --yes to remove {sum}."),
            false => format!("\nRemoved {sum}."),
        });
        lines.extend(self.notes.iter().cloned());
        lines.extend(self.errors.iter().map(|error| format!("error: {error}")));
        lines
    }

    fn succeeded(&self) -> bool {
        self.errors.is_empty()
    }
}
