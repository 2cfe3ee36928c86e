//! Tells the reconcilers which services have changed.

use parking_lot::Mutex;

use crate::model::ServiceKey;

pub(crate) type Listener = Box<dyn Fn(&ServiceKey) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Listeners(Mutex<Vec<Listener>>);

impl Listeners {
    pub(crate) fn add(&self, listener: Listener) {
        self.0.lock().push(listener);
    }

    pub(crate) fn notify<'a>(&self, keys: impl IntoIterator<Item = &'a ServiceKey>) {
        let listeners = self.0.lock();
        for key in keys {
            listeners.iter().for_each(|listener| listener(key));
        }
    }
}
