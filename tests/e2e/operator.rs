//! Runs the operators' commands, and checks what they say.

use anyhow::{Result, ensure};
use serde_json::Value;
use testbed::{Fleetwarden, Identity, eventually};

use crate::BINARY;

/// Splits a command line as a shell would, if its only quotes are single ones around whole arguments.
pub fn arguments(line: &str) -> Vec<&str> {
    let parts = line.split('\'').zip([false, true].into_iter().cycle());
    parts.flat_map(|(part, is_quoted)| if is_quoted { vec![part] } else { part.split_whitespace().collect() }).collect()
}

/// Somebody with a kubeconfig and nothing else.
pub struct Operator(pub Fleetwarden);

impl Operator {
    pub fn new(identity: &Identity) -> Self {
        Self(Fleetwarden::new(BINARY, identity))
    }

    /// Runs a command line that must exit with `code` and say each of `phrases`, however it is aligned.
    pub async fn expect(&self, line: &str, code: i32, phrases: &[&str]) -> Result<String> {
        let output = self.0.cli(&arguments(line)).await?;
        let text = format!("{}{}", output.stdout, output.stderr);
        let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
        ensure!(output.code == Some(code), "{line}: {output}");
        ensure!(!text.contains('\u{1b}'), "{line} sent an escape down a pipe: {text:?}");
        for phrase in phrases {
            ensure!(words.contains(phrase), "{line} does not say {phrase:?}: {output}");
        }
        println!("$ fleetwarden {line}\n{text}");
        Ok(output.stdout)
    }

    /// Repeats a command that changes nothing until it says each of `phrases`.
    pub async fn await_words(&self, line: &str, phrases: &[&str]) -> Result<String> {
        eventually(line, async || self.expect(line, 0, phrases).await).await
    }

    pub async fn json(&self, line: &str, code: i32) -> Result<Value> {
        Ok(serde_json::from_str(&self.expect(&format!("{line} -o json"), code, &[]).await?)?)
    }
}
