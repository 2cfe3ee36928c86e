//! What the importer remembers of its decisions on traffic.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use crate::cluster::LocalState;
use crate::model::import::steer::Steering;
use crate::model::policy::{Clusters, Reason, Setting};
use crate::model::{ClusterId, ServiceKey};

#[derive(Default)]
pub(crate) struct TrafficState {
    /// Only for the imports that have something to remember.
    steering: Mutex<BTreeMap<ServiceKey, Steering>>,
    last_avoid: Mutex<Option<Clusters>>,
}

impl TrafficState {
    /// The clusters to avoid. A value that does not parse keeps the last, which after a restart the
    /// slices show.
    pub(crate) fn avoid(&self, local: &LocalState) -> Clusters {
        let mut last = self.last_avoid.lock();
        match local.policy().avoid {
            Setting::Unset => last.insert(Clusters::default()),
            Setting::Good(clusters) => last.insert(clusters),
            Setting::Bad(_) => last.get_or_insert_with(|| avoided_in_slices(local)),
        }
        .clone()
    }

    /// Takes out the last decision. It is forgotten unless another is [kept](Self::keep).
    pub(crate) fn take(&self, key: &ServiceKey) -> Steering {
        self.steering.lock().remove(key).unwrap_or_default()
    }

    pub(crate) fn keep(&self, key: &ServiceKey, steering: &Steering) {
        if !steering.history.is_empty() || !steering.overridden.is_empty() {
            self.steering.lock().insert(key.clone(), steering.clone());
        }
    }

    pub(crate) fn explain_overrides(&self, key: &ServiceKey) -> Option<String> {
        self.steering.lock().get(key)?.explain_overrides()
    }

    /// Each import and cluster that gets traffic against a request, with that request.
    pub(crate) fn overrides(&self) -> Vec<(ServiceKey, ClusterId, Reason)> {
        let all = self.steering.lock();
        let overrides = all.iter().flat_map(|(key, steering)| {
            let overridden = steering.overridden.iter();
            overridden.map(|(cluster, asked)| (key.clone(), cluster.clone(), *asked))
        });
        overrides.collect()
    }
}

fn avoided_in_slices(local: &LocalState) -> Clusters {
    let slices = local.caches.import.slices.all().into_iter();
    let avoided = slices.filter_map(|(_, slice)| {
        let mut entries = slice.content.endpoints.iter();
        let is_avoided = entries.any(|entry| entry.withheld == Some(Reason::Avoided));
        slice.content.cluster.clone().filter(|_| is_avoided)
    });
    avoided.collect()
}
