//! Judges every state that imports pass through. It follows a watch, so a gap of any length shows.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use mcs_lab::api::text;
use mcs_lab::{Change, Cluster, ImportedEndpoint, Kind};
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

const SERVICE_NAME: &str = "multicluster.kubernetes.io/service-name";
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);

/// A service's key, and an address.
pub type Route = (String, String);

/// A service, and the addresses that it exports.
pub trait Export {
    fn routes(&self) -> Vec<Route>;
}

#[must_use = "only `finish` reports what it saw"]
pub struct Sentry {
    stop: watch::Sender<()>,
    posts: Vec<JoinHandle<Result<()>>>,
}

#[derive(Clone, Default)]
struct Rules {
    kept: BTreeSet<Route>,
    barred: BTreeSet<Route>,
}

impl Sentry {
    /// Once an endpoint of `exports` is ready in a cluster it must stay so, and by the end all must
    /// be. Their imports must keep their identity and their IPs.
    pub async fn keeping<'a>(
        clusters: &[Cluster],
        exports: impl IntoIterator<Item = &'a (impl Export + 'a)>,
    ) -> Result<Self> {
        let rules = Rules {
            kept: exports.into_iter().flat_map(Export::routes).collect(),
            ..Rules::default()
        };
        Self::post(clusters, rules).await
    }

    /// Like [`Self::keeping`], for addresses of one service.
    pub async fn keeping_addresses(
        clusters: &[Cluster],
        key: &str,
        addresses: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self> {
        let rules = Rules {
            kept: routes(key, addresses),
            ..Rules::default()
        };
        Self::post(clusters, rules).await
    }

    /// These addresses must never be ready.
    pub async fn barring(
        clusters: &[Cluster],
        key: &str,
        addresses: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self> {
        let rules = Rules {
            barred: routes(key, addresses),
            ..Rules::default()
        };
        Self::post(clusters, rules).await
    }

    /// Fails if a rule was broken at any moment.
    pub async fn finish(self) -> Result<()> {
        drop(self.stop);
        for post in self.posts {
            post.await??;
        }
        Ok(())
    }

    async fn post(clusters: &[Cluster], rules: Rules) -> Result<Self> {
        let (stop, stopped) = watch::channel(());
        let mut posts = Vec::new();
        for cluster in clusters {
            let mut post = Post {
                cluster: cluster.clone(),
                rules: rules.clone(),
                slices: BTreeMap::new(),
                seen: BTreeSet::new(),
                imports: BTreeMap::new(),
            };
            let changes = post.connect().await?;
            posts.push(tokio::spawn(post.run(changes, stopped.clone())));
        }
        Ok(Self { stop, posts })
    }
}

fn routes(key: &str, addresses: impl IntoIterator<Item: AsRef<str>>) -> BTreeSet<Route> {
    addresses
        .into_iter()
        .map(|address| (key.to_owned(), address.as_ref().to_owned()))
        .collect()
}

type Changes = BoxStream<'static, Result<(Kind, Change)>>;

/// The sentry's part in one cluster.
struct Post {
    cluster: Cluster,
    rules: Rules,
    /// The ready endpoints of each imported slice, by the slice's UID.
    slices: BTreeMap<String, BTreeSet<Route>>,
    /// The kept endpoints that have been ready.
    seen: BTreeSet<Route>,
    /// The UID and IPs that each kept import first had.
    imports: BTreeMap<String, (Value, Value)>,
}

impl Post {
    async fn run(mut self, changes: Changes, stopped: watch::Receiver<()>) -> Result<()> {
        let start = Instant::now();
        let outcome = self.follow(changes, stopped).await.with_context(|| {
            let (cluster, elapsed) = (self.cluster.name(), start.elapsed());
            format!("in cluster {cluster}, {elapsed:.1?} into the sentry's watch")
        });
        // The test may fail of the consequences before it calls `finish`.
        outcome.inspect_err(|breach| eprintln!("{breach:#}"))
    }

    async fn follow(
        &mut self,
        mut changes: Changes,
        mut stopped: watch::Receiver<()>,
    ) -> Result<()> {
        loop {
            self.judge()?;
            let change = tokio::select! {
                biased;
                change = changes.next() => change,
                _ = stopped.changed() => break,
            };
            match change {
                Some(Ok((kind, change))) => self.take_in(kind, change)?,
                // The API server is restarting.
                _ if stopped.has_changed().is_ok() => {
                    sleep(RECONNECT_PAUSE).await;
                    changes = self.connect().await.unwrap_or(stream::empty().boxed());
                }
                _ => break,
            }
        }
        drop(self.connect().await?);
        self.judge()?;
        let never: Vec<_> = self.rules.kept.difference(&self.seen).collect();
        ensure!(never.is_empty(), "{never:?} never became ready");
        Ok(())
    }

    /// Takes in the slices as they are. The imports come as the first changes.
    async fn connect(&mut self) -> Result<Changes> {
        let (slices, slice_changes) = self.cluster.watch(Kind::SLICE, "", SERVICE_NAME).await?;
        let (imports, import_changes) = self.cluster.watch(Kind::IMPORT, "", "").await?;
        self.slices = slices.iter().map(ready_routes).collect();
        let imports = stream::iter(imports).map(|import| Ok(Change::Applied(import)));
        Ok(stream::select(
            slice_changes.map_ok(|change| (Kind::SLICE, change)),
            imports
                .chain(import_changes)
                .map_ok(|change| (Kind::IMPORT, change)),
        )
        .boxed())
    }

    fn take_in(&mut self, kind: Kind, change: Change) -> Result<()> {
        match (kind, change) {
            (Kind::SLICE, Change::Applied(slice)) => self.slices.extend([ready_routes(&slice)]),
            (Kind::SLICE, Change::Deleted(slice)) => {
                self.slices.remove(&text(&slice["metadata"]["uid"]));
            }
            (_, Change::Applied(import)) => self.judge_import(&import)?,
            (_, Change::Deleted(import)) => {
                let key = key_of(&import, &import["metadata"]["name"]);
                ensure!(
                    !self.imports.contains_key(&key),
                    "the import {key} was deleted"
                );
            }
        }
        Ok(())
    }

    fn judge_import(&mut self, import: &Value) -> Result<()> {
        let key = key_of(import, &import["metadata"]["name"]);
        let now = (
            import["metadata"]["uid"].clone(),
            import["spec"]["ips"].clone(),
        );
        if let Some(first) = self.imports.get(&key) {
            ensure!(*first == now, "the import {key} was {first:?}, now {now:?}");
        } else if now.1[0].is_string() && self.rules.kept.iter().any(|(kept, _)| *kept == key) {
            self.imports.insert(key, now);
        }
        Ok(())
    }

    fn judge(&mut self) -> Result<()> {
        let ready: BTreeSet<Route> = self.slices.values().flatten().cloned().collect();
        let dropped: Vec<_> = self.seen.difference(&ready).collect();
        ensure!(dropped.is_empty(), "the live {dropped:?} were dropped");
        let admitted: Vec<_> = self.rules.barred.intersection(&ready).collect();
        ensure!(admitted.is_empty(), "{admitted:?} became ready");
        self.seen = &self.rules.kept & &ready;
        Ok(())
    }
}

fn key_of(object: &Value, name: &Value) -> String {
    format!("{}/{}", text(&object["metadata"]["namespace"]), text(name))
}

fn ready_routes(slice: &Value) -> (String, BTreeSet<Route>) {
    let key = key_of(slice, &slice["metadata"]["labels"][SERVICE_NAME]);
    let ready = ImportedEndpoint::all_in(slice)
        .into_iter()
        .filter(|endpoint| endpoint.ready)
        .map(|endpoint| endpoint.address);
    (text(&slice["metadata"]["uid"]), routes(&key, ready))
}
