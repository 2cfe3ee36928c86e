//! Namespaces and services.

use aws_sdk_servicediscovery::error::ProvideErrorMetadata;
use aws_sdk_servicediscovery::types::{OperationTargetType, ServiceSummary};

use crate::cloud::{BUSY, Cloud, OK, Service, attributes, code, tag};
use crate::session::contract;

const FEED_NAMESPACE: &str = "cloudmap-mcs.internal";

fn names(services: &[ServiceSummary]) -> Vec<&str> {
    let mut names: Vec<_> = services.iter().filter_map(ServiceSummary::name).collect();
    names.sort_unstable();
    names
}

async fn is_refused_as_taken(cloud: &Cloud, name: &str) -> bool {
    let result = cloud.start_namespace(name).await;
    result.is_err_and(|error| {
        matches!(
            error.code(),
            Some("DuplicateRequest" | "NamespaceAlreadyExists")
        )
    })
}

#[tokio::test]
async fn a_namespace_is_made_once_however_often_it_is_asked_for() {
    contract(async |cloud| {
        let name = &cloud.marker;
        let operation = cloud.start_namespace(name).await.unwrap();
        assert!(is_refused_as_taken(cloud, name).await);
        let ended = cloud.ended(&operation).await;
        let namespace = cloud.listed_namespace(name).await;
        if let Some(operation) = ended {
            assert_eq!(
                operation.targets().unwrap()[&OperationTargetType::Namespace],
                namespace.id
            );
        }
        assert!(is_refused_as_taken(cloud, name).await);
        cloud.settle().await;
        assert_eq!(
            cloud
                .namespaces()
                .await
                .iter()
                .filter(|found| found.name() == Some(name))
                .count(),
            1
        );
    })
    .await;
}

#[tokio::test]
async fn the_change_feeds_namespace_can_have_its_name() {
    contract(async |cloud| {
        // Where a controller has already made it, that is the proof, and it is left alone.
        if !cloud
            .namespaces()
            .await
            .iter()
            .any(|found| found.name() == Some(FEED_NAMESPACE))
        {
            cloud.start_namespace(FEED_NAMESPACE).await.unwrap();
        }
        let namespace = cloud.listed_namespace(FEED_NAMESPACE).await;
        let request = cloud
            .client
            .discover_instances()
            .namespace_name(namespace.http_name)
            .service_name(&cloud.marker);
        let result = cloud
            .answer(&["NamespaceNotFound"], async || {
                request.clone().send().await
            })
            .await;
        assert!(
            matches!(code(&result), OK | "ServiceNotFound"),
            "{result:?}"
        );
    })
    .await;
}

#[tokio::test]
async fn a_taken_service_name_is_refused_and_any_id_given_is_its_holders() {
    contract(async |cloud| {
        let service = cloud.service("web").await;
        let request = cloud
            .client
            .create_service()
            .namespace_id(&service.namespace.id)
            .name("web")
            .description(&cloud.marker);
        let result = cloud
            .answer(&[], async || request.clone().send().await)
            .await;
        match result.map_err(aws_sdk_servicediscovery::Error::from) {
            Err(aws_sdk_servicediscovery::Error::ServiceAlreadyExists(taken)) => {
                assert!(
                    taken.service_id().is_none_or(|id| id == service.id),
                    "{taken:?}"
                );
                assert!(
                    taken.service_arn().is_none_or(|arn| arn == service.arn),
                    "{taken:?}"
                );
            }
            other => panic!("{other:?}"),
        }
    })
    .await;
}

#[tokio::test]
async fn a_paged_listing_gives_each_service_of_a_namespace_once_with_its_description() {
    contract(async |cloud| {
        let expected = ["a", "b", "c", "d", "e"];
        for name in expected {
            cloud.service(name).await;
        }
        cloud.settle().await;
        let namespace = cloud.namespace().await;
        for reference in [&namespace.id, &namespace.arn] {
            let listed = cloud.services(reference, 2).await;
            assert_eq!(names(&listed), expected);
            assert!(
                listed
                    .iter()
                    .all(|service| service.description() == Some(&cloud.marker))
            );
        }
    })
    .await;
}

#[tokio::test]
async fn a_service_name_can_hold_two_kubernetes_names_and_a_dot() {
    contract(async |cloud| {
        let service = cloud
            .service(&format!("{}.1{}", "s".repeat(63), "n".repeat(62)))
            .await;
        let written = attributes(&[("V", "1")]);
        cloud.register(&service, "a", &written).await;
        cloud.shows(&service, &[("a", &written)]).await;
    })
    .await;
}

#[tokio::test]
async fn ids_and_arns_reach_the_same_resources_and_the_owner_may_be_named() {
    contract(async |cloud| {
        let service = cloud.service("web").await;
        let written = attributes(&[("V", "1")]);
        cloud.register(&service, "by-arn", &written).await;
        cloud
            .register(
                &Service {
                    arn: service.id.clone(),
                    ..service.clone()
                },
                "by-id",
                &written,
            )
            .await;
        cloud
            .shows(&service, &[("by-arn", &written), ("by-id", &written)])
            .await;
        assert_eq!(
            cloud
                .discover(
                    &cloud
                        .discovery(&service)
                        .owner_account(&service.namespace.owner)
                )
                .await
                .0
                .len(),
            2
        );

        let got = cloud
            .answer(&[], async || {
                cloud.client.get_service().id(&service.arn).send().await
            })
            .await;
        assert_eq!(
            got.unwrap().service.unwrap().namespace_id,
            Some(service.namespace.id)
        );
    })
    .await;
}

#[tokio::test]
async fn tags_given_at_creation_are_kept() {
    contract(async |cloud| {
        let service = cloud.service("web").await;
        for arn in [&service.arn, &service.namespace.arn] {
            let request = cloud.client.list_tags_for_resource().resource_arn(arn);
            let listed = cloud
                .answer(&["ResourceNotFoundException"], async || {
                    request.clone().send().await
                })
                .await;
            assert!(listed.unwrap().tags().contains(&tag()));
        }
    })
    .await;
}

#[tokio::test]
async fn only_an_empty_service_can_be_deleted_and_its_name_is_then_free() {
    contract(async |cloud| {
        let service = cloud.service("web").await;
        let written = attributes(&[("V", "1")]);
        cloud.register(&service, "a", &written).await;
        cloud.shows(&service, &[("a", &written)]).await;
        let delete = async || cloud.client.delete_service().id(&service.arn).send().await;
        let delete_namespace = async || {
            cloud
                .client
                .delete_namespace()
                .id(&service.namespace.arn)
                .send()
                .await
        };
        assert_eq!(code(&cloud.answer(&[], delete).await), "ResourceInUse");
        assert_eq!(
            code(&cloud.answer(&[], delete_namespace).await),
            "ResourceInUse"
        );

        cloud.deregister(&service, "a").await;
        cloud.answer(BUSY, delete).await.unwrap();
        cloud.settle().await;
        assert_eq!(code(&cloud.answer(&[], delete).await), "ServiceNotFound");
        let stale = cloud
            .answer(BUSY, async || {
                cloud.registration(&service, "b", &written).send().await
            })
            .await;
        assert_eq!(code(&stale), "ServiceNotFound");

        let again = cloud.service("web").await;
        cloud.register(&again, "c", &written).await;
        cloud.shows(&again, &[("c", &written)]).await;
    })
    .await;
}
