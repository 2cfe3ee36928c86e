//! Every service rolls at once, while writes are scarce and the exporting leader is evicted.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use mcs_lab::{Controller, Endpoint};
use tokio::time::{sleep, sleep_until};

use super::Pacing;
use crate::observer::Imported;
use crate::report::{Run, Target};
use crate::stage::{Exported, Samples, Stage, keys};

const SERVICES: usize = 100;
const POD_START: Duration = Duration::from_secs(1);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(50);

/// One pod's life. The first pods were ready before the roll, and the last ones are never deleted.
struct Life {
    address: String,
    ready: Option<Instant>,
    deleted: Option<Instant>,
    gone: Option<Instant>,
}

impl Life {
    fn endpoint_at(&self, now: Instant) -> Option<Endpoint> {
        let passed = |moment: Option<Instant>| moment.is_some_and(|moment| moment <= now);
        if self.ready.is_some_and(|ready| now < ready) || passed(self.gone) {
            None
        } else if passed(self.deleted) {
            Some(Endpoint::terminating(&self.address))
        } else {
            Some(Endpoint::ready(&self.address))
        }
    }
}

/// The worst that the importing cluster saw. An endpoint counts as capacity while it is ready there
/// and its pod still serves.
struct Worst {
    capacity_of_one: usize,
    capacity_of_all: usize,
    dead_but_ready: usize,
}

impl Worst {
    fn note(&mut self, services: &[Vec<Life>], imported: &Imported) {
        let now = Instant::now();
        let (mut capacity_of_all, mut dead) = (0, 0);
        for lives in services {
            let ready = || lives.iter().filter(|life| imported.is_ready(&life.address));
            let capacity = ready()
                .filter(|life| life.endpoint_at(now).is_some())
                .count();
            self.capacity_of_one = self.capacity_of_one.min(capacity);
            capacity_of_all += capacity;
            dead += ready().count() - capacity;
        }
        self.capacity_of_all = self.capacity_of_all.min(capacity_of_all);
        self.dead_but_ready = self.dead_but_ready.max(dead);
    }
}

pub async fn run(run: Run<'_>, pacing: &Pacing) -> Result<()> {
    let replicas = pacing.replicas as usize;
    let stage = set_up(run, replicas).await?;
    run.progress(&format!(
        "rolling {SERVICES} services of {replicas} pods, with minReadySeconds {} and a preStop of {} s",
        pacing.min_ready_seconds, pacing.pre_stop_seconds
    ));
    let start = Instant::now();
    let plans: Vec<Vec<Life>> = stage
        .services
        .iter()
        .map(|service| plan(service, start, pacing))
        .collect();
    let mut worst = Worst {
        capacity_of_one: replicas,
        capacity_of_all: SERVICES * replicas,
        dead_but_ready: 0,
    };
    let roll = async {
        let rolls = try_join_all(
            stage
                .services
                .iter()
                .zip(&plans)
                .map(|(service, lives)| act_out(service, lives)),
        );
        // Just after the first old pods are deleted, when the most writes are waiting.
        tokio::try_join!(
            rolls,
            evict_leader(&stage, run, step(pacing) + Duration::from_secs(2))
        )?;
        stage.await_imports(run).await
    };
    let sample = async {
        loop {
            stage.remote().read(|imported| worst.note(&plans, imported));
            sleep(SAMPLE_INTERVAL).await;
        }
    };
    let finished = tokio::select! {
        finished = roll => finished?,
        never = sample => never,
    };

    let percent = |count: usize, of: usize| 100.0 * count as f64 / of as f64;
    run.record(
        "minReadySeconds",
        pacing.min_ready_seconds.into(),
        Target::None,
    );
    run.record("preStop (s)", pacing.pre_stop_seconds.into(), Target::None);
    run.record(
        "lowest ready capacity, worst service (%)",
        percent(worst.capacity_of_one, replicas),
        Target::AtLeast(95.0),
    );
    run.record(
        "lowest ready capacity, all services (%)",
        percent(worst.capacity_of_all, SERVICES * replicas),
        Target::None,
    );
    run.count(
        "most stopped pods still ready remotely",
        worst.dead_but_ready,
        Target::None,
    );
    let (arrivals, departures) = stage.remote().read(|imported| {
        let lives = || plans.iter().flatten();
        let lag = |local: Option<Instant>, remote: Option<Instant>| {
            Some((remote? - local?).as_secs_f64())
        };
        (
            lives()
                .filter_map(|life| lag(life.ready, imported.arrival(&life.address)))
                .collect(),
            lives()
                .filter_map(|life| lag(life.deleted, imported.departure(&life.address)))
                .collect(),
        )
    });
    run.record(
        "longest until a new pod is ready remotely (s)",
        Samples::new(arrivals)?.worst(),
        Target::AtMost(15.0),
    );
    run.record(
        "longest until a deleted pod is unready remotely (s)",
        Samples::new(departures)?.worst(),
        Target::None,
    );
    run.record(
        "until the roll is complete everywhere (s)",
        (finished - start).as_secs_f64(),
        Target::None,
    );
    Ok(())
}

/// Two replicas in cluster a and one in b. None is told of the low write rate.
async fn set_up(run: Run<'_>, replicas: usize) -> Result<Stage> {
    let mut stage = Stage::start(run, 2).await?;
    stage
        .export(0, keys("shop", "service", SERVICES), replicas)
        .await?;
    stage.fill_quickly(run).await?;
    stage.make_writes_scarce();
    for cluster in [stage.lab.a().clone(), stage.lab.b().clone()] {
        stage
            .controllers
            .push(stage.launch(&cluster).await?.leader_elect().spawn()?);
    }
    stage.await_synced(run).await?;
    stage.controllers.push(
        stage
            .launch(stage.lab.a())
            .await?
            .leader_elect()
            .start()
            .await?,
    );
    stage.await_no_writes(run).await?;
    Ok(stage)
}

fn step(pacing: &Pacing) -> Duration {
    POD_START + Duration::from_secs(pacing.min_ready_seconds.into())
}

/// A Deployment's roll with maxSurge 1 and maxUnavailable 0: once a new pod has been ready for
/// minReadySeconds, an old one is deleted and the next new one is created.
fn plan(service: &Exported, start: Instant, pacing: &Pacing) -> Vec<Life> {
    let pre_stop = Duration::from_secs(pacing.pre_stop_seconds.into());
    let mut lives = Vec::new();
    for (old, turn) in service.endpoints.lock().iter().zip(0u32..) {
        let created = start + step(pacing) * turn;
        let deleted = created + step(pacing);
        lives.push(Life {
            address: service.cluster.new_address(),
            ready: Some(created + POD_START),
            deleted: None,
            gone: None,
        });
        lives.push(Life {
            address: old.address.clone(),
            ready: None,
            deleted: Some(deleted),
            gone: Some(deleted + pre_stop),
        });
    }
    lives
}

async fn act_out(service: &Exported, lives: &[Life]) -> Result<()> {
    let mut moments: Vec<Instant> = lives
        .iter()
        .flat_map(|life| [life.ready, life.deleted, life.gone])
        .flatten()
        .collect();
    moments.sort();
    moments.dedup();
    for moment in moments {
        sleep_until(moment.into()).await;
        let endpoints: Vec<Endpoint> = lives
            .iter()
            .filter_map(|life| life.endpoint_at(moment))
            .collect();
        service
            .cluster
            .write_slice(&service.key, 0, &endpoints)
            .await?;
        *service.endpoints.lock() = endpoints;
    }
    Ok(())
}

/// An eviction is a SIGTERM, and then a new pod.
async fn evict_leader(stage: &Stage, run: Run<'_>, after: Duration) -> Result<()> {
    sleep(after).await;
    run.progress("evicting the leader of cluster a");
    // It took the lease before the standby started.
    let leader: &Controller = stage
        .controllers
        .first()
        .context("there is no controller")?;
    leader.restart().await
}
