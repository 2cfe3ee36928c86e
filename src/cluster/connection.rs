//! The process's connections to the API server, and how they are replaced.
//!
//! Established connections can all stop carrying data at once, as when a load balancer or a NAT
//! gateway loses its state. Each pooled one would then cost a request its whole timeout.

use std::sync::Arc;

use kube::Client;
use parking_lot::Mutex;
use tracing::{debug, warn};

use crate::tasks::Watched;
use crate::telemetry::logs::describe;

/// A client without limits, and its pool of connections. Clones share them.
#[derive(Clone)]
pub struct Connection(Arc<Shared>);

struct Shared {
    connect: Box<dyn Fn() -> kube::Result<Client> + Send + Sync>,
    client: Mutex<Client>,
    generation: Watched<Generation>,
}

/// Rises whenever open watches can no longer be trusted.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Generation {
    pool: u64,
    /// How often the API server was found restored to an older state.
    pub restores: u64,
}

impl Connection {
    /// `connect` is called now, and whenever the pool is to be replaced.
    pub fn new(
        connect: impl Fn() -> kube::Result<Client> + Send + Sync + 'static,
    ) -> kube::Result<Self> {
        Ok(Self(Arc::new(Shared {
            client: Mutex::new(connect()?),
            connect: Box::new(connect),
            generation: Watched::default(),
        })))
    }

    pub fn client(&self) -> Client {
        self.0.client.lock().clone()
    }

    pub fn generation(&self) -> Generation {
        *self.0.generation.borrow()
    }

    /// Completes once `generation` is no longer the current one.
    pub async fn superseded(&self, generation: Generation) {
        self.0.generation.wait_for(|now| *now != generation).await;
    }

    /// Replaces the pool, since a request of `generation` got no answer. Open watches start again.
    pub fn reconnect(&self, generation: Generation) {
        let mut current = self.generation();
        if current.pool != generation.pool {
            return;
        }
        match (self.0.connect)() {
            Ok(client) => *self.0.client.lock() = client,
            Err(error) => warn!(
                error = describe(&error),
                "cannot make a new Kubernetes client, so the old one stays. Check the kubeconfig's credentials"
            ),
        }
        debug!("replacing the connections to the API server");
        current.pool += 1;
        self.0.generation.set(current);
    }

    /// Makes every watch list again. Returns `false` if that has happened since `generation`.
    pub fn report_restore(&self, generation: Generation) -> bool {
        let mut current = self.generation();
        let is_new = current.restores == generation.restores;
        if is_new {
            current.restores += 1;
            self.0.generation.set(current);
        }
        is_new
    }
}
