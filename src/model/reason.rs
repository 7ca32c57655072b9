//! Every reason that users are given. One value feeds the log, the Event, the metric label and `explain`.
//!
//! Each variant's name is published, and its doc comment is the sentence that users read.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use strum::{Display, EnumMessage, EnumString, IntoStaticStr};

use super::{Name, brief};

/// Defines the kinds of reason, and [`Reason`] as their union.
macro_rules! reasons {
    ($($(#[$attribute:meta])* pub enum $kind:ident $variants:tt)*) => {
        $(
            $(#[$attribute])*
            #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumMessage, EnumString, IntoStaticStr)]
            pub enum $kind $variants

            impl $kind {
                pub fn because(self, detail: impl fmt::Display) -> Refusal {
                    Reason::from(self).because(detail)
                }
            }

            impl From<$kind> for Reason {
                fn from(reason: $kind) -> Self {
                    Self::$kind(reason)
                }
            }

            impl From<$kind> for Refusal {
                fn from(reason: $kind) -> Self {
                    Reason::from(reason).into()
                }
            }
        )*

        /// A reason of any kind. It is stored and printed as the bare name of its variant, such as `Paused`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(into = "&'static str", try_from = "String")]
        pub enum Reason {
            $($kind($kind)),*
        }

        impl Reason {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind(reason) => reason.into()),*
                }
            }

            pub fn meaning(self) -> &'static str {
                match self {
                    $(Self::$kind(reason) => reason.get_documentation().unwrap_or_default()),*
                }
            }

            pub fn named(name: &str) -> Option<Self> {
                None$(.or_else(|| $kind::from_str(name).ok().map(Self::$kind)))*
            }
        }
    };
}

reasons! {
    /// Why a whole queue is stopped.
    #[derive(strum::EnumIter)]
    pub enum Hold {
        /// this replica is not sure that it leads
        NotLeader,
        /// the controller is paused
        Paused,
        /// a watch is silent or behind, so the view of the cluster may be out of date
        StaleWatch,
        /// the state ConfigMap cannot be written
        StateUnwritable,
        /// waiting for unbroken calm after a start or a hold
        Cooldown,
        /// too much of the fleet is failing
        FleetDisrupted,
        /// the queue's rate is set to zero
        RateZero,
    }

    /// Why one node's action waits.
    pub enum NodeWait {
        /// this agent is failing on too many nodes
        AgentDisrupted,
        /// too much of the node's pool is failing
        PoolDisrupted,
        /// too much of the node's failure domain is failing
        DomainDisrupted,
        /// this revision of the DaemonSet is failing on too many nodes
        RevisionDisrupted,
        /// no maintenance window is open
        OutsideWindow,
        /// waiting for its turn in the queue
        RateLimited,
        /// as many nodes are tainted as taint.maxNodes allows
        TaintCap,
        /// as many nodes have drained this hour as evict.maxNodesPerHour allows
        HourlyCap,
        /// the agent is still within its startup grace
        Starting,
        /// the agent is healthy, but not yet for long enough
        Recovering,
        /// the agent cannot be assessed, as its DaemonSet or a kind that it reads is missing
        AgentUnknown,
        /// the node is unreachable, which is for Kubernetes to handle
        Unreachable,
        /// the node was unreachable or has rebooted, and its agents get time to report
        JustReturned,
        /// the node is being deleted
        NodeDeleting,
        /// another system is removing, upgrading or rebooting the node
        Claimed,
        /// the evidence of the failure is doubtful, which is enough for a taint but not for an eviction
        DoubtfulEvidence,
        /// the node is marked not to be disrupted
        NodeOptedOut,
        /// the taint is real, and a dry run lifts no real taint
        RealTaint,
        /// the taint would keep a missing DaemonSet pod off the node
        WouldLockOut,
        /// another writer's taint has our key
        ForeignTaint,
        /// the node has no CustomNodeResource to taint
        NoCustomNodeResource,
    }

    /// Why a restart or a repair waits, where the cause is particular to those actions.
    pub enum RepairWait {
        /// as many nodes are in repair as repair.maxNodes allows
        RepairCap,
        /// as many nodes were repaired this hour as repair.maxNodesPerHour allows
        RepairHourlyCap,
        /// a repair of the node is under way
        UnderRepair,
        /// a pod cannot be moved off the node
        PodBlocksRepair,
        /// a pod on the node is still terminating
        PodsTerminating,
        /// the step has failed to heal three nodes in a row
        StepHeld,
        /// the node lacks the finalizer that would replace its machine
        NoFinalizer,
        /// the step could not be sent
        StepNotSent,
        /// the agent's pod could not be deleted
        RestartFailed,
        /// the marks of a restart or repair could not be read, written or removed
        RepairWriteFailed,
    }

    /// Why what we write to an object does not take effect.
    pub enum WriteError {
        /// the taint could not be written
        TaintWriteFailed,
        /// the API server does not store what we write
        WriteNotStored,
        /// another writer keeps undoing what we write
        WriteUndone,
    }

    /// Why a pod may not be moved at all.
    pub enum Ineligible {
        /// it belongs to a DaemonSet, or to another controller that runs a pod on each node
        DaemonSetPod,
        /// it can run on no other node
        PinnedToNode,
        /// its workload's pods keep coming back to this node
        ReplacementReturned,
        /// it is a static pod's mirror
        MirrorPod,
        /// it has finished
        Finished,
        /// it has a system-critical priority
        SystemCritical,
        /// it is a watched agent
        WatchedAgent,
        /// it tolerates our taint, and would come back
        ToleratesTaint,
        /// it is annotated not to be evicted
        DoNotEvict,
        /// it has local storage
        LocalStorage,
        /// no controller would recreate it
        BarePod,
        /// the agent's evict.pods does not select it
        NotSelected,
        /// it is one of our placeholders, and is removed without an eviction
        Placeholder,
    }

    /// Which limit or budget makes a pod wait.
    pub enum PodWait {
        /// arbiter.maxMigrating is reached
        MigratingLimit,
        /// arbiter.maxMigratingPerNode is reached
        NodeLimit,
        /// arbiter.maxMigratingPerNamespace is reached
        NamespaceLimit,
        /// arbiter.maxMigratingPerWorkload is reached
        WorkloadLimit,
        /// arbiter.maxUnavailablePerWorkload is reached
        WorkloadUnavailable,
        /// arbiter.workloadInterval has not passed
        WorkloadInterval,
        /// the size of its workload is not known
        WorkloadUnknown,
        /// no healthy node suits it
        NoNodeFits,
        /// its replacement would have no room
        NoRoom,
        /// room for its replacement is not reserved yet
        ReservingRoom,
        /// the placeholder that would reserve its room cannot be written
        PlaceholderFailed,
        /// its claims are being read
        ReadingClaims,
        /// its claims cannot be read
        ClaimsUnknown,
        /// it is given time to finish its work
        AwaitingCompletion,
        /// its eviction would fail its Job for good
        LastAttempt,
        /// another member of its gang cannot move yet
        GangWaits,
        /// its PodDisruptionBudget allows no disruption now
        DisruptionBudget,
        /// its PodDisruptionBudget has changed and is not yet counted
        BudgetNotObserved,
        /// more than one PodDisruptionBudget matches it, so it cannot be evicted
        OverlappingBudgets,
        /// its PodUnavailableBudget allows no disruption now
        UnavailableBudget,
    }

    /// Why a request to the API server did not have its effect.
    pub enum RequestError {
        /// an admission webhook denied the request
        WebhookDenied,
        /// the API server forbade the request
        Forbidden,
        /// the API server asked us to slow down
        Throttled,
        /// the request failed
        ApiError,
        /// a live read did not confirm that it should move
        RecheckFailed,
    }

    /// How far the removal of a pod has got.
    pub enum PodProgress {
        /// its removal is under way
        InFlight,
        /// it is terminating
        Terminating,
        /// it is still terminating long after its grace period
        Stuck,
        /// a dry run would have evicted it
        DryRun,
    }

    /// Why a PodMigrationJob waits or has ended, where the cause is the job itself.
    pub enum JobReason {
        /// the pod's UID is being recorded in the job
        Recording,
        /// the job is paused
        JobPaused,
        /// the job's spec cannot be read
        InvalidJob,
        /// the job's ttl has passed
        Expired,
        /// there is no such pod
        PodNotFound,
        /// the pod is gone
        PodGone,
    }
}

impl Reason {
    pub fn is_brake(self) -> bool {
        use NodeWait::{AgentDisrupted, DomainDisrupted, PoolDisrupted, RevisionDisrupted};
        self == Hold::FleetDisrupted.into()
            || matches!(self, Self::NodeWait(AgentDisrupted | PoolDisrupted | DomainDisrupted | RevisionDisrupted))
    }

    /// Whether a node waits for a window, or for the end of its repair for another agent.
    pub fn is_planned_wait(self) -> bool {
        self == NodeWait::OutsideWindow.into() || self == RepairWait::UnderRepair.into()
    }

    pub fn is_cap(self) -> bool {
        matches!(
            self,
            Self::NodeWait(NodeWait::TaintCap | NodeWait::HourlyCap)
                | Self::RepairWait(RepairWait::RepairCap | RepairWait::RepairHourlyCap)
        )
    }

    /// Whether a pod only waits for its turn, which is how a drain normally proceeds.
    pub fn is_routine_wait(self) -> bool {
        use PodWait::{MigratingLimit, NamespaceLimit, NodeLimit, ReadingClaims, WorkloadInterval, WorkloadLimit};
        matches!(
            self,
            Self::PodWait(
                MigratingLimit | NodeLimit | NamespaceLimit | WorkloadLimit | WorkloadInterval | ReadingClaims
            )
        )
    }

    /// Whether a pod's removal proceeds as it should, so that nothing blocks the pod.
    pub fn is_progress(self) -> bool {
        matches!(self, Self::PodProgress(progress) if progress != PodProgress::Stuck)
    }

    /// Adds the names and numbers. Text from the cluster is cut, as reports are bounded in size.
    pub fn because(self, detail: impl fmt::Display) -> Refusal {
        Refusal { reason: self, detail: Some(brief(detail, 300).into()) }
    }
}

impl From<Reason> for &'static str {
    fn from(reason: Reason) -> Self {
        reason.name()
    }
}

impl TryFrom<String> for Reason {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        Self::named(&name).ok_or_else(|| format!("unknown reason `{name}`"))
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A reason together with the names and numbers of one case.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub reason: Reason,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<Name>,
}

impl Refusal {
    pub fn is(&self, reason: impl Into<Reason>) -> bool {
        self.reason == reason.into()
    }
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        Self { reason, detail: None }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.reason.meaning())?;
        self.detail.as_ref().map_or(Ok(()), |detail| write!(f, " ({detail})"))
    }
}
