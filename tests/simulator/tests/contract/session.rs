//! Chooses what a check runs against, and cleans up after it whatever happens.

use std::panic::{AssertUnwindSafe, resume_unwind};

use aws_config::retry::RetryConfig;
use aws_sdk_servicediscovery::Client;
use aws_sdk_servicediscovery::types::NamespaceSummary;
use cloudmap_sim::{Config, Profile, Simulator};
use futures::FutureExt;

use crate::cloud::{Cloud, attributes, code};
use crate::sdk;

pub async fn contract(check: impl AsyncFn(&Cloud)) {
    if std::env::var("CONTRACT_REAL_AWS").is_ok_and(|value| value == "1") {
        let config =
            aws_config::defaults(sdk::behaviour_version()).retry_config(RetryConfig::disabled());
        return run(&Cloud::new(Client::new(&config.load().await), 1), check).await;
    }
    let simulated = async |profile: Profile, speed: u32| {
        let simulator = Simulator::new(Config {
            speed: speed.into(),
            ..Config::profile(profile)
        });
        run_simulated(&simulator, speed, &check).await;
        assert_eq!(simulator.admin().namespaces(), [], "left behind");
    };
    tokio::join!(
        simulated(Profile::Default, 50),
        simulated(Profile::Harsh, 200)
    );
}

async fn run_simulated(simulator: &Simulator, speed: u32, check: impl AsyncFn(&Cloud)) {
    let server = simulator.serve(sdk::ANY_PORT).await.unwrap();
    run(
        &Cloud::new(sdk::client(&server, sdk::credentials("contract")), speed),
        check,
    )
    .await;
}

async fn run(cloud: &Cloud, check: impl AsyncFn(&Cloud)) {
    let outcome = AssertUnwindSafe(check(cloud)).catch_unwind().await;
    clean_up(cloud).await;
    if let Err(panic) = outcome {
        resume_unwind(panic);
    }
}

/// Deletes what carries this run's description, and nothing else.
async fn clean_up(cloud: &Cloud) {
    for operation in cloud.namespace_creations.take() {
        cloud.ended(&operation).await;
    }
    cloud.settle().await;
    for namespace in cloud.namespaces().await {
        if namespace.description() == Some(&cloud.marker) {
            let what = format!("the clean-up of {:?}; finish it by hand", namespace.name());
            cloud
                .eventually(&what, async || remove(cloud, &namespace).await)
                .await;
        }
    }
}

/// One pass, `Some` once the namespace is gone. A step that is refused is tried again in the next.
async fn remove(cloud: &Cloud, namespace: &NamespaceSummary) -> Option<()> {
    let (client, id) = (&cloud.client, namespace.id()?);
    if code(&client.get_namespace().id(id).send().await) == "NamespaceNotFound" {
        return Some(());
    }
    for service in cloud.services(id, 100).await {
        if service.description() != Some(&cloud.marker) {
            continue;
        }
        let service_id = service.id()?;
        let listed = client.list_instances().service_id(service_id).send().await;
        for instance in listed.iter().flat_map(|page| page.instances()) {
            client
                .deregister_instance()
                .service_id(service_id)
                .instance_id(instance.id()?)
                .send()
                .await
                .ok();
        }
        client.delete_service().id(service_id).send().await.ok();
    }
    client.delete_namespace().id(id).send().await.ok();
    None
}

#[tokio::test]
async fn a_check_that_fails_leaves_nothing_behind_and_takes_nothing_else() {
    let simulator = Simulator::new(Config {
        speed: 50.0,
        ..Config::default()
    });
    simulator
        .admin()
        .put_instance("theirs", "web", "a", [("v", "1")]);
    let failing = run_simulated(&simulator, 50, async |cloud| {
        let service = cloud.service("web").await;
        cloud.register(&service, "a", &attributes(&[])).await;
        cloud.start_namespace("still-being-created").await.unwrap();
        resume_unwind(Box::new("on purpose"));
    });
    let panic = AssertUnwindSafe(failing).catch_unwind().await.unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&"on purpose"));

    let admin = simulator.admin();
    assert_eq!(
        admin
            .namespaces()
            .iter()
            .map(|namespace| &namespace.name)
            .collect::<Vec<_>>(),
        ["theirs"]
    );
    assert_eq!(
        (admin.instance_count(), simulator.operations_in_flight()),
        (1, 0)
    );
}
