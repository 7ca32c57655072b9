//! Builds Grafana's dashboard from `panels.yaml`, and its alert rules from Prometheus's.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use testbed::{Object, Output, command, python_with, repository, run};

use crate::read_yaml;

const UID: &str = "fleetwarden";
const COLUMNS: u32 = 24;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Row {
    row: String,
    panels: Vec<Panel>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Panel {
    title: String,
    about: String,
    stat: Option<Stat>,
    width: Option<u32>,
    unit: Option<String>,
    /// Each threshold applies from its value up. Below the first, a stat is green.
    #[serde(default)]
    colors: BTreeMap<u8, String>,
    queries: Vec<Query>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Stat {
    Names,
    Counts,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Query {
    legend: String,
    expr: String,
    /// Drawn dashed.
    #[serde(default)]
    limit: bool,
}

fn chosen_datasource() -> Value {
    json!({"type": "prometheus", "uid": "${datasource}"})
}

impl Panel {
    fn to_json(&self) -> Value {
        let queries = || self.queries.iter().zip('A'..);
        let targets = queries().map(|(query, id)| {
            json!({
                "refId": id,
                "datasource": chosen_datasource(),
                // A Prometheus with no `cluster` label leaves the variable empty, which matches.
                "expr": query.expr.trim().replace("$here", r#"cluster="$cluster""#),
                "legendFormat": query.legend,
                "instant": self.stat.is_some(),
                "range": self.stat.is_none(),
            })
        });
        let dashed = queries().filter(|(query, _)| query.limit).map(|(_, id)| {
            json!({
                "matcher": {"id": "byFrameRefID", "options": id},
                "properties": [{"id": "custom.lineStyle", "value": {"fill": "dash", "dash": [10, 10]}}],
            })
        });
        self.stat.map_or_else(|| self.time_series(), |stat| self.stat(stat)).with(json!({
            "title": self.title,
            "description": self.about,
            "datasource": chosen_datasource(),
            "targets": Value::from_iter(targets),
            "fieldConfig": {"overrides": Value::from_iter(dashed)},
        }))
    }

    fn stat(&self, stat: Stat) -> Value {
        let mut steps = vec![json!({"value": null, "color": "green"})];
        steps.extend(self.colors.iter().map(|(from, color)| json!({"value": from, "color": color})));
        json!({
            "type": "stat",
            "options": {
                "textMode": if stat == Stat::Names { "name" } else { "value_and_name" },
                "colorMode": "background",
                "graphMode": "none",
                "orientation": "horizontal",
                "reduceOptions": {"calcs": ["last"]},
            },
            "fieldConfig": {"defaults": {
                "color": {"mode": "thresholds"},
                "thresholds": {"mode": "absolute", "steps": steps},
                "mappings": [{"type": "special", "options": {"match": "null", "result": {"color": "gray"}}}],
            }},
        })
    }

    fn time_series(&self) -> Value {
        json!({
            "type": "timeseries",
            "options": {
                "legend": {"showLegend": true, "displayMode": "list", "placement": "bottom"},
                "tooltip": {"mode": "multi", "sort": "desc"},
            },
            "fieldConfig": {"defaults": {
                "unit": self.unit.as_deref().unwrap_or("short"),
                "min": 0,
                "color": {"mode": "palette-classic"},
                "custom": {"lineInterpolation": "stepAfter", "lineWidth": 2},
            }},
        })
    }
}

pub fn dashboard() -> Result<Value> {
    let mut panels = Vec::new();
    let mut place = |panel: Value, [x, y, w, h]: [u32; 4]| {
        panels.push(panel.with(json!({"id": panels.len() + 1, "gridPos": {"x": x, "y": y, "w": w, "h": h}})));
    };
    let mut bottom = 0;
    for row in read_yaml::<Vec<Row>>("dashboards/panels.yaml")? {
        place(json!({"type": "row", "title": row.row, "collapsed": false, "panels": []}), [0, bottom, COLUMNS, 1]);
        let (mut x, mut y) = (0, bottom + 1);
        let height = if row.panels.iter().all(|panel| panel.stat.is_some()) { 5 } else { 8 };
        for panel in row.panels {
            let width = panel.width.unwrap_or(8);
            if x + width > COLUMNS {
                (x, y) = (0, bottom);
            }
            place(panel.to_json(), [x, y, width, height]);
            (x, bottom) = (x + width, y + height);
        }
    }
    Ok(json!({
        "uid": UID,
        "title": "fleetwarden",
        "tags": ["kubernetes", "fleetwarden"],
        "schemaVersion": 39,
        "graphTooltip": 1,
        "refresh": "30s",
        "time": {"from": "now-3h", "to": "now"},
        "templating": {"list": [
            {"type": "datasource", "name": "datasource", "label": "Data source", "query": "prometheus"},
            {
                "type": "query",
                "name": "cluster",
                "label": "Cluster",
                "datasource": chosen_datasource(),
                "query": "label_values(fleetwarden_build_info, cluster)",
                "refresh": 2,
                "sort": 1,
            },
        ]},
        "panels": panels,
    }))
}

pub fn alerts(dashboard: &Value) -> Result<Value> {
    let rules = crate::alerts::rules()?.iter().map(|rule| alert(rule, dashboard)).collect::<Result<Vec<_>>>()?;
    Ok(json!({
        "apiVersion": 1,
        "groups": [{"orgId": 1, "name": UID, "folder": UID, "interval": "30s", "rules": rules}],
    }))
}

fn alert(rule: &Value, dashboard: &Value) -> Result<Value> {
    let (name, title) = (rule.text("/alert"), rule.text("/annotations/panel"));
    let panel = dashboard.items("/panels").iter().find(|panel| panel["title"] == title && panel["type"] != "row");
    let panel = &panel.with_context(|| format!("{name} names panel {title:?}, which does not exist"))?["id"];
    let step = |id: &str, kind: &str, model: Value| {
        json!({
            "refId": id,
            "datasourceUid": kind,
            "relativeTimeRange": {"from": 600, "to": 0},
            "model": model.with(json!({"refId": id, "datasource": {"type": kind, "uid": kind}})),
        })
    };
    let above_zero = json!([{"evaluator": {"type": "gt", "params": [0]}}]);
    Ok(json!({
        "uid": name.to_lowercase(),
        "title": name,
        "condition": "B",
        "data": [
            step("A", "prometheus", json!({"expr": rule.text("/expr").trim(), "instant": true, "range": false})),
            step("B", "__expr__", json!({"type": "threshold", "expression": "A", "conditions": above_zero})),
        ],
        "for": rule["for"],
        // As in Prometheus, a query that returns nothing is an alert that is quiet.
        "noDataState": "OK",
        "execErrState": "Error",
        "dashboardUid": UID,
        "panelId": panel,
        "labels": rule["labels"],
        "annotations": rule["annotations"].clone().with(json!({
            "panel": null,
            "__dashboardUid__": UID,
            "__panelId__": panel.to_string(),
        })),
    }))
}

async fn load_into_models(files: &Value) -> Result<Output> {
    let home = tempfile::tempdir()?;
    let mut python = command(python_with(repository("tests/shipped/requirements.txt")).await?, home.path());
    python.arg(repository("tests/shipped/grafana_models.py"));
    run(python, &files.to_string()).await
}

#[tokio::test]
async fn the_dashboard_and_the_alerts_load_into_grafanas_models_and_spoilt_ones_do_not() -> Result<()> {
    let files = json!({
        "dashboard": read_yaml::<Value>("dashboards/dashboard.json")?,
        "alerts": read_yaml::<Value>("dashboards/grafana-alerts.yaml")?,
    });
    load_into_models(&files).await?.success()?;
    for (place, mistake, word) in [
        ("/dashboard/panels/1/options", json!({"textMode": "nome"}), "nome"),
        ("/dashboard/panels/1/targets/0", json!({"legendFromat": "x"}), "legendFromat"),
        ("/dashboard/panels/1", json!({"type": "stats"}), "stats"),
        ("/alerts/groups/0/rules/0", json!({"noDataState": "Fine"}), "Fine"),
    ] {
        let mut spoilt = files.clone();
        let part = spoilt.pointer_mut(place).context(place)?;
        *part = part.take().with(mistake);
        let output = load_into_models(&spoilt).await?;
        assert!(output.code == Some(1) && output.stderr.contains(word), "{output}");
    }
    Ok(())
}

#[test]
fn every_metric_in_a_panel_is_narrowed_to_the_chosen_cluster() -> Result<()> {
    let dashboard = dashboard()?;
    for target in dashboard.items("/panels").iter().flat_map(|panel| panel.items("/targets")) {
        let expr = target.text("/expr");
        let metrics = expr.matches("fleetwarden_").count() + expr.matches("process_").count();
        assert_eq!(expr.matches(r#"{cluster="$cluster""#).count(), metrics, "{expr}");
    }
    Ok(())
}
