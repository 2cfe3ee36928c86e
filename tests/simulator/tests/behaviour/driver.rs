//! A caller with short names for the calls that most tests make.

use std::time::Duration;

use cloudmap_sim::{ApiError, Caller, Config, OK, Profile, Simulator, Switch};
use serde_json::{Value, json};

pub type Answer = Result<Value, ApiError>;

/// Aimed at the service `web` in the namespace `shop`.
#[derive(Clone)]
pub struct Driver {
    pub sim: Simulator,
    pub caller: Caller,
    pub namespace_id: String,
    pub service_id: String,
}

impl Driver {
    pub fn new(config: Config) -> Self {
        let sim = Simulator::new(config);
        let namespace_id = sim.admin().create_namespace("shop");
        let service_id = sim.admin().create_service("shop", "web");
        Self {
            sim,
            caller: Caller::new("east"),
            namespace_id,
            service_id,
        }
    }

    pub fn standard() -> Self {
        Self::new(Config::default())
    }

    pub fn fast() -> Self {
        Self::new(Config::profile(Profile::Fast))
    }

    pub fn with(self, switch: Switch) -> Self {
        self.sim
            .configure(|config| _ = config.set_odds(switch, 1.0));
        self
    }

    pub fn without(self, switch: Switch) -> Self {
        self.sim.configure(|config| _ = config.turn_off(switch));
        self
    }

    pub fn as_caller(&self, access_key: &str) -> Self {
        Self {
            caller: Caller::new(access_key),
            ..self.clone()
        }
    }

    pub fn aimed_at(&self, service_id: &str) -> Self {
        Self {
            service_id: service_id.to_owned(),
            ..self.clone()
        }
    }

    pub async fn call(&self, operation: &str, input: Value) -> Answer {
        self.sim.call(&self.caller, operation, input).await
    }

    pub async fn ok(&self, operation: &str, input: Value) -> Value {
        self.call(operation, input).await.unwrap()
    }

    pub async fn code(&self, operation: &str, input: Value) -> String {
        code(self.call(operation, input).await)
    }

    pub async fn create_namespace(&self, name: &str) -> Answer {
        self.call("CreateHttpNamespace", json!({ "Name": name }))
            .await
    }

    pub async fn create_service(&self, name: &str) -> Answer {
        self.call(
            "CreateService",
            json!({ "NamespaceId": self.namespace_id, "Name": name }),
        )
        .await
    }

    pub async fn delete_service(&self) -> Answer {
        self.call("DeleteService", json!({ "Id": self.service_id }))
            .await
    }

    pub async fn register(&self, id: &str, attributes: Value) -> Answer {
        let input =
            json!({ "ServiceId": self.service_id, "InstanceId": id, "Attributes": attributes });
        self.call("RegisterInstance", input).await
    }

    /// Registers an instance with no attributes.
    pub async fn add(&self, id: &str) -> Answer {
        self.register(id, json!({})).await
    }

    pub async fn deregister(&self, id: &str) -> Answer {
        self.call(
            "DeregisterInstance",
            json!({ "ServiceId": self.service_id, "InstanceId": id }),
        )
        .await
    }

    pub async fn get_instance(&self, id: &str) -> Answer {
        self.call(
            "GetInstance",
            json!({ "ServiceId": self.service_id, "InstanceId": id }),
        )
        .await
    }

    /// `extra` adds to the input, or overrides it.
    pub async fn discover(&self, extra: Value) -> Answer {
        let input = json!({ "NamespaceName": "shop", "ServiceName": "web" });
        self.call("DiscoverInstances", merged(input, extra)).await
    }

    /// Sorted.
    pub async fn discovered(&self, extra: Value) -> Vec<String> {
        let mut ids = column(
            &self.discover(extra).await.unwrap()["Instances"],
            "InstanceId",
        );
        ids.sort();
        ids
    }

    pub async fn visible(&self) -> Vec<String> {
        self.discovered(json!({})).await
    }

    pub async fn revision(&self) -> u64 {
        let input = json!({ "NamespaceName": "shop", "ServiceName": "web" });
        self.ok("DiscoverInstancesRevision", input).await["InstancesRevision"]
            .as_u64()
            .unwrap()
    }

    pub async fn operation(&self, accepted: &Value) -> Answer {
        self.call("GetOperation", accepted.clone())
            .await
            .map(|output| output["Operation"].clone())
    }

    /// The operation's status, or the error of asking for it.
    pub async fn status(&self, accepted: &Value) -> String {
        self.operation(accepted)
            .await
            .map_or_else(|error| error.code, |operation| text(&operation["Status"]))
    }

    /// The true instances.
    pub fn stored(&self) -> Value {
        json!(self.sim.admin().instances("shop", "web"))
    }
}

pub fn code(answer: Answer) -> String {
    answer.map_or_else(|error| error.code, |_| OK.to_owned())
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

pub fn column(list: &Value, member: &str) -> Vec<String> {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| text(&item[member]))
        .collect()
}

pub fn merged(mut input: Value, extra: Value) -> Value {
    input
        .as_object_mut()
        .unwrap()
        .extend(extra.as_object().unwrap().clone());
    input
}

pub async fn wait_ms(milliseconds: u64) {
    tokio::time::sleep(Duration::from_millis(milliseconds)).await;
}
