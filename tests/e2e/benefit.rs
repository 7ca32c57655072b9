//! A pod is evicted only if that helps. Every case is on `node-0`, with an agent of its own that selects its pods.

mod claims;
mod jobs;

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Cluster, Object, objects};

use crate::fleet::{AGENT, Fleet, draining_agent, quick_config};

const SICK: &str = "node-0";

/// Evicts the pods whose label `case` is the agent's name.
fn agent(name: &str, evict: Value) -> Value {
    let evict = evict.with(json!({"pods": {"selector": format!("case={name}")}}));
    draining_agent().with(json!({"name": name, "evict": evict}))
}

fn in_case(name: &str) -> Value {
    json!({"metadata": {"labels": {"case": name}}})
}

fn config(agents: impl IntoIterator<Item = Value>) -> Value {
    quick_config(agents).with(json!({"arbiter": {"maxMigratingPerNode": 20}}))
}

#[tokio::test]
async fn pods_stay_while_an_eviction_would_not_help_and_go_once_it_would() -> Result<()> {
    let no_claims = json!({"rbac": {"readVolumes": false, "readResourceClaims": false}});
    let fleet = Fleet::on(Cluster::options().with_workloads().with_chart_values(no_claims).start().await?, 4).await?;
    fleet.create(objects::daemon_set("kube-system", AGENT)).await?;
    fleet.await_ready_pods("kube-system", AGENT, 4).await?;
    tokio::try_join!(claims::set_up(&fleet), jobs::set_up(&fleet))?;

    let config = |last_attempt| config(claims::agents().into_iter().chain(jobs::agents(last_attempt)));
    let mut controller = fleet.fleetwarden(&config(false)).start().await?;
    fleet.kubelet.break_agent(SICK, AGENT);
    tokio::try_join!(
        claims::pods_wait_while_their_claims_may_not_be_read(&fleet, &controller),
        jobs::a_job_that_ignores_disruptions_survives_on_its_last_attempt(&fleet),
        jobs::a_job_is_left_to_complete(&fleet),
        jobs::a_gang_stays_until_all_of_it_has_room(&fleet),
        jobs::a_last_attempt_stays_until_it_is_included(&fleet, &controller, config(true)),
    )?;
    // A new controller asks at once, where this one would wait half a minute after each refusal.
    controller.terminate().await?;
    let controller = fleet.fleetwarden(&config(true)).start().await?;
    claims::only_the_drivers_pods_go(&fleet, &controller).await
}
