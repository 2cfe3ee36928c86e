//! How values become flags, and what a mistake in them is told.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, ensure};
use mcs_lab::process::scratch_folder;
use mcs_lab::{Launch, Output};

use crate::support::{
    EVERY_VALUE, NAME, POLICY_API, container, object, render, template, texts, variables,
};

/// Nothing listens there.
const NO_CLOUD_MAP: &str = "http://127.0.0.1:1";

#[derive(Debug, Default)]
struct Flag {
    variable: String,
    default: Option<String>,
}

/// The controller's flags, from `--help`.
async fn flags() -> Result<BTreeMap<String, Flag>> {
    let launch = Launch::without_cluster("a", NO_CLOUD_MAP);
    let help = launch.run(&["--help"]).await?.success()?;
    let between = |text: &str, start: &str, ends: &[char]| {
        Some(text.split_once(start)?.1.split_once(ends)?.0.to_owned())
    };
    let mut flags = BTreeMap::new();
    for entry in help.split("\n      --").skip(1) {
        let name = entry
            .split_whitespace()
            .next()
            .context("a flag has no name")?;
        let entry = entry.split_whitespace().collect::<Vec<_>>().join(" ");
        let flag = Flag {
            variable: between(&entry, "[env: ", &['=', ']'])
                .with_context(|| format!("--{name} has no variable"))?,
            default: between(&entry, "[default: ", &[']']),
        };
        flags.insert(format!("--{name}"), flag);
    }
    ensure!(
        flags.contains_key("--cluster-id"),
        "cannot read the help:\n{help}"
    );
    Ok(flags)
}

async fn variables_with(arguments: &[&str]) -> Result<BTreeMap<String, String>> {
    Ok(variables(object(
        &render(arguments).await?,
        "Deployment",
        NAME,
    )?))
}

async fn template_with_file(values: &str) -> Result<Output> {
    let folder = scratch_folder("values")?;
    let file = folder.path().join("values.yaml");
    fs::write(&file, values)?;
    template(&["-f", &file.to_string_lossy()]).await
}

#[tokio::test]
async fn every_flag_has_a_documented_value_with_the_same_default() -> Result<()> {
    let (flags, usual) = (flags().await?, variables_with(&[]).await?);
    let objects = render(&[EVERY_VALUE]).await?;
    let deployment = object(&objects, "Deployment", NAME)?;
    let (mut changed, arguments) = (variables(deployment), texts(&container(deployment)["args"]));
    let selectors = "CLOUDMAP_MCS_WRITE_SELECTORS";
    changed.extend(variables_with(&[POLICY_API]).await?.remove_entry(selectors));
    let manual = crate::support::read("docs/values.md")?;

    for (name, flag) in &flags {
        let is_argument = arguments
            .iter()
            .any(|argument| argument.starts_with(&format!("{name}=")));
        let is_variable = changed.contains_key(&flag.variable)
            && changed.get(&flag.variable) != usual.get(&flag.variable);
        assert!(is_argument || is_variable, "no value sets {name}");
        assert!(
            manual.contains(&format!("`{name}`")),
            "no value names {name}"
        );
        if flag.default.is_some()
            && ![
                "--leader-elect",
                "--check-reachability",
                "--write-selectors",
            ]
            .contains(&&**name)
        {
            assert_eq!(
                usual.get(&flag.variable),
                flag.default.as_ref(),
                "the default of {name}"
            );
        }
    }
    for variable in changed
        .keys()
        .filter(|name| name.starts_with("CLOUDMAP_MCS_"))
    {
        assert!(
            flags.values().any(|flag| flag.variable == *variable),
            "{variable} is no flag"
        );
    }
    Ok(())
}

#[tokio::test]
async fn the_controller_parses_every_value_as_the_chart_writes_it() -> Result<()> {
    let objects = render(&[EVERY_VALUE]).await?;
    let deployment = object(&objects, "Deployment", NAME)?;
    let (variables, arguments) = (variables(deployment), texts(&container(deployment)["args"]));
    for (name, expected) in [
        ("CLUSTERSET_ID", "prod$$(HOME)"),
        (
            "CLOUD_MAP_TAG",
            "cost-centre=4711000,team=platform and tools",
        ),
        ("PREFER_NAMESPACE", "ns-abcdefgh12345678,444455556666"),
        ("INSTANCE_QUOTA", "2000000"),
        ("CLUSTER_TTL", "0"),
        ("FAILOVER_MIN_SHARE", "0"),
        ("CREATE_NAMESPACES", "false"),
        ("CHANGE_FEED", "off"),
    ] {
        assert_eq!(variables[&format!("CLOUDMAP_MCS_{name}")], expected);
    }
    assert_eq!(
        arguments[0],
        "--confirm-move-from=old,one us-west-2 - per-namespace"
    );

    let launch = Launch::without_cluster("a", NO_CLOUD_MAP)
        .flags(arguments)
        .flags(["--metrics-bind-address=0", "--health-probe-bind-address=0"]);
    let launch = variables
        .iter()
        .fold(launch, |launch, (name, value)| launch.env(name, value));
    // It gets as far as the kubeconfig, which does not exist. A bad flag would exit with 2.
    let output = launch.run(&[]).await?;
    assert_eq!(output.status.code(), Some(1), "{}", output.text());
    assert!(
        output.text().contains("/etc/extra/kubeconfig"),
        "{}",
        output.text()
    );
    Ok(())
}

#[tokio::test]
async fn an_id_of_digits_stays_a_string_however_it_is_given() -> Result<()> {
    for id in [
        "0",
        "007",
        "123456789012",
        "9007199254740993",
        "123456789012345678901234567890",
    ] {
        let variables =
            variables_with(&[&format!("--set=clusterId={id},clustersetId={id}")]).await?;
        assert_eq!(variables["CLOUDMAP_MCS_CLUSTER_ID"], id);
        assert_eq!(variables["CLOUDMAP_MCS_CLUSTERSET_ID"], id);
    }
    let from_file = template_with_file("clusterId: 123456789012")
        .await?
        .success()?;
    assert!(from_file.contains(r#"value: "123456789012""#));

    let rounded = template_with_file("clusterId: 9007199254740993").await?;
    assert!(
        rounded.stderr.contains("put it in quotes"),
        "{}",
        rounded.text()
    );
    Ok(())
}

#[tokio::test]
async fn a_fraction_given_with_set_is_a_number() -> Result<()> {
    let variables = variables_with(&["--set=failoverMinShare=0.25,cloudMap.qps=0.5"]).await?;
    assert_eq!(variables["CLOUDMAP_MCS_FAILOVER_MIN_SHARE"], "0.25");
    assert_eq!(variables["CLOUDMAP_MCS_CLOUD_MAP_QPS"], "0.5");
    Ok(())
}

#[tokio::test]
async fn a_mistake_is_rejected_with_its_name_and_what_to_write() -> Result<()> {
    const ROLE: &str = "aws.irsaRoleArn=arn:aws:iam::111122223333:role/x";
    let mistakes: &[(&str, &[&str])] = &[
        ("clusterID=a", &["clusterID", "not allowed"]),
        ("aws.regoin=us-west-2", &["regoin", "not allowed"]),
        ("mode=exporter", &["mode", "both", "export", "import"]),
        ("replicas=two", &["replicas", "integer"]),
        ("changeFeed=never", &["changeFeed", "true or false"]),
        (
            "extraEnv[0].name=A,extraEnv[0].value=1",
            &["extraEnv", "string"],
        ),
        ("cloudMap.rates.Register=4/80", &["Register", "not allowed"]),
        (
            "cloudMap.rates.RegisterInstance=4",
            &["cloudMap.rates", "such as 4/80"],
        ),
        (
            "clusterId=Prod_1",
            &[r#"clusterId has "Prod_1""#, "DNS label"],
        ),
        (
            "aws.region=us-west-2a,clusterTtl=120",
            &["such as us-west-2", "with its unit"],
        ),
        ("pollInterval=0s", &["pollInterval", "above zero"]),
        ("failoverMinShare=10", &["failoverMinShare", "from 0 to 1"]),
        (
            "aws.irsaRoleArn=cloudmap-mcs",
            &["aws.irsaRoleArn", "a role's ARN"],
        ),
        (
            "cloudMap.preferNamespaces={12345678901}",
            &["preferNamespaces", "12 digits"],
        ),
        (
            "cloudMap.tags.aws:team=x",
            &["cloudMap.tags", "prefix aws:"],
        ),
        ("cloudMap.externalId=x", &["needs cloudMap.roleArn"]),
        ("image.repository=example.com/mcs:1", &["goes in image.tag"]),
        ("leaderElection.enabled=false", &["set replicas=1"]),
        ("excludeNamespaces={a,}", &[r#"excludeNamespaces has """#]),
        (
            "namespaceSelector=team\u{a0}in (shop)",
            &[r#""team\u00a0in (shop)""#, "a label selector"],
        ),
        ("cloudMap.format=pages", &["format", "instances", "packed"]),
        (
            "cloudMap.format=packed,changeFeed=false",
            &["needs the change feed"],
        ),
        ("probes.port=8080", &["must differ"]),
        (&format!("{ROLE},aws.podIdentity=true"), &["set one"]),
        (
            &format!("{ROLE},serviceAccount.create=false"),
            &["annotate your own"],
        ),
        (
            "alerts.enabled=true,alerts.disabled={Polling}",
            &["alerts.disabled has Polling"],
        ),
    ];
    for (mistake, words) in mistakes {
        let output = template(&["--set", mistake]).await?;
        assert!(!output.status.success(), "{mistake} was accepted");
        for word in *words {
            assert!(
                output.stderr.contains(word),
                "{mistake} gives {}",
                output.stderr
            );
        }
    }
    Ok(())
}
