//! As much of a Kubernetes API server as the controller uses, in this process.

mod objects;
mod requests;

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::time::Instant;

use cloudmap_mcs::testing::{Connection, WallClock};
pub use objects::{Author, Backup, Change, Kind, Name, Objects};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    /// Connections are refused.
    Down,
    /// Half of the requests get 429.
    Overloaded,
    /// Half of the writes take effect and get no answer.
    LosingAnswers,
    /// Watches deliver this late.
    Lagging(Duration),
    /// Watches end this late, as behind a backlog of events.
    EndingLate(Duration),
    /// A webhook refuses to let the controller write this kind.
    Refusing(Kind),
    /// A webhook sets a field on those of the controller's Services that lack it.
    Defaulting,
    /// A webhook changes a field that the controller sets on objects of this kind.
    Overriding(Kind),
}

/// The controllers' requests so far, but for Leases and Events.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub lists: usize,
    pub writes: usize,
}

/// Clones share one state.
#[derive(Clone)]
pub struct ApiServer(Arc<Mutex<State>>);

struct State {
    objects: Objects,
    trouble: Option<Trouble>,
    rng: Rng,
    /// Connections are refused until then, whatever `trouble` is.
    stopped_until: Instant,
    /// Clients that were made under a lower number hear nothing more.
    network: u64,
    counts: Counts,
    /// What is left of each paged list, with its version.
    continuations: Vec<(u64, Vec<Arc<serde_json::Value>>)>,
}

impl ApiServer {
    pub fn new(cluster: &'static str, clock: WallClock, rng: Rng) -> Self {
        Self(Arc::new(Mutex::new(State {
            objects: Objects::new(cluster, clock),
            trouble: None,
            rng,
            stopped_until: Instant::now(),
            network: 0,
            counts: Counts::default(),
            continuations: Vec::new(),
        })))
    }

    /// Direct access, which no trouble touches.
    pub fn objects(&self) -> MappedMutexGuard<'_, Objects> {
        MutexGuard::map(self.0.lock(), |state| &mut state.objects)
    }

    pub fn set_trouble(&self, trouble: Option<Trouble>) {
        let mut state = self.0.lock();
        state.trouble = trouble;
        state.objects.watch_lag = match trouble {
            Some(Trouble::Lagging(lag)) => lag,
            _ => Duration::ZERO,
        };
        if trouble == Some(Trouble::Down) {
            state.objects.end_watches();
        }
    }

    pub fn counts(&self) -> Counts {
        self.0.lock().counts
    }

    /// Every established connection stops carrying data, and none is closed. New ones work.
    pub fn silence_connections(&self) {
        self.0.lock().network += 1;
    }

    /// Takes the objects and their versions back, and refuses connections for `downtime`.
    pub fn restore(&self, backup: &Backup, downtime: Duration) {
        let mut state = self.0.lock();
        state.stopped_until = Instant::now() + downtime;
        state.objects.restore(backup);
    }

    pub fn connection(&self) -> Connection {
        let server = self.clone();
        let connect = move || {
            let (server, network) = (server.clone(), server.0.lock().network);
            let service = tower::service_fn(move |request| server.clone().serve(network, request));
            Ok(kube::Client::new(service, "kube-system"))
        };
        Connection::new(connect).unwrap()
    }
}
