//! Watches one cluster's imported slices, and notes when each address became ready or stopped being so.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures::TryStreamExt;
use mcs_lab::api::{name_of, text};
use mcs_lab::{Change, Cluster, ImportedEndpoint, Kind};
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinHandle;

const IMPORTED: &str = "multicluster.kubernetes.io/source-cluster";

/// The benchmarks never use an address twice, so an address identifies an endpoint.
#[derive(Default)]
pub struct Imported {
    by_slice: HashMap<String, Vec<String>>,
    /// In how many slices each address is ready.
    ready: HashMap<String, usize>,
    arrivals: HashMap<String, Instant>,
    departures: HashMap<String, Instant>,
}

impl Imported {
    pub fn ready_count(&self) -> usize {
        self.ready.len()
    }

    pub fn is_ready(&self, address: &str) -> bool {
        self.ready.contains_key(address)
    }

    /// When it was first ready.
    pub fn arrival(&self, address: &str) -> Option<Instant> {
        self.arrivals.get(address).copied()
    }

    /// When it last stopped being ready.
    pub fn departure(&self, address: &str) -> Option<Instant> {
        self.departures.get(address).copied()
    }

    fn apply(&mut self, change: &Change) {
        match change {
            Change::Applied(slice) => {
                let ready = ImportedEndpoint::all_in(slice)
                    .into_iter()
                    .filter(|endpoint| endpoint.ready);
                self.set_slice(
                    slice_key(slice),
                    ready.map(|endpoint| endpoint.address).collect(),
                );
            }
            Change::Deleted(slice) => self.set_slice(slice_key(slice), Vec::new()),
        }
    }

    fn replace_all(&mut self, slices: Vec<Value>) {
        let mut vanished = self.by_slice.clone();
        for slice in slices {
            vanished.remove(&slice_key(&slice));
            self.apply(&Change::Applied(slice));
        }
        vanished
            .into_keys()
            .for_each(|key| self.set_slice(key, Vec::new()));
    }

    fn set_slice(&mut self, key: String, addresses: Vec<String>) {
        let now = Instant::now();
        for address in &addresses {
            *self.ready.entry(address.clone()).or_default() += 1;
            self.arrivals.entry(address.clone()).or_insert(now);
        }
        for address in self.by_slice.insert(key, addresses).unwrap_or_default() {
            match self.ready.get_mut(&address) {
                Some(slices) if *slices > 1 => *slices -= 1,
                _ => {
                    self.ready.remove(&address);
                    self.departures.insert(address, now);
                }
            }
        }
    }
}

fn slice_key(slice: &Value) -> String {
    format!(
        "{}/{}",
        text(&slice["metadata"]["namespace"]),
        name_of(slice)
    )
}

pub struct Observer {
    imported: watch::Receiver<Imported>,
    task: JoinHandle<()>,
}

impl Observer {
    pub fn start(cluster: &Cluster) -> Self {
        let (sender, imported) = watch::channel(Imported::default());
        let cluster = cluster.clone();
        let task = tokio::spawn(async move {
            loop {
                // The API server drops a watcher that falls behind.
                if let Err(error) = follow(&cluster, &sender).await {
                    eprintln!("watching cluster {} again after: {error:#}", cluster.name());
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        });
        Self { imported, task }
    }

    pub fn read<T>(&self, look: impl FnOnce(&Imported) -> T) -> T {
        look(&self.imported.borrow())
    }

    /// Wakes at each change until `look` finds something.
    pub async fn until<T>(&self, look: impl Fn(&Imported) -> Option<T>) -> Result<T> {
        let mut changes = self.imported.clone();
        loop {
            if let Some(found) = look(&changes.borrow_and_update()) {
                return Ok(found);
            }
            changes
                .changed()
                .await
                .map_err(|_| anyhow!("the observer has stopped"))?;
        }
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn follow(cluster: &Cluster, imported: &watch::Sender<Imported>) -> Result<()> {
    let (slices, mut changes) = cluster.watch(Kind::SLICE, "", IMPORTED).await?;
    imported.send_modify(|imported| imported.replace_all(slices));
    while let Some(change) = changes.try_next().await? {
        imported.send_modify(|imported| imported.apply(&change));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn slice(name: &str, address: &str, ready: bool) -> Value {
        json!({"metadata": {"name": name}, "endpoints": [{"addresses": [address], "conditions": {"ready": ready}}]})
    }

    #[test]
    fn an_address_departs_only_when_no_slice_has_it_ready() {
        let mut imported = Imported::default();
        for name in ["one", "one", "two"] {
            imported.apply(&Change::Applied(slice(name, "10.1.0.1", true)));
        }
        imported.apply(&Change::Applied(slice("one", "10.1.0.1", false)));
        assert!(imported.is_ready("10.1.0.1") && imported.departure("10.1.0.1").is_none());

        imported.replace_all(vec![slice("one", "10.1.0.2", true)]);
        assert!(imported.departure("10.1.0.1").is_some() && imported.arrival("10.1.0.2").is_some());
        assert_eq!(imported.ready_count(), 1);
    }
}
