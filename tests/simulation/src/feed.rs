//! Whatever happens to beacons, and for however long, the result is right.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use cloudmap_mcs::testing::{
    Accepted, Attributes, Error, Instances, RawInstance, Request, Response, ServiceKey, Transport,
    Version,
};
use cloudmap_sim::{Config, Simulator, Switch};
use fastrand::Rng;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::sleep;
use tracing::info;

use crate::line::Line;
use crate::peer::{CLUSTERSET, Exports, Hosts, Peer, key};
use crate::seeds;

const STEP: Duration = Duration::from_millis(500);
/// Pages whose beacon cannot be read count for four minutes.
const SETTLING_STEPS: usize = 2 * 300;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mischief {
    /// Writes are accepted and never stored.
    LostWrites,
    /// Reads lack beacons that exist.
    LostReads,
    Late,
    /// Old beacons come back, beside the newest and in its place.
    Duplicated,
    LaterFormat,
    Garbage,
}

/// A line on which only the feed suffers.
struct Meddler {
    line: Line,
    mischief: Mischief,
    state: Mutex<Meddling>,
}

struct Meddling {
    rng: Rng,
    /// How likely a call is struck. It changes now and then, so that there are both streaks and flickers.
    odds: f64,
    /// The last minute's answers.
    past: VecDeque<Instances>,
    strikes: usize,
}

impl Meddling {
    fn strikes(&mut self) -> bool {
        if self.rng.u8(..20) == 0 {
            self.odds = self.rng.choice([0.0, 0.3, 0.8, 1.0, 1.0]).unwrap();
        }
        let struck = self.rng.f64() < self.odds;
        self.strikes += usize::from(struck);
        struck
    }

    fn spoil(&mut self, mischief: Mischief, answer: &mut Instances) {
        self.past.push_back(answer.clone());
        if self.past.len() > 60 {
            self.past.pop_front();
        }
        if !self.strikes() {
            return;
        }
        let rng = &mut self.rng;
        let old = self.past[rng.usize(..self.past.len())].clone();
        match mischief {
            Mischief::LostWrites => {}
            Mischief::LostReads => answer.instances.retain(|_| rng.u8(..8) == 0),
            Mischief::Late => *answer = old,
            Mischief::Duplicated => {
                answer.instances.retain(|_| rng.u8(..4) > 0);
                let copies = old.instances.into_iter().chain(answer.instances.clone());
                answer
                    .instances
                    .extend(copies.enumerate().map(|(n, copy)| RawInstance {
                        id: format!("{}-copy-{n}", copy.id),
                        ..copy
                    }));
                rng.shuffle(&mut answer.instances);
            }
            Mischief::LaterFormat => {
                for beacon in &mut answer.instances {
                    beacon.attributes.insert("MCS_BEACON".into(), "2".into());
                }
            }
            Mischief::Garbage => {
                for beacon in &mut answer.instances {
                    garble(&mut beacon.attributes, rng);
                }
                answer.instances.push(RawInstance {
                    id: noise(rng),
                    attributes: [(noise(rng), noise(rng))].into(),
                });
            }
        }
    }
}

fn noise(rng: &mut Rng) -> String {
    (0..rng.usize(..40))
        .map(|_| rng.char(..))
        .chain(['!'])
        .collect()
}

/// Some of it still parses: counters that jump, and digests that are wrong.
fn garble(attributes: &mut Attributes, rng: &mut Rng) {
    let any = rng.choice(attributes.keys()).unwrap().clone();
    let counter = rng
        .choice([
            "MCS_EPOCH",
            "MCS_HEARTBEAT",
            "MCS_SEQUENCE",
            "MCS_FORGOTTEN",
            "MCS_INTERVAL",
        ])
        .unwrap();
    let number = [0, rng.u64(..100), rng.u64(..), u64::MAX][rng.usize(..4)];
    match rng.u8(..4) {
        0 => attributes.remove(&any),
        1 => attributes.insert(any, noise(rng)),
        2 => attributes.insert(counter.into(), number.to_string()),
        _ => {
            let digests = "A".repeat(171);
            attributes.insert("MCS_PAGES".into(), format!("1;0;{number};1;true;{digests}"))
        }
    };
}

impl Transport for Meddler {
    fn send<'a>(&'a self, request: Request<'a>) -> BoxFuture<'a, Result<Response, Error>> {
        Box::pin(async move {
            let losing = self.mischief == Mischief::LostWrites;
            match request {
                Request::RegisterInstance(call)
                    if losing
                        && call.attributes.contains_key("MCS_BEACON")
                        && self.state.lock().strikes() =>
                {
                    Ok(Response::RegisterInstance(Accepted {
                        operation_id: "lost".into(),
                    }))
                }
                Request::DiscoverInstances(call) if !losing && call.service == CLUSTERSET => {
                    let mut answer = self.line.send(request).await?;
                    if let Response::DiscoverInstances(found) = &mut answer {
                        self.state.lock().spoil(self.mischief, found);
                    }
                    Ok(answer)
                }
                _ => self.line.send(request).await,
            }
        })
    }
}

fn any_service(rng: &mut Rng) -> ServiceKey {
    key(
        ["shop", "bank"][rng.usize(..2)],
        ["api", "web"][rng.usize(..2)],
    )
}

struct Story {
    peers: Vec<Peer>,
    /// By reader, exporter and service. No address is used twice.
    imports: BTreeMap<(usize, usize, ServiceKey), (Hosts, Version)>,
    last_host: u32,
}

impl Story {
    fn change(&mut self, rng: &mut Rng) {
        let (peer, key) = (&self.peers[rng.usize(..self.peers.len())], any_service(rng));
        let mut hosts: Hosts = peer.exported(&key).unwrap_or_default();
        hosts.retain(|_| rng.u8(..3) > 0);
        for _ in 0..rng.u8(..3) {
            self.last_host += 1;
            hosts.insert(self.last_host);
        }
        let hosts = (rng.u8(..8) > 0).then_some(hosts);
        info!("{} exports {key}: {hosts:?}", peer.name);
        peer.export(&key, hosts);
    }

    /// Fails if a live endpoint was dropped. Returns a difference from the truth, if there is one.
    fn look(&mut self) -> anyhow::Result<Option<String>> {
        let mut difference = None;
        for (e, exporter) in self.peers.iter().enumerate() {
            let truth = exporter.exports();
            for (r, reader) in self.peers.iter().enumerate().filter(|(r, _)| *r != e) {
                let (seen, mut dropped) = (reader.sees_all(exporter), Hosts::new());
                for (key, live) in &truth {
                    let import = self.imports.entry((r, e, key.clone())).or_default();
                    let had = &import.0 & live;
                    reader.follow(exporter, key, import);
                    dropped.extend(&had - &import.0);
                }
                ensure!(
                    dropped.is_empty(),
                    "{} dropped {dropped:?} of {}",
                    reader.name,
                    exporter.name
                );
                if seen != truth || !exporter.is_done() {
                    difference = Some(format!(
                        "{} sees {seen:?}; {} exports {truth:?}",
                        reader.name, exporter.name
                    ));
                }
            }
        }
        Ok(difference)
    }
}

async fn story(mischief: Mischief, seed: u64) -> anyhow::Result<()> {
    let mut rng = Rng::with_seed(seed);
    let mut config = Config {
        seed,
        ..Config::default()
    };
    if seed % 2 == 1 {
        config
            .turn_on(Switch::ReadsGoBackwards)
            .latency
            .discovery_lag = Duration::from_secs(5);
    }
    let simulator = Simulator::new(config);
    let (mut peers, mut meddlers) = (Vec::new(), Vec::new());
    for name in ["east", "north", "west"] {
        let meddling = Meddling {
            rng: rng.fork(),
            odds: 0.3,
            past: VecDeque::new(),
            strikes: 0,
        };
        let meddler = Arc::new(Meddler {
            line: Line::new(&simulator, name),
            mischief,
            state: Mutex::new(meddling),
        });
        peers.push(Peer::start(
            name,
            &simulator,
            meddler.clone(),
            Exports::new(),
        ));
        meddlers.push(meddler);
    }
    let mut story = Story {
        peers,
        imports: BTreeMap::new(),
        last_host: 0,
    };
    // Long enough for readers to come to trust the beacons.
    for _ in 0..240 {
        if rng.u8(..5) == 0 {
            story.change(&mut rng);
        }
        sleep(STEP).await;
        story.look()?;
    }
    let strikes: usize = meddlers
        .iter()
        .map(|meddler| meddler.state.lock().strikes)
        .sum();
    ensure!(strikes > 0, "no beacon was touched");
    for _ in 0..SETTLING_STEPS {
        if story.look()?.is_none() {
            return Ok(());
        }
        sleep(STEP).await;
    }
    story
        .look()?
        .map_or(Ok(()), |difference| None.context(difference))
}

#[test]
fn beacons_that_are_never_stored_do_no_harm() {
    seeds::for_each(0..2, |seed| story(Mischief::LostWrites, seed));
}

#[test]
fn beacons_that_reads_lack_do_no_harm() {
    seeds::for_each(0..2, |seed| story(Mischief::LostReads, seed));
}

#[test]
fn late_beacons_do_no_harm() {
    seeds::for_each(0..2, |seed| story(Mischief::Late, seed));
}

#[test]
fn duplicated_beacons_do_no_harm() {
    seeds::for_each(0..2, |seed| story(Mischief::Duplicated, seed));
}

#[test]
fn beacons_of_a_later_format_do_no_harm() {
    seeds::for_each(0..2, |seed| story(Mischief::LaterFormat, seed));
}

#[test]
fn garbage_in_the_feed_does_no_harm() {
    seeds::for_each(0..2, |seed| story(Mischief::Garbage, seed));
}
