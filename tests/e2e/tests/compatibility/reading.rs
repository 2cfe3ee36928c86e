//! Today's binary reads what each release stored.

use anyhow::{Context, Result, ensure};
use cloudmap_sim::{Call, InstanceView};
use mcs_e2e::rest::{await_rest, record_writes};
use mcs_lab::api::{elements, name_of};
use mcs_lab::{Controller, Kind, Lab, eventually, holds_pages};
use serde_json::Value;

use crate::golden::{ensure_kept, fixtures};
use crate::scenario::{self, NAMESPACE, Storage};
use crate::stored::{cloud_map, cluster};

fn beacons(lab: &Lab) -> Vec<InstanceView> {
    let mut instances = lab.cloud_map.admin().all_instances();
    instances.retain(|instance| instance.attributes.contains_key("MCS_BEACON"));
    instances
}

/// A cluster that had no pages writes its first ones, and nothing else but its beacon.
fn ensure_nothing_rewritten(lab: &Lab, fixture: &Value) -> Result<()> {
    let stored = elements(&fixture["cloudMap"]["services"]);
    let is_for_first_pages = |call: &Call| {
        let service = call.service.as_deref();
        service
            .is_some_and(|name| holds_pages(name) && stored.iter().all(|one| one["name"] != name))
    };
    // A new cluster learns that the feed's service exists by trying to create it.
    let writes = record_writes(&lab.cloud_map.calls())
        .matching(|call| call.result != "ServiceAlreadyExists" && !is_for_first_pages(call));
    ensure!(writes.is_empty(), "Cloud Map was written to:\n{writes}");
    Ok(())
}

/// It skips no record, and polls only if `peers_lack_pages`, and then for that reason alone.
async fn ensure_all_understood(controller: &Controller, peers_lack_pages: bool) -> Result<()> {
    let metrics = controller.metrics().await?;
    let skipped = metrics.get("cloudmap_mcs_skipped_records_total", &[]);
    ensure!(skipped.unwrap_or(0.0) == 0.0, "it skipped a record");
    let polling = [&[][..], &[("reason", "peer_without_pages")]]
        .map(|labels| metrics.get("cloudmap_mcs_polling", labels).unwrap_or(0.0));
    ensure!(
        polling == [f64::from(u8::from(peers_lack_pages)); 2],
        "its reasons for polling, and peer_without_pages among them, are {polling:?}"
    );
    Ok(())
}

/// The imports of `a`. Its own slices did not pass through Cloud Map, so those are as `b` had them.
fn imports_from_afar(fixture: &Value) -> Result<Value> {
    let mut imports = cluster::comparable_imports(&fixture["a"])?;
    let of_b = cluster::comparable_imports(&fixture["b"])?;
    for slice in imports[Kind::SLICE.name]
        .as_array_mut()
        .into_iter()
        .flatten()
    {
        if slice["metadata"]["labels"]["multicluster.kubernetes.io/source-cluster"] == "a" {
            let name = name_of(slice);
            let mut in_b = elements(&of_b[Kind::SLICE.name]).iter();
            *slice = in_b
                .find(|one| name_of(one) == name)
                .context("b lacks a slice")?
                .clone();
        }
    }
    Ok(imports)
}

/// A third cluster has only Cloud Map to go by, and must come to the same imports.
async fn import(storage: Storage, fixture: &Value) -> Result<()> {
    let lab = Lab::start(1).await?;
    cloud_map::restore(&lab, &fixture["cloudMap"])?;
    lab.create_namespace(NAMESPACE).await?;
    let launch = scenario::controller(&lab, lab.a(), storage).flag("--cluster-id=c");
    let peers_lack_pages = !fixture["cloudMap"].to_string().contains("MCS_PAGES");
    let controller = launch.start().await?;

    let expected = imports_from_afar(fixture)?;
    eventually("the imports", async || {
        let found = cluster::comparable_imports(&cluster::read(lab.a()).await?)?;
        ensure_kept(&expected, &found)?;
        ensure_all_understood(&controller, peers_lack_pages).await
    })
    .await?;
    for (peer, drained) in [("a", 0.0), ("b", 1.0)] {
        let (name, labels) = ("cloudmap_mcs_peer_drained", [("peer", peer)]);
        controller
            .await_metric(name, &labels, |value| value == drained)
            .await?;
    }
    ensure_nothing_rewritten(&lab, fixture)
}

/// Both clusters are as the release left them, and today's binary carries on there.
async fn take_over(storage: Storage, fixture: &Value) -> Result<()> {
    let lab = Lab::start(2).await?;
    cloud_map::restore(&lab, &fixture["cloudMap"])?;
    scenario::set_up(&lab).await?;
    scenario::terminate_an_endpoint(&lab).await?;
    for one in lab.clusters() {
        cluster::restore(one, &fixture[one.name()]).await?;
    }
    let old_beacons = beacons(&lab);

    let controllers = scenario::start(&lab, storage, &[]).await?;
    await_rest(&lab, &controllers).await?;
    ensure_nothing_rewritten(&lab, fixture)?;
    for (one, controller) in lab.clusters().iter().zip(&controllers) {
        let understood = async || ensure_all_understood(controller, false).await;
        eventually("the other cluster to be read by its pages", understood).await?;
        let mut replaced = one.requests()?;
        replaced.retain(|request| matches!(request.verb.as_str(), "create" | "delete"));
        replaced.retain(|request| request.resource != "events");
        ensure!(replaced.is_empty(), "objects were replaced: {replaced:#?}");
        let found = &cluster::read(one).await?;
        ensure_kept(
            &cluster::comparable_imports(&fixture[one.name()])?,
            &cluster::comparable_imports(found)?,
        )?;
    }
    let new_beacons = beacons(&lab);
    ensure!(new_beacons.len() == old_beacons.len(), "{new_beacons:#?}");
    for (old, new) in old_beacons.iter().zip(&new_beacons) {
        let number = |beacon: &InstanceView, key: &str| beacon.attributes[key].parse::<u64>();
        ensure!(
            new.id == old.id
                && number(new, "MCS_CLAIMED")? == number(old, "MCS_CLAIMED")?
                && number(new, "MCS_EPOCH")? > number(old, "MCS_EPOCH")?,
            "{new:#?} does not continue {old:#?}"
        );
    }

    // It removes only what it takes for its own.
    for one in lab.clusters() {
        for export in one.list(Kind::EXPORT, NAMESPACE, "").await? {
            one.delete(Kind::EXPORT, NAMESPACE, name_of(&export))
                .await?;
        }
    }
    eventually("the release's records and objects to go", async || {
        let instances = lab.cloud_map.admin().all_instances();
        // Each cluster keeps its beacon and one empty page.
        ensure!(instances.len() == 2 * old_beacons.len(), "{instances:#?}");
        for one in lab.clusters() {
            let left = cluster::read(one).await?;
            for kind in [Kind::EXPORT, Kind::IMPORT, Kind::SERVICE, Kind::SLICE] {
                ensure!(left[kind.name][0].is_null(), "{}", left[kind.name]);
            }
        }
        Ok(())
    })
    .await
}

async fn for_each_release(
    storage: Storage,
    test: impl AsyncFn(Storage, &Value) -> Result<()>,
) -> Result<()> {
    for (release, fixture) in fixtures(storage.fixture())? {
        test(storage, &fixture)
            .await
            .with_context(|| format!("tests/releases/{release}/{}.json", storage.fixture()))?;
    }
    Ok(())
}

#[tokio::test]
async fn a_new_cluster_imports_the_records_of_each_release_in_both_layouts() -> Result<()> {
    for_each_release(Storage::PerNamespace, import).await?;
    for_each_release(Storage::Single, import).await
}

#[tokio::test]
async fn it_takes_over_from_each_release_and_rewrites_no_record() -> Result<()> {
    for_each_release(Storage::PerNamespace, take_over).await
}

#[tokio::test]
async fn it_takes_over_in_a_single_namespace() -> Result<()> {
    for_each_release(Storage::Single, take_over).await
}

#[tokio::test]
async fn it_imports_and_takes_over_the_pages_of_each_release() -> Result<()> {
    for_each_release(Storage::Packed, import).await?;
    for_each_release(Storage::Packed, take_over).await
}
