//! From Kubernetes' objects, through Cloud Map's attributes, to another cluster's slices.

use std::collections::BTreeSet;
use std::net::IpAddr;

use fastrand::Rng;
use serde_json::{Value, json};

use super::*;
use crate::model::export::local::{ExportContext, assemble};
use crate::model::fixtures::identity;
use crate::model::fixtures::random::{for_seeds, pick};
use crate::model::format::tests::fixtures::{shares, through_cloud_map};
use crate::model::import::merge::{Export, merge};
use crate::model::import::routes::EndpointGroup;
use crate::model::import::steer::tests::groups;
use crate::model::{LocalExport, ZoneMap};

fn export(service: &Value, slices: &[Value], zones: &ZoneMap) -> LocalExport {
    let service =
        ServiceObject::project(&serde_json::from_value(json!({"spec": service})).unwrap());
    let project =
        |slice: &Value| SliceObject::project(&serde_json::from_value(slice.clone()).unwrap());
    let slices: Vec<_> = slices.iter().filter_map(project).collect();
    let context = ExportContext {
        in_scope: true,
        policy: &Default::default(),
        last: None,
        zones,
        ignored_managers: &["mirror".into()],
    };
    assemble(
        &ExportObject::default(),
        service.as_ref(),
        &slices,
        &context,
    )
    .unwrap()
}

/// Fails if the reader refuses or alters any part.
fn import(export: &LocalExport, zones: &ZoneMap) -> Vec<EndpointGroup> {
    let read = through_cloud_map(&identity("a"), export);
    assert_eq!(read.skipped, []);
    let shares = shares(&read);
    assert_eq!(shares[0].spec(), Some(&*export.spec));
    assert_eq!(
        BTreeSet::from_iter(&shares[0].targets),
        BTreeSet::from_iter(&export.targets)
    );
    let exports = Export::remote(&shares);
    groups(&merge(&exports).unwrap().shape, &exports, zones)
}

fn service() -> Value {
    json!({"ipFamilies": ["IPv4"], "ports": [{"name": "http", "port": 80}]})
}

fn slice(manager: &str, endpoint: Value) -> Value {
    json!({
        "metadata": {"name": "web-1", "labels": {marks::SLICE_SERVICE: "web", marks::SLICE_MANAGED_BY: manager}},
        "addressType": "IPv4",
        "ports": [{"name": "http", "port": 8080}],
        "endpoints": [endpoint],
    })
}

/// Mostly `usual`, so that many cases have one unusual value alone.
fn mostly(random: &mut Rng, usual: Value, unusual: &[Value]) -> Value {
    if random.u8(..10) == 0 {
        pick(random, unusual)
    } else {
        usual
    }
}

/// The values are all ones that an API server accepts.
fn any_service(random: &mut Rng) -> Value {
    let long_prefix = format!("{}.example.com/h2", "p".repeat(64));
    json!({
        "clusterIP": pick(random, &["None", "172.20.0.1"]),
        "ipFamilies": mostly(random, json!(["IPv4", "IPv6"]), &[json!(["IPv4"]), json!(["IPv6"])]),
        "trafficDistribution": pick(random, &[None, Some("PreferClose")]),
        "ports": [
            {"name": "http", "port": 80, "appProtocol": mostly(random, json!("http"), &[json!(long_prefix)])},
            {"name": "dns", "port": 80, "protocol": "UDP", "targetPort": "dns"},
        ],
    })
}

fn any_slice(random: &mut Rng) -> Value {
    let (kind, usual, unusual): (_, &[&str], &[&str]) = match random.u8(..20) {
        0 => ("FQDN", &["db.example.com"], &["10.0.0.1"]),
        1..6 => ("IPv6", &["fd00::1", "FD00:0::2"], &["ff05::1"]),
        _ => (
            "IPv4",
            &["10.0.0.1", "10.0.0.2", "0.0.0.3"],
            &[
                "239.1.1.1",
                "255.255.255.255",
                "010.0.0.1",
                "::ffff:10.0.0.1",
            ],
        ),
    };
    let endpoint = |random: &mut Rng| {
        let (usual, unusual) = (json!(pick(random, usual)), json!(pick(random, unusual)));
        let hints = |zones: &[&str]| json!({"forZones": Value::from_iter(zones.iter().map(|name| json!({"name": name})))});
        json!({
            "addresses": [mostly(random, usual, &[unusual])],
            "hostname": pick(random, &[None, Some("web-0"), Some("web-1")]),
            "nodeName": mostly(random, json!("node"), &[json!("n".repeat(253))]),
            "zone": mostly(random, json!("north"), &[json!("rack 1"), json!("größe\n"), json!("z".repeat(9000)), json!("")]),
            "hints": mostly(random, Value::Null, &[hints(&["north"]), hints(&["south"]), hints(&["north", "south"]), hints(&[""])]),
        })
    };
    let mut slice = slice("by-hand", Value::Null);
    slice["addressType"] = json!(kind);
    slice["endpoints"] = (0..random.usize(..3)).map(|_| endpoint(random)).collect();
    let usual = json!(pick(random, &[8080, 9090]));
    slice["ports"] = json!([
        {"name": "http", "port": mostly(random, usual, &[Value::Null, json!(0), json!(-1), json!(65536)])},
        {"name": "dns", "port": 53, "protocol": "UDP"},
    ]);
    slice
}

#[test]
fn whatever_kubernetes_accepts_and_tells_apart_arrives_or_is_reported() {
    for_seeds(2000, |random| {
        let (service, zones) = (any_service(random), ZoneMap::default());
        let slices = Vec::from_iter((0..random.usize(1..3)).map(|_| any_slice(random)));
        let export = export(&service, &slices, &zones);
        let groups = import(&export, &zones);
        let report = export.left_out.unwrap_or_default();
        let or_reported = |arrives: bool, words: &[&str], what: &Value| {
            let reported = words.iter().any(|word| report.contains(word));
            assert!(
                arrives || reported,
                "{what} is lost, and the report is {report:?}"
            );
        };
        assert!(report.len() < 4000 && !report.contains('\n'));
        let app_protocol = export.spec.ports[0].app_protocol.as_deref();
        or_reported(
            json!(app_protocol) == service["ports"][0]["appProtocol"],
            &["appProtocol"],
            &service,
        );

        let list = |value: &Value| value.as_array().unwrap().clone();
        let endpoints = slices.iter().flat_map(|slice| {
            list(&slice["endpoints"])
                .into_iter()
                .map(move |one| (slice, one))
        });
        let address = |endpoint: &Value| endpoint["addresses"][0].as_str()?.parse::<IpAddr>().ok();
        for (slice, endpoint) in endpoints.clone() {
            for port in list(&slice["ports"]) {
                let has_port = |group: &&EndpointGroup| {
                    group
                        .ports
                        .iter()
                        .any(|own| port["name"] == *own.name && port["port"] == own.port)
                };
                let mut at_port = groups.iter().filter(has_port);
                let Some(found) =
                    at_port.find_map(|group| group.endpoints.get(&address(&endpoint)?))
                else {
                    let causes = ["FQDN", "unicast", "family", "no number"];
                    or_reported(false, &causes, &endpoint);
                    continue;
                };
                assert!(found.endpoint.ready);
                if slice["addressType"] == "FQDN" {
                    continue;
                }
                if service["clusterIP"] == "None" && endpoint["hostname"].is_string() {
                    let hostname = json!(found.endpoint.place.hostname.as_deref());
                    or_reported(hostname == endpoint["hostname"], &["hostname"], &endpoint);
                }
                // kube-proxy takes endpoints of one address and port for one.
                if endpoints
                    .clone()
                    .filter(|(_, other)| address(other) == address(&endpoint))
                    .count()
                    == 1
                {
                    let zone = found.endpoint.place.zone.as_deref().unwrap_or_default();
                    or_reported(endpoint["zone"] == zone, &["The zone \""], &endpoint);
                    let hint = json!({"forZones": [{"name": found.hint.as_deref()}]});
                    let names_none = [Value::Null, json!({"forZones": [{"name": ""}]})];
                    or_reported(
                        names_none.contains(&endpoint["hints"]) || endpoint["hints"] == hint,
                        &["hint"],
                        &endpoint,
                    );
                }
            }
        }
    });
}

#[test]
fn an_unusable_zone_costs_only_the_zone_and_a_usable_endpoint_causes_no_report() {
    let zones = ZoneMap::default();
    let in_zone = |zone| {
        export(
            &service(),
            &[slice(
                "by-hand",
                json!({"addresses": ["10.0.0.1"], "zone": zone}),
            )],
            &zones,
        )
    };
    assert_eq!(in_zone("rack-1").left_out, None);
    let export = in_zone("rack 1");
    assert_eq!(import(&export, &zones)[0].endpoints.len(), 1);
    assert!(export.left_out.unwrap().contains("\"rack 1\""));
}

#[test]
fn an_empty_zone_or_hint_is_none_and_causes_no_report() {
    let endpoint =
        json!({"addresses": ["10.0.0.1"], "zone": "", "hints": {"forZones": [{"name": ""}]}});
    let slices = [slice(KUBERNETES_CONTROLLER, endpoint)];
    let export = export(&service(), &slices, &ZoneMap::default());
    let exported = &export.targets[0].endpoint;
    assert_eq!((&exported.place.zone, &exported.place.hint), (&None, &None));
    assert_eq!(export.left_out, None);
}

#[test]
fn slices_that_a_multi_cluster_tool_copied_in_are_not_exported() {
    for (manager, copied) in [
        ("endpointslice-dispatch-controller.karmada.io", true),
        ("mirror", true),
        ("endpointslicemirroring-controller.k8s.io", false),
        (KUBERNETES_CONTROLLER, false),
    ] {
        let slices = [slice(manager, json!({"addresses": ["10.0.0.1"]}))];
        let export = export(&service(), &slices, &ZoneMap::default());
        assert_eq!(export.targets.is_empty(), copied, "{manager}");
        assert_eq!(export.copied_by.as_deref(), copied.then_some(manager));
        assert_eq!(export.left_out, None);
    }
}

#[test]
fn a_hint_follows_its_zones_id_and_is_not_stored_where_traffic_distribution_implies_it() {
    let zones = |name: &str| ZoneMap::new(&[(name.into(), "az2".into())]);
    let hinted = |service: &Value, hint: &str| {
        let endpoint = json!({"addresses": ["10.0.0.1"], "zone": "north", "hints": {"forZones": [{"name": hint}]}});
        export(
            service,
            &[slice(KUBERNETES_CONTROLLER, endpoint)],
            &zones("south"),
        )
    };
    let imported_hint = |export: &LocalExport| {
        let mut group = import(export, &zones("east")).remove(0);
        group.endpoints.pop_first().unwrap().1.hint
    };
    assert_eq!(
        imported_hint(&hinted(&service(), "south")).as_deref(),
        Some("east")
    );

    let mut close = service();
    close["trafficDistribution"] = json!("PreferClose");
    let implied = hinted(&close, "north");
    assert_eq!(implied.targets[0].endpoint.place.hint, None);
    assert_eq!(imported_hint(&implied).as_deref(), Some("north"));
}

#[test]
fn only_a_headless_service_stores_that_it_publishes_unready_addresses() {
    for (cluster_ip, stored) in [("None", true), ("172.20.0.1", false)] {
        let service = json!({"clusterIP": cluster_ip, "publishNotReadyAddresses": true});
        assert_eq!(
            export(&service, &[], &ZoneMap::default())
                .spec
                .publish_not_ready,
            stored
        );
    }
}
