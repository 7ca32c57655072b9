//! Hand-made objects, for tests on a passive cluster.

use super::prelude::*;

pub const LONG_AGO: Time = Time::from_secs(1_000_000);

pub fn annotation(key: &str, value: &str) -> Annotations {
    [(key, value)].into_iter().collect()
}

pub fn label(key: &str, value: &str) -> Labels {
    [(key, value)].into_iter().collect()
}

pub fn node(name: &str) -> Node {
    let ready = Condition::new("Ready", Status::True, Some(LONG_AGO));
    Node {
        name: name.into(),
        uid: format!("uid-{name}").into(),
        created: LONG_AGO,
        boot_id: "first".into(),
        conditions: vec![ready],
        ..Node::default()
    }
}

pub fn owner(kind: &str, name: &str) -> Owner {
    let api_version = match kind {
        "Job" => "batch/v1",
        "Rollout" => "argoproj.io/v1alpha1",
        _ => "apps/v1",
    };
    Owner { api_version: api_version.into(), kind: kind.into(), name: name.into(), uid: format!("uid-{name}").into() }
}

pub fn workload(kind: &str, name: &str, replicas: usize, above: Option<Owner>) -> Object {
    Object::Workload(Workload {
        namespace: "app".into(),
        identity: owner(kind, name),
        owner: above,
        replicas,
        ..Workload::default()
    })
}

pub fn daemon_set(name: &str, tolerates_all: bool) -> DaemonSet {
    let tolerations = if tolerates_all { vec![Toleration::default()] } else { vec![] };
    DaemonSet {
        name: ObjectName::new("system", name),
        uid: format!("uid-{name}").into(),
        template_labels: label("app", name),
        placement: Placement { tolerations, ..Placement::default() },
        ..DaemonSet::default()
    }
}

pub fn app(name: &str) -> ObjectName {
    ObjectName::new("app", name)
}

pub fn pod(name: &str, node: &str, owner: Owner) -> Pod {
    Pod {
        name: app(name),
        uid: format!("uid-{name}").into(),
        node: Some(node.into()),
        created: LONG_AGO,
        phase: PodPhase::Running,
        ready: true,
        labels: label("app", &owner.name),
        spec: Arc::new(PodSpec { owner: Some(owner), qos_level: Some(QosLevel::SharedCores), ..PodSpec::default() }),
        ..Pod::default()
    }
}

pub fn agent_pod(set: &str, node: &str) -> Pod {
    let name = format!("{set}-{node}");
    Pod { name: ObjectName::new("system", &*name), ..pod(&name, node, owner("DaemonSet", set)) }
}

pub fn budget(name: &str, app_label: &str, allowed: i32) -> DisruptionBudget {
    DisruptionBudget {
        name: app(name),
        uid: format!("uid-{name}").into(),
        selector: Some(format!("app={app_label}").parse().unwrap()),
        observed: true,
        allowed,
        ..DisruptionBudget::default()
    }
}

pub fn our_taint(key: &str, time_added: Option<Time>) -> Taint {
    Taint { time_added, ..Taint::new(key, "fleetwarden", TaintEffect::NoSchedule) }
}

pub fn migration_job(name: &str, pod: &str, created: Time, edit: impl FnOnce(&mut JobRequest)) -> Object {
    let mut request = JobRequest { pod: pod.into(), ..JobRequest::default() };
    edit(&mut request);
    let (uid, version, status) = (format!("job-{name}").into(), "".into(), JobStatus::default());
    Object::MigrationJob(MigrationJob { name: app(name), uid, version, created, request: Ok(request), status })
}

impl Release {
    pub fn of(target: Released, until: Time) -> Self {
        Self { target, action: None, until, reason: "a test".into(), by: None }
    }

    /// Releases every brake of this kind.
    pub fn of_kind(kind: ScopeKind, until: Time) -> Self {
        Self::of(Released::Brake(Scope::new(kind, "")), until)
    }
}
