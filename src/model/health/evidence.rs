//! What the checks of one cluster add up to.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Instant;

use super::streak::{Answers, Failures};
use super::verdict::{Heartbeat, Pods};
use crate::model::policy::RETURN_AFTER;
use crate::model::{IpFamily, ServiceKey};

/// So many failures in a row stand for all of a larger cluster.
pub(super) const SAMPLE: usize = 100;

/// A controller's pod may have a route for only one family.
type Service = (ServiceKey, IpFamily);

#[derive(Debug, Default)]
pub(crate) struct Evidence {
    /// The last run of answers. A refusal is one.
    pub(super) answers: Option<Answers>,
    pub(super) unanswered: Failures,
    /// Up to [`SAMPLE`] of the listed addresses at which those checks failed.
    pub(super) tried: BTreeSet<IpAddr>,
    /// Counted only while its heartbeat is stopped.
    pub(super) unaccepted: Failures,
    /// The services that have answered, and whether they have accepted a connection.
    pub(super) answered: BTreeMap<Service, bool>,
    has_accepted: bool,
    /// The services that accepted the previous leader's connections, until this one's tell.
    inherited: BTreeSet<ServiceKey>,
    failing: BTreeMap<IpAddr, Failures>,
    /// These stay so until the heartbeat returns, since somebody else may get their addresses.
    pub(super) stopped: BTreeSet<IpAddr>,
    /// So do the services that have lost their traffic as stale.
    given_up: BTreeSet<Service>,
    pub(super) summary: Summary,
}

/// What holds for the whole cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Summary {
    /// It answered before, and now no endpoint does.
    pub unreachable: bool,
    /// While its heartbeat was stopped, it was unreachable, or all of it stopped accepting.
    pub down: bool,
    pub never_reached: bool,
    /// While its heartbeat was stopped, none of it has accepted for a time. What accepts at its
    /// addresses after that may be anybody.
    pub has_lapsed: bool,
    /// It has accepted this leader's connections, or the previous one's.
    pub has_accepted: bool,
}

impl Evidence {
    /// Takes over what a slice records. That is no answer to this leader, whose node may have other
    /// routes.
    pub(crate) fn inherit(&mut self, key: &ServiceKey, address: IpAddr, pods: Pods) {
        match pods {
            Pods::Accepting => {
                self.inherited.insert(key.clone());
                self.summary.has_accepted = true;
            }
            Pods::Unreachable => self.summary.unreachable |= self.answers.is_none(),
            Pods::Stopped => _ = self.stopped.insert(address),
        }
    }

    /// The route to the cluster works. It `lives` if a pod of its own has accepted.
    pub(super) fn reach(&mut self, lives: bool, now: Instant) {
        self.unanswered = Failures::after_success(now);
        self.tried.clear();
        if lives {
            self.unaccepted = Failures::after_success(now);
        }
    }

    /// Whether what accepts at this address may be somebody else.
    pub(super) fn may_be_anybody(&self, (key, address): (&ServiceKey, IpAddr)) -> bool {
        let service = (key.clone(), IpFamily::of(address));
        self.stopped.contains(&address) || self.given_up.contains(&service)
    }

    /// `lives` is as in [`Self::reach`]. Returns whether that is news about the service.
    pub(super) fn add_answer(
        &mut self,
        (key, address): (&ServiceKey, IpAddr),
        lives: bool,
        now: Instant,
    ) -> bool {
        self.answers = Some(Answers::after(self.answers, now));
        self.reach(lives, now);
        let service = (key.clone(), IpFamily::of(address));
        let accepted = self.answered.entry(service).or_default();
        if !lives {
            return false;
        }
        self.has_accepted = true;
        self.failing.remove(&address);
        !std::mem::replace(accepted, true)
    }

    /// An endpoint of a cluster whose heartbeat is stopped has not accepted. Returns the same.
    pub(super) fn add_failure(
        &mut self,
        (key, address): (&ServiceKey, IpAddr),
        (sent, now): (Instant, Instant),
        witnesses: &[Answers],
    ) -> bool {
        self.unaccepted.add(sent, now);
        let has_accepted = self.has_service_accepted(key, address);
        if !has_accepted && !self.inherited.contains(key) || self.stopped.contains(&address) {
            return false;
        }
        let failures = self.failing.entry(address).or_default();
        failures.add(sent, now);
        if !witnesses
            .iter()
            .any(|run| failures.have_lasted_beside(*run))
        {
            return false;
        }
        self.failing.remove(&address);
        match has_accepted {
            true => self.stopped.insert(address),
            false => self.inherited.remove(key),
        }
    }

    /// The endpoint is stale, and not known to accept. Its service stays so until a heartbeat comes.
    pub(crate) fn give_up(&mut self, key: &ServiceKey, address: IpAddr) {
        self.given_up.insert((key.clone(), IpFamily::of(address)));
    }

    /// Forgets all that speaks against the cluster.
    pub(super) fn overrule(&mut self) {
        self.summary.unreachable = false;
        self.hear();
    }

    fn hear(&mut self) {
        (self.failing, self.stopped, self.given_up, self.unaccepted) = Default::default();
        (self.summary.down, self.summary.has_lapsed) = (false, false);
    }

    /// `enough` failures stand for all of its endpoints. `witnesses` are other clusters' answers.
    /// The failures of pods that have been replaced say nothing of those that are `untried`.
    pub(super) fn conclude(
        &mut self,
        heartbeat: Heartbeat,
        (enough, untried): (usize, bool),
        witnesses: &[Answers],
    ) {
        if heartbeat == Heartbeat::Live {
            self.hear();
            self.inherited.clear();
        }
        let is_over = |failures: Failures| {
            failures.count >= enough
                && witnesses
                    .iter()
                    .any(|run| failures.have_lasted_beside(*run))
        };
        let (last, has_answered) = (self.summary, self.answers.is_some());
        let has_returned = (self.answers).is_some_and(|run| run.last >= run.since + RETURN_AFTER);
        let unreachable = has_answered && !untried && is_over(self.unanswered)
            || last.unreachable && !has_returned;
        if unreachable && !last.unreachable {
            // Its return counts from the next answer.
            self.answers = (self.answers).map(|run| Answers {
                since: run.last,
                ..run
            });
        }
        let has_stopped = unreachable || self.has_accepted && is_over(self.unaccepted);
        self.summary = Summary {
            unreachable,
            down: last.down || has_stopped && heartbeat.has_stopped(),
            never_reached: !has_answered
                && !unreachable
                && self.unanswered.have_lasted()
                && (last.never_reached || self.unanswered.count >= enough),
            // Where no other cluster has ever answered, there will be no witness.
            has_lapsed: last.has_lapsed
                || is_over(self.unaccepted)
                || witnesses.is_empty()
                    && self.unaccepted.have_lasted()
                    && self.unaccepted.count >= enough,
            has_accepted: self.has_accepted || !self.inherited.is_empty(),
        };
    }

    pub(super) fn has_service_accepted(&self, key: &ServiceKey, address: IpAddr) -> bool {
        self.answered.get(&(key.clone(), IpFamily::of(address))) == Some(&true)
    }

    /// Of one endpoint. One that cannot be checked follows its cluster.
    pub(super) fn of(&self, key: &ServiceKey, address: IpAddr, is_checked: bool) -> Option<Pods> {
        let summary = self.summary;
        if summary.unreachable {
            return Some(Pods::Unreachable);
        }
        if summary.down || self.stopped.contains(&address) {
            return Some(Pods::Stopped);
        }
        let has_accepted = self.inherited.contains(key)
            || self.has_service_accepted(key, address)
            || !is_checked && summary.has_accepted;
        let is_given_up = || {
            self.given_up
                .contains(&(key.clone(), IpFamily::of(address)))
        };
        (has_accepted && !summary.has_lapsed && !is_given_up()).then_some(Pods::Accepting)
    }

    pub(super) fn has_inherited(&self) -> bool {
        !self.inherited.is_empty()
    }

    pub(super) fn forget(&mut self, key: &ServiceKey) {
        for family in [IpFamily::V4, IpFamily::V6] {
            self.answered.remove(&(key.clone(), family));
        }
    }
}
