//! The objects that a controller writes in its cluster.

use std::iter;

use anyhow::Result;
use mcs_lab::api::{elements, name_of, text};
use mcs_lab::{Cluster, Kind};
use serde_json::{Value, json};

use super::mask_millis;
use crate::golden::{for_each_field, keyed, remove, replaced};
use crate::scenario::{LEASE_NAMESPACE, NAMESPACE};

const IMPORTED: &str = "multicluster.kubernetes.io/service-name";
/// Each with its namespace and label selector. Owners come before what they own.
const KINDS: [(Kind, &str, &str); 5] = [
    (Kind::IMPORT, NAMESPACE, ""),
    (Kind::SERVICE, NAMESPACE, IMPORTED),
    (Kind::SLICE, NAMESPACE, IMPORTED),
    (Kind::EXPORT, NAMESPACE, ""),
    (Kind::LEASE, LEASE_NAMESPACE, ""),
];

/// By kind, and sorted by name.
pub async fn read(cluster: &Cluster) -> Result<Value> {
    let mut stored = json!({});
    for (kind, namespace, selector) in KINDS {
        let mut objects = cluster.list(kind, namespace, selector).await?;
        for object in &mut objects {
            remove(
                &mut object["metadata"],
                &["managedFields", "resourceVersion"],
            );
        }
        stored[kind.name] = objects.into();
    }
    Ok(stored)
}

/// Adds what [`read`] returned to a cluster that has the scenario. UIDs and IPs are given out anew.
pub async fn restore(cluster: &Cluster, stored: &Value) -> Result<()> {
    let mut renewed = stored.clone();
    for (kind, namespace, _) in KINDS.into_iter().filter(|(kind, ..)| *kind != Kind::EXPORT) {
        for old in elements(&renewed[kind.name]).to_vec() {
            let mut object = old.clone();
            remove(&mut object["metadata"], &["uid"]);
            if kind == Kind::SERVICE && old["spec"]["clusterIP"] != "None" {
                remove(&mut object["spec"], &["clusterIP", "clusterIPs"]);
            }
            let new = cluster.create(kind, namespace, &object).await?;
            for (old, new) in given_out(&old).zip(given_out(&new)) {
                renewed = replaced(&renewed, &old.to_string(), &new.to_string())?;
            }
        }
    }
    for import in elements(&renewed[Kind::IMPORT.name]) {
        let ips = json!({"spec": {"ips": import["spec"]["ips"]}});
        complete(cluster, Kind::IMPORT, import, ips).await?;
    }
    for export in elements(&renewed[Kind::EXPORT.name]) {
        let finalizers = json!({"metadata": {"finalizers": export["metadata"]["finalizers"]}});
        complete(cluster, Kind::EXPORT, export, finalizers).await?;
    }
    Ok(())
}

/// What the API server chose for an object: its UID, and then its IPs.
fn given_out(object: &Value) -> impl Iterator<Item = &Value> {
    let ips = elements(&object["spec"]["clusterIPs"]).iter();
    iter::once(&object["metadata"]["uid"]).chain(ips.filter(|ip| *ip != "None"))
}

/// Applies a patch, and the object's status.
async fn complete(cluster: &Cluster, kind: Kind, object: &Value, patch: Value) -> Result<()> {
    cluster
        .patch(kind, NAMESPACE, name_of(object), &patch)
        .await?;
    let name = format!("{}/status", name_of(object));
    let patch = json!({"status": object["status"]});
    cluster.patch(kind, NAMESPACE, &name, &patch).await?;
    Ok(())
}

/// A UID or an IP becomes the name of its object, so references to it are still compared.
pub fn comparable(stored: &Value) -> Result<Value> {
    let mut masked = stored.clone();
    for (kind, ..) in KINDS {
        for object in elements(&stored[kind.name]) {
            for (number, value) in given_out(object).enumerate() {
                let what = if number == 0 {
                    "UID".into()
                } else {
                    format!("IP {number}")
                };
                let mask = json!(format!("<{what} of {} {}>", kind.name, name_of(object)));
                masked = replaced(&masked, &value.to_string(), &mask.to_string())?;
            }
        }
    }
    for_each_field(&mut masked, &|key, value| match key {
        "metadata" => remove(value, &["creationTimestamp", "generation"]),
        "conditions" if value.is_array() => *value = keyed(value, "type"),
        "message" | "lastTransitionTime" | "acquireTime" | "renewTime" => *value = json!("<text>"),
        "observedGeneration" | "leaseTransitions" => *value = json!("<count>"),
        "cloudmap-mcs.internal/stamp" => *value = mask_millis(&text(value)),
        // An import has this one or not, by the order of the changes.
        "annotations" => remove(value, &["cloudmap-mcs.internal/pages"]),
        // What follows the last underscore is random.
        "holderIdentity" | "cloudmap-mcs.internal/released-by" => {
            *value = json!(text(value).rsplit_once('_').map(|(holder, _)| holder));
        }
        "endpoints" => {
            if let Some(endpoints) = value.as_array_mut() {
                endpoints.sort_by_key(|endpoint| text(&endpoint["addresses"][0]));
            }
        }
        _ => {}
    });
    Ok(masked)
}

/// The ServiceImports, their Services and their slices, made [`comparable`].
pub fn comparable_imports(stored: &Value) -> Result<Value> {
    let mut imports = comparable(stored)?;
    remove(&mut imports, &[Kind::EXPORT.name, Kind::LEASE.name]);
    Ok(imports)
}
