//! What can go wrong with a node beside its agents, and what the API shows meanwhile.
//!
//! The order of events and most of the delays were measured on a kubelet 1.34.3 with containerd.

use std::time::Duration;

use crate::{
    config::Handler,
    model::{Name, NodeResource, Pod, Status, Time, Uid},
};

/// The node lifecycle controller's default for `--node-monitor-grace-period`.
const NODE_MONITOR_GRACE: Duration = Duration::from_secs(50);
const CNI_CONFIG_MISSED_AFTER: Duration = Duration::from_secs(11);
const CONTAINERD_MISSED_AFTER: Duration = Duration::from_secs(35);
/// How long the kubelet keeps the capacity of a device plugin that has died.
const DEVICE_GRACE: Duration = Duration::from_mins(5);
const OLD_IMAGE_RUNS_FOR: Duration = Duration::from_secs(16);
const CONTAINER_RESTART: Duration = Duration::from_millis(800);
const READY_BETWEEN_CRASHES: Duration = Duration::from_secs(3);
const FIRST_BACK_OFF: Duration = Duration::from_secs(10);
const LONGEST_BACK_OFF: Duration = Duration::from_mins(5);

#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(not(test), expect(dead_code, reason = "no step of a scenario causes these faults; only tests do"))]
pub enum NodeFault {
    /// The node and its pods read as they did, until Kubernetes marks the node unreachable.
    PoweredOff,
    /// The pods' status freezes, and the node turns NotReady.
    ContainerdDown,
    /// The node stays Ready, but no pod can start or finish terminating.
    CniBinaryGone,
    /// The node turns NotReady and no pod can start. Running pods stay Ready.
    CniConfigGone,
    /// The resource's allocatable drops to zero at once, and its capacity later.
    DevicePluginDead(Name),
    /// The agent's pod is Ready for a few seconds between growing back-offs.
    CrashLoop(Handler),
    /// The pod stays Ready on its old image, and is then unready for a moment.
    ImageChange(Uid),
    /// A kubelet that has just started has not probed its pods yet.
    PodsNotProbed,
    /// The device plugins have not registered with a kubelet that has just started, so each reads 0 of 0.
    DevicesNotRegistered,
}

/// The faults of one node.
#[derive(Default)]
pub struct NodeFaults {
    pub active: Vec<ActiveFault>,
    /// The node's extended resources as they were before its first fault.
    pub devices: Vec<NodeResource>,
}

pub struct ActiveFault {
    pub kind: NodeFault,
    pub since: Time,
    pub until: Option<Time>,
}

impl NodeFaults {
    fn has(&self, kind: &NodeFault) -> bool {
        self.active.iter().any(|fault| fault.kind == *kind)
    }

    fn has_lasted(&self, kind: &NodeFault, span: Duration, now: Time) -> bool {
        self.active.iter().any(|fault| fault.kind == *kind && now >= fault.since + span)
    }

    pub fn is_powered_off(&self) -> bool {
        self.has(&NodeFault::PoweredOff)
    }

    pub fn freezes_pods(&self) -> bool {
        self.is_powered_off() || self.has(&NodeFault::ContainerdDown)
    }

    pub fn blocks_pod_stop(&self) -> bool {
        self.freezes_pods() || self.has(&NodeFault::CniBinaryGone)
    }

    pub fn blocks_pod_start(&self) -> bool {
        self.blocks_pod_stop() || self.has(&NodeFault::CniConfigGone)
    }

    /// The node's Ready condition, or `None` while nothing reports it.
    pub fn node_readiness(&self, now: Time) -> Option<Status> {
        if self.is_powered_off() {
            return self.has_lasted(&NodeFault::PoweredOff, NODE_MONITOR_GRACE, now).then_some(Status::Unknown);
        }
        let not_ready = self.has_lasted(&NodeFault::CniConfigGone, CNI_CONFIG_MISSED_AFTER, now)
            || self.has_lasted(&NodeFault::ContainerdDown, CONTAINERD_MISSED_AFTER, now);
        Some(if not_ready { Status::False } else { Status::True })
    }

    pub fn makes_unready(&self, pod: &Pod, now: Time) -> bool {
        self.active.iter().any(|fault| match &fault.kind {
            NodeFault::PodsNotProbed => true,
            NodeFault::CrashLoop(agent) => is_pod_of(agent, pod) && crash_loop(fault.since, now).0,
            NodeFault::ImageChange(uid) => {
                let restart = fault.since + OLD_IMAGE_RUNS_FOR;
                *uid == pod.uid && (restart..restart + CONTAINER_RESTART).contains(&now)
            }
            _ => false,
        })
    }

    /// Whether the pod still runs its old image, or `None` if no fault changes its image.
    pub fn runs_old_image(&self, pod: &Pod, now: Time) -> Option<bool> {
        let change = self.active.iter().rfind(|fault| fault.kind == NodeFault::ImageChange(pod.uid.clone()))?;
        Some(now < change.since + OLD_IMAGE_RUNS_FOR)
    }

    /// Puts back the devices that [`Self::hide_devices`] took away.
    pub fn restore_devices(&self, resources: &mut [NodeResource]) {
        for resource in resources {
            if let Some(device) = self.devices.iter().find(|device| device.name == resource.name) {
                (resource.capacity, resource.allocatable) = (device.capacity, device.capacity);
            }
        }
    }

    pub fn hide_devices(&self, resources: &mut [NodeResource], now: Time) {
        for resource in resources.iter_mut().filter(|resource| is_extended(resource)) {
            let dead = NodeFault::DevicePluginDead(resource.name.clone());
            if self.has(&NodeFault::DevicesNotRegistered) || self.has_lasted(&dead, DEVICE_GRACE, now) {
                (resource.capacity, resource.allocatable) = (0.0, 0.0);
            } else if self.has(&dead) {
                resource.allocatable = 0.0;
            }
        }
    }

    /// A kubelet deletes its node's ResourceSlices when it starts.
    pub fn hides(&self, driver: &Handler) -> bool {
        matches!(driver, Handler::DeviceDriver(_)) && self.has(&NodeFault::DevicesNotRegistered)
    }

    pub fn expire(&mut self, now: Time) {
        self.active.retain(|fault| fault.until.is_none_or(|until| now < until));
    }

    /// The next moment at which time alone changes what the API shows.
    pub fn next_change(&self, now: Time) -> Option<Time> {
        let changes = |fault: &ActiveFault| {
            let after = |span| Some(fault.since + span);
            let [first, second] = match fault.kind {
                NodeFault::PoweredOff => [after(NODE_MONITOR_GRACE), None],
                NodeFault::ContainerdDown => [after(CONTAINERD_MISSED_AFTER), None],
                NodeFault::CniConfigGone => [after(CNI_CONFIG_MISSED_AFTER), None],
                NodeFault::DevicePluginDead(_) => [after(DEVICE_GRACE), None],
                NodeFault::CrashLoop(_) => [Some(crash_loop(fault.since, now).1), None],
                NodeFault::ImageChange(_) => [after(OLD_IMAGE_RUNS_FOR), after(OLD_IMAGE_RUNS_FOR + CONTAINER_RESTART)],
                NodeFault::CniBinaryGone | NodeFault::PodsNotProbed | NodeFault::DevicesNotRegistered => [None, None],
            };
            [first, second, fault.until]
        };
        self.active.iter().flat_map(changes).flatten().filter(|at| *at > now).min()
    }
}

pub fn is_pod_of(agent: &Handler, pod: &Pod) -> bool {
    match agent {
        Handler::DaemonSet(set) => {
            let owns = pod.spec.owner.as_ref().is_some_and(|owner| owner.is_daemon_set() && owner.name == set.name);
            owns && pod.name.namespace == set.namespace
        }
        Handler::Pods { namespace, selector } => pod.name.namespace == *namespace && selector.matches(&pod.labels),
        _ => false,
    }
}

/// Kubernetes' own resources, such as `cpu`, have no domain in their name.
pub fn is_extended(resource: &NodeResource) -> bool {
    resource.name.contains('/')
}

/// Whether a container that first crashed at `since` is in a back-off now, and when that changes.
fn crash_loop(since: Time, now: Time) -> (bool, Time) {
    let (mut crashed, mut back_off) = (since, FIRST_BACK_OFF);
    while now >= crashed + back_off + READY_BETWEEN_CRASHES {
        crashed = crashed + back_off + READY_BETWEEN_CRASHES;
        back_off = LONGEST_BACK_OFF.min(back_off * 2);
    }
    let restarted = crashed + back_off;
    if now < restarted { (true, restarted) } else { (false, restarted + READY_BETWEEN_CRASHES) }
}
