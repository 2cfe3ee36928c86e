//! A pod that sends one request after another, to show that a change drops none.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::ClientPod;
use super::pods::REQUEST;
use crate::{Cluster, eventually};

/// At least ten minutes' worth, after which the pod stops by itself.
const MOST_REQUESTS: usize = 12_000;

/// Up to 20 requests a second. Each looks the name up, opens a connection, and is never retried.
pub struct SteadyRequests {
    pod: ClientPod,
}

/// What became of the requests so far.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    /// How often each answer came.
    pub answers: BTreeMap<String, usize>,
    /// The time and cause of each failure.
    pub failures: Vec<String>,
}

impl Tally {
    pub fn sent(&self) -> usize {
        self.answers.values().sum::<usize>() + self.failures.len()
    }

    pub fn ensure_none_failed(&self) -> Result<()> {
        let failures = &self.failures;
        ensure!(
            failures.is_empty(),
            "{} of {} requests failed:\n{}",
            failures.len(),
            self.sent(),
            failures.join("\n")
        );
        Ok(())
    }
}

impl SteadyRequests {
    /// Starts asking `target` (`host:port`). Every request counts, so make sure first that it answers.
    pub async fn start(cluster: &Cluster, namespace: &str, target: &str) -> Result<Self> {
        // Kubernetes turns `$$` into `$`.
        let script = format!(
            r#"for ((i = 0; i < {MOST_REQUESTS}; i++)); do
                 if said=$$({REQUEST}) && [[ $said ]]; then echo "ok $said"
                 else printf '%(%T)T %s\n' -1 "${{said:-an empty answer}}"; fi
                 sleep 0.05
               done"#
        );
        let pod = ClientPod::start(
            cluster,
            namespace,
            &["bash", "-c", &script, "steady", target],
        )
        .await?;
        let requests = Self { pod };
        requests.await_more(1).await?;
        Ok(requests)
    }

    pub async fn tally(&self) -> Result<Tally> {
        let mut tally = Tally::default();
        for line in self.pod.log().await?.lines() {
            match line.strip_prefix("ok ") {
                Some(answer) => *tally.answers.entry(answer.to_owned()).or_default() += 1,
                None => tally.failures.push(line.to_owned()),
            }
        }
        Ok(tally)
    }

    /// Waits until `count` further requests have been made.
    pub async fn await_more(&self, count: usize) -> Result<Tally> {
        let wanted = self.tally().await?.sent() + count;
        eventually("more requests", async || {
            let tally = self.tally().await?;
            ensure!(
                tally.sent() >= wanted,
                "{} of {wanted} were made; failures: {:?}",
                tally.sent(),
                tally.failures
            );
            Ok(tally)
        })
        .await
    }

    /// The final tally. It is an error if the pod did not keep asking until now.
    pub async fn stop(self) -> Result<Tally> {
        let tally = self.await_more(1).await?;
        self.pod.delete().await?;
        Ok(tally)
    }
}
