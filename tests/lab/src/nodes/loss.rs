//! Cluster a is lost in some way, while a pod of cluster b keeps asking a service that both export.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::time::sleep;

use super::{NodeLab, SteadyRequests, run};
use crate::{Cluster, Controller, Kind, eventually};

const WEB: &str = "shop/web";
const TARGET: &str = "web.shop.svc.clusterset.local:80";
const PODS: usize = 2;
/// A request that gets no answer fails this long after it began.
const REQUEST_TIMEOUT: f64 = 5.0;

/// Both clusters have the chart's checks, and as many pods.
pub struct LossStage<'a> {
    lab: &'a NodeLab,
    /// Of cluster a, and of b.
    pub controllers: [Controller; 2],
    requests: SteadyRequests,
}

/// In seconds from the start of [`LossStage::watch`].
#[derive(Debug, Default)]
pub struct Outcome {
    /// When cluster b's import first had none of a's endpoints ready.
    pub traffic_left: Option<f64>,
    /// When the last request that failed was sent.
    pub last_failure: Option<f64>,
    pub failures: usize,
    pub answers: usize,
}

impl<'a> LossStage<'a> {
    pub async fn start(lab: &'a NodeLab) -> Result<Self> {
        let start = |cluster| lab.controller(cluster).flag("--check-reachability").start();
        let controllers = tokio::try_join!(start(lab.a()), start(lab.b()))?.into();
        lab.create_namespace("shop").await?;
        let deploy = async |cluster: &Cluster| {
            cluster.create_service(WEB).await?;
            let replicas = json!({"replicas": PODS});
            (cluster.deploy_servers(Kind::DEPLOYMENT, WEB, &replicas, &json!({}))).await?;
            cluster.export(WEB).await
        };
        let (.., client) = tokio::try_join!(
            deploy(lab.a()),
            deploy(lab.b()),
            lab.b().start_client("shop")
        )?;
        eventually("both clusters to answer", async || {
            let answers = client.ask(TARGET, 20).await?;
            let has = |cluster| answers.iter().any(|pod| pod.starts_with(cluster));
            ensure!(has("a/") && has("b/"), "{answers:?}");
            Ok(())
        })
        .await?;
        let requests = SteadyRequests::start(lab.b(), "shop", TARGET).await?;
        let stage = Self {
            lab,
            controllers,
            requests,
        };
        stage.await_health().await?;
        Ok(stage)
    }

    /// Waits until a has its traffic, and b's controller has had answers from both.
    pub async fn await_health(&self) -> Result<()> {
        let accepted = async || {
            let name = "cloudmap_mcs_reachability_checks_total";
            self.controllers[1]
                .metric(name, &[("outcome", "accepted")])
                .await
        };
        eventually("cluster a to have traffic", async || {
            ensure!(self.has_traffic().await?, "it has none");
            Ok(())
        })
        .await?;
        let before = eventually("a check", &accepted).await?;
        eventually("more checks", async || {
            ensure!(accepted().await? >= before + 4.0, "too few");
            Ok(())
        })
        .await
    }

    /// A node remembers a failed connection for two minutes, and sends a later one from the same
    /// address and port to the same pod. So each loss is watched from a new pod.
    pub async fn replace_client(&mut self) -> Result<()> {
        let new = SteadyRequests::start(self.lab.b(), "shop", TARGET).await?;
        std::mem::replace(&mut self.requests, new)
            .stop()
            .await
            .map(drop)
    }

    async fn has_traffic(&self) -> Result<bool> {
        let endpoints = self.lab.b().imported_endpoints(WEB).await?;
        Ok(endpoints.iter().any(|one| one.cluster == "a" && one.ready))
    }

    /// Drops every packet for cluster a's pods, or stops doing so. Its kubelet still reaches them.
    pub async fn cut_route(&self, is_cut: bool) -> Result<()> {
        run(Command::new("nsenter")
            .args(["--net=/run/netns/a", "iptables", "-t", "mangle"])
            .args([if is_cut { "-I" } else { "-D" }, "PREROUTING"])
            .args(["-i", "eth0", "-d", "10.1.0.0/24", "-j", "DROP"]))
        .await
    }

    /// Watches for `period`.
    pub async fn watch(&self, period: Duration) -> Result<Outcome> {
        let (began, before) = (Instant::now(), self.requests.tally().await?);
        let mut outcome = Outcome::default();
        while began.elapsed() < period {
            sleep(Duration::from_millis(250)).await;
            if outcome.traffic_left.is_none() && !self.has_traffic().await? {
                outcome.traffic_left = Some(began.elapsed().as_secs_f64());
            }
            let tally = self.requests.tally().await?;
            let failures = tally.failures.len() - before.failures.len();
            if std::mem::replace(&mut outcome.failures, failures) < failures {
                outcome.last_failure = Some(began.elapsed().as_secs_f64() - REQUEST_TIMEOUT);
            }
            outcome.answers = tally.sent() - before.sent() - failures;
        }
        Ok(outcome)
    }
}
