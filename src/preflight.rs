//! What a configuration would do to one fleet, found before it is allowed to do anything.
//!
//! Every verdict is the core's: health comes from one pass of the real [`Controller`], and the forecast
//! from an hour of it beside the simulator's copy of the fleet.

mod autoscaler;
mod coverage;
mod finding;
mod forecast;
mod levels;
mod pods;
mod repair;
mod worst_case;

use std::{sync::Arc, time::Duration};

use serde::Serialize;

use self::{coverage::Coverage, finding::some_of, levels::Sizes, pods::Census};
pub use self::{
    finding::{Check, Finding, Severity},
    forecast::Forecast,
    repair::StepTrial,
    worst_case::WorstCase,
};
use crate::{
    config::{Config, ConfigError},
    controller::{AgentReport, Controller, NodeReport, PoolReport, ScopeReport},
    model::{Object, Pod, Time},
    pass::Pass,
};

/// This is the JSON output: add fields, and never rename one.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preflight {
    pub nodes: usize,
    pub nodes_in_scope: usize,
    pub agents: Vec<AgentReport>,
    pub pools: Vec<PoolReport>,
    /// Nodes with a failure, a start or a taint of ours.
    pub troubled_nodes: Vec<NodeReport>,
    pub omitted_troubled_nodes: usize,
    pub held_scopes: Vec<ScopeReport>,
    pub forecast: Forecast,
    pub worst_case: [WorstCase; 2],
    /// Problems first.
    pub findings: Vec<Finding>,
    /// What only the API server can check.
    #[serde(skip)]
    pub trials: Trials,
}

/// What the API server must be asked about.
#[derive(Debug)]
pub struct Trials {
    pub steps: Vec<StepTrial>,
    /// A pod that may move, as the model for a placeholder.
    pub movable_pod: Option<Pod>,
    /// Names some of the gang members that may move only once their volumes have been read, if there are any.
    pub gang_members_with_volumes: Option<String>,
}

impl Preflight {
    pub fn run(config: &Config, mut objects: Vec<Object>, now: Time) -> Result<Self, ConfigError> {
        // Requested evictions would be mistaken for this configuration's.
        objects.retain(|object| !matches!(object, Object::MigrationJob(_)));
        let config = Arc::new(config.switched_on());
        let controller = Controller::survey(config.clone(), objects.iter().cloned(), now);
        let (fleet, mut report) = (controller.fleet(), controller.report(now));
        report.scopes.retain(|scope| scope.held);
        // With no troubled node there is nothing to play.
        let forecast =
            if report.details.is_empty() { Forecast::default() } else { Forecast::play(&config, objects, now)? };

        let coverage = Coverage::all(&controller, now);
        let pods = Census::take(&coverage, Pass { config: &config, fleet, now });
        let mut findings = coverage::findings(&coverage, &report, &config, fleet);
        let sizes = Sizes::new(&coverage, &config);
        findings.extend(levels::findings(&config, &sizes, fleet, now));
        findings.extend(autoscaler::findings(&config, fleet));
        findings.extend(pods.findings(&config, fleet, controller.node_fit(now)));
        findings.extend(coverage.iter().flat_map(repair::findings));
        findings.sort_by_key(|finding| finding.severity);

        let windows = [Duration::from_mins(10), Duration::from_hours(1)];
        Ok(Self {
            nodes: fleet.nodes().count(),
            nodes_in_scope: report.nodes,
            agents: report.agents,
            pools: report.pools,
            troubled_nodes: report.details,
            omitted_troubled_nodes: report.omitted_nodes,
            held_scopes: report.scopes,
            forecast,
            worst_case: windows.map(|window| WorstCase::within(window, &sizes, &pods, &config, fleet)),
            findings,
            trials: Trials {
                steps: coverage.iter().flat_map(|covered| repair::trials(covered, now)).collect(),
                movable_pod: pods.movable().next().cloned(),
                gang_members_with_volumes: pods.gang_members_with_volumes(&config),
            },
        })
    }

    pub fn add(&mut self, findings: Vec<Finding>) {
        self.findings.extend(findings);
        self.findings.sort_by_key(|finding| finding.severity);
    }

    pub fn count(&self, severity: Severity) -> usize {
        self.findings.iter().filter(|finding| finding.severity == severity).count()
    }
}

#[cfg(test)]
mod tests;
