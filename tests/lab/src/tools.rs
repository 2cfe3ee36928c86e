//! Finds the programs that the lab runs, and installs the missing ones from conda-forge.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::nodes;
use crate::process::{self, Output};

#[derive(Clone, Copy)]
struct Package<'a> {
    name: &'static str,
    version: &'a str,
    programs: &'static [&'static str],
}

const KUBERNETES_VERSION: &str = "1.34.3";

const PACKAGES: &[Package] = &[
    Package {
        name: "kubernetes-server",
        version: KUBERNETES_VERSION,
        programs: &[
            "kube-apiserver",
            "kube-controller-manager",
            "kube-scheduler",
            "kubelet",
            "kube-proxy",
        ],
    },
    Package {
        name: "kubernetes-client",
        version: KUBERNETES_VERSION,
        programs: &["kubectl"],
    },
    Package {
        name: "etcd",
        version: "3.4.16",
        programs: &["etcd"],
    },
    Package {
        name: "kubernetes-helm",
        version: "4.2.0",
        programs: &["helm"],
    },
    Package {
        name: "kustomize",
        version: "5.8.1",
        programs: &["kustomize"],
    },
    Package {
        name: "traefik",
        version: "3.7.1",
        programs: &["traefik"],
    },
    Package {
        name: "actionlint",
        version: "1.7.12",
        programs: &["actionlint"],
    },
    Package {
        name: "shellcheck",
        version: "0.11.0",
        programs: &["shellcheck"],
    },
];

/// The repository's root folder.
pub fn repository() -> &'static Path {
    let lab = Path::new(env!("CARGO_MANIFEST_DIR"));
    lab.ancestors().nth(2).unwrap_or(lab)
}

/// The path of `program`: from `LAB_TOOLS`, else from `PATH`, else a pinned conda-forge build.
/// `LAB_KUBERNETES` comes before all three for the programs of a cluster.
pub async fn find(program: &str) -> Result<PathBuf> {
    let mut packages = PACKAGES.iter();
    let package = packages.find(|package| package.programs.contains(&program));
    let chosen = env::var("LAB_KUBERNETES").unwrap_or_default();
    match (package, find_installed(program)) {
        (Some(server), _) if server.name == "kubernetes-server" && !chosen.is_empty() => {
            let version = &chosen;
            from_conda(&Package { version, ..*server }, program).await
        }
        (_, Some(path)) => Ok(path),
        // The cache would hold it only if another test had happened to fetch it.
        (Some(_), None) if nodes::inside().is_some() => {
            bail!(
                "{program} cannot be fetched from inside the lab: add it to TOOLS in nodes/entry.rs"
            )
        }
        (Some(package), None) => from_conda(package, program).await,
        (None, None) => {
            bail!("{program} is missing: put it on PATH, or in the folder that LAB_TOOLS names")
        }
    }
}

/// `PATH`, with the folders in which [`find`] has `programs` put first.
pub async fn path_with(programs: &[&str]) -> Result<OsString> {
    let mut path = Vec::new();
    for program in programs {
        path.extend(find(program).await?.parent().map(Path::to_owned));
    }
    path.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    Ok(env::join_paths(path)?)
}

/// The chart supports this major version too. It is `helm3` if that is installed.
pub async fn helm_3() -> Result<PathBuf> {
    let package = Package {
        name: "kubernetes-helm",
        version: "3.19.0",
        programs: &["helm"],
    };
    match find_installed("helm3") {
        Some(path) => Ok(path),
        None => from_conda(&package, "helm").await,
    }
}

async fn from_conda(package: &Package<'_>, program: &str) -> Result<PathBuf> {
    let path = install(package, program).await?.join("bin").join(program);
    anyhow::ensure!(
        is_executable(&path),
        "{} is missing: delete its package's folder and try again",
        path.display()
    );
    Ok(path)
}

/// Looks in `LAB_TOOLS` (a folder of programs, or a conda prefix) and on `PATH`; installs nothing.
pub fn find_installed(program: &str) -> Option<PathBuf> {
    let named = env::var_os("LAB_TOOLS")
        .filter(|folder| !folder.is_empty())
        .map(PathBuf::from);
    let path = env::var_os("PATH").unwrap_or_default();
    named
        .into_iter()
        .flat_map(|folder| [folder.join("bin"), folder])
        .chain(env::split_paths(&path))
        .map(|folder| folder.join(program))
        .find(|candidate| is_executable(candidate))
        .and_then(|found| std::path::absolute(found).ok())
}

/// The per-user folder for what the lab installs or builds.
pub fn cache_folder() -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|folder| folder.is_absolute());
    let cache = cache
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("set HOME or XDG_CACHE_HOME")?;
    Ok(cache.join("cloudmap-mcs"))
}

/// Runs a tool in the repository's root, with none of the user's settings or clusters.
pub async fn run(program: &str, arguments: &[impl AsRef<OsStr>]) -> Result<Output> {
    run_against(Path::new("/dev/null"), program, arguments).await
}

/// Like [`run`], with the cluster of `kubeconfig`.
pub async fn run_against(
    kubeconfig: &Path,
    program: &str,
    arguments: &[impl AsRef<OsStr>],
) -> Result<Output> {
    let home = process::scratch_folder("home")?;
    let mut command = Command::new(find(program).await?);
    command
        .args(arguments)
        .current_dir(repository())
        .env("HOME", home.path())
        .env("PATH", env::var_os("PATH").unwrap_or_default())
        .env("KUBECONFIG", kubeconfig);
    process::run(&command, Duration::from_secs(300)).await
}

async fn install(package: &Package<'_>, program: &str) -> Result<PathBuf> {
    let folder = cache_folder()?.join("tools");
    let name = format!("{}-{}", package.name, package.version);
    let prefix = folder.join(&name);
    let finished = prefix.join(".installed");
    if finished.exists() {
        return Ok(prefix);
    }
    let pinned = format!("{}={}", package.name, package.version);
    let Some(installer) = ["micromamba", "mamba", "conda"]
        .into_iter()
        .find_map(find_installed)
    else {
        bail!(
            "{program} is missing. Install micromamba, mamba or conda, and the lab fetches {pinned} from \
             conda-forge by itself; or put {program} on PATH, or in the folder that LAB_TOOLS names"
        );
    };

    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let lock = File::create(folder.join("install.lock"))?;
    let _lock = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??;
    if finished.exists() {
        return Ok(prefix);
    }
    if prefix.exists() {
        // An installation was interrupted.
        fs::remove_dir_all(&prefix)?;
    }
    // Not `eprintln`, which the test harness would hide during a long download.
    writeln!(
        io::stderr(),
        "installing {pinned} from conda-forge into {}",
        prefix.display()
    )?;
    let mut command = Command::new(installer);
    command
        .args([
            "create",
            "--yes",
            "--quiet",
            "--override-channels",
            "--channel",
            "conda-forge",
            "--prefix",
        ])
        .arg(&prefix)
        .arg(&pinned)
        .envs(env::vars_os());
    process::run(&command, Duration::from_secs(1800)).await?.success().with_context(|| {
        format!("cannot install {pinned}; put {program} on PATH, or in the folder that LAB_TOOLS names")
    })?;
    File::create(finished)?;
    Ok(prefix)
}

pub(crate) fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
