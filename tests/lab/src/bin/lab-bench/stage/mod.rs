//! What the scenarios share: fresh clusters, exported services, controllers and observers.

mod exported;
mod measures;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use cloudmap_sim::{Config, Rate};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use mcs_lab::{Cluster, ClusterSpec, Controller, Crds, Lab, Launch, split_key};

pub use self::exported::{Exported, Shape};
pub use self::measures::{FEED_NAMESPACE, Samples, is_beacon, is_page, record_throttled_share};
use crate::observer::Observer;
use crate::report::{Column, Run};

const CREATIONS: [&str; 3] = ["CreateHttpNamespace", "CreateService", "RegisterInstance"];
/// The App Mesh controller's limit, for registering and for deregistering.
const SCARCE_WRITES: Rate = Rate::new(4.0, 80.0);
/// From a write's call until discovery shows it, in the columns with slow writes.
const SLOW_WRITE: Duration = Duration::from_secs(5);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(15);

pub struct Stage {
    pub controllers: Vec<Controller>,
    /// One for each cluster.
    pub observers: Vec<Observer>,
    pub services: Vec<Exported>,
    pub lab: Lab,
    /// Of the services that are exported from now on.
    pub shape: Shape,
    column: Column,
    /// Of the controllers that have been stopped.
    earlier_peak_mib: f64,
}

impl Stage {
    /// Clusters, and a simulator with the benchmarks' settings.
    pub async fn start(run: Run<'_>, clusters: usize) -> Result<Self> {
        run.progress(&format!("starting control planes: {clusters}"));
        let crds = match run.column {
            Column::Aws => Crds::aws_controller()
                .context("the AWS controller's CRDs are not beside the repository")?,
            _ => Crds::Ours,
        };
        let mut config = Config::default();
        if run.column.has_slow_writes() {
            config.latency.discovery_lag = SLOW_WRITE - config.latency.instance_operation;
        }
        let lab = Lab::start_with(
            &vec![
                ClusterSpec {
                    crds,
                    ..ClusterSpec::fresh()
                };
                clusters
            ],
            config,
        )
        .await?;
        let observers = lab.clusters().iter().map(Observer::start).collect();
        Ok(Self {
            controllers: Vec::new(),
            observers,
            services: Vec::new(),
            lab,
            shape: Shape::Plain,
            column: run.column,
            earlier_peak_mib: 0.0,
        })
    }

    /// The view from cluster b, which imports.
    pub fn remote(&self) -> &Observer {
        &self.observers[1]
    }

    /// Exports services from the cluster at `index`, and gives every cluster their namespaces.
    pub async fn export(
        &mut self,
        index: usize,
        keys: impl IntoIterator<Item = String>,
        endpoints: usize,
    ) -> Result<()> {
        let keys: Vec<String> = keys.into_iter().collect();
        for namespace in keys
            .iter()
            .map(|key| Ok(split_key(key)?.0))
            .collect::<Result<BTreeSet<_>>>()?
        {
            self.lab.create_namespace(namespace).await?;
        }
        let cluster = &self.lab.clusters()[index];
        let created = in_bulk(
            keys.into_iter()
                .map(|key| Exported::create_as(&self.shape, cluster, key, endpoints)),
        )
        .await?;
        self.services.extend(created);
        Ok(())
    }

    /// This column's controller.
    pub async fn launch(&self, cluster: &Cluster) -> Result<Launch> {
        Ok(match self.column {
            Column::Default | Column::Slow => self.lab.controller(cluster),
            Column::Polling => self.lab.controller(cluster).flag("--change-feed=off"),
            Column::Packed | Column::PackedSlow => self
                .lab
                .controller(cluster)
                .flag("--cloud-map-format=packed"),
            Column::Aws => self.lab.aws_controller(cluster).await?,
        }
        .quiet())
    }

    /// Starts a controller in each cluster, all at once, and says when.
    pub async fn start_controllers(&mut self, flags: &[String]) -> Result<Instant> {
        let launches = try_join_all(
            self.lab
                .clusters()
                .iter()
                .map(|cluster| self.launch(cluster)),
        )
        .await?;
        let started = Instant::now();
        self.controllers = launches
            .into_iter()
            .map(|launch| launch.flags(flags).spawn())
            .collect::<Result<_>>()?;
        Ok(started)
    }

    pub async fn stop_controllers(&mut self) -> Result<()> {
        self.earlier_peak_mib = self.peak_memory_mib()?;
        try_join_all(self.controllers.iter().map(Controller::terminate)).await?;
        self.controllers.clear();
        Ok(())
    }

    /// The most that any controller has had resident.
    pub fn peak_memory_mib(&self) -> Result<f64> {
        self.controllers
            .iter()
            .try_fold(self.earlier_peak_mib, |peak, controller| {
                Ok(peak.max(controller.usage()?.peak_resident_mib))
            })
    }

    /// Lifts the simulator's limits on creating, and returns the flags that lift a controller's.
    pub fn lift_create_rates(&self) -> Vec<String> {
        self.lab.cloud_map.configure(|config| {
            for operation in CREATIONS {
                config.rates.set(operation, Rate::UNLIMITED);
            }
        });
        CREATIONS
            .iter()
            .map(|operation| format!("--cloud-map-rate={operation}=1000/1000"))
            .collect()
    }

    /// Allows 4 registrations and 4 deregistrations a second. The controllers are not told.
    pub fn make_writes_scarce(&self) {
        self.lab.cloud_map.configure(|config| {
            config
                .rates
                .set("RegisterInstance", SCARCE_WRITES)
                .set("DeregisterInstance", SCARCE_WRITES);
        });
    }

    /// Gets the exports into Cloud Map and the imports made without the wait for rate limits, for
    /// scenarios that measure something else. No controller runs afterwards.
    pub async fn fill_quickly(&mut self, run: Run<'_>) -> Result<()> {
        run.progress("filling Cloud Map with create rates lifted");
        let flags = self.lift_create_rates();
        self.start_controllers(&flags).await?;
        self.await_imports(run).await?;
        self.await_no_writes(run).await?;
        self.stop_controllers().await?;
        self.lab
            .cloud_map
            .configure(|config| config.rates = Config::default().rates);
        Ok(())
    }

    /// Waits until every cluster imports every ready endpoint and no other, and says when that was.
    pub async fn await_imports(&self, run: Run<'_>) -> Result<Instant> {
        let addresses = self.addresses();
        let complete = try_join_all(self.observers.iter().map(|observer| {
            observer.until(|imported| {
                let all = imported.ready_count() == addresses.len()
                    && addresses.iter().all(|address| imported.is_ready(address));
                all.then(Instant::now)
            })
        }));
        let status = || {
            let fewest = self
                .observers
                .iter()
                .map(|observer| observer.read(|imported| imported.ready_count()))
                .min();
            format!(
                "{} of {} endpoints imported",
                fewest.unwrap_or_default(),
                addresses.len()
            )
        };
        self.supervise(run, status, complete)
            .await?
            .into_iter()
            .max()
            .context("there is no cluster")
    }

    /// Waits until Cloud Map has an instance for each endpoint and port and no other, and says when
    /// discovery shows that. All endpoints must be ready.
    pub async fn await_mirror(&self, run: Run<'_>) -> Result<Instant> {
        let admin = self.lab.cloud_map.admin();
        let wanted: usize = self.services.iter().map(Exported::instance_count).sum();
        let addresses = BTreeSet::from_iter(self.addresses());
        let count = || {
            let in_feed = admin.services(FEED_NAMESPACE).into_iter();
            let in_feed: usize = in_feed.map(|service| service.instances.len()).sum();
            admin.instance_count().saturating_sub(in_feed)
        };
        let mirrored = || -> BTreeSet<String> {
            let all = admin.all_instances().into_iter();
            all.filter_map(|mut one| one.attributes.remove("AWS_INSTANCE_IPV4"))
                .collect()
        };
        let complete = async {
            while count() != wanted || mirrored() != addresses {
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
            Ok(Instant::now() + self.lab.cloud_map.config().latency.discovery_lag)
        };
        let status = || format!("{} of {wanted} instances mirrored", count());
        self.supervise(run, status, complete).await
    }

    /// Waits until each controller has read and reconciled every service.
    pub async fn await_synced(&self, run: Run<'_>) -> Result<()> {
        if self.column == Column::Aws {
            // It has no such signal. This is long enough for two of its rounds.
            tokio::time::sleep(Duration::from_secs(30)).await;
            return Ok(());
        }
        let synced = self
            .controllers
            .iter()
            .map(|controller| controller.await_synced_within(self.patience()));
        self.supervise(
            run,
            || "waiting for the first sync".to_owned(),
            try_join_all(synced),
        )
        .await
        .map(drop)
    }

    /// Of the ready endpoints.
    pub fn addresses(&self) -> Vec<String> {
        self.services
            .iter()
            .flat_map(|service| service.endpoints.lock().clone())
            .filter(|endpoint| endpoint.ready)
            .map(|endpoint| endpoint.address)
            .collect()
    }

    /// Waits for `work` and shows `status` meanwhile. Fails if a controller ends, or if `status`
    /// stays the same for too long.
    pub async fn supervise<T>(
        &self,
        run: Run<'_>,
        status: impl Fn() -> String,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let watchdog = async {
            let (mut last_status, mut last_change, mut last_shown) =
                (status(), Instant::now(), Instant::now());
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                self.controllers
                    .iter()
                    .try_for_each(Controller::check_running)?;
                let now = status();
                if last_shown.elapsed() >= PROGRESS_INTERVAL {
                    run.progress(&now);
                    last_shown = Instant::now();
                }
                if now != last_status {
                    (last_status, last_change) = (now, Instant::now());
                } else if last_change.elapsed() > self.patience() {
                    bail!(
                        "stuck for {:?} at: {now}{}",
                        self.patience(),
                        self.log_ends()
                    );
                }
            }
        };
        tokio::select! {
            outcome = work => outcome,
            failure = watchdog => failure,
        }
    }

    fn patience(&self) -> Duration {
        // The AWS controller's backoff after being throttled grows to many minutes.
        Duration::from_secs(if self.column == Column::Aws {
            1200
        } else {
            240
        })
    }

    fn log_ends(&self) -> String {
        let end = |controller: &Controller| {
            let log = controller.log();
            let lines: Vec<&str> = log.lines().collect();
            format!(
                "\n--- a controller's log ends:\n{}",
                lines[lines.len().saturating_sub(10)..].join("\n")
            )
        };
        self.controllers.iter().take(2).map(end).collect()
    }
}

/// `count` keys in one namespace.
pub fn keys(namespace: &str, prefix: &str, count: usize) -> Vec<String> {
    (0..count)
        .map(|number| format!("{namespace}/{prefix}-{number}"))
        .collect()
}

/// Runs many requests, enough at a time to keep an API server busy.
pub async fn in_bulk<T>(
    requests: impl IntoIterator<Item: Future<Output = Result<T>>>,
) -> Result<Vec<T>> {
    stream::iter(requests).buffered(16).try_collect().await
}
