//! `check --cluster`, with Kubernetes' own controllers counting the budgets.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Cluster, Fleetwarden, Kubelet, Object, objects, until};

use crate::BINARY;

const CONFIG: &str = "
agents:
  - {name: cni, daemonSet: kube-system/cni, startupGrace: 0s, taint: {}, evict: {}}
";

#[tokio::test]
async fn the_preflight_finds_problems_forecasts_a_drain_and_only_reads() -> Result<()> {
    let cluster = Cluster::options().with_workloads().start().await?;
    let kubelet = Kubelet::start(&cluster);
    cluster.create_all(objects::nodes(4, 1)).await?;
    let intolerant = objects::daemon_set("kube-system", "cni").with_pod(json!({"spec": {"tolerations": []}}));
    let daemon_set = cluster.create(intolerant).await?;
    cluster.create(objects::deployment("default", "web", 4)).await?;
    let budget = cluster.create(objects::pdb("default", "web", "web", 0)).await?;
    cluster.await_ready_pods("kube-system", "cni", 4).await?;
    let web = cluster.await_ready_pods("default", "web", 4).await?;
    let await_budget = async |desired: u32| {
        until("the budget is counted", async || {
            let status = cluster.get(&budget.path()).await?["status"].take();
            Ok(status["currentHealthy"] == 4 && status["desiredHealthy"] == desired)
        })
        .await
    };
    await_budget(4).await?;

    let user = cluster.new_user("operator").await?;
    let check = async |format| {
        let command = Fleetwarden::new(BINARY, &user).command(&["check", "-", "--cluster", "-o", format]);
        testbed::run(command, CONFIG).await
    };
    let before = check("text").await?;
    assert_eq!(before.code, Some(1), "{}{}", before.stdout, before.stderr);
    let toleration = "{key: fleetwarden.io/cni, operator: Exists, effect: NoSchedule}";
    for words in ["problem LockOut", toleration, "default/web needs 4 of 4 pods", "2 problems, 0 warnings."] {
        assert!(before.stdout.contains(words), "no {words:?} in:\n{}", before.stdout);
    }

    let tolerations = json!([{"key": "fleetwarden.io/cni", "operator": "Exists", "effect": "NoSchedule"}]);
    let spec = json!({"updateStrategy": {"type": "OnDelete"}, "template": {"spec": {"tolerations": tolerations}}});
    cluster.patch(&daemon_set.path(), json!({"spec": spec})).await?;
    cluster.patch(&budget.path(), json!({"spec": {"maxUnavailable": 1}})).await?;
    let sick = web[0].node_name();
    kubelet.break_agent(sick, "cni");
    cluster.await_ready_pods("kube-system", "cni", 3).await?;
    await_budget(3).await?;

    let report: Value = serde_json::from_str(&check("json").await?.success()?)?;
    let preflight = &report["preflight"];
    assert_eq!(preflight["findings"], json!([]));
    assert_eq!((&preflight["agents"][0]["healthy"], &preflight["agents"][0]["failing"]), (&json!(3), &json!(1)));
    let actions = preflight.items("/forecast/actions");
    assert_eq!((actions[0].text("/event"), actions[0].text("/node")), ("taint", sick));
    let mut evicted: Vec<_> = actions[1..].iter().map(|action| action.text("/pod")).collect();
    evicted.sort_unstable();
    let on_sick_node = web.iter().filter(|pod| pod.node_name() == sick);
    assert_eq!(evicted, on_sick_node.map(|pod| format!("default/{}", pod.name())).collect::<Vec<_>>());

    let requests = cluster.audit_of(&user)?;
    assert!(requests.iter().any(|request| request.is("list", "pods")));
    assert!(!requests.iter().any(|request| request.is_write()), "{requests:?}");
    Ok(())
}
