//! Cloud Map namespaces: one for all, those that others manage, and DNS ones.

use anyhow::Result;
use cloudmap_sim::{NamespaceKind, ServiceSpec, Switch, Tags};
use mcs_lab::{Endpoint, holds_pages};

use crate::support::*;

#[tokio::test]
async fn one_tagged_namespace_holds_a_whole_clusterset() -> Result<()> {
    let lab = shop(2).await?;
    lab.create_namespace("pay").await?;
    let layout = "--cloud-map-namespace=mesh";
    let controllers = lab
        .start_controllers_with(&[layout, "--cloud-map-tag=team=platform,cost=42"])
        .await?;
    let shop = export_endpoints(lab.a(), WEB, 1).await?;
    let pay = export_endpoints(lab.b(), "pay/web", 1).await?;
    lab.await_ready(WEB, &shop).await?;
    lab.await_ready("pay/web", &pay).await?;
    lab.a().await_registered(WEB).await?;
    lab.b().await_registered("pay/web").await?;

    let admin = lab.cloud_map.admin();
    let tags =
        Tags::from([("team", "platform"), ("cost", "42")].map(|(k, v)| (k.into(), v.into())));
    let namespaces = admin.namespaces().into_iter();
    let namespaces: Vec<_> = namespaces.map(|one| (one.name, one.tags)).collect();
    assert_eq!(namespaces, [("mesh".to_owned(), tags.clone())]);
    let services = admin.all_services().into_iter();
    let (pages, others): (Vec<_>, Vec<_>) = services.partition(|one| holds_pages(&one.name));
    let names: Vec<_> = others.iter().map(|one| &one.name).collect();
    assert_eq!(names, ["_feed.lab", "web.pay", "web.shop"]);
    assert_eq!(pages.len(), 2);
    for service in pages.iter().chain(&others) {
        assert_eq!(service.spec.tags, tags, "{service:?}");
    }

    let launch = lab.controller(lab.a()).flag(layout);
    let status = launch.clone().run(&["status"]).await?.text();
    let doctor = launch.run(&["doctor"]).await?.text();
    for said in [controllers[0].log(), status, doctor] {
        assert!(said.contains("mesh"), "{said}");
    }
    Ok(())
}

#[tokio::test]
async fn existing_dns_namespaces_serve_and_a_missing_namespace_is_reported_not_created()
-> Result<()> {
    let lab = shop(2).await?;
    let (a, b, admin) = (lab.a(), lab.b(), lab.cloud_map.admin());
    lab.create_namespace("pay").await?;
    lab.cloud_map.configure(|config| {
        config.turn_on(Switch::DnsLabelInstanceIds);
        config.turn_on(Switch::HttpNameDiffers);
    });
    admin.create_namespace("cloudmap-mcs.internal");
    admin.add_namespace(NAMESPACE, NamespaceKind::PrivateDns);
    // The first is what the AWS controller makes there.
    let kinds = [("srv", "SRV"), ("address", "A"), ("six", "AAAA")];
    for (name, records) in kinds {
        admin.create_service_with(NAMESPACE, name, ServiceSpec::dns(&[records]));
    }
    let _controllers = lab
        .start_controllers_with(&["--create-namespaces=false"])
        .await?;
    let pay = export_endpoints(a, "pay/web", 1).await?;
    export_endpoints(a, "shop/six", 1).await?;

    for key in [WEB, "shop/srv", "shop/address"] {
        let endpoints = export_endpoints(a, key, 2).await?;
        b.await_ready(key, &endpoints).await?;
    }
    for (name, _) in kinds {
        let key = format!("{NAMESPACE}/{name}");
        a.await_condition(&key, "Registered=False/ForeignService")
            .await?;
        a.ask_for_instances(&key).await?;
    }
    for key in [WEB, "shop/srv", "shop/address"] {
        lab.await_instances(key, 2).await?;
    }
    let created = admin.service(NAMESPACE, "web").unwrap();
    assert!(created.spec.dns_records.is_empty(), "{created:?}");
    // A placeholder's address would be an answer to DNS clients.
    for key in ["shop/srv", "shop/address"] {
        a.write_slice(key, 0, &[] as &[Endpoint]).await?;
        b.await_endpoints_where(key, <[_]>::is_empty).await?;
        lab.await_instances(key, 0).await?;
        a.await_registered(key).await?;
        b.import(key).await?;
    }
    await_failure(a, "shop/six", &["AWS_INSTANCE_IPV6"]).await?;

    await_mirror_failure(
        a,
        "pay/web",
        &["\"pay\" does not exist", "--create-namespaces"],
    )
    .await?;
    b.await_ready("pay/web", &pay).await?;
    admin.add_namespace("pay", NamespaceKind::PublicDns);
    a.await_registered("pay/web").await?;
    let creations = lab.cloud_map.calls().operation("CreateHttpNamespace");
    assert!(creations.is_empty(), "{creations}");
    Ok(())
}
