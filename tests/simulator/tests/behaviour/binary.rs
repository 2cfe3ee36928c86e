//! The `cloudmap-sim` command.

use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::time::timeout;

use crate::wire::signed_post;

const PATIENCE: Duration = Duration::from_secs(60);

fn command(args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cloudmap-sim"));
    command
        .args(["--listen", "127.0.0.1:0"])
        .args(args.split(' '))
        .kill_on_drop(true);
    command
}

#[tokio::test]
async fn it_serves_with_the_settings_of_its_flags_and_prints_calls() {
    let args = "--profile fast --max-namespaces 0 --on model-statuses --account west=222222222222 --log-calls";
    let mut child = command(args).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut next_line = async || {
        timeout(PATIENCE, lines.next_line())
            .await
            .unwrap()
            .unwrap()
            .unwrap()
    };

    let addr = next_line()
        .await
        .split_once("http://")
        .unwrap()
        .1
        .parse()
        .unwrap();
    assert!(
        signed_post(addr, "CreateHttpNamespace", r#"{"Name":"blog"}"#)
            .await
            .contains("ResourceLimitExceeded")
    );
    assert!(
        signed_post(addr, "GetService", r#"{"Id":"srv-gone"}"#)
            .await
            .starts_with("HTTP/1.1 404")
    );
    let line = next_line().await;
    assert!(
        line.contains("222222222222")
            && line.ends_with("west CreateHttpNamespace blog ResourceLimitExceeded"),
        "{line}"
    );
    child.kill().await.unwrap();
}

#[tokio::test]
async fn a_bad_flag_names_the_remedy() {
    for (args, remedy) in [
        ("--rate ListServices=2", "OPERATION=RATE/BURST"),
        ("--rate List=2/10", "must be one of"),
        ("--speed 0", "above 0"),
        ("--account east=1", "12 digits"),
        ("--on nothing", "reads-go-backwards"),
    ] {
        let output = timeout(PATIENCE, command(args).output())
            .await
            .unwrap()
            .unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && message.contains(remedy),
            "{args}: {message}"
        );
    }
}
