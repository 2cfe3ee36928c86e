//! What answers the checks of `--check-reachability`. No socket is opened.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use cloudmap_mcs::api::marks;
use cloudmap_mcs::testing::{Answer, Dialer};
use futures::FutureExt;
use futures::future::{pending, ready};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::routes::items;
use crate::api_server::{ApiServer, Kind};

/// No verdict may rest on a shorter run of failures.
const PATIENCE: Duration = Duration::from_secs(5);

/// Clones share one state.
#[derive(Clone, Default)]
pub struct Network(Arc<Mutex<State>>);

/// Clusters go by their names.
#[derive(Default)]
pub struct State {
    clusters: Vec<(&'static str, ApiServer)>,
    /// From the first to the second, nothing arrives.
    pub cut: BTreeSet<(&'static str, &'static str)>,
    /// Their pods are dead, whatever their slices say.
    pub dead: BTreeSet<&'static str>,
    /// Nothing listens at these addresses.
    pub closed: BTreeSet<String>,
    /// Every address that has been dialled.
    pub dialled: BTreeSet<String>,
    /// The id of the cluster that last had each address.
    pub owners: BTreeMap<String, &'static str>,
    /// Since when the first's checks of the cluster with the second id have all failed.
    failing: BTreeMap<(&'static str, &'static str), Instant>,
    /// Those for which that has gone on for long enough, as it does if an import has only old pods.
    pub unanswered: BTreeSet<(&'static str, &'static str)>,
}

impl Network {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    pub fn join(&self, name: &'static str, api: &ApiServer) {
        self.state().clusters.push((name, api.clone()));
    }

    pub fn dialer(&self, from: &'static str) -> Dialer {
        let network = self.clone();
        Arc::new(move |target| match network.state().answer(from, target) {
            Answer::None => pending().boxed(),
            answer => ready(answer).boxed(),
        })
    }
}

impl State {
    /// A pod answers while one of its own cluster's slices lists it.
    fn answer(&mut self, from: &'static str, target: SocketAddr) -> Answer {
        let address = target.ip().to_string();
        let has_it = |api: &ApiServer| {
            let objects = api.objects();
            let own = objects.all(Kind::EndpointSlice).map(|(_, slice)| slice);
            let own =
                own.filter(|slice| slice["metadata"]["labels"][marks::SOURCE_CLUSTER].is_null());
            let mut endpoints = own.flat_map(|slice| items(&slice["endpoints"]));
            endpoints.any(|endpoint| endpoint["addresses"][0] == *address)
        };
        let mut clusters = self.clusters.iter();
        let is_there = clusters.any(|(name, api)| {
            !self.dead.contains(name) && !self.cut.contains(&(from, name)) && has_it(api)
        });
        let answer = match is_there {
            true if self.closed.contains(&address) => Answer::Refused,
            true => Answer::Accepted,
            false => Answer::None,
        };
        if let Some(pair) = self.owners.get(&address).map(|to| (from, *to)) {
            if answer != Answer::None {
                self.failing.remove(&pair);
            } else if self
                .failing
                .entry(pair)
                .or_insert_with(Instant::now)
                .elapsed()
                >= PATIENCE
            {
                self.unanswered.insert(pair);
            }
        }
        self.dialled.insert(address);
        answer
    }
}
