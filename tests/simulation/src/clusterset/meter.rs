//! Holds one process's calls against the limits in its flags, with arithmetic of its own.

use std::collections::BTreeMap;

use cloudmap_mcs::testing::{Cli, Error, Operation, Request, Response, Transport};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::line::Line;

/// A call leaves a moment after its token was granted.
const SLACK: f64 = 0.1;

pub struct Meter {
    line: Line,
    /// `None` is the ceiling over all operations.
    limits: Mutex<BTreeMap<Option<Operation>, Limit>>,
    breach: Mutex<Option<String>>,
}

struct Limit {
    rate: f64,
    burst: f64,
    spent: f64,
    updated: Instant,
}

impl Meter {
    pub fn new(line: Line, cli: &Cli) -> Self {
        let flags = &cli.common.cloud_map;
        let usual = Operation::ALL
            .iter()
            .map(|op| (Some(*op), op.default_rate()));
        let given = flags.cloud_map_rate.iter();
        let given = given.map(|given| (Some(given.operation), (given.rate, given.burst)));
        let ceiling = (None, (flags.cloud_map_qps, flags.cloud_map_qps / 2.0));
        let limit = |(rate, burst): (f64, f64)| Limit {
            rate,
            burst,
            spent: 0.0,
            updated: Instant::now(),
        };
        let limits = usual.chain(given).chain([ceiling]);
        Self {
            line,
            limits: Mutex::new(limits.map(|(scope, pace)| (scope, limit(pace))).collect()),
            breach: Mutex::default(),
        }
    }

    pub fn breach(&self) -> Option<String> {
        self.breach.lock().clone()
    }

    fn charge(&self, scope: Option<Operation>) {
        let mut limits = self.limits.lock();
        let limit = limits.get_mut(&scope).unwrap();
        let refill = limit.updated.elapsed().as_secs_f64() * limit.rate;
        (limit.spent, limit.updated) = ((limit.spent - refill).max(0.0) + 1.0, Instant::now());
        if limit.spent > limit.burst + SLACK {
            let (what, Limit { rate, burst, .. }) = (scope.map_or("all", Operation::name), limit);
            let breach = format!("{what} calls exceed {rate} a second and a burst of {burst}");
            self.breach.lock().get_or_insert(breach);
        }
    }
}

impl Transport for Meter {
    fn send<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Response, Error>> {
        self.charge(Some(request.operation()));
        self.charge(None);
        self.line.send(request)
    }
}
