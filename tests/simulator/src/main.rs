//! Runs the simulator by itself.

use std::io::{Write, stdout};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::RangedU64ValueParser;
use cloudmap_sim::{Config, Mark, OPERATIONS, Plane, Profile, Rate, Server, Simulator, Switch};
use humantime::parse_duration;
use tokio::signal::unix::{SignalKind, signal};

/// A simulator of AWS Cloud Map. It checks no signature, and keeps its state in memory.
#[derive(Parser)]
#[command(name = "cloudmap-sim", version)]
struct Args {
    /// Where to listen; port 0 takes a free one
    #[arg(long, default_value = "127.0.0.1:4580")]
    listen: SocketAddr,
    /// Serve discovery here alone, and only the control plane on --listen
    #[arg(long)]
    discovery_listen: Option<SocketAddr>,
    /// The settings that the other flags start from
    #[arg(long, value_enum, default_value_t)]
    profile: Profile,
    /// Fixes ids, shuffles and odds
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Divides every latency and multiplies every rate
    #[arg(long, default_value_t = 1.0, value_parser = parse_positive)]
    speed: f64,
    /// Turn harsher readings on
    #[arg(long, value_enum, value_delimiter = ',', value_name = "SWITCH")]
    on: Vec<Switch>,
    /// Turn switches off
    #[arg(
        long,
        value_enum,
        value_delimiter = ',',
        value_name = "SWITCH",
        hide_possible_values = true
    )]
    off: Vec<Switch>,
    /// An operation's limit per account and region; repeatable
    #[arg(long, value_parser = parse_rate, value_name = "OPERATION=RATE/BURST")]
    rate: Vec<(String, Rate)>,
    /// Place an access key in an account; repeatable
    #[arg(long, value_parser = parse_account, value_name = "KEY=ACCOUNT")]
    account: Vec<(String, String)>,
    /// How long every answer takes, such as 20ms
    #[arg(long, value_parser = parse_duration)]
    call_latency: Option<Duration>,
    /// How long creating or deleting a namespace takes
    #[arg(long, value_parser = parse_duration)]
    namespace_latency: Option<Duration>,
    /// How long registering or deregistering takes
    #[arg(long, value_parser = parse_duration)]
    instance_latency: Option<Duration>,
    /// How far discovery is behind
    #[arg(long, value_parser = parse_duration)]
    discovery_lag: Option<Duration>,
    /// How far lists and gets are behind
    #[arg(long, value_parser = parse_duration)]
    list_lag: Option<Duration>,
    /// The most items on a page
    #[arg(long, value_parser = RangedU64ValueParser::<usize>::new().range(1..=100))]
    page_size: Option<usize>,
    /// The quota of namespaces
    #[arg(long)]
    max_namespaces: Option<usize>,
    /// The quota of instances per namespace
    #[arg(long)]
    max_namespace_instances: Option<usize>,
    /// The quota of instances per service
    #[arg(long)]
    max_service_instances: Option<usize>,
    /// Print a line for each call
    #[arg(long)]
    log_calls: bool,
}

impl Args {
    fn config(&self) -> Config {
        fn set<T>(setting: &mut T, flag: Option<T>) {
            if let Some(value) = flag {
                *setting = value;
            }
        }
        let mut config = Config {
            seed: self.seed,
            speed: self.speed,
            ..Config::profile(self.profile)
        };
        for &switch in &self.on {
            config.turn_on(switch);
        }
        for &switch in &self.off {
            config.turn_off(switch);
        }
        for (operation, rate) in &self.rate {
            config.rates.set(operation, *rate);
        }
        for (key, account) in &self.account {
            config.caller(key).account.clone_from(account);
        }
        set(&mut config.latency.call, self.call_latency);
        set(
            &mut config.latency.namespace_operation,
            self.namespace_latency,
        );
        set(
            &mut config.latency.instance_operation,
            self.instance_latency,
        );
        set(&mut config.latency.discovery_lag, self.discovery_lag);
        set(&mut config.latency.list_lag, self.list_lag);
        set(&mut config.page_size, self.page_size);
        set(&mut config.quotas.namespaces, self.max_namespaces);
        set(
            &mut config.quotas.instances_per_namespace,
            self.max_namespace_instances,
        );
        set(
            &mut config.quotas.instances_per_service,
            self.max_service_instances,
        );
        config
    }
}

fn parse_positive(text: &str) -> Result<f64> {
    let number = text
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number > 0.0);
    number.context("expected a number above 0")
}

fn parse_rate(text: &str) -> Result<(String, Rate)> {
    const FORM: &str = "expected OPERATION=RATE/BURST, such as ListServices=2/10";
    let (operation, limit) = text.split_once('=').context(FORM)?;
    let (rate, burst) = limit.split_once('/').context(FORM)?;
    ensure!(
        OPERATIONS.contains(&operation),
        "the operation must be one of {}",
        OPERATIONS.join(", ")
    );
    Ok((
        operation.to_owned(),
        Rate::new(parse_positive(rate)?, parse_positive(burst)?),
    ))
}

fn parse_account(text: &str) -> Result<(String, String)> {
    let is_account =
        |account: &str| account.len() == 12 && account.bytes().all(|byte| byte.is_ascii_digit());
    let pair = text
        .split_once('=')
        .filter(|(_, account)| is_account(account));
    let (key, account) = pair.context("expected KEY=ACCOUNT, with an account of 12 digits")?;
    Ok((key.to_owned(), account.to_owned()))
}

async fn listen(simulator: &Simulator, addr: SocketAddr, only: Option<Plane>) -> Result<Server> {
    let (server, what) = match only {
        None => (simulator.serve(addr).await, "Cloud Map"),
        Some(plane @ Plane::Control) => (
            simulator.serve_plane(addr, plane).await,
            "the control plane",
        ),
        Some(plane @ Plane::Discovery) => (simulator.serve_plane(addr, plane).await, "discovery"),
    };
    let server = server
        .with_context(|| format!("cannot listen on {addr}; choose another address, or port 0"))?;
    writeln!(stdout(), "Serving {what} at {}", server.url())?;
    Ok(server)
}

async fn print_calls(simulator: &Simulator) -> Result<()> {
    let mut mark = Mark::default();
    loop {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let (calls, next) = simulator.calls_and_mark(mark);
        write!(stdout(), "{calls}").context("cannot print the call log")?;
        mark = next;
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let simulator = Simulator::new(args.config());
    let mut terminate = signal(SignalKind::terminate())?;
    let mut servers = vec![
        listen(
            &simulator,
            args.listen,
            args.discovery_listen.map(|_| Plane::Control),
        )
        .await?,
    ];
    if let Some(addr) = args.discovery_listen {
        servers.push(listen(&simulator, addr, Some(Plane::Discovery)).await?);
    }
    tokio::select! {
        result = print_calls(&simulator), if args.log_calls => result,
        result = tokio::signal::ctrl_c() => Ok(result?),
        _ = terminate.recv() => Ok(()),
    }
}
