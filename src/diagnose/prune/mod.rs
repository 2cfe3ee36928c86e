//! `prune`: the one command that removes what another cluster wrote.

mod plan;
mod remover;
mod report;

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::future::join_all;
use parking_lot::Mutex;

use super::context::{Context, Need, Site};
use super::deadline::Deadline;
use super::output::{print, some_of};
use super::pulse;
use super::pulse::Proof;
use super::survey::{Survey, pace, survey};
use crate::cloudmap::Access;
use crate::config::subcommands::PruneFlags;
use crate::model::format::attributes;
use crate::model::{ClustersetId, Location, printable};
use plan::{Held, Order, emptied};
use remover::Remover;
use report::{Item, Kind, Pruning};

/// Listing a namespace costs every page of the account, and only makes the preview exact.
const CLOSER_LOOK: Duration = Duration::from_secs(15);

struct Pruner<'a> {
    access: &'a Access,
    clusterset: &'a ClustersetId,
    deadline: Deadline,
    flags: &'a PruneFlags,
}

pub async fn prune(flags: &PruneFlags) -> Result<ExitCode> {
    print(flags.shared.output, run(flags).await)
}

async fn run(flags: &PruneFlags) -> Result<Pruning> {
    let context = Context::find(&flags.shared, Need::Clusterset).await?;
    let (access, site) = context.open().await?;
    let pruner = Pruner {
        access: &access,
        clusterset: context.require_clusterset()?,
        deadline: context.deadline,
        flags,
    };
    let mut report = Pruning {
        // Beside the cluster that is pruned, the one that this runs in would only confuse.
        site: Site {
            cluster: None,
            ..site
        },
        dry_run: !flags.yes,
        items: Vec::new(),
        notes: Vec::new(),
        errors: Vec::new(),
    };
    match &flags.cluster {
        Some(cluster) => {
            let order = Order {
                cluster,
                clusterset: pruner.clusterset,
                for_rollback: flags.for_rollback,
                force: flags.force,
            };
            pruner.cluster(&order, &mut report).await?;
        }
        None => pruner.empty(&mut report).await?,
    }
    Ok(report)
}

/// A part that was not read may hold what would forbid the rest.
fn whole<T>(survey: Survey<T>) -> Result<Survey<T>> {
    match survey.gaps.first() {
        Some(gap) => Err(anyhow!("nothing was removed: {gap}")),
        None => Ok(survey),
    }
}

fn item(kind: Kind, name: &impl ToString, instances: &[Held]) -> Item {
    Item {
        kind,
        name: printable(&name.to_string()),
        instances: instances.iter().map(|held| printable(&held.id)).collect(),
        removed: false,
    }
}

impl Pruner<'_> {
    async fn cluster(&self, order: &Order<'_>, report: &mut Pruning) -> Result<()> {
        let Self {
            access,
            clusterset,
            deadline,
            ..
        } = *self;
        let proof = if order.force {
            Proof::None
        } else {
            Proof::Watching(order.cluster)
        };
        let known = Mutex::new(BTreeSet::new());
        let reading = survey(access, deadline, |found| {
            let members = found
                .instances
                .iter()
                .filter(|raw| attributes::belongs_to(&raw.attributes, clusterset));
            let sources = members.filter_map(|raw| attributes::claimed_source(&raw.attributes));
            known.lock().extend(sources.map(|source| source.cluster));
            found
                .instances
                .iter()
                .filter_map(|raw| order.held(raw))
                .collect()
        });
        let (feed, found) =
            tokio::join!(pulse::watch(access, clusterset, proof, deadline), reading);
        let (feed, found) = (feed?, whole(found)?);
        let plan = order
            .plan(found.services, &feed)
            .map_err(|refusal| anyhow!("nothing was removed: {refusal}"))?;

        report.notes = plan.notes;
        let mut known = known.into_inner();
        known.extend(feed.beacons.keys().map(|source| source.cluster.clone()));
        if !known.contains(order.cluster) {
            let others = if known.is_empty() {
                "none at all".into()
            } else {
                some_of(&known)
            };
            report.notes.push(format!(
                "The clusterset has no cluster \"{}\" in this account, region and layout. It has {others}.",
                order.cluster
            ));
        }
        let services = plan
            .instances
            .into_iter()
            .map(|(key, held)| (access.layout.locate(&key), held));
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
                    .map(|held| (access.layout.feed(clusterset), held))
                    .into_iter()
                    .collect(),
            ),
        ];
        for (kind, _, targets) in &stages {
            report.items.extend(
                targets
                    .iter()
                    .map(|(location, held)| item(*kind, location, held)),
            );
        }
        // The beacon goes last, so that a run which fails leaves the next one something to judge by.
        let remover = Remover::new(access, self.flags.shared.timeout);
        for (kind, what, targets) in &stages {
            if self.flags.yes && report.errors.is_empty() {
                let remove = async |(location, held): &(Location, Vec<Held>)| {
                    remover.instances(location, held, order).await
                };
                report.settle(*kind, remover.each(what, targets, remove).await);
            }
        }
        Ok(())
    }

    async fn empty(&self, report: &mut Pruning) -> Result<()> {
        let Self {
            access,
            clusterset,
            deadline,
            ..
        } = *self;
        let (feed, found) = tokio::join!(
            pulse::watch(access, clusterset, Proof::None, deadline),
            survey(access, deadline, |found| found.instances.len()),
        );
        let (feed, found, feed_location) = (feed?, whole(found)?, access.layout.feed(clusterset));
        let located = found
            .services
            .iter()
            .map(|(key, count)| (access.layout.locate(key), *count));
        let mut counts: BTreeMap<_, _> = located.collect();
        counts.insert(feed_location.clone(), feed.instances.len());
        let mut going = BTreeSet::new();
        for (location, count) in counts {
            if count == 0
                && access
                    .services
                    .get(&location)
                    .is_some_and(|service| service.ours)
            {
                going.insert(location);
            }
        }

        let mut namespaces = access.services.covered();
        if !access.layout.covers(&feed_location.namespace) {
            namespaces.extend(access.namespaces.lookup(&feed_location.namespace)?);
        }
        // The survey does not place a service whose name no Kubernetes Service could have.
        let candidates = emptied(&namespaces, &found.listed, &going);
        let listed = Mutex::new(found.listed);
        let note = |location: &Location| listed.lock().extend([location.clone()]);
        let pace = pace(&note);
        let listings = candidates
            .iter()
            .map(|namespace| access.services.list_namespace(namespace, &pace));
        deadline.capped(CLOSER_LOOK).run(join_all(listings)).await;
        let mut namespaces = emptied(&candidates, &listed.lock(), &going);
        namespaces.sort_by_key(|namespace| namespace.name.clone());

        let services: Vec<_> = going.into_iter().collect();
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
            report.settle(Kind::Service, deleting.await);
            let deleting = remover.each("Deleting namespaces", &namespaces, async |one| {
                remover.namespace(one).await
            });
            report.settle(Kind::Namespace, deleting.await);
        }
        Ok(())
    }
}
