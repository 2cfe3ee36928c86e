//! When an export's instances go into a Cloud Map service that somebody else uses.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use cloudmap_sim::{NamespaceKind, OUTSIDE, ServiceSpec};
use mcs_e2e::records::{aws_controller_record, hold_lease};
use mcs_e2e::rest::{A_WHILE, await_rest, mirror_writes};
use mcs_lab::{Lab, eventually, split_key, throughout};

use crate::support::*;

/// Somebody else's `web`. Each kind is in a namespace of its own.
#[derive(Clone, Copy)]
struct Theirs {
    key: &'static str,
    kind: NamespaceKind,
    has_dns: bool,
    has_task: bool,
}

const PRIVATE_DNS: Theirs = Theirs {
    key: "private/web",
    kind: NamespaceKind::PrivateDns,
    has_dns: true,
    has_task: true,
};
/// ECS has scaled it to zero.
const PUBLIC_DNS: Theirs = Theirs {
    key: "public/web",
    kind: NamespaceKind::PublicDns,
    has_dns: true,
    has_task: false,
};
const API_ONLY: Theirs = Theirs {
    key: "api/web",
    kind: NamespaceKind::Http,
    has_dns: false,
    has_task: true,
};

impl Theirs {
    async fn create(self, lab: &Lab) -> Result<()> {
        let (admin, (namespace, name)) = (lab.cloud_map.admin(), split_key(self.key)?);
        admin.add_namespace(namespace, self.kind);
        let records: &[&str] = if self.has_dns { &["A"] } else { &[] };
        admin.create_service_with(namespace, name, ServiceSpec::dns(records));
        if self.has_task {
            admin.put_ecs_task(namespace, name, "task", "10.9.0.1", Some(8080));
        }
        lab.create_namespace(namespace).await
    }

    /// Fails unless it holds what it began with, untouched, and nothing else.
    fn check_as_created(self, lab: &Lab) -> Result<()> {
        let instances = instances(lab, self.key)?;
        ensure!(
            instances.len() == usize::from(self.has_task)
                && instances.iter().all(|one| one.written_by == OUTSIDE),
            "{} has {instances:#?}",
            self.key
        );
        Ok(())
    }
}

fn instances(lab: &Lab, key: &str) -> Result<Vec<cloudmap_sim::InstanceView>> {
    let (namespace, name) = split_key(key)?;
    let mut all = lab.cloud_map.admin().all_instances();
    all.retain(|one| one.namespace == namespace && one.service == name);
    Ok(all)
}

/// Waits until the export's instances have the addresses of its ready endpoints and no other, and
/// checks that this lasts. Each address in a service with DNS records is an answer to its clients.
async fn await_mirrored(lab: &Lab, export: &Exported) -> Result<()> {
    let ready = export.endpoints.iter().filter(|endpoint| endpoint.ready);
    let ready: BTreeSet<_> = ready.map(|endpoint| endpoint.address.clone()).collect();
    let check = async || {
        let ours = instances(lab, &export.key)?.into_iter();
        let ours = ours.filter(|one| one.attributes.contains_key("CLUSTER_ID"));
        let found: BTreeSet<_> = ours
            .filter_map(|mut one| one.attributes.remove("AWS_INSTANCE_IPV4"))
            .collect();
        ensure!(found == ready, "it has {found:?}");
        Ok(())
    };
    let what = format!("{ready:?} in the Cloud Map service {}", export.key);
    eventually(&what, &check).await?;
    export
        .await_condition("Registered=True/Registered", &[])
        .await?;
    throughout(A_WHILE, &what, check).await
}

#[tokio::test]
async fn a_service_with_dns_records_or_foreign_instances_is_not_joined_unasked() -> Result<()> {
    const CASES: [Theirs; 3] = [PRIVATE_DNS, PUBLIC_DNS, API_ONLY];
    let lab = Lab::start(2).await?;
    let (a, all) = (lab.a(), lab.clusters());
    for theirs in CASES {
        theirs.create(&lab).await?;
    }
    let controllers = start_mirroring(&lab).await?;

    let mut exports = Vec::new();
    for theirs in CASES {
        // An empty export would have a placeholder.
        let mut web = Exported::new(a, theirs.key, 0).await?;
        lab.b().await_import(&web.key).await?;
        web.await_condition("Registered=False/ForeignService", &[])
            .await?;
        web.scale(2, all).await?;
        exports.push(web);
    }
    controllers[0].restart().await?;
    await_rest(&lab, &controllers).await?;
    for (theirs, web) in CASES.into_iter().zip(&mut exports) {
        web.change(all).await?;
        web.await_condition("Ready=True/Exported", &[]).await?;
        web.await_condition("Registered=False/ForeignService", &["format", "instances"])
            .await?;
        a.unexport(&web.key).await?;
        a.await_no_export(&web.key).await?;
        theirs.check_as_created(&lab)?;
    }
    let writes = mirror_writes(&lab.cloud_map.calls()).service("web");
    assert!(writes.succeeded().is_empty(), "{writes}");
    Ok(())
}

#[tokio::test]
async fn an_annotation_joins_it_with_no_placeholder_and_no_unready_address_in_dns() -> Result<()> {
    let cases = [
        (PRIVATE_DNS, "format", "instances"),
        (PUBLIC_DNS, "attributes", "stage=prod"),
    ];
    let lab = Lab::start(2).await?;
    let (a, all) = (lab.a(), lab.clusters());
    for (theirs, ..) in cases {
        theirs.create(&lab).await?;
    }
    let _controllers = start_mirroring(&lab).await?;

    for (theirs, annotation, value) in cases {
        let mut web = Exported::new(a, theirs.key, 2).await?;
        web.await_condition("Registered=False/ForeignService", &[])
            .await?;
        web.annotate(annotation, value).await?;
        await_mirrored(&lab, &web).await?;

        web.endpoints[0].ready = false;
        web.write(all).await?;
        await_mirrored(&lab, &web).await?;
        assert_eq!(lab.b().imported_endpoints(&web.key).await?.len(), 2);

        web.scale(0, all).await?;
        await_mirrored(&lab, &web).await?;
        theirs.check_as_created(&lab)?;
        web.await_condition("Ready=True/Exported", &[]).await?;
        lab.b().import(&web.key).await?;

        web.scale(1, all).await?;
        await_mirrored(&lab, &web).await?;
        a.unexport(&web.key).await?;
        a.await_no_export(&web.key).await?;
        theirs.check_as_created(&lab)?;
    }
    Ok(())
}

#[tokio::test]
async fn one_that_holds_this_clustersets_instances_stays_joined_also_after_a_scale_to_zero_and_a_restart()
-> Result<()> {
    let lab = Lab::start(2).await?;
    let (a, all, admin) = (lab.a(), lab.clusters(), lab.cloud_map.admin());
    let mut exports = Vec::new();
    for theirs in [PRIVATE_DNS, API_ONLY] {
        theirs.create(&lab).await?;
        let web = Exported::new(a, theirs.key, 1).await?;
        // The AWS controller joined it.
        let ((namespace, name), address) = (split_key(theirs.key)?, &web.endpoints[0].address);
        let record = aws_controller_record("a", address, 1_700_000_000_000);
        admin.put_instance(namespace, name, address, record);
        exports.push(web);
    }
    hold_lease(a, 1).await?;
    let controllers = start_mirroring(&lab).await?;

    // In this one the export comes first.
    lab.create_namespace("shop").await?;
    let first = Exported::new(a, "shop/web", 1).await?;
    await_mirrored(&lab, &first).await?;
    admin.put_ecs_task("shop", "web", "task", "10.9.0.1", Some(8080));
    exports.push(first);

    for count in [2, 0] {
        for web in &mut exports {
            web.scale(count, all).await?;
            await_mirrored(&lab, web).await?;
        }
    }
    controllers[0].restart().await?;
    controllers[0].await_synced().await?;
    for web in &mut exports {
        web.scale(2, all).await?;
        await_mirrored(&lab, web).await?;
    }
    let writes = lab.cloud_map.calls().writes();
    let to_tasks = writes.matching(|call| call.instance.as_deref() == Some("task"));
    assert!(to_tasks.is_empty(), "{to_tasks}");
    Ok(())
}
