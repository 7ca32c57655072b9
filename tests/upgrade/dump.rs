//! Writes down what a release has stored, in the form of the fixtures in `src/cluster/state/stored`.

use std::{fs, path::Path};

use anyhow::Result;
use serde_json::{Value, json};
use testbed::Object;

use crate::installation::{BUDGETS, Installation, JOBS, STATE};

impl Installation {
    pub async fn dump(&self, name: &str) -> Result<()> {
        let mut objects = vec![self.get(STATE).await?];
        for node in self.tainted_nodes().await? {
            objects.push(self.node(&node).await?.with(json!({"status": null})));
        }
        objects.extend(self.list(JOBS).await?);
        objects.extend(self.list(BUDGETS).await?);
        // A leader's name begins with that of its host.
        let leader = self.stored("report.json").await?["leader"].to_string();
        let report = objects[0]["data"]["report.json"].as_str().unwrap_or_default().replace(&leader, "\"leader\"");
        objects[0]["data"]["report.json"] = report.into();

        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.json"));
        let line = |object: Value| object.with(json!({"metadata": {"managedFields": null}})).to_string();
        let lines: Vec<String> = objects.into_iter().map(line).collect();
        fs::write(&path, format!("[\n{}\n]\n", lines.join(",\n")))?;
        println!("wrote {}", path.display());
        Ok(())
    }
}
