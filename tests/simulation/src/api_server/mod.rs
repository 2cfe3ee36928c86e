//! As much of a Kubernetes API server as the controller uses, in this process.

mod objects;
mod requests;

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use cloudmap_mcs::testing::WallClock;
pub use objects::{Author, Change, Kind, Name, Objects};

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
    /// A webhook refuses to let the controller write this kind.
    Refusing(Kind),
}

/// Clones share one state.
#[derive(Clone)]
pub struct ApiServer(Arc<Mutex<State>>);

struct State {
    objects: Objects,
    trouble: Option<Trouble>,
    rng: Rng,
    /// What is left of each paged list, with its version.
    continuations: Vec<(u64, Vec<Arc<serde_json::Value>>)>,
}

impl ApiServer {
    pub fn new(cluster: &'static str, clock: WallClock, rng: Rng) -> Self {
        Self(Arc::new(Mutex::new(State {
            objects: Objects::new(cluster, clock),
            trouble: None,
            rng,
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

    pub fn client(&self) -> kube::Client {
        let server = self.clone();
        let service = tower::service_fn(move |request| server.clone().serve(request));
        kube::Client::new(service, "kube-system")
    }
}
