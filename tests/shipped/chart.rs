//! The chart's values, through `helm template`.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use testbed::{Chart, Object, command, repository, run};

use crate::read_yaml;

async fn rendered(values: &str) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple(&Chart::template(&[], values).await?.success()?)?)
}

fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> Result<&'a Value> {
    objects.iter().find(|each| each["kind"] == kind && each.name() == name).with_context(|| format!("no {kind} {name}"))
}

#[tokio::test]
async fn by_default_it_runs_this_version_in_dry_run_with_no_webhook() -> Result<()> {
    let objects = rendered("").await?;
    let config: Value = serde_saphyr::from_str(find(&objects, "ConfigMap", "fleetwarden")?.text("/data/config.yaml"))?;
    assert_eq!(config["dryRun"], true);
    let image = find(&objects, "Deployment", "fleetwarden")?.text("/spec/template/spec/containers/0/image");
    assert_eq!(image, concat!("localhost/fleetwarden:", env!("CARGO_PKG_VERSION")));
    assert!(find(&objects, "ConfigMap", "fleetwarden-state").is_err());
    let mut of_the_release = objects.iter().filter(|each| each.name() != "fleetwarden-cleanup");
    assert!(of_the_release.all(|each| !each.to_string().contains("webhook")));
    Ok(())
}

#[tokio::test]
async fn a_mistake_in_the_values_is_refused_by_name() -> Result<()> {
    for (values, word) in [
        ("replicaCount: 3", "replicaCount"),
        ("budgets: {failurePolicy: fail}", "failurePolicy"),
        ("budgets: {port: 443}", "port"),
        ("budgets: {enabled: true, port: 8080}", "metricsPort"),
        ("prometheusRule: {runbookUrl: docs/runbook.md}", "runbookUrl"),
        ("prometheusRule: {runbookUrl: 'https://wiki.example/{{ 1 }}'}", "runbookUrl"),
        ("config: {agents: []}", "agents"),
        // Helm reads null as "remove the key", and the controller's own default is to act.
        ("config: {dryRun: null}", "dryRun"),
        ("config: {dryRun: 'true'}", "dryRun"),
        // YAML would turn 1.10 into 1.1.
        ("image: {tag: 1.10}", "tag"),
        ("rbac: {repair: {create: [{apiGroup: batch, resource: jobs}]}}", "namespace"),
        ("rbac: {repair: {create: [{apiGroup: batch, resource: '*', namespace: a}]}}", "resource"),
        ("config: {agents: [{name: a, daemonSet: net/cni, restart: {}}]}", "net in rbac.restartIn"),
        ("config: {arbiter: {room: reserve}}", "rbac.placeholders"),
        ("configFile: config.yaml", "configFile"),
        ("existingConfigMap: fleetwarden-state", "existingConfigMap"),
        ("config: {agents: [{name: a, evict: {method: delete}}]}", "rbac.allowPodDelete"),
    ] {
        let output = Chart::template(&[], values).await?;
        assert!(output.code == Some(1) && output.stderr.contains(word), "{values}: {output}");
    }
    Ok(())
}

#[tokio::test]
async fn a_change_of_configuration_restarts_no_pod() -> Result<()> {
    let (before, after) = (rendered("").await?, rendered("config: {dryRun: false}").await?);
    let changed = before.iter().zip(&after).filter(|(old, new)| old != new).map(|(old, _)| old.text("/kind"));
    assert_eq!(changed.collect::<Vec<_>>(), ["ConfigMap"]);
    Ok(())
}

/// YAML 1.1 reads `9:00` as the number 540, and Helm parses the values and writes them again.
#[tokio::test]
async fn the_times_of_a_window_reach_the_controller_as_typed() -> Result<()> {
    let values = "
config:
  pools:
    - name: gpu
      nodeSelector: pool=gpu
      evict:
        windows:
          - days: [Sat, Sun]
            from: 9:00
            to: 24:00
";
    let objects = rendered(values).await?;
    let config: Value = serde_saphyr::from_str(find(&objects, "ConfigMap", "fleetwarden")?.text("/data/config.yaml"))?;
    assert_eq!(
        config["pools"][0]["evict"]["windows"],
        json!([{"days": ["Sat", "Sun"], "from": "9:00", "to": "24:00"}])
    );
    Ok(())
}

#[tokio::test]
async fn the_cleanup_job_does_not_tolerate_a_sick_node() -> Result<()> {
    let objects = rendered("tolerations: [{operator: Exists}, {key: pool, operator: Exists}]").await?;
    let tolerations = "/spec/template/spec/tolerations";
    assert_eq!(find(&objects, "Deployment", "fleetwarden")?.items(tolerations).len(), 2);
    assert_eq!(
        find(&objects, "Job", "fleetwarden-cleanup")?.items(tolerations),
        [json!({"key": "pool", "operator": "Exists"})]
    );
    Ok(())
}

#[tokio::test]
async fn a_tag_of_digits_stays_as_typed_and_a_digest_wins() -> Result<()> {
    let digest = format!("sha256:{}", "a".repeat(64));
    for (image, end) in [
        ("{tag: 20261225}".into(), ":20261225".into()),
        (format!("{{tag: x, digest: '{digest}'}}"), format!("@{digest}")),
    ] {
        let objects = rendered(&format!("image: {image}")).await?;
        let hook = find(&objects, "Job", "fleetwarden-cleanup")?;
        assert_eq!(hook.text("/spec/template/spec/containers/0/image"), format!("localhost/fleetwarden{end}"));
    }
    Ok(())
}

#[tokio::test]
async fn a_mounted_certificate_reaches_the_webhook_and_needs_no_right_to_secrets() -> Result<()> {
    let objects = rendered("budgets: {enabled: true, failurePolicy: Fail, certificateSecret: issued}").await?;
    let pod = &find(&objects, "Deployment", "fleetwarden")?["spec"]["template"]["spec"];
    assert_eq!(pod["volumes"][0]["secret"]["secretName"], "issued");
    let args = pod.items("/containers/0/args");
    assert!(
        args.contains(&json!(format!("--webhook-cert-dir={}", pod.text("/containers/0/volumeMounts/0/mountPath"))))
    );
    assert!(args.contains(&json!("--webhook-failure-policy=Fail")));
    assert!(!find(&objects, "Role", "fleetwarden")?.to_string().contains("secrets"));
    Ok(())
}

#[tokio::test]
async fn the_monitoring_objects_carry_the_shipped_files_and_find_each_replica_once() -> Result<()> {
    let on = json!({"enabled": true, "labels": {"release": "monitoring"}});
    let values = json!({"serviceMonitor": on, "prometheusRule": on, "dashboard": on, "budgets": {"enabled": true}});
    let objects = rendered(&values.to_string()).await?;
    assert_eq!(find(&objects, "PrometheusRule", "fleetwarden")?["spec"], read_yaml::<Value>(crate::alerts::RULES)?);
    let dashboard = find(&objects, "ConfigMap", "fleetwarden-dashboard")?.text("/data/fleetwarden.json");
    assert_eq!(serde_json::from_str::<Value>(dashboard)?, crate::grafana::dashboard()?);

    let monitor = find(&objects, "ServiceMonitor", "fleetwarden")?;
    assert_eq!(monitor["metadata"]["labels"]["release"], "monitoring");
    let selected = objects.iter().filter(|each| {
        let labels = &each["metadata"]["labels"];
        each["kind"] == "Service" && labels.clone().with(monitor["spec"]["selector"]["matchLabels"].clone()) == *labels
    });
    let ports: Vec<_> = selected.map(|service| service.text("/spec/ports/0/name")).collect();
    assert_eq!(ports, [monitor.text("/spec/endpoints/0/port")]);
    Ok(())
}

#[tokio::test]
async fn the_default_values_and_those_of_the_install_guide_pass_check() -> Result<()> {
    let guide = std::fs::read_to_string(repository("docs/install.md"))?;
    let example = guide.split("```").find_map(|block| block.strip_prefix("yaml\n")).context("no example")?;
    let home = tempfile::tempdir()?;
    for values in ["", example] {
        let manifest = Chart::template(&["--show-only", "templates/config.yaml"], values).await?.success()?;
        let mut check = command(env!("CARGO_BIN_EXE_fleetwarden"), home.path());
        check.args(["check", "-"]);
        run(check, &manifest).await?.success()?;
    }
    Ok(())
}

#[tokio::test]
async fn it_renders_from_kubernetes_1_29_on_with_no_field_that_1_29_refuses() -> Result<()> {
    let values = "budgets: {enabled: true}";
    let manifest = Chart::template(&["--kube-version=1.29.4-gke.1"], values).await?.success()?;
    assert!(!manifest.contains("preStop") && manifest.contains("--webhook-shutdown-delay=5s"));
    let refused = Chart::template(&["--kube-version=1.28.9"], values).await?;
    assert!(refused.code == Some(1) && refused.stderr.contains("kubeVersion"), "{refused}");
    Ok(())
}

#[tokio::test]
async fn the_ports_and_the_hosts_network_are_values() -> Result<()> {
    let objects = rendered("{metricsPort: 18080, budgets: {enabled: true, port: 10260, hostNetwork: true}}").await?;
    let deployment = &find(&objects, "Deployment", "fleetwarden")?["spec"];
    assert_eq!(deployment["strategy"]["rollingUpdate"], json!({"maxSurge": 0, "maxUnavailable": 1}));
    let pod = &deployment["template"]["spec"];
    assert_eq!((&pod["hostNetwork"], pod.text("/dnsPolicy")), (&json!(true), "ClusterFirstWithHostNet"));
    let ports =
        [json!({"name": "metrics", "containerPort": 18080}), json!({"name": "webhook", "containerPort": 10260})];
    assert_eq!(pod.items("/containers/0/ports"), ports);
    for flag in ["--listen=[::]:18080", "--webhook-listen=[::]:10260"] {
        assert!(pod.items("/containers/0/args").contains(&json!(flag)), "{flag}");
    }
    assert!(!find(&objects, "Job", "fleetwarden-cleanup")?.to_string().contains("hostNetwork"));
    assert_eq!(rendered("budgets: {hostNetwork: true}").await?, rendered("").await?);
    Ok(())
}

/// Helm drops a value that is null, which leaves what `--reuse-values` takes from an earlier chart.
#[tokio::test]
async fn values_that_an_earlier_chart_lacked_may_be_absent() -> Result<()> {
    let absent = "{metricsPort: null, budgets: {enabled: true, port: null, hostNetwork: null},
        rbac: {readVolumes: null, readResourceClaims: null, placeholders: null}}";
    assert_eq!(rendered(absent).await?, rendered("budgets: {enabled: true}").await?);
    Ok(())
}

#[tokio::test]
async fn every_alert_links_to_its_entry_in_your_copy_of_the_runbook() -> Result<()> {
    const BASE: &str = "https://wiki.example/sre/runbook?ref=main&view=1";
    let objects = rendered(&json!({"prometheusRule": {"enabled": true, "runbookUrl": BASE}}).to_string()).await?;
    let rules = find(&objects, "PrometheusRule", "fleetwarden")?.items("/spec/groups/0/rules");
    assert_eq!(rules.len(), crate::alerts::rules()?.len());
    for rule in rules {
        assert_eq!(rule["annotations"]["runbook_url"], format!("{BASE}#{}", rule.text("/alert").to_lowercase()));
    }
    let absent = rendered("prometheusRule: {enabled: true, runbookUrl: null}").await?;
    assert_eq!(absent, rendered("prometheusRule: {enabled: true}").await?);
    Ok(())
}

/// Each right that a role of this name grants, as `NAMESPACE GROUP RESOURCE VERBS`.
fn rights(objects: &[Value], role: &str) -> Vec<String> {
    let mut rights = Vec::new();
    for object in objects.iter().filter(|each| each.name() == role) {
        for rule in object.items("/rules") {
            let verbs: Vec<_> = rule.items("/verbs").iter().filter_map(Value::as_str).collect();
            let place = [object.text("/metadata/namespace"), rule.text("/apiGroups/0"), rule.text("/resources/0")];
            rights.push(format!("{} {}", place.join(" "), verbs.join(",")).trim().to_owned());
        }
    }
    rights.sort();
    rights
}

#[tokio::test]
async fn rights_for_repairs_are_granted_only_for_the_kinds_and_namespaces_named() -> Result<()> {
    assert!(rendered("").await?.iter().all(|each| !each.name().ends_with("-repair")));
    let values = "
rbac:
  restartIn: [agents]
  repair:
    create: [{apiGroup: batch, resource: jobs, namespace: ops}, {apiGroup: a.io, resource: reboots, clusterScoped: true}]
    templates: [{apiGroup: b.io, resource: fences, namespace: ops}]
    deleteNode: true";
    let objects = rendered(values).await?;
    let of_controller = [
        "a.io reboots get,create,delete",
        "agents  pods delete",
        "medik8s-leases coordination.k8s.io leases get,create,patch,delete",
        "nodes delete",
        "ops b.io fences get,create,patch,delete",
        "ops b.io fencetemplates get",
        "ops batch jobs get,create,delete",
    ];
    assert_eq!(rights(&objects, "fleetwarden-repair"), of_controller);
    let of_cleanup = rights(&objects, "fleetwarden-cleanup-repair");
    assert!(of_cleanup.len() == 5 && of_cleanup.iter().all(|it| !it.contains("create")), "{of_cleanup:?}");
    Ok(())
}

#[tokio::test]
async fn a_configuration_file_keeps_its_comments_and_gets_only_the_rights_that_its_handlers_need() -> Result<()> {
    let reads_drivers = |objects: &[Value]| {
        let rights = rights(objects, "fleetwarden").join("\n");
        ["csinodes", "resourceslices"].map(|resource| rights.contains(resource))
    };
    assert_eq!(reads_drivers(&rendered("").await?), [false, false]);
    assert_eq!(reads_drivers(&rendered("config: {agents: [{name: a, deviceDriver: b}]}").await?), [false, true]);

    let file = "# Ours.\ndryRun: true\nagents:\n  - {name: a, csiDriver: b}\n";
    for saved in [file.to_owned(), format!("\u{feff}{}", file.replace('\n', "\r\n"))] {
        let objects = rendered(&json!({"configFile": saved}).to_string()).await?;
        assert_eq!(find(&objects, "ConfigMap", "fleetwarden")?.text("/data/config.yaml"), file);
        assert_eq!(reads_drivers(&objects), [true, false]);
    }
    Ok(())
}

#[tokio::test]
async fn claims_may_be_read_only_on_request_or_where_the_configuration_needs_them() -> Result<()> {
    for (values, expected) in [
        ("", [false, false]),
        ("config: {arbiter: {room: ignore, nodeFit: 'false'}, agents: [{name: a, evict: {}}]}", [false, false]),
        ("config: {arbiter: {room: check}}", [true, false]),
        ("configFile: '{arbiter: {nodeFit: true}, agents: [{name: a, evict: null}]}'", [true, false]),
        ("config: {agents: [{name: a}, {name: b, evict: {pods: {usingCsiDriver: c}}}]}", [true, false]),
        ("config: {agents: [{name: a, evict: {pods: {usingDeviceDriver: c}}}]}", [false, true]),
        ("{existingConfigMap: mine, rbac: {readVolumes: true, readResourceClaims: true}}", [true, true]),
        ("rbac: {placeholders: true}", [true, false]),
    ] {
        let rights = rights(&rendered(values).await?, "fleetwarden").join("\n");
        let granted = ["persistentvolumeclaims get", "resourceclaims get"].map(|right| rights.contains(right));
        assert_eq!(granted, expected, "{values}");
    }
    Ok(())
}

#[tokio::test]
async fn placeholders_get_their_rights_class_and_image_only_on_request() -> Result<()> {
    let common = "image: {repository: example.org/fw, tag: 7}, imagePullSecrets: [{name: a}, {name: b}]";
    let without = rendered(&format!("{{{common}}}")).await?;
    assert!(without.iter().all(|each| !each.to_string().contains("placeholder")));
    let with = rendered(&format!("{{{common}, rbac: {{placeholders: true}}}}")).await?;
    let added = |role| {
        let before = rights(&without, role);
        Vec::from_iter(rights(&with, role).into_iter().filter(|right| !before.contains(right)))
    };
    assert_eq!(added("fleetwarden"), ["fleetwarden  pods create,delete", "persistentvolumeclaims get"]);
    assert_eq!(added("fleetwarden-cleanup"), ["fleetwarden  pods list,delete"]);
    let class = find(&with, "PriorityClass", "fleetwarden-placeholder")?;
    assert_eq!((&class["value"], class.text("/preemptionPolicy")), (&json!(-10), "Never"));
    let args = find(&with, "Deployment", "fleetwarden")?.items("/spec/template/spec/containers/0/args");
    let flags = ["image=example.org/fw:7", "pull-secret=a", "pull-secret=b"];
    assert!(args.ends_with(&flags.map(|flag| json!(format!("--placeholder-{flag}")))), "{args:?}");
    Ok(())
}
