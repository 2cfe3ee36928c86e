//! How a controller is started: which program, with which flags and environment.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{Controller, guard};
use crate::cluster::{Cluster, User};
use crate::format::{self, Format};
use crate::process::{self, Output};
use crate::tools::is_executable;

/// The clusterset id of every controller that is not given another.
pub const CLUSTERSET: &str = "lab";
/// The region of the simulator's `admin()`.
pub const REGION: &str = cloudmap_sim::DEFAULT_REGION;

/// A variable and not a flag, so that the subcommands that lack the flag ignore it.
const FORMAT: &str = "CLOUDMAP_MCS_CLOUD_MAP_FORMAT";

/// The controller under test: `LAB_CONTROLLER`, else `cloudmap-mcs` as built beside this executable.
pub fn controller_binary() -> Result<PathBuf> {
    if let Some(path) = binary_named_by("LAB_CONTROLLER")? {
        return Ok(path);
    }
    // Test executables are one folder down, in `deps`.
    let this = env::current_exe()?;
    let mut candidates = this
        .ancestors()
        .skip(1)
        .take(2)
        .map(|folder| folder.join("cloudmap-mcs"));
    candidates
        .find(|path| is_executable(path))
        .context("the controller is not built: run `cargo build --workspace --bin cloudmap-mcs`, or set LAB_CONTROLLER")
}

/// The AWS controller, if `LAB_AWS_CONTROLLER` names its binary.
pub fn aws_controller_binary() -> Result<Option<PathBuf>> {
    binary_named_by("LAB_AWS_CONTROLLER")
}

pub(super) fn binary_named_by(variable: &str) -> Result<Option<PathBuf>> {
    let Some(path) = env::var_os(variable).filter(|path| !path.is_empty()) else {
        return Ok(None);
    };
    let path = std::path::absolute(path)?;
    ensure!(
        is_executable(&path),
        "{variable} names {}, which is not a program",
        path.display()
    );
    Ok(Some(path))
}

/// A controller that is yet to start.
///
/// Its environment holds nothing of the user's. Its cluster id and its access key are the cluster's
/// name, so the simulator's call log tells clusters apart. A flag given here replaces a default one.
#[derive(Clone)]
#[must_use]
pub struct Launch {
    pub(super) name: String,
    pub(super) quiet: bool,
    program: Option<PathBuf>,
    wrapper: Vec<OsString>,
    identity_flags: Vec<String>,
    flags: Vec<String>,
    environment: BTreeMap<String, OsString>,
    user: Option<User>,
    /// Also keeps the cluster from going to the next test while this controller runs.
    cluster: Option<Cluster>,
}

impl Launch {
    /// A controller in `cluster` that reaches Cloud Map at `endpoint`.
    pub fn new(cluster: &Cluster, endpoint: &str) -> Self {
        Self {
            cluster: Some(cluster.clone()),
            ..Self::without_cluster(cluster.name(), endpoint)
        }
    }

    /// A controller with no kubeconfig, until it is given a [`Self::user`].
    pub fn without_cluster(name: &str, endpoint: &str) -> Self {
        let environment = [
            ("AWS_ACCESS_KEY_ID", name),
            ("AWS_SECRET_ACCESS_KEY", "dummy"),
            ("AWS_REGION", REGION),
            ("AWS_ENDPOINT_URL", endpoint),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            // Without a home, programs look the real one up, with the user's clusters and keys in it.
            ("HOME", "/nonexistent"),
        ];
        Self {
            name: name.to_owned(),
            quiet: false,
            program: None,
            wrapper: Vec::new(),
            identity_flags: vec![
                format!("--cluster-id={name}"),
                format!("--clusterset-id={CLUSTERSET}"),
            ],
            flags: Vec::new(),
            environment: environment
                .into_iter()
                .map(|(name, value)| (name.to_owned(), value.into()))
                .chain(format::chosen().map(|name| (FORMAT.to_owned(), name.into())))
                .collect(),
            user: None,
            cluster: None,
        }
    }

    /// Runs another program in place of the controller under test. The AWS controller ignores
    /// `AWS_ENDPOINT_URL`, so start that one only through [`crate::Lab::aws_controller`].
    pub fn program(self, program: &Path) -> Self {
        Self {
            program: Some(program.to_owned()),
            ..self
        }
    }

    /// Runs it through a command that ends by executing its arguments, such as `nsenter`.
    pub fn through(self, wrapper: &[impl AsRef<OsStr>]) -> Self {
        Self {
            wrapper: wrapper
                .iter()
                .map(|word| word.as_ref().to_owned())
                .collect(),
            ..self
        }
    }

    /// Adds one argument, as `--mode=export`.
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    pub fn flags(self, flags: impl IntoIterator<Item: AsRef<str>>) -> Self {
        flags
            .into_iter()
            .fold(self, |launch, flag| launch.flag(flag.as_ref()))
    }

    /// Exports in this format, whatever `LAB_FORMAT` says.
    pub fn format(self, format: Format) -> Self {
        self.env(FORMAT, format.name())
    }

    /// Elects a leader through a Lease in the namespace `default`.
    pub fn leader_elect(self) -> Self {
        self.flags(["--leader-elect", "--leader-election-namespace=default"])
    }

    /// Leaves the identity to the ClusterProperty objects.
    pub fn without_identity_flags(self) -> Self {
        Self {
            identity_flags: Vec::new(),
            ..self
        }
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.environment
            .insert(name.to_owned(), value.as_ref().to_owned());
        self
    }

    pub fn without_env(mut self, name: &str) -> Self {
        self.environment.remove(name);
        self
    }

    /// Talks to Kubernetes as this user: a service account, or one that goes through a proxy.
    pub fn user(self, user: &User) -> Self {
        Self {
            user: Some(user.clone()),
            ..self
        }
    }

    /// Does not print its log when dropped.
    pub fn quiet(self) -> Self {
        Self {
            quiet: true,
            ..self
        }
    }

    /// Starts the controller and waits until it is ready.
    pub async fn start(self) -> Result<Controller> {
        let controller = self.spawn()?;
        controller.await_ready().await?;
        Ok(controller)
    }

    /// Starts the controller without waiting for anything.
    pub fn spawn(self) -> Result<Controller> {
        Controller::spawn(self.with_settled_user()?)
    }

    /// Runs a subcommand to its end, as `["status", "-o", "json"]`, followed by the flags given here.
    pub async fn run(self, arguments: &[&str]) -> Result<Output> {
        let takes_identity = matches!(arguments.first(), Some(&("status" | "doctor" | "prune")));
        let launch = if takes_identity {
            self
        } else {
            self.without_identity_flags()
        };
        process::run(
            &launch.with_settled_user()?.command(arguments, &[])?,
            Duration::from_secs(180),
        )
        .await
    }

    pub(super) fn user_name(&self) -> &str {
        self.user.as_ref().map_or("", |user| &user.name)
    }

    pub(super) fn command(&self, arguments: &[&str], default_flags: &[String]) -> Result<Command> {
        let program = self.program.clone().map_or_else(controller_binary, Ok)?;
        let mut words = self
            .wrapper
            .iter()
            .map(OsString::as_os_str)
            .chain([program.as_os_str()]);
        let mut command = Command::new(words.next().context("there is no program")?);
        command.args(words).args(arguments).args(&self.flags);

        let given = || {
            arguments
                .iter()
                .copied()
                .chain(self.flags.iter().map(String::as_str))
        };
        let flag_name = |flag: &str| flag.split('=').next().map(str::to_owned);
        let defaults = self.identity_flags.iter().chain(default_flags);
        command.args(
            defaults.filter(|default| given().all(|flag| flag_name(flag) != flag_name(default))),
        );

        if let Some(user) = &self.user {
            command.env("KUBECONFIG", &user.kubeconfig);
        }
        if !self.wrapper.is_empty() {
            command.env("PATH", env::var_os("PATH").unwrap_or_default());
        }
        command.envs(&self.environment);
        guard::ensure_nothing_is_dialled(&command)?;
        Ok(command)
    }

    fn with_settled_user(mut self) -> Result<Self> {
        if let (None, Some(cluster)) = (&self.user, &self.cluster) {
            self.user = Some(cluster.new_user()?);
        }
        Ok(self)
    }
}
