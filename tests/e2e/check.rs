//! `fleetwarden check` without a cluster: its streams and exit statuses.

use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use testbed::Output;

use crate::BINARY;

const MINIMAL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/config/minimal.yaml");

async fn check(args: &[&str], input: &str) -> Result<Output> {
    let mut command = Command::new(BINARY);
    command.arg("check").args(args);
    testbed::run(command, input).await
}

#[tokio::test]
async fn a_valid_file_is_described_in_words_or_as_json() -> Result<()> {
    assert_eq!(
        check(&[MINIMAL], "").await?.success()?,
        "The configuration is valid.\n  \
         cni (daemonSet kube-system/cilium): taint fleetwarden.io/cni:NoSchedule after 1m, never evict\n"
    );
    let report: Value = serde_json::from_str(&check(&[MINIMAL, "-o", "json"], "").await?.success()?)?;
    assert_eq!(report["valid"], true);
    assert_eq!(report["settings"]["agents.cni.taint.key"], "fleetwarden.io/cni");
    Ok(())
}

#[tokio::test]
async fn a_mistake_or_a_missing_file_exits_with_2() -> Result<()> {
    let text = check(&["-"], "agnets: []").await?;
    assert_eq!((text.code, &*text.stdout), (Some(2), ""));
    assert_eq!(text.stderr, "error: standard input: line 1: agnets: unknown key; did you mean agents?\n");

    let report = check(&["-", "-o", "json"], "agnets: []").await?;
    let error = json!({"line": 1, "key": "agnets", "cause": "unknown key", "suggestion": "did you mean agents?"});
    assert_eq!(report.code, Some(2));
    assert_eq!(serde_json::from_str::<Value>(&report.stdout)?, json!({"valid": false, "error": error}));

    let missing = check(&["no-such-file.yaml"], "").await?;
    assert_eq!(missing.code, Some(2));
    assert!(missing.stderr.starts_with("error: cannot read no-such-file.yaml: "), "{}", missing.stderr);
    Ok(())
}

#[test]
fn a_closed_pipe_is_no_error() -> Result<()> {
    let (reader, writer) = std::io::pipe()?;
    drop(reader);
    let output = Command::new(BINARY).args(["check", MINIMAL]).stdout(writer).output()?;
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
    Ok(())
}
