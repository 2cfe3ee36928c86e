//! A running controller: the real binary, as a child process.

mod guard;
mod launch;
mod metrics;
mod previous;

use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::Client;
use parking_lot::Mutex;
use tempfile::TempDir;

pub use self::guard::CHECKS;
pub use self::launch::{CLUSTERSET, Launch, REGION, aws_controller_binary, controller_binary};
pub use self::metrics::{Metrics, Sample};
pub use self::previous::previous_controller_binary;
use crate::port::Port;
use crate::process::{Process, Signal, Usage, last_lines, read_text, scratch_folder};
use crate::wait::{PATIENCE, within};
use crate::web::{self, Reply};

/// Dropping it kills the process and prints the end of its log, which the test harness shows only
/// for a test that failed.
pub struct Controller {
    process: Mutex<Process>,
    launch: Launch,
    metrics: Listener,
    probes: Listener,
    log: PathBuf,
    /// Where the log of the present run begins.
    log_start: Mutex<usize>,
    _folder: TempDir,
}

struct Listener {
    port: Port,
    client: Client,
}

impl Listener {
    fn reserve() -> Result<Self> {
        let port = Port::reserve()?;
        Ok(Self {
            client: web::client(&port.url())?,
            port,
        })
    }
}

impl Controller {
    fn spawn(launch: Launch) -> Result<Self> {
        let folder = scratch_folder("controller")?;
        let log = folder.path().join("log");
        let (metrics, probes) = (Listener::reserve()?, Listener::reserve()?);
        let process = Process::spawn(
            &launch.command(&[], &address_flags(&metrics, &probes))?,
            &log,
        )?;
        Ok(Self {
            process: Mutex::new(process),
            launch,
            metrics,
            probes,
            log,
            log_start: Mutex::new(0),
            _folder: folder,
        })
    }

    /// Its user in the audit log.
    pub fn user(&self) -> &str {
        self.launch.user_name()
    }

    pub fn metrics_address(&self) -> String {
        self.metrics.port.address()
    }

    pub fn is_running(&self) -> bool {
        self.process.lock().exit_status().is_none()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.process.lock().signal(signal)
    }

    /// Freezes it with SIGSTOP.
    pub fn pause(&self) -> Result<()> {
        self.signal(Signal::Stop)
    }

    pub fn resume(&self) -> Result<()> {
        self.signal(Signal::Cont)
    }

    /// Sends SIGKILL and waits for its end.
    pub fn kill(&self) {
        self.process.lock().kill();
    }

    /// Sends SIGTERM and waits for its end.
    pub async fn terminate(&self) -> Result<ExitStatus> {
        self.signal(Signal::Term)?;
        self.await_exit().await
    }

    pub async fn await_exit(&self) -> Result<ExitStatus> {
        let what = format!("controller {} to exit", self.launch.name);
        within(PATIENCE, &what, async || {
            self.process.lock().exit_status().context("it still runs")
        })
        .await
    }

    /// Terminates it if it runs, starts it again on the same ports, and waits until it is ready.
    pub async fn restart(&self) -> Result<()> {
        if self.is_running() {
            self.terminate().await?;
        }
        self.respawn()?;
        self.await_ready().await
    }

    /// Starts it again after its end, without waiting for anything.
    pub fn respawn(&self) -> Result<()> {
        ensure!(
            !self.is_running(),
            "controller {} still runs",
            self.launch.name
        );
        *self.log_start.lock() = read_text(&self.log).len();
        let command = self
            .launch
            .command(&[], &address_flags(&self.metrics, &self.probes))?;
        *self.process.lock() = Process::spawn(&command, &self.log)?;
        Ok(())
    }

    /// Asks `/healthz` or `/readyz`.
    pub async fn probe(&self, path: &str) -> Result<Reply> {
        web::get(&self.probes.client, path).await
    }

    /// Fails unless both probes answer 200.
    pub async fn check_probes(&self) -> Result<()> {
        for path in ["/healthz", "/readyz"] {
            let reply = self.probe(path).await?;
            ensure!(
                reply.status == 200,
                "{path} answers {}: {}",
                reply.status,
                reply.body
            );
        }
        Ok(())
    }

    /// Waits until its Kubernetes caches are filled.
    pub async fn await_ready(&self) -> Result<()> {
        self.while_running(PATIENCE, "to be ready", async || self.check_probes().await)
            .await
    }

    /// Waits until it has read and reconciled every known service since it started.
    pub async fn await_synced(&self) -> Result<()> {
        self.await_synced_within(PATIENCE).await
    }

    pub async fn await_synced_within(&self, patience: Duration) -> Result<()> {
        self.while_running(patience, "to finish its first sync", async || {
            let seconds = self
                .metrics()
                .await?
                .get("cloudmap_mcs_first_sync_seconds", &[]);
            ensure!(
                seconds.is_some_and(|seconds| seconds > 0.0),
                "cloudmap_mcs_first_sync_seconds is {seconds:?}"
            );
            Ok(())
        })
        .await
    }

    pub async fn metrics(&self) -> Result<Metrics> {
        let reply = web::get(&self.metrics.client, "/metrics").await?;
        ensure!(
            reply.status == 200,
            "/metrics answers {}: {}",
            reply.status,
            reply.body
        );
        Metrics::parse(&reply.body)
    }

    /// The sum of the series of this name that have these labels. Fails if there is none.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Result<f64> {
        self.metrics()
            .await?
            .get(name, labels)
            .with_context(|| format!("there is no series {name} {labels:?}"))
    }

    pub async fn await_metric(
        &self,
        name: &str,
        labels: &[(&str, &str)],
        check: impl Fn(f64) -> bool,
    ) -> Result<f64> {
        self.while_running(
            PATIENCE,
            &format!("to show {name} {labels:?}"),
            async || {
                let value = self.metric(name, labels).await?;
                ensure!(check(value), "it is {value}");
                Ok(value)
            },
        )
        .await
    }

    /// All that it has printed since it last started.
    pub fn log(&self) -> String {
        read_text(&self.log)
            .get(*self.log_start.lock()..)
            .unwrap_or_default()
            .to_owned()
    }

    pub fn log_lines_with(&self, text: &str) -> Vec<String> {
        self.log()
            .lines()
            .filter(|line| line.contains(text))
            .map(str::to_owned)
            .collect()
    }

    /// Waits for a line that contains `text`, and returns the first.
    pub async fn await_log(&self, text: &str) -> Result<String> {
        self.while_running(PATIENCE, &format!("to log {text:?}"), async || {
            self.log_lines_with(text)
                .into_iter()
                .next()
                .context("no line has that")
        })
        .await
    }

    /// Its memory and CPU time since it last started.
    pub fn usage(&self) -> Result<Usage> {
        self.check_running()?;
        self.process.lock().usage()
    }

    /// Fails, with the end of its log, if it has ended.
    pub fn check_running(&self) -> Result<()> {
        if let Some(status) = self.process.lock().exit_status() {
            bail!(
                "controller {} ended ({status}):\n{}",
                self.launch.name,
                last_lines(&self.log, 20)
            );
        }
        Ok(())
    }

    async fn while_running<T>(
        &self,
        patience: Duration,
        what: &str,
        mut check: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        within(
            patience,
            &format!("controller {} {what}", self.launch.name),
            async || {
                let running = self.check_running();
                match (check().await, running) {
                    (Ok(value), _) => Ok(Ok(value)),
                    (Err(_), Err(ended)) => Ok(Err(ended)),
                    (Err(not_yet), Ok(())) => Err(not_yet),
                }
            },
        )
        .await?
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        self.kill();
        if !self.launch.quiet {
            eprintln!(
                "--- log of controller {} ({})\n{}",
                self.launch.name,
                self.user(),
                last_lines(&self.log, 60)
            );
        }
    }
}

fn address_flags(metrics: &Listener, probes: &Listener) -> [String; 2] {
    [
        format!("--metrics-bind-address={}", metrics.port.address()),
        format!("--health-probe-bind-address={}", probes.port.address()),
    ]
}
