//! Real Kubernetes clusters for tests, the demo and benchmarks.
//!
//! A [`Lab`] is a few real control planes and a Cloud Map simulator. A test starts the real
//! controller in them, acts through a [`Cluster`], and waits with its `await_` helpers; the
//! `ensure_` helpers check that a state lasts.
//!
//! ```text
//! let lab = Lab::start(2).await?;
//! let _controllers = lab.start_controllers().await?;
//! lab.create_namespace("shop").await?;
//! let pods = lab.a().export_service("shop/web", 2).await?;
//! lab.a().await_registered("shop/web").await?;
//! pods[0].set_ready(false).await?;
//! lab.b().await_ready("shop/web", [&pods[1]]).await?;
//! ```
//!
//! | Variable | Meaning |
//! |---|---|
//! | `LAB_TOOLS` | a folder with etcd, kube-apiserver and the other programs; searched before `PATH` |
//! | `LAB_CONTROLLER` | the controller's binary, if not the one built beside the tests |
//! | `LAB_PREVIOUS_CONTROLLER` | the previous release's binary, if not the one built from the repository's history |
//! | `LAB_AWS_CONTROLLER` | the AWS controller's binary, for what compares or mixes the two |
//! | `LAB_FORMAT` | `packed` makes that the format of every controller that is not given one |
//! | `LAB_CLUSTERS` | how many clusters may be in use at once; five per core and at most 16 by default |

pub mod api;
mod cluster;
mod control_plane;
mod controller;
mod format;
mod kubeconfig;
mod lab;
pub mod nodes;
pub mod port;
pub mod process;
mod proxy;
mod skip;
pub mod tls_front;
pub mod tools;
mod wait;
pub mod web;

pub use self::api::{Api, Change, Kind};
pub use self::cluster::{
    AuditMark, AuditedRequest, Cluster, Condition, Endpoint, ImportedEndpoint, NewPod, Pod, User,
    split_key,
};
pub use self::control_plane::{ClusterSpec, Crds, Families};
pub use self::controller::{
    CHECKS, CLUSTERSET, Controller, Launch, Metrics, REGION, Sample, aws_controller_binary,
    controller_binary, previous_controller_binary,
};
pub use self::format::{Footprint, Format, LONGEST_SWITCH, holds_pages};
pub use self::lab::{Lab, quick_cloud_map};
pub use self::process::{Output, Signal, Usage};
pub use self::proxy::{ApiProxy, ProxiedRequest, Requests};
pub use self::skip::{skip, skip_outside_ci};
pub use self::wait::{PATIENCE, POLLED_REMOVAL, eventually, throughout, within};
