//! The handle through which tests and the HTTP server reach the state machine.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use crate::action::Plane;
use crate::admin::Admin;
use crate::config::{Config, DEFAULT_ACCOUNT, DEFAULT_REGION};
use crate::error::ApiError;
use crate::faults::{Effect, Fault, FaultId};
use crate::identity::Caller;
use crate::log::{Calls, Mark};
use crate::world::{Event, Home, World};

/// Cloud Map, in every account and region. Clones share one state.
///
/// It runs no task: whatever has fallen due on tokio's clock happens when it is next looked at.
#[derive(Clone)]
pub struct Simulator {
    world: Arc<Mutex<World>>,
    started: Instant,
}

impl Default for Simulator {
    fn default() -> Self {
        Self::new(Config::default())
    }
}

impl Simulator {
    /// On a paused clock, call this inside the runtime.
    pub fn new(config: Config) -> Self {
        Self {
            world: Arc::new(Mutex::new(World::new(config))),
            started: Instant::now(),
        }
    }

    /// Makes one call in process, with the input and output of the JSON API.
    pub async fn call(
        &self,
        caller: &Caller,
        operation: &str,
        input: Value,
    ) -> Result<Value, ApiError> {
        self.call_at(None, caller, operation, input).await
    }

    /// A call to an endpoint that serves `only` one plane.
    pub(crate) async fn call_at(
        &self,
        only: Option<Plane>,
        caller: &Caller,
        operation: &str,
        input: Value,
    ) -> Result<Value, ApiError> {
        let request = self.world().receive(only, caller, operation, input);
        let (mut outward, mut back) = (Duration::ZERO, Duration::ZERO);
        let mut hang = None;
        for (id, effect) in &request.effects {
            match effect {
                Effect::Edit(edit) => (edit.0)(self),
                Effect::Delay(delay) => outward = outward.saturating_add(*delay),
                Effect::DelayResponse(delay) => back = back.saturating_add(*delay),
                Effect::Hang => hang = Some(*id),
                _ => {}
            }
        }

        let (reply, answer) = oneshot::channel();
        self.world()
            .schedule(outward, Event::Arrive(Box::new(request), reply));
        pause(outward).await;
        let latency = {
            let world = self.world();
            world.config.scaled(world.config.latency.call)
        };
        pause(back.saturating_add(latency)).await;
        if let Some(fault) = hang {
            let released = self.world().when_cleared(fault);
            // Dropping the sender is the signal.
            released.await.ok();
        }
        answer
            .await
            .unwrap_or_else(|_| Err(ApiError::connection_lost()))
    }

    pub fn config(&self) -> Config {
        self.world().config.clone()
    }

    /// Changes settings. Operations under way keep their deadlines. `change` runs under the
    /// simulator's lock, so it must not call the simulator.
    pub fn configure(&self, change: impl FnOnce(&mut Config)) {
        change(&mut self.world().config);
    }

    pub fn inject(&self, fault: Fault) -> FaultId {
        self.world().faults.add(fault)
    }

    /// How many calls the fault has struck, so that a test can show that it did.
    pub fn fault_hits(&self, fault: FaultId) -> usize {
        self.world().faults.hits(fault)
    }

    /// Ends a fault, with the hangs and stalled operations that it caused.
    pub fn clear_fault(&self, fault: FaultId) {
        self.world().clear_fault(fault);
    }

    pub fn clear_faults(&self) {
        let mut world = self.world();
        for fault in world.faults.active() {
            world.clear_fault(fault);
        }
    }

    /// The simulator's age, on which the call log is timed.
    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn mark(&self) -> Mark {
        let world = self.world();
        Mark {
            index: world.log.len(),
            at: world.now,
        }
    }

    pub fn calls(&self) -> Calls {
        self.calls_since(Mark::default())
    }

    pub fn calls_since(&self, mark: Mark) -> Calls {
        self.calls_and_mark(mark).0
    }

    /// The calls since `mark`, and the mark that follows them, for tailing the log.
    pub fn calls_and_mark(&self, mark: Mark) -> (Calls, Mark) {
        let world = self.world();
        let calls = world.log.get(mark.index..).unwrap_or_default().to_vec();
        let span = world.now.saturating_sub(mark.at);
        (
            Calls { calls, span },
            Mark {
                index: world.log.len(),
                at: world.now,
            },
        )
    }

    /// Accepted operations that have not ended, in all accounts.
    pub fn operations_in_flight(&self) -> usize {
        self.world().operations_in_flight
    }

    /// The true state of the default account and region, to read and to edit.
    pub fn admin(&self) -> Admin {
        self.admin_of(DEFAULT_ACCOUNT, DEFAULT_REGION)
    }

    pub fn admin_of(&self, account: &str, region: &str) -> Admin {
        Admin::new(self.clone(), Home::new(account, region))
    }

    /// Real clients compare timestamps with their own clock; in process they are fixed by the seed.
    pub(crate) fn follow_wall_clock(&self) {
        let mut world = self.world();
        world.epoch = SystemTime::UNIX_EPOCH
            .elapsed()
            .unwrap_or_default()
            .saturating_sub(world.now);
    }

    /// The state, brought up to the present.
    pub(crate) fn world(&self) -> MutexGuard<'_, World> {
        let mut world = self.world.lock();
        world.advance(self.elapsed());
        world
    }
}

/// Even a sleep of zero waits for the timer's next tick.
async fn pause(duration: Duration) {
    if !duration.is_zero() {
        sleep(duration).await;
    }
}
