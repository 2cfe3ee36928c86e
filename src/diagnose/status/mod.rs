//! `status`: what Cloud Map holds of the clusterset.

mod compare;
mod dns;
mod local;
mod problems;
mod report;
mod serving;
mod verdict;

use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};
use kube::api::ListParams;

use super::context::{Context, Site};
use super::output::print;
use super::read::{Clusterset, Reader};
use super::summary;
use crate::config::flags::DEFAULT_FAILOVER_MIN_SHARE;
use crate::config::subcommands::StatusFlags;
use crate::model::{ClusterId, ServiceKey};
use crate::telemetry::logs::describe;
use local::{LocalObjects, OwnObjects};
use problems::Problems;
use report::{Detail, LocalVerdict, Overview};
use serving::Serving;
use verdict::{InCloudMap, Verdict};

pub(crate) async fn status(flags: &StatusFlags, service: Option<&ServiceKey>) -> Result<ExitCode> {
    let (output, only_problems) = (flags.shared.output, flags.problems || flags.check);
    // Polling depends on the namespaces of the cluster that is named.
    let is_named = flags.shared.common.identity.cluster_id.is_some();
    let is_local = is_named || service.is_some() || only_problems;
    let context = &Context::find(&flags.shared, &flags.controller, is_local).await?;
    match (&flags.serving, service) {
        (Some(cluster), _) => print(output, serving(context, cluster).await),
        (_, Some(key)) => one_service(flags, context, key).await,
        _ if only_problems => print(output, problems(flags, context).await),
        _ => print(output, overview(flags, context).await),
    }
}

async fn read(context: &Context, only: Option<&ServiceKey>) -> Result<(Site, Clusterset)> {
    let (access, site) = context.open().await?;
    let reader = context.reader(&access)?;
    Ok((site, Reader { only, ..reader }.read().await))
}

async fn overview(flags: &StatusFlags, context: &Context) -> Result<Overview> {
    let (site, mut set) = read(context, None).await?;
    set.wait_out(context.settings.cluster_ttl);
    let is_asked = |key: &ServiceKey| flags.namespace.iter().all(|only| only == key.namespace());
    let min_share = context.settings.failover_min_share;
    let services = set.services.iter().filter(|(key, _)| is_asked(key));
    let services = services.filter_map(|(key, read)| summary::service(key, read, min_share));
    let clusters = summary::clusters(&set);
    Ok(Overview {
        alone: summary::alone(&set, &site, &clusters),
        site,
        polling: summary::polling(&set, context).into(),
        clusters,
        services: services.collect(),
        errors: set.unknowns(),
    })
}

async fn problems(flags: &StatusFlags, context: &Context) -> Result<Problems> {
    let own = OwnObjects::read(context, flags.namespace.as_deref(), ListParams::default());
    let (overview, own) = tokio::join!(overview(flags, context), own);
    let mut overview = match (overview, &own) {
        (Err(_), Ok(own)) if context.is_confined() => {
            return Ok(Problems::of_own(context.site(None, None), own, flags.check));
        }
        (overview, _) => overview?,
    };
    // A cluster must answer if there is one, or if one was asked for by name.
    let must_answer = context.has_cluster || flags.shared.context.is_some();
    let unread = own.as_ref().err().filter(|_| must_answer);
    (overview.errors).extend(unread.map(|why| format!("this cluster's side is unknown: {why}")));
    Ok(Problems::among(overview, own.ok().as_ref(), flags.check))
}

async fn serving(context: &Context, cluster: &ClusterId) -> Result<Serving> {
    let (site, set) = read(context, None).await?;
    // Other importers may have the default, whatever this one has.
    let min_share = (context.settings.failover_min_share).max(DEFAULT_FAILOVER_MIN_SHARE);
    Ok(Serving::judge(site, cluster, &set, min_share))
}

/// Traffic outlives an outage of Cloud Map, so the cluster alone gives a verdict too.
async fn one_service(flags: &StatusFlags, context: &Context, key: &ServiceKey) -> Result<ExitCode> {
    let output = flags.shared.output;
    let (read, here) = tokio::join!(read(context, Some(key)), LocalObjects::read(context, key));
    let read = read.and_then(|(site, mut set)| {
        set.wait_out(context.settings.cluster_ttl);
        ensure!(set.errors.is_empty(), "{}", set.unknowns().join("; "));
        Ok((site, set))
    });
    let ((site, set), here) = match (read, here) {
        (Ok(read), here) => (read, here),
        (Err(error), Err(_)) => return print(output, Err::<Detail, _>(error)),
        (Err(error), Ok(here)) => {
            let mut answer = LocalVerdict {
                verdict: Verdict::of(&here, None),
                notes: Vec::from_iter(here.note()),
                unchecked: here.unchecked(false),
                errors: vec![describe(error.as_ref())],
                check: flags.check,
            };
            // A developer is not expected to have access to Cloud Map.
            answer.errors.retain(|_| here.own.is_some());
            return print(output, Ok(answer));
        }
    };
    let read = set.services.get(key).context("the service was not read")?;
    let mut detail = Detail {
        site,
        name: key.clone(),
        verdict: Verdict::unknown(key, "the cluster cannot be read", "See the error below"),
        service: summary::service(key, read, context.settings.failover_min_share),
        here: None,
        unchecked: Vec::new(),
        errors: set.unknowns(),
        check: flags.check,
    };
    match here {
        Ok(mut here) => {
            if let Some(own) = here.own.clone() {
                here.keep_last_values(&own, read, &set);
                here.set_real_shares(&own.cluster, detail.service.as_mut(), read);
                detail.here = Some(compare::compare(&own, &here, read));
            }
            let compared = detail.here.as_ref().filter(|_| detail.errors.is_empty());
            let cloud_map = compared.map(|comparison| InCloudMap {
                service: detail.service.as_ref(),
                instances: read.instances.counts.total,
                agrees: comparison.disagreements.is_empty(),
            });
            (detail.verdict, detail.unchecked) =
                (Verdict::of(&here, cloud_map), here.unchecked(true));
        }
        Err(why) => (detail.errors).push(format!("this cluster's side is unknown: {why}")),
    }
    print(output, Ok(detail))
}
