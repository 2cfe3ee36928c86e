//! Keeps the addresses of a load balancer's host names current. No caller waits for a lookup.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use tokio::net::lookup_host;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use crate::model::export::balancer::Resolved;
use crate::model::printable;

/// The system's resolver does not tell a record's TTL. An NLB's is 60 s.
const INTERVAL: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(5);
/// How soon to ask again for a lookup that is under way.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

type Answer = Result<BTreeSet<IpAddr>, String>;

#[derive(Default)]
pub(super) struct Resolver {
    hosts: BTreeSet<String>,
    resolved: Resolved,
    /// At most one, which ends when this is dropped.
    lookup: JoinSet<Answer>,
    answered: Option<Instant>,
}

impl Resolver {
    /// Takes in an answer, and starts a lookup if one is due. `None` until the first has ended.
    pub(super) fn poll<Lookup>(
        &mut self,
        hosts: &BTreeSet<String>,
        look_up: impl FnOnce(BTreeSet<String>) -> Lookup,
    ) -> Option<Resolved>
    where
        Lookup: Future<Output = Answer> + Send + 'static,
    {
        if self.hosts != *hosts {
            (self.hosts, self.lookup, self.answered) = (hosts.clone(), JoinSet::new(), None);
        }
        if let Some(ended) = self.lookup.try_join_next() {
            let answer = ended.unwrap_or_else(|error| Err(error.to_string()));
            self.resolved.error = answer.as_ref().err().cloned();
            self.resolved.addresses = answer.ok().or(self.resolved.addresses.take());
            self.answered = Some(Instant::now());
        }
        if self.lookup.is_empty() && self.answered.is_none_or(|at| at.elapsed() >= INTERVAL) {
            let lookup = timeout(TIMEOUT, look_up(hosts.clone()));
            let late = |_| Err(format!("DNS gave no answer within {} s", TIMEOUT.as_secs()));
            self.lookup
                .spawn(async move { lookup.await.unwrap_or_else(late) });
        }
        Some(self.resolved.clone()).filter(|resolved| *resolved != Resolved::default())
    }

    /// When to [poll](Self::poll) again.
    pub(super) fn next_poll(&self) -> Duration {
        let idle_since = self.answered.filter(|_| self.lookup.is_empty());
        idle_since.map_or(CHECK_INTERVAL, |at| INTERVAL.saturating_sub(at.elapsed()))
    }
}

/// Asks the system's resolver. One name that fails makes all fail, since its addresses are unknown.
pub(super) async fn look_up(hosts: BTreeSet<String>) -> Answer {
    let mut addresses = BTreeSet::new();
    for host in hosts {
        let found = lookup_host((host.as_str(), 0)).await;
        let found = found.map_err(|error| printable(&format!("{host}: {error}")))?;
        addresses.extend(found.map(|socket| socket.ip()));
    }
    Ok(addresses)
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    /// Polls as the exporter does, until a lookup has ended. Without an answer it hangs.
    async fn next(resolver: &mut Resolver, host: &str, answer: Option<Answer>) -> Resolved {
        let (hosts, before) = ([host.to_owned()].into(), resolver.answered);
        loop {
            let answer = answer.clone();
            let resolved = resolver.poll(&hosts, |_| async {
                match answer {
                    Some(answer) => answer,
                    None => std::future::pending().await,
                }
            });
            if resolver.answered > before {
                return resolved.unwrap();
            }
            assert_eq!(resolved.is_some(), before.is_some());
            sleep(resolver.next_poll()).await;
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_name_is_looked_up_in_each_interval_and_a_failure_keeps_its_addresses() {
        let at = |host: u8| BTreeSet::from([IpAddr::from([192, 0, 2, host])]);
        let mut resolver = Resolver::default();
        for (host, answer, seconds, address, fails) in [
            ("old", Some(Ok(at(1))), 0, 1, false),
            ("old", Some(Ok(at(2))), 10, 2, false),
            ("old", Some(Err("no such name".into())), 10, 2, true),
            ("old", None, 15, 2, true),
            ("new", Some(Err("no such name".into())), 0, 2, true),
            ("new", Some(Ok(at(3))), 10, 3, false),
        ] {
            let started = Instant::now();
            let resolved = next(&mut resolver, host, answer).await;
            assert_eq!(started.elapsed().as_secs(), seconds);
            assert_eq!(
                (resolved.addresses, resolved.error.is_some()),
                (Some(at(address)), fails)
            );
        }
    }
}
