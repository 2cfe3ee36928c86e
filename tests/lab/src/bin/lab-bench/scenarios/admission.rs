//! What the admission policy for deploys adds to creating a pod.

use std::time::Instant;

use anyhow::Result;
use mcs_lab::{Cluster, ClusterSpec, Lab, quick_cloud_map};
use serde_json::json;

use crate::report::{Run, Target};
use crate::stage::{Samples, keys};

const EXPORTS: usize = 600;
const PODS: usize = 50;

async fn milliseconds_to_admit(cluster: &Cluster, key: &str) -> Result<Samples> {
    let mut times = Vec::new();
    for _ in 0..PODS {
        let began = Instant::now();
        cluster.admit_pod(key, &json!({})).await?;
        times.push(1000.0 * began.elapsed().as_secs_f64());
    }
    Samples::new(times)
}

pub async fn run(run: Run<'_>) -> Result<()> {
    let lab = Lab::start_with(&[ClusterSpec::with_policies()], quick_cloud_map()).await?;
    let (cluster, keys) = (lab.a(), keys("shop", "service", EXPORTS));
    cluster.create_namespace("shop").await?;
    for key in &keys {
        cluster.create_service(key).await?;
        cluster.export(key).await?;
    }
    let without = milliseconds_to_admit(cluster, &keys[0]).await?.median();
    cluster.install_pre_stop_policy().await?;
    let flags = ["--write-selectors", "--mode=export"];
    let controller = lab.controller(cluster).flags(flags).start().await?;
    cluster.await_pre_stop(&keys[0], true).await?;
    controller.terminate().await?;
    for (which, key) in [("an exported", &*keys[0]), ("another", "shop/other")] {
        run.record(
            &format!("added to creating {which} pod, median of {PODS} (ms)"),
            milliseconds_to_admit(cluster, key).await?.median() - without,
            Target::AtMost(100.0),
        );
    }
    Ok(())
}
