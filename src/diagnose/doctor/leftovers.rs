//! Finds what a change of settings has left behind, which nothing follows any more.

use std::cell::Cell;

use anyhow::{Result, anyhow};

use super::finding::Finding;
use crate::diagnose::context::{Context, Site};
use crate::diagnose::output::counted;
use crate::diagnose::read::{Reader, WaitFor};
use crate::model::format::RawInstance;
use crate::model::import::lifecycle::{REMOVE_IMPORTS, unfollowed};
use crate::model::{ClusterId, Identity, Origin};

/// In the mode `export`. `derived` is how many derived Services of ours there are.
pub(super) fn imports(derived: usize) -> Finding {
    match derived {
        0 => Finding::ok("none is left from another mode"),
        _ => Finding::warn(unfollowed(derived), REMOVE_IMPORTS),
    }
}

/// This cluster's records in the places of `--confirm-move-from`. `None` if there is no such place.
pub(super) async fn moves(context: &Context, site: &Site) -> Option<Finding> {
    let cluster = context.cluster.as_ref().ok()?;
    let origins = context.settings.confirmed_moves.iter();
    let origins = Vec::from_iter(origins.filter_map(|text| Origin::parse(text)));
    let mut problems = Vec::new();
    for origin in origins.iter().filter(|origin| !is_current(origin, site)) {
        let count = match is_reachable(origin, site) {
            true => count_records(context, cluster, origin).await,
            false => Err(anyhow!("it is in another region or account")),
        };
        let found = match count {
            Ok(0) => continue,
            Ok(count) => format!(
                "still has {} of this cluster",
                counted(count, "billed instance")
            ),
            Err(why) => format!("cannot be checked: {why:#}"),
        };
        let remedy = origin.how_to_prune(cluster) + ". Then unset confirmMoveFrom";
        problems.push((format!("\"{origin}\" {found}"), remedy));
    }
    let clean = || Finding::ok("nothing is left in an earlier place, so confirmMoveFrom can go");
    (!origins.is_empty()).then(|| Finding::warn_of(problems).unwrap_or_else(clean))
}

fn is_reachable(origin: &Origin, site: &Site) -> bool {
    site.region.as_ref() == Some(&origin.region)
        && (origin.account.is_none() || origin.account == site.account)
}

fn is_current(origin: &Origin, site: &Site) -> bool {
    is_reachable(origin, site)
        && site.clusterset.as_ref() == Some(&origin.clusterset)
        && site.layout == origin.layout
}

async fn count_records(context: &Context, cluster: &ClusterId, origin: &Origin) -> Result<usize> {
    let identity = Identity {
        cluster: cluster.clone(),
        clusterset: origin.clusterset.clone(),
        uid: context.system()?.uid.clone(),
    };
    let (_, current) = context.connect().await?;
    let access = current.beside(origin.layout.clone(), None);
    context.list_namespaces(&access).await?;
    let (prefix, mirrored) = (identity.id_prefix(), Cell::new(0));
    let own = |all: &[RawInstance]| all.iter().filter(|raw| raw.id.starts_with(&prefix)).count();
    let reader = Reader {
        clusterset: &origin.clusterset,
        wait_for: WaitFor::Nobody,
        own: None,
        inspect: &|_, all| mirrored.update(|count| count + own(all)),
        ..context.reader(&access)?
    };
    let set = reader.read().await;
    if let Some(error) = set.errors.first() {
        return Err(error.clone().into());
    }
    let pages = set.pages.iter().flat_map(|service| &service.ids);
    let pages = pages.filter(|id| id.starts_with(&prefix)).count();
    Ok(mirrored.get() + pages + own(&set.feed.instances))
}
