//! What the simulation and the reference tests need of the crate's insides. It is no interface.

pub use crate::cli::Cli;
pub use crate::cloudmap::wire::{
    Accepted, Instances, Namespace, OperationProgress, Page, Request, Response, ServiceSummary,
    Tags, Transport,
};
pub use crate::cloudmap::{
    Access, AccessSettings, CloudMap, Error, ErrorKind, Limits, Operation, Settings,
};
pub use crate::cluster::Connection;
pub use crate::config::flags::Switch;
pub use crate::controller::{Connections, run as run_controller};
pub use crate::import::Dialer;
pub use crate::model::export::{Earlier, Mirroring, Progress, Published};
pub use crate::model::format::attributes::Attributes;
pub use crate::model::format::beacon::Beacon;
pub use crate::model::format::pages::{Cover, Page as PackedPage, count_pages};
pub use crate::model::format::{Format, Instance, MAX_INSTANCES, RawInstance};
pub use crate::model::health::Answer;
pub use crate::model::peers::PAGES_TIMEOUT;
pub use crate::model::spec::Spec;
pub use crate::model::view::Imported;
pub use crate::model::{
    Binding, Endpoint, Identity, IpFamily, Layout, LocalExport, Mode, Port, Protocol,
    REMOVAL_TIMEOUT, ServiceKey, Target, Version,
};
pub use crate::tasks::{Fence, WallClock};
pub use crate::telemetry::Metrics;
