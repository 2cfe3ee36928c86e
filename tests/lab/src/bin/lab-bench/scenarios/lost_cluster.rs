//! A cluster is lost, with real pods and under a stream of requests from another.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use cloudmap_sim::{Effect, Fault};
use mcs_lab::nodes::{self, LossStage, NodeLab};

use crate::report::{Run, Target};

const WITHOUT_CONTROLLER: Duration = Duration::from_secs(300);
const AFTER_A_LOSS: Duration = Duration::from_secs(45);

type Figures = Vec<(String, f64, Target)>;

/// The lab's network is entered by a copy of this program, which leaves its figures in a file.
pub async fn run(run: Run<'_>) -> Result<()> {
    let folder = nodes::output_folder().join("lost-cluster");
    let file = folder.join("figures.json");
    let unused = folder.join("bench.json");
    let arguments = [
        Path::new("lost-cluster"),
        "--only=default".as_ref(),
        "--json".as_ref(),
        &unused,
    ];
    run.progress("starting two clusters with real pods");
    match nodes::enter_program(&folder, &arguments).await? {
        Some(lab) => fs::write(file, serde_json::to_vec(&measure(&lab).await?)?)?,
        None => {
            let figures: Figures = serde_json::from_slice(&fs::read(file)?)?;
            for (name, value, target) in figures {
                run.record(&name, value, target);
            }
        }
    }
    Ok(())
}

async fn measure(lab: &NodeLab) -> Result<Figures> {
    let mut stage = LossStage::start(lab).await?;
    stage.controllers[0].kill();
    let outcome = stage.watch(WITHOUT_CONTROLLER).await?;
    let of_controller = |figure| format!("its controller stops for 5 minutes: {figure}");
    let stays = f64::from(u8::from(outcome.traffic_left.is_none()));
    let mut figures = vec![
        (
            of_controller("requests answered"),
            outcome.answers as f64,
            Target::None,
        ),
        (
            of_controller("requests failed"),
            outcome.failures as f64,
            Target::ZERO,
        ),
        (of_controller("its traffic stays"), stays, Target::Yes),
    ];
    stage.controllers[0].restart().await?;

    for (loss, dies, with_cloud_map) in [
        ("the route to it breaks", false, false),
        ("it dies", true, false),
        ("it dies with Cloud Map", true, true),
    ] {
        stage.await_health().await?;
        stage.replace_client().await?;
        if dies {
            stage.controllers[0].kill();
        }
        if with_cloud_map {
            lab.cloud_map.inject(Fault::new(Effect::Outage));
        }
        stage.cut_route(true).await?;
        let outcome = stage.watch(AFTER_A_LOSS).await?;
        let left = outcome
            .traffic_left
            .with_context(|| format!("{loss}, and keeps its traffic"))?;
        let last = outcome.last_failure.unwrap_or_default();
        figures.extend([
            (
                format!("{loss}: requests failed"),
                outcome.failures as f64,
                Target::None,
            ),
            (
                format!("{loss}: until traffic leaves (s)"),
                left,
                Target::AtMost(15.0),
            ),
            (
                format!("{loss}: until the last failed request (s)"),
                last,
                Target::AtMost(15.0),
            ),
        ]);
        stage.cut_route(false).await?;
        lab.cloud_map.clear_faults();
        if dies {
            stage.controllers[0].restart().await?;
        }
    }
    Ok(figures)
}
