//! The services that scenarios export, with hand-written slices.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;
use mcs_lab::{Cluster, Endpoint};
use parking_lot::Mutex;
use serde_json::{Value, json};

const SLICE_SIZE: usize = 100;
const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];
/// Two /16s.
const SCATTERED: (Ipv4Addr, u32) = (Ipv4Addr::new(10, 128, 0, 0), 1 << 17);

#[derive(Clone)]
pub enum Shape {
    /// One port, consecutive addresses and no zones.
    Plain,
    /// Two ports, three zones, and addresses in no order, which compress no better than real ones.
    /// It counts the addresses that it has given out.
    Varied(Arc<AtomicU32>),
    /// As [`Self::Varied`], with 50 ports.
    Wide(Arc<AtomicU32>),
}

impl Shape {
    pub fn varied() -> Self {
        Self::Varied(Arc::default())
    }

    pub fn wide() -> Self {
        Self::Wide(Arc::default())
    }

    /// Each with its name, the Service's port and the pods'.
    fn ports(&self) -> Vec<(String, u16, u16)> {
        let http = ("http".to_owned(), 80, 8080);
        let numbered = |port| (format!("port-{port}"), port, port);
        match self {
            Self::Plain => vec![http],
            Self::Varied(_) => vec![http, ("metrics".to_owned(), 9090, 9090)],
            Self::Wide(_) => (9000..9050).map(numbered).collect(),
        }
    }

    fn new_endpoint(&self, cluster: &Cluster) -> Endpoint {
        let (Self::Varied(given) | Self::Wide(given)) = self else {
            return Endpoint::ready(cluster.new_address());
        };
        let (first, count) = SCATTERED;
        // An odd factor visits every address once.
        let offset = given
            .fetch_add(1, Ordering::Relaxed)
            .wrapping_mul(0x9e37_79b1)
            % count;
        Endpoint::ready(Ipv4Addr::from_bits(first.to_bits() + offset).to_string())
    }

    fn service_changes(&self) -> Value {
        let port = |(name, port, target)| json!({"name": name, "port": port, "targetPort": target});
        json!({"selector": null, "ports": Vec::from_iter(self.ports().into_iter().map(port))})
    }

    fn slice_changes(&self, endpoints: &[Endpoint]) -> Value {
        let zoned = |endpoint: &Endpoint| {
            let zone = endpoint.address.bytes().map(usize::from).sum::<usize>() % ZONES.len();
            json!({
                "addresses": [endpoint.address],
                "conditions": {"ready": endpoint.ready, "serving": endpoint.ready},
                "zone": ZONES[zone],
            })
        };
        let port = |(name, _, target)| json!({"name": name, "port": target});
        match self {
            Self::Plain => json!({}),
            Self::Varied(_) | Self::Wide(_) => json!({
                "ports": Vec::from_iter(self.ports().into_iter().map(port)),
                "endpoints": endpoints.iter().map(zoned).collect::<Vec<_>>(),
            }),
        }
    }
}

/// A service that one cluster exports.
pub struct Exported {
    pub key: String,
    pub cluster: Cluster,
    pub endpoints: Mutex<Vec<Endpoint>>,
    shape: Shape,
}

impl Exported {
    pub async fn create(cluster: &Cluster, key: String, endpoints: usize) -> Result<Self> {
        Self::create_as(&Shape::Plain, cluster, key, endpoints).await
    }

    pub async fn create_as(
        shape: &Shape,
        cluster: &Cluster,
        key: String,
        endpoints: usize,
    ) -> Result<Self> {
        cluster
            .create_service_with(&key, shape.service_changes())
            .await?;
        let service = Self {
            key,
            cluster: cluster.clone(),
            endpoints: Mutex::new(
                (0..endpoints)
                    .map(|_| shape.new_endpoint(cluster))
                    .collect(),
            ),
            shape: shape.clone(),
        };
        for number in 0..endpoints.div_ceil(SLICE_SIZE) {
            service.write_slice(number).await?;
        }
        cluster.export(&service.key).await?;
        Ok(service)
    }

    /// How many instances mirror it.
    pub fn instance_count(&self) -> usize {
        self.endpoints.lock().len() * self.shape.ports().len()
    }

    /// Replaces the oldest endpoint of a service with one slice, and returns the new address.
    pub async fn replace_one(&self) -> Result<String> {
        let new = self.shape.new_endpoint(&self.cluster);
        {
            let mut endpoints = self.endpoints.lock();
            endpoints.push(new.clone());
            endpoints.remove(0);
        }
        self.write_slice(0).await?;
        Ok(new.address)
    }

    /// Makes the endpoint at `index` unready, and returns its address.
    pub async fn fail(&self, index: usize) -> Result<String> {
        let address = {
            let endpoint = &mut self.endpoints.lock()[index];
            endpoint.ready = false;
            endpoint.address.clone()
        };
        self.write_slice(index / SLICE_SIZE).await?;
        Ok(address)
    }

    async fn write_slice(&self, number: usize) -> Result<()> {
        let endpoints: Vec<Endpoint> = {
            let all = self.endpoints.lock();
            all.iter()
                .skip(number * SLICE_SIZE)
                .take(SLICE_SIZE)
                .cloned()
                .collect()
        };
        let changes = self.shape.slice_changes(&endpoints);
        self.cluster
            .write_slice_with(&self.key, number, &endpoints, changes)
            .await
            .map(drop)
    }
}
