//! The state machine: resources, and a timeline of what is yet to happen to them. It has no clock
//! of its own, and all its collections are ordered, so a seed fixes its behaviour.

mod lag;
mod operations;
mod resources;
mod roster;

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::action::Plane;
use crate::api::{Request, Session};
use crate::config::Config;
use crate::error::Answer;
use crate::faults::{FaultId, Faults};
use crate::log::Call;
use crate::rates::Bucket;
use crate::switches::Switch;

pub use lag::{Lens, Stamp};
pub use operations::{Failure, InstanceWrite, Operation, Submission, Work};
pub use resources::{Directory, Home, Namespace, NamespaceSpec, Service};
pub use roster::{Instance, Roster};

const FIXED_EPOCH: Duration = Duration::from_secs(1_767_225_600);

pub enum Event {
    Arrive(Box<Request>, oneshot::Sender<Answer>),
    FinishOperation(String),
    ForgetOperation(String),
    ForgetService(String),
    ForgetNamespace(String),
}

/// What waits for a fault to be cleared.
#[derive(Default)]
struct Held {
    operations: Vec<String>,
    calls: Vec<oneshot::Sender<()>>,
}

pub struct World {
    pub config: Config,
    pub rng: fastrand::Rng,
    /// Since the start.
    pub now: Duration,
    /// The start, in Unix time.
    pub epoch: Duration,
    pub faults: Faults,
    pub log: Vec<std::sync::Arc<Call>>,
    pub buckets: BTreeMap<(Home, String), Bucket>,
    /// By access key.
    pub sessions: BTreeMap<String, Session>,
    pub directories: BTreeMap<Home, Directory>,
    /// By id. Deleted namespaces and services stay for as long as a read may show them.
    pub namespaces: BTreeMap<String, Namespace>,
    pub services: BTreeMap<String, Service>,
    pub operations: BTreeMap<String, Operation>,
    pub operations_in_flight: usize,
    /// Operation ids by scope and `CreatorRequestId`.
    tokens: BTreeMap<(String, String), String>,
    timeline: BTreeMap<(Duration, u64), Event>,
    events_scheduled: u64,
    held: BTreeMap<FaultId, Held>,
}

impl World {
    pub fn new(config: Config) -> Self {
        Self {
            rng: fastrand::Rng::with_seed(config.seed),
            config,
            now: Duration::ZERO,
            epoch: FIXED_EPOCH,
            faults: Faults::default(),
            log: Vec::new(),
            buckets: BTreeMap::new(),
            sessions: BTreeMap::new(),
            directories: BTreeMap::new(),
            namespaces: BTreeMap::new(),
            services: BTreeMap::new(),
            operations: BTreeMap::new(),
            operations_in_flight: 0,
            tokens: BTreeMap::new(),
            timeline: BTreeMap::new(),
            events_scheduled: 0,
            held: BTreeMap::new(),
        }
    }

    pub fn schedule(&mut self, delay: Duration, event: Event) {
        self.events_scheduled += 1;
        self.timeline.insert(
            (self.now.saturating_add(delay), self.events_scheduled),
            event,
        );
    }

    /// Plays every event up to `now`, each at its own time.
    pub fn advance(&mut self, now: Duration) {
        while let Some(next) = self
            .timeline
            .first_entry()
            .filter(|next| next.key().0 <= now)
        {
            let ((at, _), event) = next.remove_entry();
            self.now = at;
            match event {
                // The sender may have given up.
                Event::Arrive(request, reply) => drop(reply.send(self.serve(*request))),
                Event::FinishOperation(id) => self.finish_operation(&id),
                Event::ForgetOperation(id) => self.forget_operation(&id),
                Event::ForgetService(id) => self.forget_service(&id),
                Event::ForgetNamespace(id) => self.forget_namespace(&id),
            }
        }
        self.now = self.now.max(now);
    }

    pub fn clear_fault(&mut self, fault: FaultId) {
        self.faults.clear(fault);
        for id in self.held.remove(&fault).unwrap_or_default().operations {
            self.schedule(Duration::ZERO, Event::FinishOperation(id));
        }
    }

    /// The receiver's channel closes when the fault is cleared.
    pub fn when_cleared(&mut self, fault: FaultId) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        if self.faults.is_active(fault) {
            let calls = &mut self.held.entry(fault).or_default().calls;
            calls.retain(|call| !call.is_closed());
            calls.push(sender);
        }
        receiver
    }

    /// Whether a switch applies this time.
    pub fn applies(&mut self, switch: Switch) -> bool {
        self.config
            .switches
            .get(&switch)
            .is_some_and(|odds| self.rng.f64() < *odds)
    }

    /// Whether `at` was less than `window` ago, at the configured speed.
    pub fn within(&self, window: Duration, at: Duration) -> bool {
        self.now.saturating_sub(at) < self.config.scaled(window)
    }

    pub fn random_name(&mut self, length: usize) -> String {
        const ALPHABET: &[u8; 32] = b"abcdefghijklmnopqrstuvwxyz234567";
        (0..length)
            .map(|_| char::from(ALPHABET[usize::from(self.rng.u8(..32))]))
            .collect()
    }

    /// A time as the API gives it: fractional Unix seconds.
    pub fn timestamp(&self, at: Duration) -> f64 {
        self.epoch.saturating_add(at).as_millis() as f64 / 1_000.0
    }

    /// For a change that a caller makes now.
    pub fn stamp(&self) -> Stamp {
        Stamp::lagging(
            self.now,
            self.config.list_lag(),
            self.config.discovery_lag(),
        )
    }

    /// For a read that a caller makes now.
    pub fn lens(&mut self, plane: Plane) -> Lens {
        let mut lag = match plane {
            Plane::Control => self.config.list_lag(),
            Plane::Discovery => self.config.discovery_lag(),
        };
        if self.applies(Switch::ReadsGoBackwards) {
            lag = lag.mul_f32(self.rng.f32());
        }
        Lens {
            plane,
            now: self.now,
            lag,
        }
    }
}
