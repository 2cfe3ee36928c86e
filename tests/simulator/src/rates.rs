//! Rate limits. AWS publishes those of discovery only; the presets for the control plane are the
//! client-side limits of two AWS controllers.

use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub per_second: f64,
    pub burst: f64,
}

impl Rate {
    pub const UNLIMITED: Self = Self::new(f64::INFINITY, f64::INFINITY);

    pub const fn new(per_second: f64, burst: f64) -> Self {
        Self { per_second, burst }
    }

    pub(crate) fn min(self, other: Self) -> Self {
        Self::new(
            self.per_second.min(other.per_second),
            self.burst.min(other.burst),
        )
    }
}

type Column = &'static [(&'static str, Rate)];

const DISCOVERY: Column = &[
    ("DiscoverInstances", Rate::new(1_000.0, 2_000.0)),
    ("DiscoverInstancesRevision", Rate::new(3_000.0, 3_000.0)),
];
const MCS_CONTROLLER: Column = &[
    ("ListNamespaces", Rate::new(0.5, 5.0)),
    ("ListServices", Rate::new(2.0, 10.0)),
    ("CreateHttpNamespace", Rate::new(0.5, 5.0)),
    ("CreateService", Rate::new(5.0, 50.0)),
    ("RegisterInstance", Rate::new(50.0, 100.0)),
    ("DeregisterInstance", Rate::new(50.0, 100.0)),
    ("GetOperation", Rate::new(100.0, 200.0)),
];
const APP_MESH_CONTROLLER: Column = &[
    ("ListNamespaces", Rate::new(1.0, 8.0)),
    ("ListServices", Rate::new(1.0, 8.0)),
    ("CreateService", Rate::new(8.0, 80.0)),
    ("DeleteService", Rate::new(8.0, 80.0)),
    ("RegisterInstance", Rate::new(4.0, 80.0)),
    ("DeregisterInstance", Rate::new(4.0, 80.0)),
    ("GetOperation", Rate::new(4.0, 40.0)),
    ("GetService", Rate::new(4.0, 40.0)),
    ("GetInstance", Rate::new(16.0, 80.0)),
    ("ListInstances", Rate::new(40.0, 400.0)),
];
const LOWEST_DISCOVERY: Column = &[("DiscoverInstances", Rate::new(500.0, 1_000.0))];
const OTHER: Rate = Rate::new(4.0, 40.0);

/// The limit of each operation, per account and region.
#[derive(Clone, Debug)]
pub struct Rates {
    by_operation: BTreeMap<String, Rate>,
    other: Rate,
}

impl Rates {
    /// The AWS MCS controller's figures, else App Mesh's, else 4 a second with a burst of 40.
    pub fn mcs_controller() -> Self {
        Self::layered([DISCOVERY, APP_MESH_CONTROLLER, MCS_CONTROLLER])
    }

    /// The App Mesh controller's figures, else the MCS controller's, else 4 and 40.
    pub fn app_mesh_controller() -> Self {
        Self::layered([DISCOVERY, MCS_CONTROLLER, APP_MESH_CONTROLLER])
    }

    pub fn unlimited() -> Self {
        Self {
            by_operation: BTreeMap::new(),
            other: Rate::UNLIMITED,
        }
    }

    pub fn set(&mut self, operation: &str, rate: Rate) -> &mut Self {
        self.by_operation.insert(operation.to_owned(), rate);
        self
    }

    pub fn get(&self, operation: &str) -> Rate {
        self.by_operation
            .get(operation)
            .copied()
            .unwrap_or(self.other)
    }

    fn layered(columns: [Column; 3]) -> Self {
        let rows = columns.into_iter().flatten();
        Self {
            by_operation: rows
                .map(|(name, rate)| ((*name).to_owned(), *rate))
                .collect(),
            other: OTHER,
        }
    }

    pub(crate) fn lowest_of(operation: &str) -> Rate {
        [
            DISCOVERY,
            LOWEST_DISCOVERY,
            MCS_CONTROLLER,
            APP_MESH_CONTROLLER,
        ]
        .into_iter()
        .flatten()
        .filter(|(name, _)| *name == operation)
        .map(|(_, rate)| *rate)
        .reduce(Rate::min)
        .unwrap_or(OTHER)
    }
}

/// Counts tokens spent, not tokens left, so that a new bucket is full whatever its rate.
#[derive(Debug, Default)]
pub(crate) struct Bucket {
    spent: f64,
    updated: Duration,
}

impl Bucket {
    pub fn take(&mut self, rate: Rate, now: Duration) -> bool {
        // Rounding must not throttle a client that keeps exactly to the rate.
        const SLACK: f64 = 1e-6;
        if rate.per_second.is_infinite() {
            return true;
        }
        let refill = now.saturating_sub(self.updated).as_secs_f64() * rate.per_second;
        self.spent = (self.spent - refill).min(rate.burst).max(0.0);
        self.updated = now;
        let granted = self.spent + 1.0 <= rate.burst + SLACK;
        if granted {
            self.spent += 1.0;
        }
        granted
    }
}
