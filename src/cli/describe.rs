//! The parts of a leader's report that several commands put into words.

use std::{collections::BTreeSet, fmt::Display};

use serde::Serialize;

use super::{Advice, Cell, Page, bad, count, good, percent, span, warn, when};
use crate::{
    cluster::overview::Overview,
    controller::{AgentOnNode, AgentStatus, CapReport, Disruption, LevelReport, Report, ScopeReport, Step},
    model::{Action, Hold, NodeWait, Refusal, Scope, ScopeKind, Time},
    state::{Pause, Release},
};

/// The controller's own condition, which heads `status` and `explain`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ControllerStatus {
    pub now: Time,
    pub namespace: String,
    pub leader: Option<String>,
    /// Whether there is a leader, and its report is recent.
    pub live: bool,
    pub report_age_seconds: Option<u64>,
    pub report_error: Option<String>,
    pub ledger_error: Option<String>,
    pub dry_run: bool,
    pub config_error: Option<String>,
    pub paused: Option<String>,
    pub pauses: Vec<Pause>,
    pub pause_acknowledged: bool,
    pub releases: Vec<Release>,
    /// The levels that have limits of their own. `explain` keeps only the node's.
    pub levels: Vec<LevelReport>,
}

impl ControllerStatus {
    pub fn of(overview: &Overview) -> Self {
        let report = overview.report();
        Self {
            now: overview.now,
            namespace: overview.namespace.clone(),
            leader: overview.leader().map(str::to_owned),
            live: overview.live_report().is_some(),
            report_age_seconds: report.map(|report| overview.now.since(report.at).as_secs()),
            report_error: overview.state.as_ref().and_then(|state| state.report.as_ref().err().cloned()),
            ledger_error: overview.ledger_error().cloned(),
            dry_run: report.is_some_and(|report| report.dry_run),
            config_error: report.and_then(|report| report.config_error.clone()),
            paused: Pause::note_of(&overview.pauses()),
            pauses: overview.pauses(),
            pause_acknowledged: overview.is_pause_acknowledged(),
            releases: overview.releases(),
            levels: report.map(|report| report.levels.clone()).unwrap_or_default(),
        }
    }

    /// Labelled rows, for [`Page::columns`].
    pub fn facts(&self) -> Vec<[Cell; 2]> {
        let report = self.report_age_seconds.map_or("no report".into(), |seconds| {
            format!("report {} old", span(std::time::Duration::from_secs(seconds)))
        });
        let leader = match &self.leader {
            Some(leader) if self.live => format!("{leader}, {report}").into(),
            Some(leader) => bad(format!("{leader}, but it is not reporting: {report}")),
            None => bad(format!("none in namespace {}; {report}", self.namespace)),
        };
        let mut facts = vec![["Leader:".into(), leader]];
        facts.extend(self.report_error.iter().map(|error| ["Report:".into(), bad(error)]));
        facts.extend(self.ledger_error.iter().map(|error| ["State:".into(), bad(error)]));
        if self.dry_run {
            facts.push(["Dry run:".into(), warn("taints and drains shown here are not really made")]);
        } else if let Some(levels) = dry_runs(&self.levels) {
            facts.push(["Dry run:".into(), warn(levels)]);
        }
        if let Some(error) = &self.config_error {
            let error = joined(error.lines().map(str::trim), "; ");
            facts.push(["Config:".into(), bad(format!("refused, so the last good one is in force: {error}"))]);
        }
        let state = if self.pause_acknowledged { "acknowledged" } else { "not acknowledged" };
        for pause in &self.pauses {
            let since = pause.at.map(|at| format!("{}, ", when(at, self.now))).unwrap_or_default();
            facts.push(["Paused:".into(), warn(format!("{pause} ({since}{state})"))]);
        }
        for release in &self.releases {
            facts.push(["Released:".into(), warn(format!("{release} (ends {})", when(release.until, self.now)))]);
        }
        for (level, at) in self.levels.iter().filter_map(|level| Some((level, level.next_window?))) {
            let (place, wait) = (level.scope.place(), when(at, self.now));
            facts.push(["Window:".into(), warn(format!("closed {place}; the next opens {wait}, at {at}"))]);
        }
        facts
    }

    pub fn advise(&self, advice: &mut Advice) {
        if self.ledger_error.is_some() {
            advice.inspect_state();
        }
        match self.leader {
            None => advice.find_controller(),
            Some(_) if !self.live => advice.read_log(),
            Some(_) => {}
        }
        if self.paused.is_some() {
            advice.on(Hold::Paused.into());
        }
    }
}

/// Each level's first action that is a dry run. Those after it are dry runs too.
fn dry_runs(levels: &[LevelReport]) -> Option<String> {
    let mut seen = BTreeSet::new();
    let first = levels.iter().filter(|level| level.dry_run && seen.insert(&level.scope));
    let what = |level: &LevelReport| match level.action {
        Action::Taint => "all actions".into(),
        Action::Restart => "all actions but taints".into(),
        action => format!("{}s", noun(action)),
    };
    let text = joined(first.map(|level| format!("{} {}", what(level), level.scope.place())), ", ");
    (!text.is_empty()).then_some(text)
}

/// Such as `taint or eviction`. A pause of everything names only the actions that the report has.
pub fn paused_actions(pauses: &[Pause], report: Option<&Report>) -> String {
    let is_configured = |action: Action| action.is_basic() || report.is_some_and(|report| report.has_queue(action));
    let is_named =
        |action: &Action| pauses.iter().any(|it| it.action.map_or(is_configured(*action), |own| own == *action));
    any_of(Action::ALL.into_iter().filter(is_named).map(noun))
}

pub fn noun(action: Action) -> &'static str {
    match action {
        Action::Taint => "taint",
        Action::Restart => "restart",
        Action::Evict => "eviction",
        Action::Repair => "repair",
    }
}

pub fn joined(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// Such as `a, b or c`.
pub fn any_of(items: impl IntoIterator<Item = impl Display>) -> String {
    match &Vec::from_iter(items)[..] {
        [others @ .., last] if !others.is_empty() => format!("{} or {last}", joined(others, ", ")),
        few => joined(few, ""),
    }
}

/// The reason's name, which the docs and metrics use too, and then its explanation.
pub fn refusal(refusal: &Refusal) -> String {
    format!("{}: {refusal}", refusal.reason)
}

pub fn queues(page: &mut Page, report: &Report) {
    let row = |action| {
        let (queue, fleet) = (report.queue(action), Scope::fleet());
        let state = if !queue.holds.is_empty() {
            bad("held")
        } else if report.levels.iter().any(|it| (it.action, &it.scope) == (action, &fleet) && it.next_window.is_some())
        {
            warn("closed")
        } else if is_capped(&queue.caps()) {
            warn("capped")
        } else {
            good("open")
        };
        let rate = if queue.rate == queue.configured_rate {
            queue.rate.to_string()
        } else {
            format!("{} (of {})", queue.rate, queue.configured_rate)
        };
        [action.into(), state, rate.into(), queue.depth.into(), caps(action, &queue.caps())]
    };
    page.table(["QUEUE", "STATE", "NODES/S", "DUE", "CAP"], report.queues().map(|(action, _)| row(action)));
    holds(page, report);
}

fn caps(action: Action, caps: &[CapReport]) -> Cell {
    let counted: &[&str] = match action {
        Action::Taint => &["tainted"],
        Action::Restart => return "-".into(),
        Action::Evict => &["drained this hour"],
        Action::Repair => &["in repair", "this hour"],
    };
    let one = |(what, CapReport { used, limit }): (&&str, &CapReport)| match limit {
        Some(limit) => format!("{what}: {used} of {limit}"),
        None => format!("{what}: {used}, no limit"),
    };
    joined(counted.iter().zip(caps).map(one), "; ").into()
}

pub fn is_capped(caps: &[CapReport]) -> bool {
    caps.iter().any(CapReport::is_reached)
}

/// Names the queues that share a row.
fn queue_names(actions: &[Action], report: &Report) -> Cell {
    match (actions.len(), report.queues().count()) {
        (2, 2) => "both".into(),
        (sharing, all) if sharing == all => "all".into(),
        _ => joined(actions, ", ").into(),
    }
}

/// Adds a table of the limits of pools and agents.
pub fn levels<'a>(page: &mut Page, levels: impl IntoIterator<Item = &'a LevelReport>) {
    let row = |level: &LevelReport| {
        let state = if level.next_window.is_some() || level.nodes_per_second == Some(0.0) {
            warn("closed")
        } else if is_capped(&level.caps()) {
            warn("capped")
        } else {
            good("open")
        };
        let rate = level.nodes_per_second.map_or("-".into(), Cell::from);
        [(&level.scope).into(), level.action.into(), state, rate, caps(level.action, &level.caps())]
    };
    let within_fleet = levels.into_iter().filter(|level| level.scope.kind != ScopeKind::Fleet);
    page.table(["LIMITS OF", "QUEUE", "STATE", "NODES/S", "CAP"], within_fleet.map(row));
}

/// Adds a table of the holds that stop a whole queue. Pauses are left out, as each has a line of its own.
pub fn holds(page: &mut Page, report: &Report) {
    let mut holds: Vec<&Refusal> = Vec::new();
    for hold in report.holds().filter(|hold| !hold.is(Hold::Paused)) {
        holds.extend((!holds.contains(&hold)).then_some(hold));
    }
    let row = |hold: &Refusal| {
        let held = report.queues().filter(|(_, queue)| queue.holds.contains(hold)).map(|(action, _)| action);
        [warn(hold.reason), queue_names(&Vec::from_iter(held), report), hold.into()]
    };
    page.table(["HOLD", "QUEUE", "WHY"], holds.into_iter().map(row));
}

pub const BRAKE_HEADER: [&str; 6] = ["BRAKE", "QUEUE", "FAILING", "THRESHOLD", "STATE", "EFFECT"];

pub fn brakes<'a>(page: &mut Page, report: &Report, scopes: impl IntoIterator<Item = &'a ScopeReport>, now: Time) {
    page.table(BRAKE_HEADER, brake_rows(report, scopes, now));
}

/// A scope's brakes that read the same share a row.
pub fn brake_rows<'a>(report: &Report, scopes: impl IntoIterator<Item = &'a ScopeReport>, now: Time) -> Vec<[Cell; 6]> {
    let row = |scope: &ScopeReport| {
        let share = percent(scope.failing as f64 / scope.total.max(1) as f64);
        let effect = match (scope.released_until, scope.cooling_until) {
            (Some(until), _) => warn(format!("released, ends {}", when(until, now))),
            (_, Some(until)) if scope.held && scope.state == Disruption::Normal => {
                warn(format!("holds; cooldown ends {}", when(until, now)))
            }
            _ if scope.held => bad("holds"),
            _ => "-".into(),
        };
        [
            (&scope.scope).into(),
            "".into(),
            format!("{} of {} ({share})", scope.failing, scope.total).into(),
            percent(scope.threshold.unwrap_or(report.queue(scope.action).threshold)).into(),
            if scope.state == Disruption::Normal { good(scope.state) } else { bad(scope.state) },
            effect,
        ]
    };
    let mut rows: Vec<([Cell; 6], Vec<Action>)> = Vec::new();
    for scope in scopes {
        let new = row(scope);
        match rows.iter_mut().find(|(old, _)| *old == new) {
            Some((_, actions)) => actions.push(scope.action),
            None => rows.push((new, vec![scope.action])),
        }
    }
    let with_queues = |(mut row, actions): ([Cell; 6], Vec<Action>)| {
        row[1] = queue_names(&actions, report);
        row
    };
    rows.into_iter().map(with_queues).collect()
}

pub fn agent_status(agent: &AgentOnNode) -> Cell {
    match agent.status {
        AgentStatus::Healthy => good(agent.status),
        AgentStatus::Failing => bad(agent.status),
        _ => warn(agent.status),
    }
}

pub fn age(time: Option<Time>, now: Time) -> Cell {
    time.map_or("-".into(), |time| span(now.since(time)).into())
}

/// The next action and its time, without what is in its way.
pub fn next_step(agent: &AgentOnNode, pods_left: usize, now: Time) -> String {
    let Some(next) = &agent.next else { return "-".into() };
    let step = next.name.as_ref().map_or(next.step.to_string(), |name| format!("{} by step {name}", next.step));
    let step = match next.step {
        Step::PodsLeft => format!("{} left", count(pods_left, "pod")),
        Step::Untaint if blocker(agent).is_some_and(|it| it.reason == NodeWait::RealTaint.into()) => {
            "keep the real taint".into()
        }
        Step::Draining | Step::Drained | Step::NeedsPerson => next.step.to_string(),
        Step::Repairing if next.at > now => format!("{step}, times out {}", when(next.at, now)),
        Step::Repairing => step,
        _ if next.at > now => format!("{step} {}", when(next.at, now)),
        _ => format!("{step}, due {}", when(next.at, now)),
    };
    if next.dry_run && next.step != Step::Untaint { format!("{step} (dry run)") } else { step }
}

pub fn blocker(agent: &AgentOnNode) -> Option<&Refusal> {
    agent.next.as_ref()?.blocked.as_ref()
}

pub fn needs_person(agent: &AgentOnNode) -> bool {
    agent.next.as_ref().is_some_and(|next| next.step == Step::NeedsPerson)
}
