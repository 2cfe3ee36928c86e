//! Cloud Map's operations and their rates.

use std::fmt;
use std::str::FromStr;

use crate::tasks::parse_rate;

macro_rules! operations {
    ($($name:ident: $rate:literal / $burst:literal,)*) => {
        /// Every Cloud Map operation that the code can call.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Operation {
            $($name,)*
        }

        impl Operation {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                }
            }

            /// Calls a second, and the burst. AWS publishes only discovery's; the others are the
            /// limits that its own controllers keep to.
            pub fn default_rate(self) -> (f64, f64) {
                match self {
                    $(Self::$name => ($rate, $burst),)*
                }
            }
        }
    };
}

operations! {
    CreateHttpNamespace: 0.5 / 5.0,
    CreateService: 5.0 / 50.0,
    DeleteNamespace: 4.0 / 40.0,
    DeleteService: 8.0 / 80.0,
    DeregisterInstance: 50.0 / 100.0,
    DiscoverInstances: 500.0 / 1000.0,
    GetNamespace: 4.0 / 40.0,
    GetOperation: 100.0 / 200.0,
    GetService: 4.0 / 40.0,
    ListNamespaces: 0.5 / 5.0,
    ListServices: 2.0 / 10.0,
    RegisterInstance: 50.0 / 100.0,
}

impl Operation {
    pub fn is_listing(self) -> bool {
        matches!(self, Self::ListNamespaces | Self::ListServices)
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A value of `--cloud-map-rate`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RateOverride {
    pub operation: Operation,
    pub rate: f64,
    pub burst: f64,
}

impl FromStr for RateOverride {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str =
            "write OP=RATE/BURST with numbers above zero, such as RegisterInstance=4/80";
        let (name, limits) = text.trim().split_once('=').ok_or(FORM)?;
        let (rate, burst) = limits.split_once('/').ok_or(FORM)?;
        let operation = Operation::ALL
            .iter()
            .copied()
            .find(|known| known.name() == name)
            .ok_or_else(|| {
                let names: Vec<_> = Operation::ALL.iter().map(|known| known.name()).collect();
                format!("the operation must be one of {}", names.join(", "))
            })?;
        Ok(Self {
            operation,
            rate: parse_rate(rate).ok_or(FORM)?,
            burst: parse_rate(burst).ok_or(FORM)?,
        })
    }
}
