//! Keeps AWS credentials fresh, in place of the SDK's cache.
//!
//! That one waits at least a minute after a failed refresh, which cannot be configured, and keeps
//! the cause from its callers. Like it, this one goes on signing with expired credentials while
//! there are no others: AWS may still accept them, or the local clock may be wrong.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider, future};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tracing::{Instrument, info, info_span, warn};

use crate::tasks::Backoff;
use crate::telemetry::logs::{WarningLimit, describe};

const RETRY: Backoff = Backoff::from_millis(500, 5000);
const LOAD_TIMEOUT: Duration = Duration::from_secs(20);
const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// For credentials that do not expire, such as those in a file.
const DEFAULT_INTERVAL: Duration = Duration::from_secs(900);
/// For credentials that had expired when they came.
const EXPIRED_INTERVAL: Duration = Duration::from_secs(30);
const NO_ANSWER: &str = "the source of credentials does not answer";

/// Why there are no credentials at all.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct LoadError(pub String);

/// Calls drive it: it asks its source nothing while nobody calls. Clones share one state.
#[derive(Clone, Debug)]
pub(crate) struct CredentialsCache {
    source: SharedCredentialsProvider,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    current: Option<Loaded>,
    /// `None` means at once.
    next_load: Option<Instant>,
    loading: Option<Shared<BoxFuture<'static, ()>>>,
    failure: Option<Failure>,
}

#[derive(Debug)]
struct Loaded {
    credentials: Credentials,
    at: Instant,
    expires: Option<Instant>,
}

#[derive(Debug, Default)]
struct Failure {
    cause: String,
    count: u32,
    warnings: WarningLimit,
}

impl CredentialsCache {
    pub(crate) fn new(source: impl ProvideCredentials + 'static) -> Self {
        Self {
            source: SharedCredentialsProvider::new(source),
            state: Arc::default(),
        }
    }

    /// AWS has rejected the credentials, so they are loaded again soon, whatever their expiry.
    pub(crate) fn mark_rejected(&self) {
        let state = &mut *self.state.lock();
        if let (Some(current), None) = (&state.current, &state.failure) {
            state.next_load = state
                .next_load
                .min(Some(current.at + RETRY.after(u32::MAX)));
        }
    }

    /// Why the last load failed, if it did.
    pub(crate) fn last_failure(&self) -> Option<String> {
        Some(self.state.lock().failure.as_ref()?.cause.clone())
    }

    /// `None` unless calls are waiting for a load.
    pub(crate) fn why_calls_wait(&self) -> Option<String> {
        let waiting = self.state.lock().blocking_load().is_some();
        waiting.then(|| self.last_failure().unwrap_or_else(|| NO_ANSWER.into()))
    }

    async fn provide(&self) -> Result<Credentials, CredentialsError> {
        self.start_load_if_due();
        let load = self.state.lock().blocking_load();
        if let Some(load) = load {
            load.await;
        }
        if let Some(current) = &self.state.lock().current {
            return Ok(current.credentials.clone());
        }
        let cause = self.last_failure().unwrap_or_else(|| NO_ANSWER.into());
        Err(CredentialsError::provider_error(LoadError(cause)))
    }

    /// A load is a task of its own, so that it outlives a call that gives up.
    fn start_load_if_due(&self) {
        let mut state = self.state.lock();
        if state.loading.is_none() && state.next_load.is_none_or(|due| due <= Instant::now()) {
            let task = tokio::spawn(self.clone().load().instrument(info_span!("credentials")));
            state.loading = Some(task.map(drop).boxed().shared());
        }
    }

    async fn load(self) {
        let result = timeout(LOAD_TIMEOUT, self.source.provide_credentials()).await;
        let mut state = self.state.lock();
        state.loading = None;
        match result {
            Ok(Ok(credentials)) => state.record_success(credentials),
            Ok(Err(error)) => state.record_failure(describe(&error)),
            Err(_) => state.record_failure(NO_ANSWER.into()),
        }
    }
}

impl ProvideCredentials for CredentialsCache {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(self.provide())
    }
}

impl State {
    /// The running load, if there are no valid credentials to use meanwhile.
    fn blocking_load(&self) -> Option<Shared<BoxFuture<'static, ()>>> {
        let is_valid = |current: &Loaded| current.expires.is_none_or(|end| Instant::now() < end);
        self.loading
            .clone()
            .filter(|_| !self.current.as_ref().is_some_and(is_valid))
    }

    /// The next load is due at half of their life, which leaves the other half for retries.
    fn record_success(&mut self, credentials: Credentials) {
        if self
            .failure
            .take()
            .is_some_and(|failure| failure.warnings.has_warned())
        {
            info!("the AWS credentials are refreshed again");
        }
        let now = Instant::now();
        let life = credentials
            .expiry()
            .map(|end| end.duration_since(SystemTime::now()).unwrap_or_default());
        let interval = match life {
            None => DEFAULT_INTERVAL,
            Some(Duration::ZERO) => EXPIRED_INTERVAL,
            Some(life) => (life / 2).max(MIN_INTERVAL),
        };
        self.next_load = Some(now.checked_add(interval).unwrap_or(now + DEFAULT_INTERVAL));
        self.current = Some(Loaded {
            credentials,
            at: now,
            expires: life.and_then(|life| now.checked_add(life)),
        });
    }

    fn record_failure(&mut self, cause: String) {
        let now = Instant::now();
        let failure = self.failure.get_or_insert_default();
        // Without any credentials the calls fail, and report the cause themselves.
        if let Some(current) = &self.current
            && failure.warnings.take_turn()
        {
            warn!(
                cause,
                valid_for_seconds = current
                    .expires
                    .map(|end| end.saturating_duration_since(now).as_secs()),
                "the AWS credentials cannot be refreshed, so the old ones stay in use. Check STS, or the EKS Pod Identity agent"
            );
        }
        (failure.cause, failure.count) = (cause, failure.count.saturating_add(1));
        self.next_load = Some(now + RETRY.after(failure.count));
    }
}

#[cfg(test)]
mod tests {
    use aws_credential_types::credential_fn::provide_credentials_fn;
    use tokio::time::sleep;

    use super::*;

    const LIFE: Duration = Duration::from_secs(3600);

    #[derive(Clone, Copy)]
    enum Source {
        Works,
        Fails,
        Hangs,
    }

    /// The access key is the second at which the source gave it out.
    fn cache(source: Source) -> (CredentialsCache, Arc<Mutex<Source>>) {
        let (began, source) = (Instant::now(), Arc::new(Mutex::new(source)));
        let shared = source.clone();
        let provider = provide_credentials_fn(move || {
            let (source, key) = (*shared.lock(), began.elapsed().as_secs().to_string());
            async move {
                match source {
                    Source::Works => Ok(Credentials::new(
                        key,
                        "",
                        None,
                        Some(SystemTime::now() + LIFE),
                        "test",
                    )),
                    Source::Fails => Err(CredentialsError::provider_error("STS is down")),
                    Source::Hangs => std::future::pending().await,
                }
            }
        });
        (CredentialsCache::new(provider), source)
    }

    /// Calls once a second, and returns when the last call's credentials were given out.
    async fn call_for(cache: &CredentialsCache, seconds: u64) -> u64 {
        let mut issued = 0;
        for _ in 0..seconds {
            issued = cache
                .provide()
                .await
                .unwrap()
                .access_key_id()
                .parse()
                .unwrap();
            sleep(Duration::from_secs(1)).await;
        }
        issued
    }

    #[tokio::test(start_paused = true)]
    async fn a_failed_refresh_keeps_its_cause_and_is_retried_within_seconds() {
        for outage in [6, 2 * LIFE.as_secs()] {
            let (cache, source) = cache(Source::Works);
            assert_eq!(call_for(&cache, 1799).await, 0);
            *source.lock() = Source::Fails;
            assert_eq!(call_for(&cache, outage).await, 0);
            assert!(cache.last_failure().unwrap().contains("STS is down"));
            *source.lock() = Source::Works;
            assert!(call_for(&cache, 7).await >= 1799 + outage);
            assert_eq!(cache.last_failure(), None);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_source_that_hangs_delays_no_call_until_the_credentials_expire() {
        let ((cache, source), began) = (cache(Source::Works), Instant::now());
        call_for(&cache, 1).await;
        *source.lock() = Source::Hangs;
        call_for(&cache, 3598).await;
        assert_eq!(
            (began.elapsed().as_secs(), cache.why_calls_wait()),
            (3599, None)
        );

        sleep(LIFE).await;
        assert!(timeout(LOAD_TIMEOUT / 2, cache.provide()).await.is_err());
        assert_eq!(cache.why_calls_wait().as_deref(), Some(NO_ANSWER));
    }

    #[tokio::test(start_paused = true)]
    async fn without_any_credentials_a_call_fails_with_the_cause() {
        let (cache, _) = cache(Source::Fails);
        for _ in 0..2 {
            assert!(describe(&cache.provide().await.unwrap_err()).contains("STS is down"));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn rejected_credentials_are_replaced_before_they_expire() {
        let (cache, _) = cache(Source::Works);
        call_for(&cache, 60).await;
        cache.mark_rejected();
        assert_eq!(call_for(&cache, 2).await, 60);
    }
}
