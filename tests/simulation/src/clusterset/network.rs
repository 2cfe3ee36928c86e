//! What answers the checks of `--check-reachability`. No socket is opened.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;

use cloudmap_mcs::api::marks;
use cloudmap_mcs::testing::{Answer, Dialer};
use futures::FutureExt;
use futures::future::{pending, ready};
use parking_lot::{Mutex, MutexGuard};

use super::routes::items;
use crate::api_server::{ApiServer, Kind};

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
        self.dialled.insert(address);
        answer
    }
}
