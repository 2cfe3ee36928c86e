//! `status`: what Cloud Map holds of the clusterset.

mod compare;
mod local;
mod problems;
mod report;
mod serving;
mod surroundings;
mod verdict;

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::Result;

use super::context::{Context, ControllerSettings, Need};
use super::feed::{WaitFor, watch_feed};
use super::output::print;
use super::pages::{ClusterPages, find_pages, survey_both_formats};
use super::summary;
use super::survey::StoredService;
use crate::cloudmap::Operation;
use crate::config::flags::DEFAULT_FAILOVER_MIN_SHARE;
use crate::config::subcommands::StatusFlags;
use crate::model::{ClusterId, Priority, ServiceKey};
use crate::telemetry::logs::describe;
use local::LocalObjects;
use problems::{OwnObjects, Problems};
use report::{Detail, LocalVerdict, Overview};
use serving::Serving;
use surroundings::Surroundings;
use verdict::{Evidence, InCloudMap, Verdict};

pub(crate) async fn status(flags: &StatusFlags, service: Option<&ServiceKey>) -> Result<ExitCode> {
    let (output, only_problems) = (flags.shared.output, flags.problems || flags.check);
    let need = if service.is_some() || only_problems {
        Need::Cluster
    } else {
        Need::Clusterset
    };
    let context = Context::find(&flags.shared, need).await?;
    if let Some(cluster) = &flags.serving {
        return print(output, serving(flags, &context, cluster).await);
    }
    match service {
        Some(key) => one_service(flags, &context, key).await,
        None if only_problems => print(output, problems(flags, &context).await),
        None => print(output, overview(flags, &context).await),
    }
}

async fn problems(flags: &StatusFlags, context: &Context) -> Result<Problems> {
    let settings = &ControllerSettings::new(&flags.controller, context.deployment());
    let own = async {
        match &context.kubernetes {
            Ok(kubernetes) => {
                Some(OwnObjects::read(kubernetes, settings, flags.namespace.as_deref()).await)
            }
            // A cluster that was asked for by name must answer.
            Err(why) => flags.shared.context.as_ref().map(|_| Err(why.clone())),
        }
    };
    let (overview, own) = tokio::join!(overview(flags, context), own);
    let (mut overview, own) = (overview?, own.transpose());
    let unread = own.as_ref().err();
    let unread = unread.map(|why| format!("this cluster's side is unknown: {why}"));
    overview.errors.extend(unread);
    let own = own.ok().flatten();
    Ok(Problems::among(overview, own.as_ref(), flags.check))
}

async fn overview(flags: &StatusFlags, context: &Context) -> Result<Overview> {
    let settings = &ControllerSettings::new(&flags.controller, context.deployment());
    let ((access, site), clusterset) = (context.open().await?, context.require_clusterset()?);
    let (feed, (found, pages)) = tokio::join!(
        watch_feed(&access, clusterset, WaitFor::All, context.deadline),
        survey_both_formats(&access, clusterset, context.deadline),
    );
    let errors = found
        .errors
        .iter()
        .map(ToString::to_string)
        .chain(pages.iter().filter_map(ClusterPages::unreadable))
        .map(|error| format!("services may be missing: {error}"));
    let unread = feed.as_ref().err().filter(|_| settings.change_feed);
    let errors = errors
        .chain(unread.map(|error| format!("the change feed cannot be read: {error}")))
        .collect();
    let feed = feed.as_ref().ok();
    let clusters = summary::clusters(&found.services, feed);
    let services = found
        .services
        .iter()
        .filter(|(key, _)| {
            flags
                .namespace
                .as_ref()
                .is_none_or(|name| name == key.namespace())
        })
        .filter_map(|(key, stored)| {
            summary::service(key, stored, feed, settings.failover_min_share)
        });
    Ok(Overview {
        site,
        polling: summary::polling(settings.change_feed, feed, &clusters),
        clusters,
        services: services.collect(),
        errors,
    })
}

async fn serving(flags: &StatusFlags, context: &Context, cluster: &ClusterId) -> Result<Serving> {
    let settings = ControllerSettings::new(&flags.controller, context.deployment());
    let ((access, site), clusterset) = (context.open().await?, context.require_clusterset()?);
    let (feed, (found, pages)) = tokio::join!(
        watch_feed(&access, clusterset, WaitFor::All, context.deadline),
        survey_both_formats(&access, clusterset, context.deadline),
    );
    let errors = found.errors.iter().map(ToString::to_string);
    let behind = pages
        .iter()
        .filter(|pages| !pages.stored.outdated().is_empty());
    let behind = behind.filter_map(|pages| {
        let cluster = &pages.source.as_ref()?.cluster;
        Some(format!(
            "the pages of cluster {cluster} are not yet those that its beacon announces. Try again"
        ))
    });
    let errors = errors
        .chain(pages.iter().filter_map(ClusterPages::unreadable))
        .chain(behind);
    let errors = errors.map(|error| format!("services may be missing: {error}"));
    let unread = feed
        .as_ref()
        .err()
        .map(|error| format!("the change feed cannot be read: {error}"));
    let mut answer = Serving {
        site,
        serving: cluster.clone(),
        services: Vec::new(),
        errors: errors.chain(unread).collect(),
    };
    // Other importers may have the default, whatever this one has.
    let min_share = settings.failover_min_share.max(DEFAULT_FAILOVER_MIN_SHARE);
    answer.judge(&found.services, feed.as_ref().ok(), min_share);
    Ok(answer)
}

type Here = Result<(LocalObjects, Surroundings), String>;

async fn read_here(flags: &StatusFlags, context: &Context, key: &ServiceKey) -> Here {
    let settings = &ControllerSettings::new(&flags.controller, context.deployment());
    let kubernetes = context.kubernetes.as_ref().map_err(ToString::to_string)?;
    let here = tokio::try_join!(
        LocalObjects::read(kubernetes, context.cluster.clone()?, settings, key),
        Surroundings::read(kubernetes, key),
    );
    here.map_err(|unread| unread.to_string())
}

fn judge(key: &ServiceKey, here: &Here, cloud_map: Option<InCloudMap>) -> Verdict {
    match here {
        Ok((here, around)) => Evidence {
            key,
            here,
            around,
            cloud_map,
        }
        .verdict(),
        Err(_) => Verdict::unknown(key, "the cluster cannot be read", "See the error below"),
    }
}

/// Traffic outlives an outage of Cloud Map, which may take the whole deadline to show. So the
/// cluster is also read at once, for a verdict of its own.
async fn one_service(flags: &StatusFlags, context: &Context, key: &ServiceKey) -> Result<ExitCode> {
    let output = flags.shared.output;
    match tokio::join!(detail(flags, context, key), read_here(flags, context, key)) {
        (Err(error), here @ Ok(_)) => {
            let verdict = judge(key, &here, None);
            let errors = vec![describe(error.as_ref())];
            print(output, Ok(LocalVerdict { verdict, errors }))
        }
        (detail, _) => print(output, detail),
    }
}

async fn detail(flags: &StatusFlags, context: &Context, key: &ServiceKey) -> Result<Detail> {
    let settings = &ControllerSettings::new(&flags.controller, context.deployment());
    let ((access, site), clusterset) = (context.open().await?, context.require_clusterset()?);
    let (deadline, location) = (context.deadline, access.layout.locate(key));
    // Both sides are read at one moment, so that a change between them is rare.
    let (feed, found, pages, here) = tokio::join!(
        watch_feed(&access, clusterset, WaitFor::All, deadline),
        deadline.call(
            &access,
            Operation::DiscoverInstances,
            access.discover(&location, Priority::First)
        ),
        async { find_pages(&access, clusterset, &BTreeSet::new(), deadline).await },
        read_here(flags, context, key),
    );
    let (mut stored, pages) = (StoredService::decode(&found?.instances, clusterset), pages?);
    for pages in &pages {
        pages.add_to(key, &mut stored);
    }
    let unreadable = pages.iter().filter_map(ClusterPages::unreadable);
    let errors = [
        here.as_ref()
            .err()
            .map(|why| format!("this cluster's side is unknown: {why}")),
        feed.as_ref()
            .err()
            .filter(|_| settings.change_feed)
            .map(|error| format!("the change feed cannot be read: {error}")),
    ];
    let feed = feed.as_ref().ok();
    let mut service = summary::service(key, &stored, feed, settings.failover_min_share);
    let mut here = here;
    if let Ok((objects, _)) = &mut here {
        objects.keep_last_values(&stored, feed);
        if let Some(service) = &mut service {
            objects.set_real_shares(service, &summary::exports(&stored.shares, feed));
        }
    }
    let objects = here.as_ref().ok().map(|(objects, _)| objects);
    let comparison = objects.map(|objects| compare::compare(objects, &stored, feed));
    let cloud_map = InCloudMap {
        service: service.as_ref(),
        instances: stored.total,
        agrees: comparison.iter().all(|one| one.disagreements.is_empty()),
    };
    Ok(Detail {
        site,
        name: key.clone(),
        verdict: judge(key, &here, Some(cloud_map)),
        service,
        here: comparison,
        errors: errors.into_iter().flatten().chain(unreadable).collect(),
        check: flags.check,
    })
}
