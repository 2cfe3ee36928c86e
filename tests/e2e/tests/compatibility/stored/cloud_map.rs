//! Namespaces, services, records, pages and beacons. Their contents are read as docs/formats.md says,
//! with none of the controller's code.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use cloudmap_sim::{Attributes, ServiceSpec};
use mcs_lab::api::{elements, text};
use mcs_lab::{Lab, holds_pages};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::mask_millis;
use crate::golden::{keyed, replaced};

type Instances = BTreeMap<String, Attributes>;

/// How the further pieces of a long attribute start.
const CUT: [&str; 2] = ["MCS_SPEC_", "MCS_DATA_"];
/// How the attributes of a beacon start that it may leave out. `MCS_JOINED` shows for a moment in a
/// cluster that loses the race to create a service. The others held release 0.2.0's log of changes.
const OPTIONAL: [&str; 3] = ["MCS_JOINED", "MCS_CHANGES", "MCS_BRIEF"];

pub fn read(lab: &Lab) -> Value {
    let admin = lab.cloud_map.admin();
    let namespaces = admin.namespaces().into_iter().map(
        |one| json!({"name": one.name, "id": one.id, "description": one.description, "tags": one.tags}),
    );
    let services = admin.all_services().into_iter().map(|one| {
        json!({
            "namespace": one.namespace,
            "name": one.name,
            "id": one.id,
            "description": one.spec.description,
            "tags": one.spec.tags,
            "dnsRecords": one.spec.dns_records.keys().collect::<Vec<_>>(),
            "instances": one.instances,
        })
    });
    json!({"namespaces": namespaces.collect::<Value>(), "services": services.collect::<Value>()})
}

/// Puts what [`read`] returned into an empty Cloud Map, which gives out ids of its own.
pub fn restore(lab: &Lab, stored: &Value) -> Result<()> {
    let admin = lab.cloud_map.admin();
    let mut services = stored["services"].clone();
    for namespace in elements(&stored["namespaces"]) {
        let id = admin.create_namespace(&text(&namespace["name"]));
        services = replaced(&services, &text(&namespace["id"]), &id)?;
    }
    for service in elements(&services) {
        let (namespace, name) = (text(&service["namespace"]), text(&service["name"]));
        let spec = ServiceSpec::described(&text(&service["description"]));
        let id = admin.create_service_with(&namespace, &name, spec);
        let service = replaced(service, &text(&service["id"]), &id)?;
        admin.seed(&namespace, &name, instances(&service)?);
    }
    Ok(())
}

/// The services of pages go by name under `pageServices`, so that they may be added. No other may.
pub fn comparable(stored: &Value) -> Result<Value> {
    let mut masked = stored.clone();
    for service in masked["services"].as_array_mut().into_iter().flatten() {
        let mut list = Vec::new();
        for (id, attributes) in instances(service)? {
            let instance = comparable_instance(&attributes).context(id.clone())?;
            // Only an attribute that starts with `MCS_` may be added.
            let plain = attributes.keys().filter(|key| !key.starts_with("MCS_"));
            list.push(
                json!({"id": id, "attributes": instance, "plain": plain.collect::<Vec<_>>()}),
            );
        }
        service["instances"] = list.into();
    }
    for one in [&stored["namespaces"], &stored["services"]]
        .into_iter()
        .flat_map(elements)
    {
        let name = format!("<id of {}>", text(&one["name"]));
        masked = replaced(&masked, &text(&one["id"]), &name)?;
    }
    let services = elements(&masked["services"]).iter().cloned();
    let (of_pages, others): (Vec<_>, Vec<_>) =
        services.partition(|service| holds_pages(&text(&service["name"])));
    masked["services"] = others.into();
    masked["pageServices"] = keyed(&of_pages.into(), "name");
    Ok(masked)
}

/// Each page by its id, and each beacon's `MCS_PAGES` by its id, in whichever namespace they are.
pub fn comparable_pages(stored: &Value) -> Result<Value> {
    let mut found = json!({});
    for service in elements(&stored["services"]) {
        for (id, attributes) in instances(service)? {
            if holds_pages(&text(&service["name"])) {
                found[id] = comparable_instance(&attributes)?;
            } else if let Some(index) = attributes.get("MCS_PAGES") {
                found[id] = page_index(index)?;
            }
        }
    }
    Ok(found)
}

fn instances(service: &Value) -> Result<Instances> {
    Ok(serde_json::from_value(service["instances"].clone())?)
}

fn comparable_instance(attributes: &Attributes) -> Result<Value> {
    let mut masked = json!({});
    let is_optional = |key: &str| OPTIONAL.iter().any(|start| key.starts_with(start));
    for (key, value) in attributes.iter().filter(|(key, _)| !is_optional(key)) {
        masked[key] = match key.as_str() {
            "K8S_CONTROLLER" => json!(value.split(' ').next()),
            "MCS_STAMP" | "MCS_CLAIMED" | "MCS_EPOCH" | "MCS_WRITTEN" => mask_millis(value),
            "MCS_HEARTBEAT" | "MCS_SEQUENCE" => value.parse::<u64>().map(|_| json!("<count>"))?,
            "MCS_SPEC" => spec(&joined(attributes, key))?,
            "MCS_DATA" => page(&joined(attributes, key))?,
            "MCS_SUM" => json!({"isRight": *value == page_sum(attributes)}),
            "MCS_PAGES" => page_index(value)?,
            _ if CUT.iter().any(|prefix| key.starts_with(prefix)) => json!("<piece>"),
            _ => json!(value),
        };
    }
    Ok(masked)
}

fn joined(attributes: &Attributes, key: &str) -> String {
    let rest = (1..).map_while(|number| attributes.get(&format!("{key}_{number}")));
    rest.fold(attributes[key].clone(), |whole, piece| whole + piece)
}

fn spec(text: &str) -> Result<Value> {
    let [version, uid, counter, payload] = text.splitn(4, ';').collect::<Vec<_>>()[..] else {
        bail!("the spec {text} lacks a field");
    };
    let payload: Value = if payload.starts_with('{') {
        serde_json::from_str(payload)?
    } else {
        unpacked(payload)?
    };
    Ok(json!({"version": version, "uid": uid, "counter": mask_millis(counter), "payload": payload}))
}

fn unpacked(payload: &str) -> Result<Value> {
    let json = miniz_oxide::inflate::decompress_to_vec(&STANDARD_NO_PAD.decode(payload)?);
    Ok(serde_json::from_slice(
        &json.map_err(|error| anyhow!("{error}"))?,
    )?)
}

fn page(payload: &str) -> Result<Value> {
    let mut services = unpacked(payload)?;
    for service in services.as_array_mut().into_iter().flatten() {
        service["changed"] = mask_millis(&service["changed"].to_string());
    }
    Ok(services)
}

fn page_index(text: &str) -> Result<Value> {
    let [version, since, as_of, pages, complete, digests, ..] =
        text.split(';').collect::<Vec<_>>()[..]
    else {
        bail!("the index {text} lacks a field");
    };
    Ok(json!([
        version,
        mask_millis(since),
        mask_millis(as_of),
        pages,
        complete,
        digests.len()
    ]))
}

/// The fingerprint of a page's other attributes, with an empty id.
fn page_sum(attributes: &Attributes) -> String {
    let covered = attributes
        .iter()
        .filter(|(key, _)| !matches!(key.as_str(), "K8S_CONTROLLER" | "MCS_SUM"));
    let mut hash = Sha256::new_with_prefix([0]);
    for part in covered.flat_map(|(key, value)| [key, value]) {
        hash.update(part);
        hash.update([0]);
    }
    let first = hash.finalize().into_iter().take(8);
    first.map(|byte| format!("{byte:02x}")).collect()
}
