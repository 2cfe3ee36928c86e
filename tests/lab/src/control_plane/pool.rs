//! Lends control planes to one test after another, since starting one costs seconds of CPU.

use std::ops::Deref;
use std::sync::LazyLock;
use std::thread::available_parallelism;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{ClusterSpec, ControlPlane};
use crate::skip;

static IDLE: Mutex<Vec<ControlPlane>> = Mutex::new(Vec::new());

/// More starts at once than cores would finish no sooner, and starve the tests that are running.
static STARTS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(available_parallelism().map_or(2, usize::from)));

/// A control plane in its first state. One of the default kind goes back to the pool when dropped.
pub(crate) struct Lease {
    plane: Option<ControlPlane>,
    reusable: bool,
}

impl Lease {
    pub(crate) async fn take(spec: &ClusterSpec) -> Result<Self> {
        skip::unless_clusters_allowed()?;
        let reusable = *spec == ClusterSpec::default();
        let lease = |plane| Self {
            plane: Some(plane),
            reusable,
        };
        if reusable && let Some(plane) = wiped_idle_plane().await {
            return Ok(lease(plane));
        }
        let _turn = STARTS.acquire().await?;
        // One may have come back during the wait.
        if reusable && let Some(plane) = wiped_idle_plane().await {
            return Ok(lease(plane));
        }
        Ok(lease(ControlPlane::start(spec).await?))
    }
}

async fn wiped_idle_plane() -> Option<ControlPlane> {
    loop {
        let plane = IDLE.lock().pop()?;
        match plane.wipe().await {
            Ok(()) => return Some(plane),
            Err(reason) => eprintln!("not reusing a control plane: {reason:#}"),
        }
    }
}

impl Deref for Lease {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        self.plane.as_ref().expect("present until dropped")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(plane) = self.plane.take()
            && self.reusable
            && plane.is_undisturbed()
        {
            IDLE.lock().push(plane);
        }
    }
}
