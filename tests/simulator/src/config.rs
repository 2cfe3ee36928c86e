//! Every setting of the simulator. The defaults are our choices, not measurements of AWS.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::identity::{Identity, Role};
use crate::rates::{Rate, Rates};
use crate::switches::Switch;

/// The account of every access key that [`Config::callers`] does not place.
pub const DEFAULT_ACCOUNT: &str = "111111111111";
/// The region of [`crate::Caller::new`] and [`crate::Simulator::admin`].
pub const DEFAULT_REGION: &str = "us-east-1";

const LONG_DISCOVERY_LAG: Duration = Duration::from_secs(30);
const LONG_LIST_LAG: Duration = Duration::from_secs(10);

/// Change it while the simulator runs with [`crate::Simulator::configure`].
#[derive(Clone, Debug)]
pub struct Config {
    /// Fixes ids, shuffles and odds. Read once, when the simulator is made.
    pub seed: u64,
    /// Divides every latency and multiplies every rate. Faults and credentials keep real time.
    pub speed: f64,
    pub quotas: Quotas,
    pub rates: Rates,
    pub latency: Latency,
    /// The most items on a page, whatever `MaxResults` asks for.
    pub page_size: usize,
    /// The switches that are on, each with the odds that it applies to a call.
    pub switches: BTreeMap<Switch, f64>,
    /// By access key.
    pub callers: BTreeMap<String, Identity>,
    /// By role ARN.
    pub roles: BTreeMap<String, Role>,
}

/// Per account and region.
#[derive(Clone, Debug)]
pub struct Quotas {
    pub namespaces: usize,
    pub instances_per_namespace: usize,
    pub instances_per_service: usize,
}

#[derive(Clone, Debug)]
pub struct Latency {
    /// Every answer takes this long. The call has its effect first, so the answer is that old.
    pub call: Duration,
    pub namespace_operation: Duration,
    pub instance_operation: Duration,
    /// From a change taking effect to discovery showing it.
    pub discovery_lag: Duration,
    /// From a change taking effect to lists and gets showing it.
    pub list_lag: Duration,
    /// How long a finished operation and its `CreatorRequestId` are remembered.
    pub operation_retention: Duration,
}

/// A named set of settings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Profile {
    /// The settings of the benchmarks.
    #[default]
    Default,
    /// No latency and no rate limit.
    Fast,
    /// A namespace takes 40 s and an instance 2 s; discovery is 5 s behind.
    Slow,
    /// Slow, with every switch on.
    Harsh,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            seed: 0,
            speed: 1.0,
            quotas: Quotas::default(),
            rates: Rates::mcs_controller(),
            latency: Latency::default(),
            page_size: 100,
            switches: BTreeMap::from([
                (Switch::FilterAfterPaging, 1.0),
                (Switch::UpsertKeepsRevision, 1.0),
                (Switch::ExistingNamespaceIsDuplicateRequest, 1.0),
            ]),
            callers: BTreeMap::new(),
            roles: BTreeMap::new(),
        }
    }
}

impl Config {
    pub fn profile(profile: Profile) -> Self {
        let mut config = Self::default();
        match profile {
            Profile::Default => {}
            Profile::Fast => {
                config.latency = Latency::none();
                config.rates = Rates::unlimited();
            }
            Profile::Slow => config.latency = Latency::slow(),
            Profile::Harsh => {
                config.latency = Latency::slow();
                config.turn_all_on();
            }
        }
        config
    }

    /// Turns a switch on at its [usual odds](Switch::usual_odds).
    pub fn turn_on(&mut self, switch: Switch) -> &mut Self {
        self.set_odds(switch, switch.usual_odds())
    }

    pub fn turn_off(&mut self, switch: Switch) -> &mut Self {
        self.switches.remove(&switch);
        self
    }

    pub fn set_odds(&mut self, switch: Switch, odds: f64) -> &mut Self {
        self.switches.insert(switch, odds);
        self
    }

    /// Turns every switch on. Where neither reading is the harsher one, calls get a mix of both.
    pub fn turn_all_on(&mut self) -> &mut Self {
        for &switch in Switch::all() {
            if switch.cuts_both_ways() {
                self.set_odds(switch, 0.5);
            } else {
                self.turn_on(switch);
            }
        }
        self
    }

    pub fn is_on(&self, switch: Switch) -> bool {
        self.switches.get(&switch).is_some_and(|odds| *odds > 0.0)
    }

    /// The identity behind an access key, for editing.
    pub fn caller(&mut self, access_key: &str) -> &mut Identity {
        self.callers.entry(access_key.to_owned()).or_default()
    }

    /// The role with this ARN, for editing. Naming it makes it exist.
    pub fn role(&mut self, arn: &str) -> &mut Role {
        self.roles.entry(arn.to_owned()).or_default()
    }

    pub(crate) fn scaled(&self, duration: Duration) -> Duration {
        Duration::try_from_secs_f64(duration.as_secs_f64() / self.speed).unwrap_or(duration)
    }

    pub(crate) fn discovery_lag(&self) -> Duration {
        let lag = self.latency.discovery_lag;
        self.stretched(lag, Switch::LongDiscoveryLag, LONG_DISCOVERY_LAG)
    }

    pub(crate) fn list_lag(&self) -> Duration {
        self.stretched(self.latency.list_lag, Switch::LaggingLists, LONG_LIST_LAG)
    }

    fn stretched(&self, lag: Duration, switch: Switch, long: Duration) -> Duration {
        self.scaled(if self.is_on(switch) {
            lag.max(long)
        } else {
            lag
        })
    }

    pub(crate) fn rate(&self, operation: &str) -> Rate {
        let mut rate = self.rates.get(operation);
        if self.is_on(Switch::LowRates) {
            rate = rate.min(Rates::lowest_of(operation));
        }
        Rate::new(rate.per_second * self.speed, rate.burst)
    }
}

impl Default for Quotas {
    fn default() -> Self {
        Self {
            namespaces: 50,
            instances_per_namespace: 2_000,
            instances_per_service: 1_000,
        }
    }
}

impl Quotas {
    /// Without the quotas that AWS raises on request.
    pub fn lifted() -> Self {
        Self {
            namespaces: usize::MAX,
            instances_per_namespace: usize::MAX,
            ..Self::default()
        }
    }
}

impl Default for Latency {
    fn default() -> Self {
        Self {
            namespace_operation: Duration::from_secs(3),
            instance_operation: Duration::from_secs(1),
            discovery_lag: Duration::from_millis(500),
            ..Self::none()
        }
    }
}

impl Latency {
    pub fn none() -> Self {
        Self {
            call: Duration::ZERO,
            namespace_operation: Duration::ZERO,
            instance_operation: Duration::ZERO,
            discovery_lag: Duration::ZERO,
            list_lag: Duration::ZERO,
            operation_retention: Duration::from_secs(3_600),
        }
    }

    pub fn slow() -> Self {
        Self {
            namespace_operation: Duration::from_secs(40),
            instance_operation: Duration::from_secs(2),
            discovery_lag: Duration::from_secs(5),
            ..Self::none()
        }
    }
}
