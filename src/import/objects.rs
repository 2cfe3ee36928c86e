//! Our objects as JSON. Each serves as a merge patch, where `null` removes, and without its nulls
//! as a new object.

use std::net::IpAddr;

use kube::Resource;
use serde_json::{Map, Value, json};

use crate::api::{ServiceImport, ServiceImportSpec, ServiceImportStatus, marks};
use crate::model::import::objects::{ImportMetadata, ImportObject, ServiceContent, SliceEndpoint};
use crate::model::import::slices::SliceWrite;
use crate::model::{IpFamily, Metadata, Port, ServiceKey};

pub fn without_nulls(mut object: Value) -> Value {
    match &mut object {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields
                .values_mut()
                .for_each(|value| *value = without_nulls(value.take()));
        }
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| *item = without_nulls(item.take())),
        _ => {}
    }
    object
}

/// `blockOwnerDeletion` would need the right to update the import's finalizers.
fn owned_by(key: &ServiceKey, uid: &str) -> Value {
    json!([{
        "apiVersion": ServiceImport::api_version(&()),
        "kind": ServiceImport::kind(&()),
        "name": key.name(),
        "uid": uid,
        "controller": true,
    }])
}

fn ports(ports: &[Port]) -> Value {
    let port = |port: &Port| json!({"name": port.name, "protocol": port.protocol, "port": port.port, "appProtocol": port.app_protocol});
    without_nulls(ports.iter().map(port).collect())
}

fn replacing(old: &Metadata, new: &Metadata) -> Map<String, Value> {
    old.keys()
        .chain(new.keys())
        .map(|key| (key.clone(), json!(new.get(key))))
        .collect()
}

pub fn import(
    key: &ServiceKey,
    old: Option<&ImportObject>,
    new: &ImportMetadata,
    spec: &ServiceImportSpec,
) -> Value {
    let had = old.map(ImportMetadata::of).unwrap_or_default();
    let unless_empty = |list: &[String]| (!list.is_empty()).then(|| json!(list));
    json!({
        "apiVersion": ServiceImport::api_version(&()),
        "kind": ServiceImport::kind(&()),
        "metadata": {
            "name": key.name(),
            "uid": old.map(|old| &old.uid),
            "labels": replacing(&had.labels, &new.labels),
            "annotations": replacing(&had.annotations, &new.annotations),
        },
        "spec": {
            "type": spec.service_type,
            "ports": spec.ports,
            "ips": unless_empty(&spec.ips),
            "ipFamilies": unless_empty(&spec.ip_families),
            "sessionAffinity": spec.session_affinity,
            "sessionAffinityConfig": spec.session_affinity_config,
            "internalTrafficPolicy": spec.internal_traffic_policy,
            "trafficDistribution": spec.traffic_distribution,
        },
    })
}

pub fn import_status(status: &ServiceImportStatus) -> Value {
    json!({"status": {
        "clusters": status.clusters,
        "conditions": status.conditions,
        "endpointSliceObjects": status.endpoint_slice_objects,
    }})
}

pub fn service(key: &ServiceKey, name: &str, content: &ServiceContent, headless: bool) -> Value {
    let mut service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {
            "name": name,
            "labels": {marks::MANAGED_BY: marks::CONTROLLER, marks::MCS_SERVICE: key.name()},
            "annotations": {marks::RETIRE_AT: content.retire_at.map(|at| at.to_string())},
            "ownerReferences": owned_by(key, &content.owner),
        },
        "spec": {
            "type": "ClusterIP",
            "ports": ports(&content.ports),
            "sessionAffinity": content.routing.affinity(),
            "sessionAffinityConfig": content.routing.affinity_config(),
            "internalTrafficPolicy": content.routing.internal_traffic_policy(),
            "trafficDistribution": content.routing.traffic_distribution,
            "selector": null,
            "externalIPs": null,
            "externalName": null,
        },
    });
    if headless {
        service["spec"]["clusterIP"] = json!("None");
    } else if content.dual_stack {
        service["spec"]["ipFamilyPolicy"] = json!("PreferDualStack");
    }
    service
}

/// Only the first family is named, so that a single-stack cluster takes a dual-stack service.
pub fn addressed(mut service: Value, family: IpFamily, ips: &[IpAddr]) -> Value {
    let spec = &mut service["spec"];
    match ips.first() {
        Some(first) => (spec["clusterIP"], spec["clusterIPs"]) = (json!(first), json!(ips)),
        None => spec["ipFamilies"] = json!([family]),
    }
    service
}

fn endpoint(SliceEndpoint { endpoint, hinted }: &SliceEndpoint) -> Value {
    without_nulls(json!({
        "addresses": [endpoint.address],
        "conditions": {"ready": endpoint.ready, "serving": endpoint.serving, "terminating": endpoint.terminating},
        "hostname": endpoint.hostname,
        "nodeName": endpoint.node,
        "zone": endpoint.zone,
        "hints": hinted.then(|| json!({"forZones": [{"name": endpoint.zone}]})),
    }))
}

pub fn slice(key: &ServiceKey, write: &SliceWrite) -> Value {
    let content = &write.content;
    json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {
            "name": write.name,
            "labels": {
                marks::SLICE_MANAGED_BY: marks::CONTROLLER,
                marks::SLICE_SERVICE: content.service,
                marks::MCS_SERVICE: key.name(),
                marks::SOURCE_CLUSTER: content.cluster,
                marks::HEADLESS: content.headless.then_some(""),
            },
            "annotations": {
                marks::STAMP: (write.stamp > 0).then(|| write.stamp.to_string()),
                marks::STALE: content.stale.then_some("true"),
            },
            "ownerReferences": owned_by(key, &content.owner),
        },
        "addressType": content.family,
        "ports": ports(&content.ports),
        "endpoints": content.endpoints.iter().map(endpoint).collect::<Value>(),
    })
}
