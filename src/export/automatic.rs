//! Creates and deletes the ServiceExport of a Service that matches `--auto-export-selector`.

use k8s_openapi::api::core::v1::Service;
use kube::api::{DynamicObject, PostParams};
use parking_lot::Mutex;
use tracing::info;

use super::timers::Timers;
use crate::api::{ServiceExport, marks};
use crate::cluster::{Failure, custom_resource};
use crate::model::export::automatic::{Action, decide};
use crate::model::{LabelSelector, ServiceKey};
use crate::worker::requests::delete;
use crate::worker::{Context, Outcome, Reconciler, Triggers};

pub(crate) struct AutoExporter {
    context: Context,
    selector: LabelSelector,
    /// The Services whose export was refused, which have had their Event.
    rejected: Mutex<Vec<ServiceKey>>,
    /// Since when an export has had no Service.
    missing_since: Timers,
}

impl AutoExporter {
    pub(crate) fn new(context: Context, selector: LabelSelector) -> Self {
        Self {
            context,
            selector,
            rejected: Mutex::default(),
            missing_since: Timers::default(),
        }
    }

    fn keys(&self, namespace: Option<&str>) -> Vec<ServiceKey> {
        let caches = &self.context.local.caches;
        let exported = caches.export.exports.keys(namespace);
        [caches.candidates.keys(namespace), exported].concat()
    }

    async fn create(&self, key: &ServiceKey) -> Result<(), Failure> {
        let Context { local, api, .. } = &self.context;
        let mut export = DynamicObject::new(key.name(), &custom_resource::<ServiceExport>());
        export.metadata.labels = Some([(marks::AUTO_EXPORT.into(), key.name().into())].into());
        let exports = api.custom::<ServiceExport>(key.namespace());
        let created = exports.create(&PostParams::default(), &export).await;
        let created = created.map_err(Failure::from);
        if let Err(Failure::Rejected(cause)) = &created
            && !self.rejected.lock().contains(key)
        {
            let message = format!(
                "The Service matches --auto-export-selector, but its ServiceExport was refused: {cause}"
            );
            api.warn::<Service>(key, None, "AutoExportFailed", &message)
                .await;
        }
        local.caches.export.exports.written(&created?);
        local.caches.export.exports.announce(key);
        info!(service = %key, "created a ServiceExport for --auto-export-selector");
        Ok(())
    }
}

impl Reconciler for AutoExporter {
    const NAME: &'static str = "auto-export";
    const FOLLOWS_CLUSTERSET: bool = false;

    fn context(&self) -> &Context {
        &self.context
    }

    fn subscribe(&self, triggers: &mut Triggers<Self>) {
        let caches = &self.context.local.caches;
        triggers.on_change_by_others(&caches.candidates);
        // Our own writes count too: an export goes when the exporter removes its finalizer.
        triggers.on(&caches.export.exports, |_, change| vec![change.key.clone()]);
        triggers.on(&caches.namespaces, |this, change| {
            this.keys(Some(change.key.name()))
        });
    }

    fn start(&self) -> Vec<ServiceKey> {
        self.keys(None)
    }

    fn update_gauges(&self, rejected: Vec<ServiceKey>) {
        *self.rejected.lock() = rejected;
    }

    async fn reconcile(&self, key: &ServiceKey) -> Outcome {
        let Context { local, api, .. } = &self.context;
        if !local.is_active(key.namespace()) {
            self.missing_since.track(key, false);
            return Ok(None);
        }
        let store = &local.caches.export.exports;
        let in_scope = local.in_scope(key.namespace()) == Some(true);
        let service = local.caches.candidates.get(key).filter(|_| in_scope);
        let export = store.get(key);
        let is_missing = in_scope && service.is_none() && export.is_some();
        let service = (
            service.as_deref(),
            self.missing_since.track(key, is_missing),
        );
        match decide(&self.selector, service, export.as_deref()) {
            Some(Action::Wait(left)) => return Ok(Some(left)),
            Some(Action::Create) => self.create(key).await?,
            Some(Action::Delete { uid }) => {
                let exports = api.custom::<ServiceExport>(key.namespace());
                delete(exports, store, key.clone(), uid, |known| &known.uid).await?;
                store.announce(key);
                self.missing_since.track(key, false);
                info!(service = %key, "deleted the ServiceExport, since no Service matches --auto-export-selector");
            }
            None => {}
        }
        Ok(None)
    }
}
