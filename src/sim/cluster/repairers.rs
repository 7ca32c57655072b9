//! The other systems that carry out repair steps, and the API server's answers to the requests for them.

use std::{collections::BTreeMap, time::Duration};

use smart_default::SmartDefault;

use super::{Cluster, Timer, api::read_live, faults::NodeFault, kubelet::set_condition};
use crate::{
    config::Handler,
    model::{
        Name, Node, Status, Time, Uid,
        repair::{Mark, ObjectRef, RepairRecord, StepObject},
    },
    pass::{Cordon, NodeWrite, Outcome, RepairAnswer, RepairOp, RepairRequest, StepReport},
};

/// How long a repairer takes to notice a step.
const REACTION: Duration = Duration::from_secs(10);

#[derive(SmartDefault)]
pub struct Repairers {
    pub objects: BTreeMap<ObjectRef, RepairObject>,
    /// The nodes that are not listed have repairers that work.
    pub behaviours: BTreeMap<Name, Behaviour>,
    /// How long a node is down for a reboot, or until it is replaced.
    #[default(Duration::from_mins(2))]
    pub downtime: Duration,
    /// The failures that a remedy would end, by node.
    pub cures: Vec<(Name, Handler, Remedy)>,
    /// Each remedy that has taken effect, with its node. Whoever reads them empties the list.
    pub applied: Vec<(Name, Remedy)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remedy {
    Restart,
    /// As a cure, `None` stands for any step.
    Step(Option<Name>),
}

pub struct RepairObject {
    id: Name,
    owner: Uid,
    report: StepReport,
    pub is_timed_out: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(not(test), expect(dead_code, reason = "no step of a scenario makes a repairer misbehave; only tests do"))]
pub enum Behaviour {
    /// It reboots the node, and reports that it is done.
    #[default]
    Works,
    /// It does nothing and says nothing.
    Hangs,
    /// It does nothing, and reports a failure.
    Fails,
    /// It does nothing, and reports that it is done.
    Lies,
    /// It powers the node off, and the node never comes back.
    Bricks,
}

/// What a repairer does next. The first two have the step's name and the ID of its object.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum RepairWork {
    React(Name, Option<Name>),
    Boot(Name, Option<Name>),
    Replace,
}

fn set_annotation(node: &mut Node, key: &str, value: Option<&str>) {
    node.annotations.retain(|(own, _)| &**own != key);
    node.annotations.extend(value.map(|value| (key.into(), value.into())));
}

fn write(node: &mut Node, NodeWrite { record, cordon, labels }: &NodeWrite) {
    set_annotation(node, RepairRecord::ANNOTATION, record.to_annotation().as_deref());
    if *cordon != Cordon::Unchanged {
        node.unschedulable = *cordon == Cordon::Add;
        set_annotation(node, RepairRecord::CORDON_ANNOTATION, node.unschedulable.then_some("true"));
    }
    let others = node.labels.iter().filter(|(key, _)| labels.iter().all(|(changed, _)| &**changed != *key));
    node.labels = others.chain(labels.iter().filter_map(|(key, value)| Some((&**key, value.as_deref()?)))).collect();
}

/// Makes a copy of a node look as if it had never been repaired.
pub(super) fn remove_marks(node: &mut Node) {
    let mark = RepairRecord::of(node).ok().flatten().and_then(|record| record.current).map(|current| current.mark);
    let labels = mark.iter().flat_map(|mark| mark.labels_to_restore(node)).collect();
    node.conditions.retain(|condition| mark != Some(Mark::Condition(condition.kind.clone())));
    write(node, &NodeWrite { cordon: Cordon::Lift, labels, ..NodeWrite::default() });
}

impl Cluster {
    pub(super) fn serve_repair(&mut self, request: &RepairRequest) -> Result<RepairAnswer, Outcome> {
        let (name, now) = (&request.node, self.now);
        let node = self.objects.node(name).filter(|node| node.uid == request.uid);
        if request.op.changes_node() && node.ok_or(Outcome::Gone)?.version != request.version {
            return Err(Outcome::Conflict);
        }
        match &request.op {
            RepairOp::Recheck(read) => return Ok(RepairAnswer::Objects(read_live(&self.objects, read))),
            RepairOp::Read(made) => {
                return Ok(RepairAnswer::Report(
                    self.own_object(made).map_or(StepReport::Absent, |it| it.report.clone()),
                ));
            }
            RepairOp::Write(change) => {
                self.edit_node(name, |node| write(node, change));
                if request.op.is_step() {
                    self.begin_repair(request, None);
                }
            }
            RepairOp::RestartPod(pod, uid) => {
                let is_active = self.pod(pod, uid).ok_or(Outcome::Gone)?.is_active();
                self.terminate(pod, None);
                if is_active {
                    self.repairers.applied.push((name.clone(), Remedy::Restart));
                    self.cure(name, &Remedy::Restart);
                }
            }
            RepairOp::Send(call) => self.serve_step(&call.mark, request, now)?,
            RepairOp::TimeOut(made) => self.own_object(made).into_iter().for_each(|object| object.is_timed_out = true),
            RepairOp::Undo(Mark::Object(made)) if self.own_object(made).is_some() => {
                drop(self.repairers.objects.remove(&made.object))
            }
            RepairOp::Undo(Mark::Condition(kind)) => {
                self.edit_node(name, |node| node.conditions.retain(|it| it.kind != *kind))
            }
            RepairOp::Probe(_) | RepairOp::Undo(_) => {}
        }
        Ok(RepairAnswer::Done)
    }

    fn own_object(&mut self, made: &StepObject) -> Option<&mut RepairObject> {
        self.repairers.objects.get_mut(&made.object).filter(|object| object.id == made.id)
    }

    fn serve_step(&mut self, mark: &Mark, request: &RepairRequest, now: Time) -> Result<(), Outcome> {
        let Some(node) = self.objects.node(&request.node).filter(|node| node.uid == request.uid) else { return Ok(()) };
        match mark {
            Mark::Object(made) if self.repairers.objects.contains_key(&made.object) => {
                return self.own_object(made).map(drop).ok_or(Outcome::Conflict);
            }
            Mark::Object(StepObject { object, id, .. }) => {
                let (id, owner, report) = (id.clone(), request.uid.clone(), StepReport::Working);
                self.repairers.objects.insert(object.clone(), RepairObject { id, owner, report, is_timed_out: false });
            }
            Mark::Condition(kind) if node.condition(kind).is_none() => {
                self.edit_node(&request.node, |node| set_condition(node, kind, Status::True, now));
            }
            Mark::Deletion if !node.deleting => self.edit_node(&request.node, |node| node.deleting = true),
            Mark::Condition(_) | Mark::Deletion | Mark::Labels(_) => return Ok(()),
        }
        self.begin_repair(request, mark.object());
        Ok(())
    }

    fn begin_repair(&mut self, request: &RepairRequest, made: Option<&StepObject>) {
        let Some(node) = self.objects.node(&request.node) else { return };
        let current = RepairRecord::of(node).ok().flatten().and_then(|record| record.current);
        let step = current.map(|current| current.step).unwrap_or_default();
        let (wait, work) = match node.deleting {
            true => (self.repairers.downtime, RepairWork::Replace),
            false => (REACTION, RepairWork::React(step.clone(), made.map(|made| made.id.clone()))),
        };
        self.repairers.applied.push((request.node.clone(), Remedy::Step(Some(step))));
        self.after(wait, Timer::Repair(request.node.clone(), request.uid.clone(), work));
    }

    pub(super) fn continue_repair(&mut self, node: &Name, uid: &Uid, work: RepairWork) {
        if self.objects.node(node).is_none_or(|present| present.uid != *uid) {
            return;
        }
        let behaviour = self.repairers.behaviours.get(node).copied().unwrap_or_default();
        let (id, report) = match (work, behaviour) {
            (RepairWork::Replace, _) => return self.replace_node(node, node.clone()),
            (RepairWork::React(..), Behaviour::Hangs) => return,
            (RepairWork::React(_, id), Behaviour::Fails) => {
                (id, StepReport::Failed("it cannot reach the machine".into()))
            }
            (RepairWork::React(_, id), Behaviour::Lies) => (id, StepReport::Done),
            (RepairWork::React(step, id), Behaviour::Works | Behaviour::Bricks) => {
                self.add_fault(node, NodeFault::PoweredOff, None);
                if behaviour == Behaviour::Works {
                    self.after(
                        self.repairers.downtime,
                        Timer::Repair(node.clone(), uid.clone(), RepairWork::Boot(step, id)),
                    );
                }
                return self.report_node(node);
            }
            (RepairWork::Boot(step, id), _) => {
                self.boot(node);
                self.cure(node, &Remedy::Step(Some(step)));
                (id, StepReport::Done)
            }
        };
        let objects = self.repairers.objects.values_mut().filter(|object| Some(&object.id) == id.as_ref());
        objects.for_each(|object| object.report = report.clone());
    }

    fn cure(&mut self, node: &Name, remedy: &Remedy) {
        let helps = |cure: &Remedy| cure == remedy || (*cure == Remedy::Step(None) && *remedy != Remedy::Restart);
        let cured: Vec<_> = self.repairers.cures.extract_if(.., |(own, _, cure)| own == node && helps(cure)).collect();
        cured.iter().for_each(|(_, agent, _)| self.set_broken(node, agent, false));
    }

    /// Kubernetes' garbage collector deletes what a removed Node owned.
    pub(super) fn forget_repairs(&mut self, node: &Node) {
        self.repairers.objects.retain(|_, object| object.owner != node.uid);
        self.repairers.cures.retain(|(name, ..)| *name != node.name);
    }
}
