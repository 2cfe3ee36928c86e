//! Both clusters change their format, and one turns its change feed off and on, while a client in
//! each asks the other's pods.

use anyhow::Result;
use mcs_e2e::sentry::Sentry;
use mcs_lab::nodes::{self, SteadyRequests};
use mcs_lab::{Footprint, Format, Kind};
use serde_json::json;

use crate::{answers_of, await_answers};

#[tokio::test]
async fn a_switch_of_format_or_of_the_feed_with_a_kill_halfway_drops_no_request() -> Result<()> {
    let Some(lab) = nodes::enter_test().await? else {
        return Ok(());
    };
    let switches = [
        (
            lab.a(),
            lab.b(),
            "to-packed",
            [Format::Instances, Format::Packed],
        ),
        (
            lab.b(),
            lab.a(),
            "to-instances",
            [Format::Packed, Format::Instances],
        ),
    ];
    lab.create_namespace("shop").await?;
    let mut controllers = Vec::new();
    for (server, _, _, [from, _]) in switches {
        controllers.push(lab.controller(server).format(from).start().await?);
    }

    let mut streams = Vec::new();
    for (server, client, name, [from, _]) in switches {
        let (key, target) = (
            format!("shop/{name}"),
            format!("{name}.shop.svc.clusterset.local:80"),
        );
        server.create_service(&key).await?;
        server
            .deploy_servers(Kind::DEPLOYMENT, &key, &json!({"replicas": 2}), &json!({}))
            .await?;
        server.export(&key).await?;
        let pods = answers_of(server, &key).await?;
        await_answers(&client.start_client("shop").await?, &target, &pods).await?;
        Footprint::await_only(&lab.cloud_map, server.name(), from).await?;

        let endpoints = client.imported_endpoints(&key).await?;
        let addresses = endpoints.iter().map(|endpoint| &endpoint.address);
        let sentry = Sentry::keeping_addresses(lab.clusters(), &key, addresses).await?;
        streams.push((
            sentry,
            SteadyRequests::start(client, "shop", &target).await?,
        ));
    }

    for ((server, _, _, [_, to]), controller) in switches.into_iter().zip(&mut controllers) {
        controller.terminate().await?;
        *controller = lab.controller(server).format(to).start().await?;
        Footprint::await_only(&lab.cloud_map, server.name(), Format::Instances).await?;
        controller.kill();
        controller.restart().await?;
    }
    for (server, _, _, [_, to]) in switches {
        Footprint::await_only(&lab.cloud_map, server.name(), to).await?;
    }

    // Cluster a is packed now, so it must write a mirror before its pages go.
    let with_mirror = lab.controller(lab.a()).format(Format::Instances);
    controllers[0].terminate().await?;
    controllers[0] = with_mirror
        .clone()
        .flag("--change-feed=off")
        .start()
        .await?;
    Footprint::await_only(&lab.cloud_map, "a", Format::Instances).await?;
    controllers[0].kill();
    controllers[0].restart().await?;
    Footprint::await_no_pages(&lab.cloud_map, "a").await?;
    controllers[0].terminate().await?;
    controllers[0] = with_mirror.start().await?;
    Footprint::await_only(&lab.cloud_map, "a", Format::Instances).await?;
    controllers[1]
        .await_metric("cloudmap_mcs_polling", &[], |reasons| reasons == 0.0)
        .await?;

    for (sentry, requests) in streams {
        requests.await_more(60).await?;
        let tally = requests.stop().await?;
        tally.ensure_none_failed()?;
        sentry.finish().await?;
        println!("{} requests, none failed", tally.sent());
    }
    Ok(())
}
