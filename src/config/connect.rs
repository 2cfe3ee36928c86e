//! From flags to clients. Nothing here makes a call.

use anyhow::{Context, Result, ensure};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use super::flags::{CloudMapFlags, KubernetesFlags};
use crate::cloudmap::{AccessSettings, Aws, AwsSettings, Limits};
use crate::cluster::{ClientLimits, Connection};
use crate::model::Layout;

const UNUSABLE: &str = "the kubeconfig's server or credentials cannot be used";

/// The connection of a short-lived command, which keeps its one pool.
pub(crate) async fn kubernetes(
    flags: &KubernetesFlags,
    context: Option<&str>,
) -> Result<Connection> {
    let client = Client::try_from(kubernetes_config(flags, context).await?).context(UNUSABLE)?;
    Ok(Connection::new(move || Ok(client.clone()))?)
}

/// The same for the controller, which replaces connections that have died.
pub(crate) async fn kubernetes_connection(flags: &KubernetesFlags) -> Result<Connection> {
    let config = kubernetes_config(flags, None).await?;
    Connection::new(move || Client::try_from(config.clone())).context(UNUSABLE)
}

fn kubeconfig(flags: &KubernetesFlags) -> Result<Kubeconfig> {
    let named = flags.kubeconfig.as_ref();
    Ok(named.map_or_else(Kubeconfig::read, Kubeconfig::read_from)?)
}

/// Whether the cluster that is meant is the one in whose pod this runs.
pub(crate) fn is_in_pod(flags: &KubernetesFlags) -> bool {
    std::env::var_os("KUBERNETES_SERVICE_HOST").is_some() && kubeconfig(flags).is_err()
}

/// The namespace that a context sets, if it sets one.
pub(crate) fn context_namespace(flags: &KubernetesFlags, context: Option<&str>) -> Option<String> {
    let file = kubeconfig(flags).ok()?;
    let name = context.or(file.current_context.as_deref())?;
    let found = file.contexts.iter().find(|one| one.name == name)?;
    found.context.as_ref()?.namespace.clone()
}

async fn config_of_context(flags: &KubernetesFlags, name: &str) -> Result<Config> {
    let file = kubeconfig(flags).context("--context needs a kubeconfig")?;
    let names: Vec<_> = file.contexts.iter().map(|one| &*one.name).collect();
    ensure!(
        names.contains(&name),
        "the kubeconfig has no context {name:?}. Pass one of {names:?} to --context"
    );
    let options = KubeConfigOptions {
        context: Some(name.into()),
        ..KubeConfigOptions::default()
    };
    let config = Config::from_custom_kubeconfig(file, &options).await;
    config.with_context(|| format!("the context {name:?} cannot be used"))
}

async fn kubernetes_config(flags: &KubernetesFlags, context: Option<&str>) -> Result<Config> {
    let named = std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty());
    let options = KubeConfigOptions::default();
    let mut config = match (&flags.kubeconfig, named) {
        _ if let Some(name) = context => config_of_context(flags, name).await?,
        (Some(path), _) => {
            let load = async { Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await };
            load.await.with_context(|| format!("--kubeconfig names {path:?}, which cannot be used"))?
        }
        // Inferring would fall back to the pod's own cluster, which is not what was asked for.
        (None, Some(paths)) => Config::from_kubeconfig(&options)
            .await
            .with_context(|| format!("KUBECONFIG names {paths:?}, which cannot be used"))?,
        (None, None) => Config::infer().await.context(
            "no usable Kubernetes configuration was found. Set KUBECONFIG, pass --kubeconfig, or run in a pod with a service account",
        )?,
    };
    // Retries would bypass the rate limit.
    config.default_retry = false;
    Ok(config)
}

pub(crate) fn client_limits(flags: &KubernetesFlags) -> ClientLimits {
    ClientLimits {
        qps: flags.kube_api_qps,
        burst: flags.kube_api_burst,
        timeout: flags.kube_api_timeout,
        list_timeout: flags.kube_api_list_timeout,
        page_size: flags.kube_api_page_size,
    }
}

pub(crate) async fn aws(flags: &CloudMapFlags) -> Result<Aws> {
    let settings = AwsSettings {
        region: flags.cloud_map_region.clone(),
        role_arn: flags.cloud_map_role_arn.clone(),
        external_id: flags.cloud_map_external_id.clone(),
        endpoint: flags.cloud_map_endpoint.clone(),
        discovery_endpoint: flags.cloud_map_discovery_endpoint.clone(),
    };
    Ok(Aws::load(settings).await?)
}

pub(crate) fn access_settings(flags: &CloudMapFlags) -> AccessSettings {
    let single = flags.cloud_map_namespace.as_deref();
    AccessSettings {
        layout: single.map_or(Layout::PerNamespace, |name| Layout::Single(name.into())),
        limits: Limits {
            qps: flags.cloud_map_qps,
            rates: flags.cloud_map_rate.clone(),
            timeout: flags.cloud_map_timeout,
        },
        preferred_namespaces: flags.prefer_namespace.clone(),
    }
}
