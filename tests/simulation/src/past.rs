//! Reads of beacons and pages from any time in the past. The simulator's own lag ends at 35 s.

use std::collections::BTreeMap;
use std::sync::Arc;

use cloudmap_mcs::testing::{Attributes, Instances, RawInstance, Request, Response};
use cloudmap_sim::Simulator;
use fastrand::Rng;
use parking_lot::Mutex;

use crate::peer::CLUSTERSET;

/// The instances of each service, by id.
type Snapshot = BTreeMap<String, BTreeMap<String, Attributes>>;

#[derive(Clone, Default)]
pub struct Past(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    snapshots: Vec<Snapshot>,
    old_reads: Option<(OldReads, Rng)>,
}

#[derive(Debug)]
pub struct OldReads {
    /// Of all clusters, if absent.
    pub caller: Option<&'static str>,
    pub probability: f64,
    /// They all show this snapshot. Otherwise each shows any.
    pub frozen: Option<usize>,
    pub pages_only: bool,
}

pub fn is_pages(service: &str) -> bool {
    service.starts_with("_pages.")
}

impl Past {
    /// Remembers what Cloud Map has now, and returns how many snapshots there are.
    pub fn record(&self, simulator: &Simulator) -> usize {
        let (admin, mut snapshot) = (simulator.admin(), Snapshot::new());
        for service in admin.all_services() {
            if is_pages(&service.name) || service.name.ends_with(CLUSTERSET) {
                let instances = admin.instances(&service.namespace, &service.name);
                snapshot.insert(service.name, instances);
            }
        }
        let snapshots = &mut self.0.lock().snapshots;
        if snapshots.last() != Some(&snapshot) {
            snapshots.push(snapshot);
        }
        snapshots.len()
    }

    pub fn set(&self, old_reads: Option<(OldReads, Rng)>) {
        self.0.lock().old_reads = old_reads;
    }

    /// An instance that the service had at some time.
    pub fn any_instance(&self, service: &str, rng: &mut Rng) -> Option<(String, Attributes)> {
        let snapshots = &self.0.lock().snapshots;
        let instances = rng.choice(snapshots)?.get(service)?;
        rng.choice(instances)
            .map(|(id, all)| (id.clone(), all.clone()))
    }

    /// Puts an old answer in place of `answer`, if the request gets one.
    pub fn distort(&self, caller: &str, request: Request, answer: &mut Response) {
        let State {
            snapshots,
            old_reads,
        } = &mut *self.0.lock();
        let (Request::DiscoverInstances(call), Some((reads, rng))) = (request, old_reads) else {
            return;
        };
        let applies = (is_pages(&call.service)
            || call.service.ends_with(CLUSTERSET) && !reads.pages_only)
            && reads.caller.is_none_or(|name| name == caller)
            && rng.f64() < reads.probability;
        if !applies {
            return;
        }
        let snapshot = &snapshots[reads.frozen.unwrap_or_else(|| rng.usize(..snapshots.len()))];
        let all = snapshot.get(&call.service).into_iter().flatten();
        let asked = all.filter(|(_, has)| {
            (call.query.as_ref()).is_none_or(|(key, value)| has.get(key) == Some(value))
        });
        let raw = |(id, attributes): (&String, &Attributes)| RawInstance {
            id: id.clone(),
            attributes: attributes.clone(),
        };
        if let Response::DiscoverInstances(Instances { instances, .. }) = answer {
            *instances = asked.map(raw).collect();
        }
    }
}
