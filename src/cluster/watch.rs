//! Feeds the reflectors of one kind from one list and one watch.

use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::mpsc::{Sender, channel};
use futures::future::join_all;
use futures::{SinkExt, StreamExt};
use kube::{Api, Client, Resource};
use kube_runtime::watcher::{Config, Error, Event, watcher};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};
use tracing::{Instrument, debug, info, info_span, warn};

use super::api_server::ApiServer;
use super::store::Reflect;
use super::supervisor::Supervisor;
use crate::api::INSTALL_COMMAND;
use crate::tasks::Backoff;
use crate::telemetry::logs::{WARNING_INTERVAL, describe};

const RETRY: Backoff = Backoff::from_millis(500, 10_000);
/// Whole objects that may wait for a reflector.
const BUFFER: usize = 16;

/// Runs until dropped, unless there is no store. A failure leaves the stores as they are.
pub(crate) async fn watch<K>(
    server: &ApiServer,
    kind: &'static str,
    api: impl FnOnce(Client) -> Api<K>,
    config: Config,
    stores: &[&dyn Reflect<K>],
) where
    K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    if stores.is_empty() {
        return;
    }
    let supervisor = Supervisor::new(kind, server);
    let (api, config) = (api(supervisor.client()), config.page_size(server.page_size));
    let start = |store| {
        let (sender, events) = channel(BUFFER);
        (sender, Reflect::reflect(store, events.boxed()))
    };
    let (senders, reflectors): (Vec<_>, Vec<_>) = stores.iter().copied().map(start).unzip();
    // In one task, so that no reconcile sees an event in only some of the stores.
    let both = async {
        tokio::join!(biased; feed(kind, &supervisor, api, config, senders), join_all(reflectors))
    };
    both.instrument(info_span!("watch", kind)).await;
}

async fn feed<K>(
    kind: &str,
    supervisor: &Supervisor,
    api: Api<K>,
    config: Config,
    mut senders: Vec<Sender<Arc<Event<K>>>>,
) where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let mut failures = Failures::default();
    loop {
        let mut events = pin!(watcher(api.clone(), config.clone()));
        while let Some(event) = events.next().await {
            let event = match event {
                Ok(event) => Arc::new(event),
                Err(error) => {
                    sleep(failures.record(kind, &error)).await;
                    // The watcher would ask for the same version for ever.
                    if matches!(status(&error), Some(404 | 410)) {
                        break;
                    }
                    continue;
                }
            };
            supervisor.observe(&event);
            if !matches!(*event, Event::Init | Event::InitApply(_)) {
                failures.reset(kind);
            }
            for sender in &mut senders {
                if sender.feed(event.clone()).await.is_err() {
                    return;
                }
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

/// A run of failures, logged once for each status.
#[derive(Default)]
struct Failures {
    count: u32,
    last: Option<Instant>,
    logged: Vec<Option<u16>>,
}

impl Failures {
    /// Returns the pause before the next attempt.
    fn record(&mut self, kind: &str, error: &Error) -> Duration {
        if self.last.is_some_and(|at| at.elapsed() > WARNING_INTERVAL) {
            *self = Self::default();
        }
        (self.count, self.last) = (self.count.saturating_add(1), Some(Instant::now()));
        let status = status(error);
        let routine = status == Some(410) || matches!(error, Error::WatchFailed(_));
        if routine || self.logged.contains(&status) {
            debug!(
                error = describe(error),
                "the watch of {kind} objects starts again"
            );
        } else {
            self.logged.push(status);
            warn!(error = describe(error), "{}", advice(kind, status));
        }
        // An API server that sheds load is spared the two shortest pauses, so it gets over a second.
        RETRY.after(self.count.max(if status == Some(429) { 3 } else { 1 }))
    }

    fn reset(&mut self, kind: &str) {
        self.count = 0;
        if !std::mem::take(&mut self.logged).is_empty() {
            info!("{kind} objects can be read again");
        }
    }
}

fn advice(kind: &str, status: Option<u16>) -> String {
    match status {
        Some(404) if kind == "ClusterProperty" => format!(
            "the ClusterProperty CRD is missing. Pass --cluster-id and --clusterset-id, or install it: {INSTALL_COMMAND}"
        ),
        Some(404) if kind == "ExportedSelectors" => format!(
            "the {kind} CRD is missing, so pods get no preStop sleep. Install the chart's admission policy, or drop --write-selectors"
        ),
        Some(404) => format!("the {kind} CRD is missing or too old. Install it: {INSTALL_COMMAND}"),
        Some(403) => {
            format!("{kind} objects may not be read. Grant list and watch, as the Helm chart does")
        }
        _ => format!("{kind} objects cannot be read. The cached ones are used until they can"),
    }
}
