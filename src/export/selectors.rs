//! Keeps the parameter of the admission policy for deploys, in each namespace.

use kube::api::{Patch, PatchParams};

use crate::api::{ExportedSelectors, marks};
use crate::cluster::Change;
use crate::model::ServiceKey;
use crate::model::export::local::ServiceObject;
use crate::model::export::selectors::parameter;
use crate::worker::requests::delete;
use crate::worker::{Context, Outcome, Reconciler, Triggers};

pub(crate) struct SelectorWriter(pub Context);

/// The policy finds its parameter by this name.
fn key_in(namespace: &str) -> ServiceKey {
    ServiceKey::unchecked(namespace, marks::CONTROLLER)
}

impl Reconciler for SelectorWriter {
    const NAME: &'static str = "selectors";
    const FOLLOWS_CLUSTERSET: bool = false;

    fn context(&self) -> &Context {
        &self.0
    }

    fn subscribe(&self, triggers: &mut Triggers<Self>) {
        let caches = &self.0.local.caches;
        let by_others = |_: &Self, change: Change| {
            Vec::from_iter((!change.by_us).then(|| key_in(change.key.namespace())))
        };
        triggers.on(&caches.export.exports, by_others);
        triggers.on(&caches.export.selectors, by_others);
        triggers.on(&caches.export.services, |this, change| {
            let export = this.0.local.caches.export.exports.get(change.key);
            Vec::from_iter(export.map(|_| key_in(change.key.namespace())))
        });
        triggers.on(&caches.namespaces, |_, change| {
            vec![key_in(change.key.name())]
        });
    }

    fn start(&self) -> Vec<ServiceKey> {
        let namespaces = self.0.local.caches.namespaces.keys(None);
        namespaces.iter().map(|one| key_in(one.name())).collect()
    }

    async fn reconcile(&self, key: &ServiceKey) -> Outcome {
        let (local, namespace) = (&self.0.local, key.namespace());
        let caches = &local.caches.export;
        // Nothing else waits for this list, whose CRD may be missing.
        caches.selectors.synced().await;
        if !local.is_active(namespace) {
            return Ok(None);
        }
        let mut keys = caches.exports.keys(Some(namespace));
        keys.retain(|_| local.in_scope(namespace) == Some(true));
        let both = |key| caches.exports.get(key).zip(caches.services.get(key));
        let objects = Vec::from_iter(keys.iter().filter_map(both));
        let exports = objects
            .iter()
            .filter_map(|(export, service)| match &**service {
                ServiceObject::Exportable(service) => Some((&**export, service)),
                ServiceObject::ExternalName => None,
            });
        let api = self.0.api.custom::<ExportedSelectors>(namespace);
        match (parameter(exports), caches.selectors.get(key)) {
            (Some(spec), old) if old.as_ref().is_none_or(|old| old.spec != spec) => {
                let object = Patch::Apply(ExportedSelectors::new(key.name(), spec));
                let params = PatchParams::apply(marks::CONTROLLER).force();
                (caches.selectors).written(&api.patch(key.name(), &params, &object).await?);
            }
            (None, Some(old)) => {
                delete(api, &caches.selectors, key.clone(), &old.uid, |one| {
                    &one.uid
                })
                .await?;
            }
            _ => {}
        }
        Ok(None)
    }
}
