//! Keeps stores current with one list and one watch.

use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use kube::{Api, Resource};
use kube_runtime::watcher::{Config, Error, Event, watcher};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};
use tracing::{debug, info, warn};

use super::store::Sink;
use crate::api::INSTALL_COMMAND;
use crate::tasks::Backoff;
use crate::telemetry::logs::describe;

const RETRY: Backoff = Backoff::from_millis(500, 10_000);
/// What an overloaded API server asks for.
const SHED_LOAD: Duration = Duration::from_secs(1);
/// A failure after this long without one is a new trouble.
const CALM: Duration = Duration::from_secs(120);

/// Runs until dropped. A failure leaves the stores as they are.
pub async fn watch<K>(kind: &str, api: Api<K>, config: Config, sinks: &[&dyn Sink<K>])
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let mut trouble = Trouble::new(kind);
    loop {
        let mut events = pin!(watcher(api.clone(), config.clone()));
        while let Some(event) = events.next().await {
            let event = match event {
                Ok(event) => event,
                Err(error) => {
                    sleep(trouble.note(&error)).await;
                    // The watcher would ask for the same version for ever.
                    if matches!(status(&error), Some(404 | 410)) {
                        break;
                    }
                    continue;
                }
            };
            for sink in sinks {
                match &event {
                    Event::Init => sink.begin_list(),
                    Event::InitApply(object) => sink.listed(object),
                    Event::InitDone => sink.end_list(),
                    Event::Apply(object) => sink.watched(object, true),
                    Event::Delete(object) => sink.watched(object, false),
                }
            }
            if !matches!(event, Event::Init | Event::InitApply(_)) {
                trouble.end();
            }
        }
    }
}

fn status(error: &Error) -> Option<u16> {
    match error {
        Error::InitialListFailed(kube::Error::Api(status))
        | Error::WatchStartFailed(kube::Error::Api(status))
        | Error::WatchFailed(kube::Error::Api(status))
        | Error::WatchError(status) => Some(status.code),
        _ => None,
    }
}

/// A run of failures, told once for each status.
struct Trouble<'a> {
    kind: &'a str,
    failures: u32,
    last: Instant,
    told: Vec<Option<u16>>,
}

impl<'a> Trouble<'a> {
    fn new(kind: &'a str) -> Self {
        Self {
            kind,
            failures: 0,
            last: Instant::now(),
            told: Vec::new(),
        }
    }

    /// Returns the pause before the next attempt.
    fn note(&mut self, error: &Error) -> Duration {
        if self.last.elapsed() > CALM {
            *self = Self::new(self.kind);
        }
        (self.failures, self.last) = (self.failures.saturating_add(1), Instant::now());
        let (kind, status) = (self.kind, status(error));
        let routine = status == Some(410) || matches!(error, Error::WatchFailed(_));
        if routine || self.told.contains(&status) {
            debug!(
                error = describe(error),
                "the watch of {kind} objects starts again"
            );
        } else {
            self.told.push(status);
            warn!(error = describe(error), "{}", advice(kind, status));
        }
        let least = if status == Some(429) {
            SHED_LOAD
        } else {
            Duration::ZERO
        };
        RETRY.after(self.failures).max(least)
    }

    fn end(&mut self) {
        self.failures = 0;
        if !std::mem::take(&mut self.told).is_empty() {
            info!("{} objects can be read again", self.kind);
        }
    }
}

fn advice(kind: &str, status: Option<u16>) -> String {
    match status {
        Some(404) if kind == "ClusterProperty" => format!(
            "the ClusterProperty CRD is missing. Pass --cluster-id and --clusterset-id, or install it: {INSTALL_COMMAND}"
        ),
        Some(404) => format!("the {kind} CRD is missing or too old. Install it: {INSTALL_COMMAND}"),
        Some(403) => {
            format!("{kind} objects may not be read. Grant list and watch, as the Helm chart does")
        }
        _ => format!("{kind} objects cannot be read. What is known of them stands until they can"),
    }
}
