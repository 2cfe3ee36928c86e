//! Runs a story once for each seed, on a paused clock, and says how to repeat those that fail.
//!
//! `SEEDS=FROM..TO` or `SEEDS=ONE` replaces a test's own seeds, and `LOG=FILTER` prints the story and
//! the controllers' logs.

use std::env;
use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::Dispatch;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;

/// More failures than this tell nothing new.
const ENOUGH_FAILURES: usize = 10;

struct SimulatedTime(Instant);

impl FormatTime for SimulatedTime {
    fn format_time(&self, writer: &mut Writer<'_>) -> std::fmt::Result {
        write!(writer, "{:8.3}", self.0.elapsed().as_secs_f64())
    }
}

/// Runs `story` with the controller's jitter and tokens drawn from `seed`.
pub fn paused<T>(seed: u64, story: impl Future<Output = T>) -> T {
    fastrand::seed(seed);
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let _logging = env::var("LOG")
            .ok()
            .filter(|f| !f.is_empty())
            .map(|filter| {
                let subscriber = tracing_subscriber::fmt()
                    .with_env_filter(EnvFilter::new(filter))
                    .with_timer(SimulatedTime(Instant::now()))
                    .with_target(false)
                    .with_ansi(false);
                tracing::dispatcher::set_default(&Dispatch::new(subscriber.finish()))
            });
        story.await
    })
}

fn asked_for() -> Option<Range<u64>> {
    let text = env::var("SEEDS").ok().filter(|text| !text.is_empty())?;
    let seeds = match text.split_once("..") {
        Some((from, to)) => from.parse().and_then(|from| Ok(from..to.parse()?)),
        None => text.parse().map(|seed| seed..seed + 1),
    };
    let seeds = seeds.ok().filter(|seeds| !seeds.is_empty());
    Some(seeds.expect("SEEDS must be one number, or a range such as 0..100"))
}

pub fn for_each<F>(usual: Range<u64>, story: fn(u64) -> F)
where
    F: Future<Output = anyhow::Result<()>>,
{
    let test = thread::current().name().unwrap_or_default().to_owned();
    let (seeds, threads) = match asked_for() {
        Some(seeds) => (
            seeds,
            thread::available_parallelism().map_or(1, usize::from),
        ),
        None => (usual, 1),
    };
    let (next, failed) = (AtomicU64::new(seeds.start), Mutex::new(Vec::new()));
    let work = || {
        while failed.lock().len() < ENOUGH_FAILURES {
            let seed = next.fetch_add(1, Ordering::Relaxed);
            if !seeds.contains(&seed) {
                return;
            }
            let cause = match catch_unwind(|| paused(seed, story(seed))) {
                Ok(Ok(())) => None,
                Ok(Err(error)) => Some(format!("{error:#}")),
                Err(_) => Some("the panic above".into()),
            };
            if let Some(cause) = cause {
                println!(
                    "seed {seed} failed: {cause}\n  repeat it with: SEEDS={seed} LOG=info \
                     cargo test --workspace --test simulation -- --exact {test}"
                );
                failed.lock().push(seed);
            }
            if (seed + 1).is_multiple_of(100) {
                println!("{test}: at seed {} of {}", seed + 1, seeds.end);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(work);
        }
    });
    let failed = failed.into_inner();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}
