//! `status`: what Cloud Map holds of the clusterset.

mod compare;
mod local;
mod report;

use std::process::ExitCode;

use anyhow::Result;

use super::context::{Context, ControllerSettings, Need};
use super::feed::{WaitFor, watch_feed};
use super::output::print;
use super::summary;
use super::survey::{StoredService, survey};
use crate::cloudmap::Operation;
use crate::config::subcommands::StatusFlags;
use crate::model::{Priority, ServiceKey};
use local::LocalObjects;
use report::{Detail, Overview};

pub(crate) async fn status(flags: &StatusFlags) -> Result<ExitCode> {
    match &flags.service {
        Some(key) => print(flags.shared.output, detail(flags, key).await),
        None => print(flags.shared.output, overview(flags).await),
    }
}

async fn overview(flags: &StatusFlags) -> Result<Overview> {
    let context = Context::find(&flags.shared, Need::Clusterset).await?;
    let settings = &ControllerSettings::new(&flags.controller, context.deployment());
    let ((access, site), clusterset) = (context.open().await?, context.require_clusterset()?);
    let (feed, found) = tokio::join!(
        watch_feed(&access, clusterset, WaitFor::All, context.deadline),
        survey(&access, context.deadline, |found| StoredService::decode(
            &found.instances,
            clusterset
        )),
    );
    let errors = found
        .errors
        .iter()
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
        .filter_map(|(key, stored)| summary::service(key, stored, feed));
    Ok(Overview {
        site,
        polling: summary::polling(settings.change_feed, feed, &clusters),
        clusters,
        services: services.collect(),
        errors,
    })
}

async fn detail(flags: &StatusFlags, key: &ServiceKey) -> Result<Detail> {
    let context = Context::find(&flags.shared, Need::Cluster).await?;
    let settings = &ControllerSettings::new(&flags.controller, context.deployment());
    let ((access, site), clusterset) = (context.open().await?, context.require_clusterset()?);
    let (deadline, location) = (context.deadline, access.layout.locate(key));
    let here = async {
        let kubernetes = context.kubernetes.as_ref().map_err(ToString::to_string)?;
        let here = LocalObjects::read(kubernetes, context.cluster.clone()?, settings, key);
        here.await.map_err(|unread| unread.to_string())
    };
    // Both sides are read at one moment, so that a change between them is rare.
    let (feed, found, here) = tokio::join!(
        watch_feed(&access, clusterset, WaitFor::All, deadline),
        deadline.call(
            &access,
            Operation::DiscoverInstances,
            access.discover(&location, Priority::First)
        ),
        here,
    );
    let stored = StoredService::decode(&found?.instances, clusterset);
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
    Ok(Detail {
        site,
        name: key.clone(),
        service: summary::service(key, &stored, feed),
        here: here.ok().map(|here| compare::compare(&here, &stored, feed)),
        errors: errors.into_iter().flatten().collect(),
    })
}
