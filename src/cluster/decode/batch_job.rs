//! Batch Jobs: how many pods one wants, and how many evictions it survives.

use anyhow::Result;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    meta::Wire,
    workload::{Template, workload},
};
use crate::model::{Kind, Object, Retries, Workload};

const DEFAULT_BACKOFF_LIMIT: u32 = 6;
/// What a container exits with when it is stopped by SIGKILL or SIGTERM.
const EXITS_OF_AN_EVICTION: [i32; 2] = [137, 143];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    template: Template,
    parallelism: Option<usize>,
    completions: Option<usize>,
    backoff_limit: Option<u32>,
    backoff_limit_per_index: Option<u32>,
    pod_failure_policy: FailurePolicy,
    pod_replacement_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FailurePolicy {
    rules: Vec<Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    action: String,
    on_exit_codes: Option<ExitCodes>,
    on_pod_conditions: Option<Vec<ConditionPattern>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ExitCodes {
    operator: String,
    values: Vec<i32>,
}

#[derive(Deserialize)]
struct ConditionPattern {
    #[serde(rename = "type")]
    kind: String,
    status: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    succeeded: usize,
    active: usize,
    failed: usize,
    terminating: usize,
    uncounted_terminated_pods: Uncounted,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Uncounted {
    failed: Vec<IgnoredAny>,
}

pub fn batch_job(json: &[u8]) -> Result<Object> {
    let Wire::<Spec, Status> { metadata, spec, status } = serde_json::from_slice(json)?;
    let needed = match spec.completions {
        Some(completions) => completions.saturating_sub(status.succeeded),
        // A work queue starts no new pod once one has succeeded.
        None if status.succeeded > 0 => status.active,
        None => usize::MAX,
    };
    let job = workload("batch/v1", Kind::Job, metadata, spec.parallelism.unwrap_or(1).min(needed), &spec.template);
    Ok(Object::Workload(Workload { retries: retries(&spec, &status), ..job }))
}

fn retries(spec: &Spec, status: &Status) -> Retries {
    // The first rule that matches decides, and an evicted pod's exit code is not certain.
    let mut may_count = false;
    for rule in &spec.pod_failure_policy.rules {
        let is_certain = rule.on_pod_conditions.iter().flatten().any(ConditionPattern::is_disruption);
        match &*rule.action {
            _ if !is_certain && !rule.on_exit_codes.as_ref().is_some_and(ExitCodes::may_match_eviction) => {}
            "Ignore" if is_certain && !may_count => return Retries::default(),
            "Ignore" | "Count" if is_certain => break,
            "Ignore" => {}
            "Count" => may_count = true,
            _ => return Retries { left: Some(0), per_index: None },
        }
    }
    // With the other policy, a pod counts as failed as soon as it terminates.
    let terminating = if spec.pod_replacement_policy == "Failed" { status.terminating } else { 0 };
    let failed =
        status.failed.saturating_add(status.uncounted_terminated_pods.failed.len()).saturating_add(terminating);
    let left =
        spec.backoff_limit.unwrap_or(DEFAULT_BACKOFF_LIMIT).saturating_sub(failed.try_into().unwrap_or(u32::MAX));
    Retries { left: Some(left), per_index: spec.backoff_limit_per_index }
}

impl ConditionPattern {
    fn is_disruption(&self) -> bool {
        self.kind == "DisruptionTarget" && self.status.as_ref().is_none_or(|status| status == "True")
    }
}

impl ExitCodes {
    fn may_match_eviction(&self) -> bool {
        EXITS_OF_AN_EVICTION.iter().any(|code| self.values.contains(code) == (self.operator == "In"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_retries_left_follow_the_backoff_limit_and_the_failure_policy() {
        let disrupted = |action| json!({"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]});
        let exit = |action, operator| json!({"action": action, "onExitCodes": {"operator": operator, "values": [42]}});
        let rules =
            |rules| json!({"backoffLimit": 3, "podFailurePolicy": {"rules": rules}, "podReplacementPolicy": "Failed"});
        let status = json!({"failed": 1, "terminating": 1});
        for (spec, status, left) in [
            (json!({}), json!({}), Some(6)),
            (json!({"backoffLimit": 3}), status.clone(), Some(2)),
            (json!({"backoffLimit": 1}), json!({"failed": 1, "uncountedTerminatedPods": {"failed": ["a"]}}), Some(0)),
            (rules(json!([])), status.clone(), Some(1)),
            (rules(json!([disrupted("Ignore")])), status.clone(), None),
            (rules(json!([disrupted("FailJob")])), json!({}), Some(0)),
            (rules(json!([exit("FailJob", "In"), disrupted("Ignore")])), json!({}), None),
            (rules(json!([exit("FailJob", "NotIn"), disrupted("Ignore")])), json!({}), Some(0)),
            (rules(json!([exit("Count", "NotIn"), disrupted("FailJob")])), json!({}), Some(0)),
            (rules(json!([exit("Count", "NotIn"), disrupted("Ignore")])), json!({}), Some(3)),
            (rules(json!([exit("Ignore", "NotIn")])), json!({}), Some(3)),
        ] {
            let json = json!({"spec": spec, "status": status});
            let Ok(Object::Workload(job)) = batch_job(json.to_string().as_bytes()) else { panic!("{json}") };
            assert_eq!(job.retries.left, left, "{json}");
        }
    }
}
