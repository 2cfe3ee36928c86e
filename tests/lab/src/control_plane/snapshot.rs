//! Takes a cluster back to how it began, by editing etcd behind the API server.
//!
//! That takes milliseconds, covers every kind of object and ignores finalizers. The API server and
//! the controller manager watch etcd, so to them these are ordinary deletions.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use kube::Client;
use serde_json::{Value, json};

use super::etcd::call;

/// Keys that the API server keeps rewriting for itself.
const HOUSEKEEPING: [&str; 3] = [
    "/registry/leases/kube-system/apiserver-",
    "/registry/masterleases/",
    "/registry/ranges/",
];

/// etcd's limit.
const OPERATIONS_PER_TRANSACTION: usize = 128;

/// The revision of each key's last change.
#[derive(PartialEq, Eq)]
pub(super) struct Snapshot(BTreeMap<String, String>);

impl Snapshot {
    pub(super) async fn take(etcd: &Client) -> Result<Self> {
        let everything = json!({"key": BASE64.encode("/registry/"), "range_end": BASE64.encode("/registry0"), "keys_only": true});
        let mut revisions = BTreeMap::new();
        for entry in call(etcd, "range", &everything).await?["kvs"]
            .as_array()
            .into_iter()
            .flatten()
        {
            let key = String::from_utf8(BASE64.decode(entry["key"].as_str().unwrap_or_default())?)?;
            if !HOUSEKEEPING.iter().any(|prefix| key.starts_with(prefix)) {
                revisions.insert(key, entry["mod_revision"].to_string());
            }
        }
        Ok(Self(revisions))
    }

    /// Deletes what was added since. Fails if deleting is not enough to undo what happened.
    pub(super) async fn restore(&self, etcd: &Client) -> Result<()> {
        for _ in 0..20 {
            let now = Self::take(etcd).await?;
            if now == *self {
                return Ok(());
            }
            for (key, revision) in &self.0 {
                ensure!(now.0.get(key) == Some(revision), "{key} was changed");
            }
            let added: Vec<&String> = now
                .0
                .keys()
                .filter(|key| !self.0.contains_key(*key))
                .collect();
            // These change the API server itself, which takes its time to forget them.
            ensure!(
                !added
                    .iter()
                    .any(|key| key.contains("/customresourcedefinitions/")
                        || key.starts_with("/registry/validating")
                        || key.starts_with("/registry/mutating")),
                "the API was extended"
            );
            for keys in added.chunks(OPERATIONS_PER_TRANSACTION) {
                let deletions: Vec<Value> = keys
                    .iter()
                    .map(|key| json!({"request_delete_range": {"key": BASE64.encode(key)}}))
                    .collect();
                call(etcd, "txn", &json!({"success": deletions})).await?;
            }
            // The controller manager may yet write something from its stale cache.
            tokio::time::sleep(Duration::from_millis(150)).await;
        }
        bail!("something keeps writing to the cluster")
    }
}
