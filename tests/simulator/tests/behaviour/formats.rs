//! What input is accepted, and the shape of the output.

use cloudmap_sim::{NamespaceKind, OK, ServiceSpec, Switch};
use serde_json::{Value, json};

use crate::driver::{Driver, code, merged, text};

const INVALID: &str = "InvalidInput";

fn long(length: usize) -> String {
    "x".repeat(length)
}

fn numbered(count: usize, value: &str) -> Value {
    (0..count)
        .map(|n| (format!("k{n}"), json!(value)))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn attributes_are_held_to_their_limits() {
    let east = Driver::fast();
    for (attributes, result) in [
        (json!({ "k": long(1_024) }), OK),
        (json!({ "k": long(1_025) }), INVALID),
        (json!({ long(255): "" }), OK),
        (json!({ long(256): "" }), INVALID),
        (json!({ "": "v" }), INVALID),
        (json!({ "a b": "v" }), INVALID),
        (json!({ "k": "a \tb " }), OK),
        (json!({ "k": " a" }), INVALID),
        (json!({ "k": "a\nb" }), INVALID),
        (json!({ "k": "é" }), INVALID),
        (numbered(30, ""), OK),
        (numbered(31, ""), INVALID),
        (numbered(5, &long(998)), OK),
        (merged(numbered(5, &long(998)), json!({ "k": "" })), INVALID),
        (
            json!({ "AWS_INSTANCE_IPV4": "10.0.0.1", "AWS_INSTANCE_IPV6": "fd00::1", "AWS_INSTANCE_PORT": "0" }),
            OK,
        ),
        (json!({ "AWS_INSTANCE_IPV4": "fd00::1" }), INVALID),
        (json!({ "AWS_INSTANCE_IPV6": "" }), INVALID),
        (json!({ "AWS_INSTANCE_PORT": "65536" }), INVALID),
        (Value::Null, INVALID),
    ] {
        assert_eq!(
            code(east.register("a", attributes.clone()).await),
            result,
            "{attributes}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn strict_keys_refuse_unknown_aws_keys_and_count_the_known_ones() {
    for (east, result) in [
        (Driver::fast(), OK),
        (Driver::fast().with(Switch::StrictAwsKeys), INVALID),
    ] {
        assert_eq!(
            code(east.register("a", json!({ "AWS_OTHER": "1" })).await),
            result
        );
        let thirty_and_a_port = merged(numbered(30, ""), json!({ "AWS_INSTANCE_PORT": "80" }));
        assert_eq!(code(east.register("a", thirty_and_a_port).await), result);
    }
}

#[tokio::test(start_paused = true)]
async fn names_and_ids_are_held_to_their_formats() {
    let east = Driver::fast();
    for (id, result) in [
        ("aZ0_/:.@-", OK),
        (&long(64), OK),
        (&long(65), INVALID),
        ("", INVALID),
        ("a+b", INVALID),
    ] {
        assert_eq!(code(east.add(id).await), result, "{id}");
    }
    for name in [&format!("{0}.{0}", long(63)), "_a", "1-a"] {
        assert_eq!(code(east.create_service(name).await), OK, "{name}");
    }
    for name in [
        &long(64),
        &format!("{0}.{0}.a", long(63)),
        "_",
        "-a",
        "a-",
        "a..b",
        "a/b",
        "",
    ] {
        assert_eq!(code(east.create_service(name).await), INVALID, "{name}");
    }
    for (name, result) in [
        ("a.b/c", OK),
        (&long(1_024), OK),
        (&long(1_025), INVALID),
        ("arn:x", INVALID),
        ("a b", INVALID),
    ] {
        assert_eq!(code(east.create_namespace(name).await), result, "{name}");
    }
    for extra in [
        json!({ "CreatorRequestId": long(65) }),
        json!({ "Description": long(1_025) }),
    ] {
        assert_eq!(
            east.code(
                "CreateHttpNamespace",
                merged(json!({ "Name": "blog" }), extra)
            )
            .await,
            INVALID
        );
    }
}

#[tokio::test(start_paused = true)]
async fn tags_are_recorded_limited_and_not_inherited() {
    let east = Driver::fast();
    let tags = json!([{ "Key": "team", "Value": "" }]);
    east.ok(
        "CreateHttpNamespace",
        json!({ "Name": "blog", "Tags": tags }),
    )
    .await;
    let blog = east.sim.admin().namespace("blog").unwrap();
    assert_eq!(
        east.ok("ListTagsForResource", json!({ "ResourceARN": blog.arn }))
            .await["Tags"],
        tags
    );

    let many: Value = (0..51)
        .map(|n| json!({ "Key": n.to_string(), "Value": "" }))
        .collect();
    let service =
        |name: &str, tags: &Value| json!({ "NamespaceId": blog.id, "Name": name, "Tags": tags });
    for (tags, result) in [
        (many, "TooManyTagsException"),
        (json!([{ "Key": long(129), "Value": "" }]), INVALID),
        (json!([{ "Key": "k", "Value": long(257) }]), INVALID),
        (json!([{ "Key": "aws:k", "Value": "" }]), INVALID),
    ] {
        assert_eq!(
            east.code("CreateService", service("bad", &tags)).await,
            result
        );
    }
    for (name, tags) in [
        ("plain", json!([])),
        ("tagged", json!([{ "Key": "k", "Value": "v" }])),
    ] {
        let arn = &east.ok("CreateService", service(name, &tags)).await["Service"]["Arn"];
        assert_eq!(
            east.ok("ListTagsForResource", json!({ "ResourceARN": arn }))
                .await["Tags"],
            tags
        );
    }
}

#[tokio::test(start_paused = true)]
async fn resources_have_the_shapes_of_real_ones() {
    let east = Driver::fast();
    let namespace = &east.ok("ListNamespaces", json!({})).await["Namespaces"][0];
    let id = text(&namespace["Id"]);
    assert_eq!(id.strip_prefix("ns-").unwrap().len(), 16);
    assert_eq!(
        namespace["Arn"],
        format!("arn:aws:servicediscovery:us-east-1:111111111111:namespace/{id}")
    );
    assert_eq!(
        namespace["Properties"],
        json!({ "DnsProperties": { "SOA": {} }, "HttpProperties": { "HttpName": "shop" } })
    );
    assert!(namespace["CreateDate"].is_f64() && namespace.get("ServiceCount").is_none());

    let summary = &east.ok("ListServices", json!({})).await["Services"][0];
    assert_eq!(text(&summary["Id"]).strip_prefix("srv-").unwrap().len(), 16);
    assert_eq!(summary["DnsConfig"], json!({}));
    for absent in [
        "NamespaceId",
        "CreatorRequestId",
        "InstanceCount",
        "Description",
    ] {
        assert_eq!(summary.get(absent), None, "{absent}");
    }
    assert_eq!(
        east.ok("GetService", json!({ "Id": summary["Arn"] })).await["Service"]["NamespaceId"],
        id
    );
}

#[tokio::test(start_paused = true)]
async fn a_service_in_a_dns_namespace_has_records_or_is_api_only() {
    let east = Driver::fast();
    assert_eq!(
        east.code("CreatePrivateDnsNamespace", json!({ "Name": "corp" }))
            .await,
        INVALID
    );
    assert_eq!(
        east.code("CreatePublicDnsNamespace", json!({ "Name": "corp" }))
            .await,
        INVALID
    );
    east.ok(
        "CreatePrivateDnsNamespace",
        json!({ "Name": "corp", "Vpc": "vpc-1" }),
    )
    .await;
    east.ok("CreatePublicDnsNamespace", json!({ "Name": "example.com" }))
        .await;
    assert_eq!(
        east.sim.admin().namespace("example.com").unwrap().kind,
        NamespaceKind::PublicDns
    );

    let corp = east.sim.admin().namespace("corp").unwrap().id;
    let srv = json!({ "DnsRecords": [{ "Type": "SRV", "TTL": 60 }] });
    for (input, result) in [
        (json!({ "NamespaceId": corp, "Name": "db" }), INVALID),
        (
            json!({ "NamespaceId": east.namespace_id, "Name": "db", "DnsConfig": srv }),
            INVALID,
        ),
        (
            json!({ "NamespaceId": corp, "Name": "db", "DnsConfig": srv }),
            OK,
        ),
        (
            json!({ "NamespaceId": corp, "Name": "DB", "DnsConfig": srv }),
            "ServiceAlreadyExists",
        ),
        (
            json!({ "NamespaceId": corp, "Name": "DB", "Type": "HTTP" }),
            OK,
        ),
    ] {
        assert_eq!(
            east.code("CreateService", input.clone()).await,
            result,
            "{input}"
        );
    }
    east.aimed_at(&east.sim.admin().service("corp", "DB").unwrap().id)
        .add("a")
        .await
        .unwrap();
    assert_eq!(
        east.discovered(json!({ "NamespaceName": "corp", "ServiceName": "DB" }))
            .await,
        ["a"]
    );
}

#[tokio::test(start_paused = true)]
async fn dns_records_demand_their_attributes() {
    let east = Driver::fast();
    east.sim
        .admin()
        .add_namespace("corp", NamespaceKind::PrivateDns);
    let service = |record: &str| {
        east.aimed_at(&east.sim.admin().create_service_with(
            "corp",
            record,
            ServiceSpec::dns(&[record]),
        ))
    };
    let (v4, v6) = (
        json!({ "AWS_INSTANCE_IPV4": "10.0.0.1" }),
        json!({ "AWS_INSTANCE_IPV6": "fd00::1" }),
    );
    let port = json!({ "AWS_INSTANCE_PORT": "80" });
    let complete = merged(v6.clone(), port.clone());
    for (record, attributes, result) in [
        ("A", &v4, OK),
        ("A", &v6, INVALID),
        ("AAAA", &v6, OK),
        ("AAAA", &v4, INVALID),
        ("SRV", &complete, OK),
        ("SRV", &v4, INVALID),
        ("SRV", &port, INVALID),
    ] {
        assert_eq!(
            code(service(record).register("a_b.c", attributes.clone()).await),
            result,
            "{record} {attributes}"
        );
    }

    let strict = service("SRV").with(Switch::DnsLabelInstanceIds);
    assert_eq!(
        code(strict.register("a_b.c", complete.clone()).await),
        INVALID
    );
    assert_eq!(code(strict.register("a-b", complete).await), OK);
    assert_eq!(code(east.add("a_b.c").await), OK);
}
