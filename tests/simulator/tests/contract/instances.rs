//! Writing and discovering instances.

use aws_sdk_servicediscovery::types::OperationStatus;

use crate::cloud::{Attributes, BUSY, OK, Service, attributes, code};
use crate::session::contract;

fn numbered(count: usize, value_length: usize) -> Attributes {
    (0..count)
        .map(|n| (format!("K{n}"), "x".repeat(value_length)))
        .collect()
}

#[tokio::test]
async fn an_upsert_replaces_the_whole_map() {
    contract(async |cloud| {
        let service = cloud.service("web").await;
        let endpoint = attributes(&[
            ("AWS_INSTANCE_IPV4", "192.0.2.1"),
            ("AWS_INSTANCE_PORT", "80"),
            ("READY", "true"),
        ]);
        cloud.register(&service, "a", &endpoint).await;
        let before = cloud.shows(&service, &[("a", &endpoint)]).await;
        let placeholder = attributes(&[("MCS_SPEC", "1")]);
        cloud.register(&service, "a", &placeholder).await;
        assert!(cloud.shows(&service, &[("a", &placeholder)]).await >= before);
    })
    .await;
}

#[tokio::test]
async fn instances_come_back_as_they_were_written() {
    contract(async |cloud| {
        let service = cloud.service("web").await;
        let printable: String = ('!'..='~').collect();
        let no_address = attributes(&[
            ("EMPTY", ""),
            ("PRINTABLE", &printable),
            ("SPACED", "a b (c)"),
        ]);
        let ipv6 = attributes(&[
            ("AWS_INSTANCE_IPV6", "2001:db8::1"),
            ("AWS_INSTANCE_PORT", "65535"),
        ]);
        let no_port = attributes(&[("AWS_INSTANCE_IPV4", "192.0.2.1")]);
        let longest_id = "x".repeat(64);
        let written = [
            ("aZ0_/:.@-", &no_address),
            (&longest_id, &ipv6),
            ("b", &no_port),
            ("same-address", &no_port),
        ];
        for (id, attributes) in written {
            cloud.register(&service, id, attributes).await;
        }
        cloud.shows(&service, &written).await;
    })
    .await;
}

#[tokio::test]
async fn attributes_fit_up_to_1024_characters_5000_in_all_and_30_keys() {
    contract(async |cloud| {
        let service = cloud.service("web").await;
        let fitting = [
            ("value", &numbered(1, 1_024)),
            ("total", &numbered(5, 998)),
            ("keys", &numbered(30, 1)),
        ];
        for (id, attributes) in fitting {
            cloud.register(&service, id, attributes).await;
        }
        for excess in [
            numbered(1, 1_025),
            numbered(5, 999),
            numbered(31, 1),
            attributes(&[("K", "é")]),
        ] {
            let result = cloud
                .answer(BUSY, async || {
                    cloud.registration(&service, "excess", &excess).send().await
                })
                .await;
            assert!(
                matches!(
                    code(&result),
                    "InvalidInput" | "ValidationException" | "ResourceLimitExceeded"
                ),
                "{result:?}"
            );
        }
        cloud.shows(&service, &fitting).await;
    })
    .await;
}

#[tokio::test]
async fn a_write_behind_another_is_either_refused_and_dropped_or_applied() {
    contract(async |cloud| {
        let service = cloud.service("web").await;
        let (first, second) = (attributes(&[("V", "1")]), attributes(&[("V", "2")]));
        cloud.register(&service, "a", &first).await;
        let result = cloud
            .answer(BUSY, async || {
                cloud.registration(&service, "a", &second).send().await
            })
            .await;
        match code(&result) {
            OK => {}
            "DuplicateRequest" => {
                cloud.shows(&service, &[("a", &first)]).await;
                cloud.register(&service, "a", &second).await;
            }
            _ => panic!("{result:?}"),
        }
        cloud.shows(&service, &[("a", &second)]).await;
    })
    .await;
}

#[tokio::test]
async fn a_creator_request_id_makes_a_retry_safe() {
    contract(async |cloud| {
        let service = cloud.service("web").await;
        let written = attributes(&[("V", "1")]);
        let request = cloud
            .registration(&service, "a", &written)
            .creator_request_id(&cloud.marker);
        let first = cloud
            .answer(BUSY, async || request.clone().send().await)
            .await
            .unwrap();
        let retry = cloud
            .answer(BUSY, async || request.clone().send().await)
            .await;
        assert!(
            retry
                .as_ref()
                .map_or(code(&retry) == "DuplicateRequest", |retry| retry
                    .operation_id
                    == first.operation_id),
            "{retry:?}"
        );
        cloud.shows(&service, &[("a", &written)]).await;
    })
    .await;
}

#[tokio::test]
async fn an_operation_reports_success_unless_it_is_forgotten() {
    contract(async |cloud| {
        let service = cloud.service("web").await;
        let written = attributes(&[("V", "1")]);
        let id = cloud.register(&service, "a", &written).await;
        if let Some(operation) = cloud.ended(&id).await {
            assert_eq!(
                operation.status(),
                Some(&OperationStatus::Success),
                "{operation:?}"
            );
        }
        cloud.shows(&service, &[("a", &written)]).await;
    })
    .await;
}

#[tokio::test]
async fn the_revision_rises_as_instances_come_and_go() {
    contract(async |cloud| {
        let service = cloud.service("web").await;
        let written = attributes(&[("V", "1")]);
        let empty = cloud.shows(&service, &[]).await;
        cloud.register(&service, "a", &written).await;
        let registered = cloud.shows(&service, &[("a", &written)]).await;
        cloud.deregister(&service, "a").await;
        let deregistered = cloud.shows(&service, &[]).await;
        assert!(
            empty < registered && registered < deregistered,
            "{empty}, {registered}, {deregistered}"
        );
    })
    .await;
}

#[tokio::test]
async fn deregistering_what_is_not_there_does_no_harm() {
    contract(async |cloud| {
        let service = cloud.service("web").await;
        let written = attributes(&[("V", "1")]);
        for id in ["gone", "kept"] {
            cloud.register(&service, id, &written).await;
        }
        cloud
            .shows(&service, &[("gone", &written), ("kept", &written)])
            .await;
        cloud.deregister(&service, "gone").await;
        cloud.shows(&service, &[("kept", &written)]).await;
        for id in ["gone", "never"] {
            let request = cloud
                .client
                .deregister_instance()
                .service_id(&service.arn)
                .instance_id(id);
            let result = cloud
                .answer(BUSY, async || request.clone().send().await)
                .await;
            assert!(
                matches!(code(&result), OK | "InstanceNotFound"),
                "{result:?}"
            );
        }
        cloud.shows(&service, &[("kept", &written)]).await;
    })
    .await;
}

#[tokio::test]
async fn query_parameters_leave_out_instances_that_lack_the_attribute() {
    contract(async |cloud| {
        let service = cloud.service("web").await;
        let written = [
            ("ours", &attributes(&[("CLUSTERSET_ID", "one")])),
            ("other", &attributes(&[("CLUSTERSET_ID", "two")])),
            ("hidden", &attributes(&[("MCS_CLUSTERSET_ID", "one")])),
        ];
        for (id, attributes) in written {
            cloud.register(&service, id, attributes).await;
        }
        cloud.shows(&service, &written).await;
        let (found, _) = cloud
            .discover(
                &cloud
                    .discovery(&service)
                    .query_parameters("CLUSTERSET_ID", "one"),
            )
            .await;
        assert_eq!(found.keys().collect::<Vec<_>>(), ["ours"]);
    })
    .await;
}

#[tokio::test]
async fn one_discovery_returns_more_than_its_default_of_a_hundred() {
    contract(async |cloud| {
        let service = cloud.service("web").await;
        let written = attributes(&[("V", "1")]);
        let ids: Vec<String> = (0..101).map(|n| n.to_string()).collect();
        for id in &ids {
            cloud.register(&service, id, &written).await;
        }
        cloud
            .shows(
                &service,
                &ids.iter()
                    .map(|id| (id.as_str(), &written))
                    .collect::<Vec<_>>(),
            )
            .await;
        assert_eq!(
            cloud
                .discover(&cloud.discovery(&service).set_max_results(None))
                .await
                .0
                .len(),
            100
        );
    })
    .await;
}

#[tokio::test]
async fn an_unknown_service_is_empty_or_not_found_and_an_unknown_namespace_not_found() {
    contract(async |cloud| {
        let known = cloud.service("web").await;
        cloud.shows(&known, &[]).await;
        let unknown = cloud.discovery(&Service {
            name: "unknown".into(),
            ..known
        });
        let result = cloud
            .answer(&[], async || unknown.clone().send().await)
            .await;
        assert!(
            result
                .as_ref()
                .map_or(code(&result) == "ServiceNotFound", |output| output
                    .instances()
                    .is_empty()),
            "{result:?}"
        );

        let elsewhere = unknown.namespace_name(format!("{}-unknown", cloud.marker));
        assert_eq!(
            code(
                &cloud
                    .answer(&[], async || elsewhere.clone().send().await)
                    .await
            ),
            "NamespaceNotFound"
        );
    })
    .await;
}
