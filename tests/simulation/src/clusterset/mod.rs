//! Three whole controllers under random changes, faults and restarts.
//!
//! A story has rounds. In each, `changes` and `faults` strike for a while, and then the clusters must
//! come to rest in the state of the `reference` model. The `referee` judges every write meanwhile.

mod changes;
pub mod cluster;
mod faults;
mod kubernetes;
mod meter;
pub mod network;
mod referee;
mod reference;
mod returns;
pub mod routes;
pub mod workload;
mod world;

use std::time::Duration;

use anyhow::{Context, ensure};
use cloudmap_mcs::api::marks;
use cloudmap_sim::Switch;
use tokio::time::{Instant, sleep};
use tracing::info;

use self::faults::Faults;
use self::referee::Referee;
use self::world::World;
use crate::seeds;

const ROUNDS: usize = 2;
const EVENTS_IN_A_ROUND: usize = 70;
const EVENTS_BETWEEN_BACKUPS: usize = 25;
const LOOK_EVERY: Duration = Duration::from_secs(5);
/// Longer than any lag, so that nothing is still on its way.
const REST: Duration = Duration::from_secs(45);
/// The slowest mending: an operation of two minutes, the sweep, and a removal doubted for two more.
const TIME_TO_SETTLE: Duration = Duration::from_secs(480);

struct Story {
    world: World,
    referee: Referee,
    faults: Faults,
}

impl Story {
    fn new(seed: u64) -> Self {
        let world = World::new(seed);
        Self {
            referee: Referee::new(&world),
            faults: Faults::default(),
            world,
        }
    }

    async fn pass(&mut self, time: Duration) -> anyhow::Result<()> {
        sleep(time).await;
        for cluster in &self.world.clusters {
            cluster.api.objects().collect_orphans();
        }
        if self.world.is_harsh {
            self.world.past.record(&self.world.simulator);
        }
        self.referee.note_beacons(&self.world);
        self.referee.judge(&mut self.world)
    }

    async fn stir(&mut self) -> anyhow::Result<()> {
        for event in 0..EVENTS_IN_A_ROUND {
            let (world, referee) = (&mut self.world, &mut self.referee);
            if event % EVENTS_BETWEEN_BACKUPS == 0 {
                world
                    .clusters
                    .iter_mut()
                    .for_each(|cluster| cluster.back_up());
            }
            self.faults.heal(world);
            match world.rng.u8(..5) {
                0 => self.faults.strike(world, referee),
                _ => changes::make_one(world),
            }
            referee.note_wishes(world);
            let longest = world.rng.choice([20, 1_000, 4_000]).unwrap();
            let pause = Duration::from_millis(world.rng.u64(..longest));
            self.pass(pause).await?;
        }
        while self.faults.heal(&mut self.world) {
            self.pass(LOOK_EVERY / 2).await?;
        }
        Ok(())
    }

    async fn settle(&mut self) -> anyhow::Result<()> {
        info!("the faults have stopped");
        // A restored etcd may have brought one back.
        (self.world.clusters.iter()).for_each(|cluster| cluster.annotate(marks::AVOID, None));
        // Operations that take minutes are a fault too: each leaves a second beacon for that long.
        let (simulator, switches) = (
            self.world.simulator.clone(),
            self.world.simulator.config().switches,
        );
        simulator.configure(|config| _ = config.turn_off(Switch::SlowOperations));
        let (began, mut last_wrong) = (Instant::now(), Instant::now());
        while last_wrong.max(self.referee.last_write).elapsed() < REST {
            self.pass(LOOK_EVERY).await?;
            let agreement = reference::compare(&self.world);
            if agreement.is_err() {
                last_wrong = Instant::now();
            }
            if began.elapsed() > TIME_TO_SETTLE {
                let now = self.world.simulator.elapsed();
                agreement.with_context(|| format!("at {now:.0?}, long after the last fault"))?;
                let at_rest = self.referee.last_write < began + TIME_TO_SETTLE;
                ensure!(at_rest, "at {now:.0?} the controllers are still writing");
            }
        }
        info!("the clusters agree, and rest");
        simulator.configure(|config| config.switches = switches);
        self.referee.forget_excuses(&self.world);
        Ok(())
    }
}

async fn tell(seed: u64) -> anyhow::Result<()> {
    let mut story = Story::new(seed);
    for round in 0..ROUNDS {
        if round == 1 {
            story.world.maybe_add_duplicate();
            story.referee.follow_new_clusters(&story.world);
        }
        story.stir().await?;
        story.settle().await?;
    }
    Ok(())
}

#[test]
fn clusters_keep_the_invariants_and_converge() {
    seeds::for_each(0..12, tell);
}

/// Every call to Cloud Map and every change in a cluster.
fn transcript(seed: u64) -> anyhow::Result<Vec<String>> {
    seeds::paused(seed, async {
        let mut story = Story::new(seed);
        story.stir().await?;
        let calls = story.world.simulator.calls();
        let mut lines: Vec<_> = calls.iter().map(ToString::to_string).collect();
        for cluster in &story.world.clusters {
            let objects = cluster.api.objects();
            let changes = objects.history().iter();
            lines.extend(changes.map(|change| format!("{} {:?}", change.name, change.after)));
        }
        Ok(lines)
    })
}

#[test]
fn a_seed_replays_exactly() {
    seeds::try_each(0..2, |seed| {
        let (first, second) = (transcript(seed)?, transcript(seed)?);
        let difference = first.iter().zip(&second).find(|(a, b)| a != b);
        ensure!(first == second, "two runs part at {difference:?}");
        Ok(())
    });
}
