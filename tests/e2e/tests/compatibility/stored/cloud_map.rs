//! Namespaces, services, records, pages and beacons. Their contents are read as docs/formats.md says,
//! with none of the controller's code.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use cloudmap_sim::{Attributes, ServiceSpec};
use mcs_lab::Lab;
use mcs_lab::api::{elements, text};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::mask_millis;
use crate::golden::replaced;

type Instances = BTreeMap<String, Attributes>;

/// How the further pieces of a long attribute start.
const CUT: [&str; 3] = ["MCS_SPEC_", "MCS_CHANGES_", "MCS_DATA_"];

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

pub fn comparable(stored: &Value) -> Result<Value> {
    let mut masked = stored.clone();
    for service in masked["services"].as_array_mut().into_iter().flatten() {
        let mut list = Vec::new();
        for (id, attributes) in instances(service)? {
            let instance = comparable_instance(&attributes, stored).context(id.clone())?;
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
    Ok(masked)
}

fn instances(service: &Value) -> Result<Instances> {
    Ok(serde_json::from_value(service["instances"].clone())?)
}

fn comparable_instance(attributes: &Attributes, stored: &Value) -> Result<Value> {
    let mut masked = json!({});
    // A cluster that loses the race to create a service may take it for another's for a moment.
    for (key, value) in attributes.iter().filter(|(key, _)| *key != "MCS_JOINED") {
        masked[key] = match key.as_str() {
            "K8S_CONTROLLER" => json!(value.split(' ').next()),
            "MCS_STAMP" | "MCS_CLAIMED" | "MCS_EPOCH" | "MCS_WRITTEN" => mask_millis(value),
            "MCS_HEARTBEAT" | "MCS_SEQUENCE" => value.parse::<u64>().map(|_| json!("<count>"))?,
            "MCS_SPEC" => spec(&joined(attributes, key))?,
            "MCS_CHANGES" => changes(&joined(attributes, key), &attributes["CLUSTER_ID"], stored)?,
            "MCS_DATA" => page(&joined(attributes, key))?,
            "MCS_SUM" => json!("<fingerprint>"),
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

/// For each service that a beacon announces, whether it tells the truth about the cluster's records.
fn changes(text: &str, cluster: &str, stored: &Value) -> Result<Value> {
    let mut verdicts = json!({});
    for change in text.split(',') {
        let (key, numbers) = change.split_once('=').context("a change has no =")?;
        let numbers = numbers.split('.').map(|hex| u64::from_str_radix(hex, 16));
        let [digest, count, stamp, ..] = numbers.collect::<Result<Vec<_>, _>>()?[..] else {
            bail!("the change {change} lacks a number");
        };
        let mut records = records_of(key, stored)?;
        records.retain(|_, record| record["CLUSTER_ID"] == cluster);
        let sum = records.iter().map(fingerprint).fold(0, u64::wrapping_add);
        let stamps = records
            .values()
            .map(|one| one.get("MCS_STAMP")?.parse().ok());
        verdicts[key] = json!({
            "digestIsRight": digest == sum % (1 << 32),
            "instances": count,
            "stampCoversThem": stamps.max().flatten() <= Some(stamp),
        });
    }
    Ok(verdicts)
}

/// In either layout.
fn records_of(key: &str, stored: &Value) -> Result<Instances> {
    let (namespace, name) = mcs_lab::split_key(key)?;
    let service = elements(&stored["services"]).iter().find(|service| {
        (service["namespace"] == namespace && service["name"] == name)
            || service["name"] == format!("{name}.{namespace}")
    });
    instances(service.with_context(|| format!("Cloud Map has no service for {key}"))?)
}

fn fingerprint((id, attributes): (&String, &Attributes)) -> u64 {
    let covered = attributes
        .iter()
        .filter(|(key, _)| *key != "K8S_CONTROLLER");
    let mut hash = Sha256::new();
    for part in [id]
        .into_iter()
        .chain(covered.flat_map(|(key, value)| [key, value]))
    {
        hash.update(part);
        hash.update([0]);
    }
    let first = hash.finalize().into_iter().take(8);
    first.fold(0, |number, byte| number << 8 | u64::from(byte))
}
