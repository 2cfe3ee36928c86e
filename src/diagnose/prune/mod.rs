//! `prune`: the one command that removes what another cluster wrote.

mod losses;
mod pages;
mod plan;
mod remover;
mod report;

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use futures::future::try_join_all;
use parking_lot::Mutex;

use super::context::{Context, Need, Site};
use super::deadline::Deadline;
use super::feed::{Feed, WaitFor, watch_feed};
use super::output::{print, progress, some_of};
use super::pages::{ClusterPages, read_pages};
use super::survey::{StoredService, Survey, pace, survey};
use crate::cloudmap::{Access, Operation};
use crate::config::subcommands::PruneFlags;
use crate::model::format::{attributes, claimed_source};
use crate::model::{ClustersetId, Location, Source, printable};
use losses::{Holdings, last_exporter_of};
use pages::PageRemoval;
use plan::{ClusterInstance, Selection, emptied};
use remover::Remover;
use report::{Item, Kind, PruneReport};

/// Listing a namespace costs every page of the account, and only makes the preview exact.
const NAMESPACE_LISTING_TIMEOUT: Duration = Duration::from_secs(15);

struct Pruner<'a> {
    access: &'a Access,
    clusterset: &'a ClustersetId,
    deadline: Deadline,
    flags: &'a PruneFlags,
}

pub(crate) async fn prune(flags: &PruneFlags) -> Result<ExitCode> {
    print(flags.shared.output, run(flags).await)
}

async fn run(flags: &PruneFlags) -> Result<PruneReport> {
    let context = Context::find(&flags.shared, Need::Clusterset).await?;
    let (access, site) = context.open().await?;
    let pruner = Pruner {
        access: &access,
        clusterset: context.require_clusterset()?,
        deadline: context.deadline,
        flags,
    };
    let mut report = PruneReport {
        // Printing this cluster's id beside the pruned one's would confuse.
        site: Site {
            cluster: None,
            ..site
        },
        dry_run: !flags.yes,
        last_exporter_of: Vec::new(),
        warning: None,
        items: Vec::new(),
        notes: Vec::new(),
        errors: Vec::new(),
    };
    match &flags.cluster {
        Some(cluster) => {
            let selection = Selection {
                cluster,
                clusterset: pruner.clusterset,
                for_rollback: flags.for_rollback,
                force: flags.force,
            };
            pruner.cluster(&selection, &mut report).await?;
        }
        None => pruner.empty(&mut report).await?,
    }
    Ok(report)
}

/// Nothing is removed after a partial read: the unread part might show that the cluster is live.
fn require_complete<T>(survey: Survey<T>) -> Result<Survey<T>> {
    let errors: Vec<_> = survey.errors.iter().map(ToString::to_string).collect();
    ensure!(
        errors.is_empty(),
        "nothing was removed: {}",
        errors.join("; ")
    );
    Ok(survey)
}

fn item(kind: Kind, name: &impl ToString, instances: &[ClusterInstance]) -> Item {
    // Cloud Map returns instances in any order.
    let mut ids = Vec::from_iter(instances.iter().map(|instance| printable(&instance.id)));
    ids.sort();
    Item {
        kind,
        name: printable(&name.to_string()),
        instances: ids,
        removed: false,
    }
}

impl Pruner<'_> {
    async fn cluster(&self, selection: &Selection<'_>, report: &mut PruneReport) -> Result<()> {
        let Self {
            access,
            clusterset,
            deadline,
            ..
        } = *self;
        let wait_for = if selection.force {
            WaitFor::Nobody
        } else {
            WaitFor::Cluster(selection.cluster)
        };
        let known = Mutex::new(BTreeSet::new());
        let reading = survey(access, deadline, |found| {
            let members = found
                .instances
                .iter()
                .filter(|raw| attributes::belongs_to(&raw.attributes, clusterset));
            let sources = members.filter_map(|raw| claimed_source(&raw.attributes));
            known.lock().extend(sources.map(|source| source.cluster));
            let mut holdings = Holdings::default();
            holdings.add(&StoredService::decode(&found.instances, clusterset).shares);
            let selected = found
                .instances
                .iter()
                .filter_map(|raw| selection.select(raw));
            (selected.collect(), holdings)
        });
        let (feed, found) =
            tokio::join!(watch_feed(access, clusterset, wait_for, deadline), reading);
        let (feed, found) = (feed?, require_complete(found)?);
        let mut pages = self.pages(&feed, &found.listed).await?;
        let (mut instances, mut holdings) = (BTreeMap::new(), BTreeMap::new());
        for (key, (selected, held)) in found.services {
            instances.insert(key.clone(), selected);
            holdings.insert(key, held);
        }
        pages
            .iter()
            .for_each(|pages| losses::add_pages(&mut holdings, pages));
        let mut known = known.into_inner();
        known.extend(
            pages
                .iter()
                .filter_map(|pages| Some(pages.source.as_ref()?.cluster.clone())),
        );
        let writer = |pages: &ClusterPages| {
            let source = pages.source.clone()?;
            (source.cluster == *selection.cluster).then_some(source.writer)
        };
        let counts = pages
            .iter()
            .filter_map(|pages| Some((writer(pages)?, pages.ids.len())));
        let plan = selection
            .plan(instances, counts.collect(), &feed)
            .map_err(|refusal| anyhow!("nothing was removed: {refusal}"))?;

        pages.retain(|pages| writer(pages).is_some_and(|writer| plan.pages.contains(&writer)));
        // A beacon can name pages before their service exists.
        pages.retain(|pages| !pages.ids.is_empty() || found.listed.contains(&pages.location));
        let pages = PageRemoval {
            all: pages,
            clusterset,
        };

        let is_removed = |source: &Source| {
            source.cluster == *selection.cluster && plan.writers.contains(&source.writer)
        };
        report.last_exporter_of = last_exporter_of(&holdings, is_removed);
        report.warning = losses::warning(selection.cluster, &report.last_exporter_of);
        report.notes = plan.notes;
        known.extend(feed.beacons.keys().map(|source| source.cluster.clone()));
        if !known.contains(selection.cluster) {
            let others = if known.is_empty() {
                "none at all".into()
            } else {
                some_of(&known)
            };
            report.notes.push(format!(
                "The clusterset has no cluster \"{}\" in this account, region and layout. It has {others}.",
                selection.cluster
            ));
        }
        let services = plan
            .instances
            .into_iter()
            .map(|(key, instances)| (access.layout.locate(&key), instances));
        let beacons = Some(plan.beacons).filter(|beacons| !beacons.is_empty());
        let stages: [(_, _, Vec<_>); 2] = [
            (
                Kind::Instances,
                "Deregistering from services",
                services.collect(),
            ),
            (
                Kind::Beacon,
                "Removing the beacon",
                beacons
                    .map(|beacons| (access.layout.feed(clusterset), beacons))
                    .into_iter()
                    .collect(),
            ),
        ];
        for (kind, _, targets) in &stages {
            report.items.extend(
                targets
                    .iter()
                    .map(|(location, instances)| item(*kind, location, instances)),
            );
        }
        report.items.extend(pages.items());
        if !self.flags.yes {
            return Ok(());
        }
        // The report comes only when it is too late.
        report.warning.iter().for_each(|warning| progress(warning));
        // The beacon goes after the endpoints, so that a run which fails leaves the next one a beacon to check.
        let remover = Remover::new(access, self.flags.shared.timeout);
        pages.withdraw(&remover, report).await;
        for (kind, what, targets) in &stages {
            if report.errors.is_empty() {
                let remove = async |(location, instances): &(Location, Vec<ClusterInstance>)| {
                    remover.instances(location, instances, selection).await
                };
                report.record_outcomes(*kind, remover.each(what, targets, remove).await);
            }
        }
        if report.errors.is_empty() {
            pages.finish(&remover, report).await;
        }
        Ok(())
    }

    async fn pages(&self, feed: &Feed, listed: &BTreeSet<Location>) -> Result<Vec<ClusterPages>> {
        // The wait for a heartbeat may have used up the command's own deadline.
        let deadline = Deadline::after(self.flags.shared.timeout);
        let pages = read_pages(self.access, self.clusterset, feed, listed, deadline).await;
        pages.map_err(|error| anyhow!("nothing was removed: {error}"))
    }

    async fn empty(&self, report: &mut PruneReport) -> Result<()> {
        let Self {
            access,
            clusterset,
            deadline,
            ..
        } = *self;
        let (feed, found) = tokio::join!(
            watch_feed(access, clusterset, WaitFor::Nobody, deadline),
            survey(access, deadline, |found| found.instances.len()),
        );
        let (feed, found, feed_location) = (
            feed?,
            require_complete(found)?,
            access.layout.feed(clusterset),
        );
        let located = found
            .services
            .iter()
            .map(|(key, count)| (access.layout.locate(key), *count));
        let mut counts: BTreeMap<_, _> = located.collect();
        counts.insert(feed_location.clone(), feed.instances.len());
        let pages = self.pages(&feed, &found.listed).await?;
        counts.extend(
            pages
                .iter()
                .map(|pages| (pages.location.clone(), pages.ids.len())),
        );
        let unnamed = pages
            .iter()
            .filter(|pages| pages.index.is_none() && !pages.ids.is_empty());
        let unnamed =
            BTreeSet::from_iter(unnamed.filter_map(|pages| Some(&pages.source.as_ref()?.cluster)));
        if !unnamed.is_empty() {
            report.notes.push(format!(
                "Pages that no beacon names stay, of {}. `prune --cluster ID` removes them.",
                some_of(unnamed)
            ));
        }
        let mut to_delete = BTreeSet::new();
        for (location, count) in counts {
            if count == 0
                && access
                    .services
                    .get(&location)
                    .is_some_and(|service| service.ours)
            {
                to_delete.insert(location);
            }
        }

        let mut namespaces = access.services.covered();
        if !access.layout.covers(&feed_location.namespace) {
            namespaces.extend(access.namespaces.lookup(&feed_location.namespace)?);
        }
        // The survey misses a service whose name no Kubernetes Service could have.
        let candidates = emptied(&namespaces, &found.listed, &to_delete);
        let listed = Mutex::new(found.listed);
        let note = |location: &Location| listed.lock().extend([location.clone()]);
        let pace = pace(&note);
        let listings = candidates
            .iter()
            .map(|namespace| access.services.list_namespace(namespace, &pace));
        let listing = deadline.capped(NAMESPACE_LISTING_TIMEOUT);
        let listing = listing.call(access, Operation::ListServices, try_join_all(listings));
        if let Err(error) = listing.await {
            report.notes.push(format!(
                "A namespace above may hold a service that was not listed, and would then stay: {error}."
            ));
        }
        let mut namespaces = emptied(&candidates, &listed.lock(), &to_delete);
        namespaces.sort_by_key(|namespace| namespace.name.clone());

        let services: Vec<_> = to_delete.into_iter().collect();
        report.items.extend(
            services
                .iter()
                .map(|location| item(Kind::Service, location, &[])),
        );
        report.items.extend(
            namespaces
                .iter()
                .map(|namespace| item(Kind::Namespace, &namespace.name, &[])),
        );
        if !feed.beacons.is_empty() {
            report.notes.push(format!(
                "The change feed stays for the beacons of {}. `prune --cluster ID` removes a retired cluster's.",
                some_of(feed.beacons.keys().map(|source| &source.cluster))
            ));
        }
        if self.flags.yes {
            let remover = Remover::new(access, self.flags.shared.timeout);
            let deleting = remover.each("Deleting services", &services, async |one| {
                remover.service(one).await
            });
            report.record_outcomes(Kind::Service, deleting.await);
            let deleting = remover.each("Deleting namespaces", &namespaces, async |one| {
                remover.namespace(one).await
            });
            report.record_outcomes(Kind::Namespace, deleting.await);
        }
        Ok(())
    }
}
