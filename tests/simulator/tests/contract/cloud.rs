//! A patient client: it retries what the controller retries, and waits for what lags.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use aws_sdk_servicediscovery::Client;
use aws_sdk_servicediscovery::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_servicediscovery::operation::create_http_namespace::CreateHttpNamespaceError;
use aws_sdk_servicediscovery::operation::discover_instances::builders::DiscoverInstancesFluentBuilder;
use aws_sdk_servicediscovery::operation::register_instance::builders::RegisterInstanceFluentBuilder;
use aws_sdk_servicediscovery::types::{
    HealthStatusFilter, NamespaceSummary, Operation, OperationStatus, ServiceFilter,
    ServiceFilterName, ServiceSummary, Tag,
};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};

pub type Attributes = HashMap<String, String>;
pub type Instances = BTreeMap<String, Attributes>;

pub const OK: &str = "OK";
pub const THROTTLED: &[&str] = &["ThrottlingException", "RequestLimitExceeded"];
/// What a write to an instance may meet at any time.
pub const BUSY: &[&str] = &["ResourceInUse"];
/// That, or what it may meet behind another write.
pub const NOT_YET: &[&str] = &["ResourceInUse", "DuplicateRequest", "InstanceNotFound"];

const POLL: Duration = Duration::from_secs(2);
/// Longer than any lag that the controller is built for.
const SETTLE: Duration = Duration::from_secs(35);
const REAL_PATIENCE: Duration = Duration::from_secs(600);
const SIMULATED_PATIENCE: Duration = Duration::from_secs(120);

pub struct Cloud {
    pub client: Client,
    /// The description of all that this run creates, and the name of its namespace.
    pub marker: String,
    pub namespace_creations: RefCell<Vec<String>>,
    speed: u32,
    namespace: OnceCell<Namespace>,
}

#[derive(Clone)]
pub struct Namespace {
    pub id: String,
    pub arn: String,
    pub http_name: String,
    pub owner: String,
}

#[derive(Clone)]
pub struct Service {
    pub id: String,
    pub arn: String,
    pub name: String,
    pub namespace: Namespace,
}

/// [`OK`], or the error's code.
pub fn code<T, E: ProvideErrorMetadata>(result: &Result<T, E>) -> &str {
    result
        .as_ref()
        .map_or_else(|error| error.code().unwrap_or("no answer"), |_| OK)
}

pub fn attributes(pairs: &[(&str, &str)]) -> Attributes {
    pairs
        .iter()
        .map(|(key, value)| ((*key).to_owned(), (*value).to_owned()))
        .collect()
}

pub fn tag() -> Tag {
    Tag::builder()
        .key("created-by")
        .value("cloudmap-mcs-contract")
        .build()
        .unwrap()
}

impl Cloud {
    pub fn new(client: Client, speed: u32) -> Self {
        let marker = format!("cloudmap-mcs-contract-{:016x}", fastrand::u64(..));
        Self {
            client,
            marker,
            namespace_creations: RefCell::default(),
            speed,
            namespace: OnceCell::new(),
        }
    }

    pub async fn eventually<T>(&self, what: &str, attempt: impl AsyncFn() -> Option<T>) -> T {
        let deadline = Instant::now()
            + if self.speed == 1 {
                REAL_PATIENCE
            } else {
                SIMULATED_PATIENCE
            };
        loop {
            if let Some(found) = attempt().await {
                return found;
            }
            assert!(Instant::now() < deadline, "timed out waiting for {what}");
            sleep(POLL / self.speed).await;
        }
    }

    pub async fn settle(&self) {
        sleep(SETTLE / self.speed).await;
    }

    /// The first answer that is neither throttling nor one of the `passing` errors.
    pub async fn answer<T, E: ProvideErrorMetadata>(
        &self,
        passing: &[&str],
        call: impl AsyncFn() -> Result<T, E>,
    ) -> Result<T, E> {
        let lasting = |result: &Result<T, E>| {
            !THROTTLED.contains(&code(result)) && !passing.contains(&code(result))
        };
        self.eventually(
            &format!("an answer other than throttling or {passing:?}"),
            async || Some(call().await).filter(lasting),
        )
        .await
    }

    /// `None` if Cloud Map does not know the operation, even after a wait.
    pub async fn ended(&self, id: &str) -> Option<Operation> {
        let asked = Instant::now();
        self.eventually("an operation to end", async || {
            let result = self
                .answer(&[], async || {
                    self.client.get_operation().operation_id(id).send().await
                })
                .await;
            if code(&result) == "OperationNotFound" {
                return (asked.elapsed() > SETTLE / self.speed).then_some(None);
            }
            let operation = result.unwrap().operation.unwrap();
            matches!(
                operation.status(),
                Some(OperationStatus::Success | OperationStatus::Fail)
            )
            .then_some(Some(operation))
        })
        .await
    }

    pub async fn namespaces(&self) -> Vec<NamespaceSummary> {
        let (mut all, mut token) = (Vec::new(), None);
        loop {
            let request = self.client.list_namespaces().set_next_token(token);
            let page = self
                .answer(&[], async || request.clone().send().await)
                .await
                .unwrap();
            all.extend_from_slice(page.namespaces());
            token = page.next_token;
            if token.is_none() {
                return all;
            }
        }
    }

    pub async fn services(&self, namespace: &str, page_size: i32) -> Vec<ServiceSummary> {
        let filter = ServiceFilter::builder()
            .name(ServiceFilterName::NamespaceId)
            .values(namespace)
            .build()
            .unwrap();
        let (mut all, mut token) = (Vec::new(), None);
        loop {
            let request = self
                .client
                .list_services()
                .filters(filter.clone())
                .max_results(page_size)
                .set_next_token(token);
            let page = self
                .answer(&[], async || request.clone().send().await)
                .await
                .unwrap();
            assert!(page.services().len() <= page_size as usize);
            all.extend_from_slice(page.services());
            token = page.next_token;
            if token.is_none() {
                return all;
            }
        }
    }

    /// Returns the operation's id.
    pub async fn start_namespace(
        &self,
        name: &str,
    ) -> Result<String, Box<SdkError<CreateHttpNamespaceError>>> {
        let request = self
            .client
            .create_http_namespace()
            .name(name)
            .description(&self.marker)
            .tags(tag());
        let id = self
            .answer(&[], async || request.clone().send().await)
            .await?
            .operation_id
            .unwrap();
        self.namespace_creations.borrow_mut().push(id.clone());
        Ok(id)
    }

    pub async fn listed_namespace(&self, name: &str) -> Namespace {
        let listed = async || {
            self.namespaces()
                .await
                .into_iter()
                .find(|found| found.name() == Some(name))
        };
        let found = self.eventually("the namespace to be listed", listed).await;
        let http_name = found
            .properties
            .unwrap()
            .http_properties
            .unwrap()
            .http_name
            .unwrap();
        Namespace {
            id: found.id.unwrap(),
            arn: found.arn.unwrap(),
            http_name,
            owner: found.resource_owner.unwrap(),
        }
    }

    /// This run's namespace, made on first use.
    pub async fn namespace(&self) -> &Namespace {
        let create = async || {
            self.start_namespace(&self.marker).await.unwrap();
            self.listed_namespace(&self.marker).await
        };
        self.namespace.get_or_init(create).await
    }

    pub async fn service(&self, name: &str) -> Service {
        let namespace = self.namespace().await.clone();
        let request = self
            .client
            .create_service()
            .namespace_id(&namespace.arn)
            .name(name)
            .description(&self.marker)
            .tags(tag());
        let created = self
            .answer(&[], async || request.clone().send().await)
            .await
            .unwrap()
            .service
            .unwrap();
        Service {
            id: created.id.unwrap(),
            arn: created.arn.unwrap(),
            name: name.to_owned(),
            namespace,
        }
    }

    pub fn registration(
        &self,
        service: &Service,
        id: &str,
        attributes: &Attributes,
    ) -> RegisterInstanceFluentBuilder {
        self.client
            .register_instance()
            .service_id(&service.arn)
            .instance_id(id)
            .set_attributes(Some(attributes.clone()))
    }

    /// Returns the operation's id.
    pub async fn register(&self, service: &Service, id: &str, attributes: &Attributes) -> String {
        let request = self.registration(service, id, attributes);
        self.answer(NOT_YET, async || request.clone().send().await)
            .await
            .unwrap()
            .operation_id
            .unwrap()
    }

    pub async fn deregister(&self, service: &Service, id: &str) {
        let request = self
            .client
            .deregister_instance()
            .service_id(&service.arn)
            .instance_id(id);
        self.answer(NOT_YET, async || request.clone().send().await)
            .await
            .unwrap();
    }

    pub fn discovery(&self, service: &Service) -> DiscoverInstancesFluentBuilder {
        let request = self
            .client
            .discover_instances()
            .namespace_name(&service.namespace.http_name)
            .service_name(&service.name);
        request
            .health_status(HealthStatusFilter::All)
            .max_results(1_000)
    }

    /// The instances and the revision.
    pub async fn discover(&self, request: &DiscoverInstancesFluentBuilder) -> (Instances, i64) {
        let lagging = ["NamespaceNotFound", "ServiceNotFound"];
        let output = self
            .answer(&lagging, async || request.clone().send().await)
            .await
            .unwrap();
        let instances = output.instances.unwrap_or_default().into_iter();
        let instances = instances.map(|found| {
            (
                found.instance_id.unwrap(),
                found.attributes.unwrap_or_default(),
            )
        });
        (instances.collect(), output.instances_revision.unwrap())
    }

    /// Waits until discovery shows exactly these instances, and checks that it stays so. Returns the revision.
    pub async fn shows(&self, service: &Service, expected: &[(&str, &Attributes)]) -> i64 {
        let expected: Instances = expected
            .iter()
            .map(|(id, attributes)| ((*id).to_owned(), (*attributes).clone()))
            .collect();
        let request = self.discovery(service);
        let what = format!("discovery to show {expected:?}");
        self.eventually(&what, async || {
            (self.discover(&request).await.0 == expected).then_some(())
        })
        .await;
        self.settle().await;
        let (instances, revision) = self.discover(&request).await;
        assert_eq!(instances, expected);
        revision
    }
}
