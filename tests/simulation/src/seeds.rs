//! Runs a story once for each seed, on a paused clock, and says how to repeat those that fail.
//!
//! `SEEDS=FROM..TO` or `SEEDS=ONE` replaces a test's own seeds, and `LOG=FILTER` prints the story and
//! the controllers' logs.

use std::env;
use std::ops::Range;
use std::panic::{RefUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::anyhow;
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

/// How many services or endpoints a large story has: `full`, or a tenth of that if `SMALL` is set.
pub fn size(full: u32) -> u32 {
    if env::var_os("SMALL").is_some() {
        full / 10
    } else {
        full
    }
}

/// The variants of one story: all, or the first if `SMALL` is set.
pub fn cases<T>(all: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
    let count = env::var_os("SMALL").map_or(usize::MAX, |_| 1);
    all.into_iter().take(count)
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

pub fn for_each<F>(usual: impl IntoIterator<Item = u64>, story: fn(u64) -> F)
where
    F: Future<Output = anyhow::Result<()>>,
{
    try_each(usual, |seed| paused(seed, story(seed)));
}

pub fn try_each(
    usual: impl IntoIterator<Item = u64>,
    check: impl Fn(u64) -> anyhow::Result<()> + Sync + RefUnwindSafe,
) {
    let test = thread::current().name().unwrap_or_default().to_owned();
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let (seeds, threads): (Vec<_>, _) = match asked_for() {
        Some(seeds) => (seeds.collect(), cores),
        None => (usual.into_iter().collect(), 1),
    };
    let (taken, failed) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
    let work = || {
        while failed.lock().len() < ENOUGH_FAILURES {
            let index = taken.fetch_add(1, Ordering::Relaxed);
            let Some(&seed) = seeds.get(index) else {
                return;
            };
            let outcome = catch_unwind(|| check(seed));
            if let Err(cause) = outcome.unwrap_or_else(|_| Err(anyhow!("the panic above"))) {
                println!(
                    "seed {seed} failed: {cause:#}\n  repeat it with: SEEDS={seed} LOG=info \
                     cargo test --workspace --test simulation -- --nocapture --exact {test}"
                );
                failed.lock().push(seed);
            }
            if (index + 1).is_multiple_of(50) {
                println!("{test}: {} of {} seeds", index + 1, seeds.len());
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
