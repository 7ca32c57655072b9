//! `fleetwarden drain`: asks the controller to move a node's pods, and waits.

mod progress;
mod stop;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use futures::{FutureExt, StreamExt, stream};
use tokio::time::{Instant, sleep};

use self::{
    progress::{Drain, Ending, Row, State},
    stop::Stop,
};
use super::{Advice, Globals, Outcome, Output, Page, count, describe, explain::find_node, span};
use crate::{
    cluster::{
        Cluster,
        drain::{Jobs, cordon, is_namespace_terminating, pods_on},
        overview::Overview,
        snapshot,
    },
    config::{Config, parse_duration},
    eviction::{eligibility, gang::room_needed, leaving, terms::Terms, would_wait},
    model::{Action, Fleet, JobRequest, Method, Node, Pod, RoomPolicy, Time},
    pass::Pass,
};

const POLL_EVERY: Duration = Duration::from_millis(500);
/// The state ConfigMap is large, so the controller's condition is read less often than the jobs.
const OVERVIEW_EVERY: Duration = Duration::from_secs(5);
/// A job's ttl runs from a time in whole seconds. This margin makes the command time out before its jobs
/// expire, so that it can still report what each pod waited for.
const TTL_MARGIN: Duration = Duration::from_secs(2);
const WRITES_AT_ONCE: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// The node to drain
    node: String,
    /// When to give up and withdraw the jobs
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = parse_timeout)]
    timeout: Duration,
    /// Replaces each pod's own grace period
    #[arg(long, value_name = "DURATION", value_parser = parse_grace)]
    grace_period: Option<u32>,
    /// Also move pods with a hostPath volume or a disk-backed emptyDir, whose data stays behind
    #[arg(long)]
    include_local_storage: bool,
    /// Also evict pods that no controller would recreate
    #[arg(long)]
    include_bare_pods: bool,
    /// Also evict Ready pods whose eviction fails their Job for good
    #[arg(long)]
    include_last_attempt: bool,
    /// check: move a pod only if its replacement fits. reserve: secure the room first. The controller's arbiter.room
    /// applies if it is more careful
    #[arg(long, value_name = "POLICY", default_value = "ignore", ignore_case = true, value_parser = room_policies())]
    room: RoomPolicy,
    /// Show what would happen to each pod, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
}

/// To kubectl, zero means no limit. Here every job has a ttl, so zero is refused.
fn parse_timeout(text: &str) -> Result<Duration> {
    let timeout = parse_duration(text)?;
    ensure!((Duration::from_secs(1)..=Duration::from_hours(7 * 24)).contains(&timeout), "it must be from 1s to 7d");
    Ok(timeout)
}

fn room_policies() -> impl TypedValueParser<Value = RoomPolicy> {
    PossibleValuesParser::new(["ignore", "check", "reserve"]).try_map(|word| word.to_lowercase().parse::<RoomPolicy>())
}

/// `500ms` cut to zero would be a forced deletion.
fn parse_grace(text: &str) -> Result<u32> {
    let grace = parse_duration(text)?;
    ensure!(grace.subsec_nanos() == 0, "it must be whole seconds");
    grace.as_secs().try_into().context("it is too long")
}

pub fn run(args: Args, globals: &Globals) -> Result<Outcome> {
    let (drain, overview) = globals.on_cluster(async |cluster| {
        let (overview, objects) =
            tokio::try_join!(Overview::read(cluster), snapshot::node(&cluster.client, &args.node))?;
        let fleet = Fleet::from_iter(objects);
        let node = find_node(&fleet, &args.node)?;
        let run = Run { cluster, args: &args, config: overview.config().unwrap_or_default(), began: overview.now };
        let jobs = Jobs::open(&cluster.client)
            .await
            .and_then(|jobs| check_controller(&overview, &run.config, node).map(|()| jobs));
        let drain = if args.dry_run {
            let mut drain = run.plan(&fleet);
            drain.warnings.extend(
                run.needs_room(&fleet).then(|| "a pod may also wait for room, which a dry run does not check".into()),
            );
            drain.warnings.extend(jobs.err().map(|error| format!("a real drain would be refused: {error:#}")));
            drain.warnings.extend(queue_hold(&overview).filter(|_| overview.leader().is_some()));
            drain
        } else {
            run.drain(&fleet, &jobs.context("nothing was changed")?, &overview).await?
        };
        Ok((drain, overview))
    })?;
    args.output.print(&drain, |drain| drain.render(Advice::new(globals, &overview)))?;
    Ok(if drain.is_success() { Outcome::Fine } else { Outcome::Problems })
}

fn check_controller(overview: &Overview, config: &Config, node: &Node) -> Result<()> {
    let (namespace, pool) = (&overview.namespace, config.pool_of(node).map(|pool| &pool.name));
    match overview.leader().map(|_| overview.report()) {
        None => bail!("no leader is running in namespace {namespace} to move the pods; pass -n, or use kubectl drain"),
        Some(Some(report)) if report.dry_run => {
            bail!("the controller is in dry run and evicts nothing; set dryRun: false, or use kubectl drain")
        }
        Some(_) if config.mode(Action::Evict, pool, None).is_dry_run() => {
            bail!("evictions from {} are a dry run; remove that dryRun key, or use kubectl drain", node.name)
        }
        Some(_) => Ok(()),
    }
}

/// The reason, if any, that every job has to wait.
fn queue_hold(overview: &Overview) -> Option<String> {
    match overview.leader() {
        None => Some("no leader is running, so every pod waits".into()),
        Some(_) => Some(format!("every pod waits: {}", describe::refusal(overview.report()?.evict.holds.first()?))),
    }
}

struct Run<'a> {
    cluster: &'a Cluster,
    args: &'a Args,
    config: Config,
    began: Time,
}

impl Run<'_> {
    /// The part of a job's spec that is the same for every pod.
    fn request(&self) -> JobRequest {
        let Args {
            grace_period: grace_seconds,
            include_local_storage,
            include_bare_pods,
            include_last_attempt,
            room,
            ..
        } = *self.args;
        JobRequest {
            grace_seconds,
            include_local_storage,
            include_bare_pods,
            include_last_attempt,
            room,
            ..JobRequest::default()
        }
    }

    fn needs_room(&self, fleet: &Fleet) -> bool {
        let room = Terms::of_job(&self.request(), &self.config).room;
        fleet.pods_on(&self.args.node).iter().any(|pod| room_needed(pod, room, &self.config) != RoomPolicy::Ignore)
    }

    fn plan(&self, fleet: &Fleet) -> Drain {
        let pass = Pass { config: &self.config, fleet, now: self.began };
        let row = |pod: &Arc<Pod>| match eligibility::for_request(pod, &self.request(), pass) {
            Err(refusal) => Row::staying(pod, &refusal).unless_terminating(self.args.dry_run),
            Ok(()) if !self.args.dry_run => Row::new(pod, State::Waiting, None),
            Ok(()) => match would_wait(pod, Method::Evict, &Terms::of_job(&self.request(), &self.config), None, pass) {
                Some(refusal) => Row::new(pod, State::WouldWait, Some(&refusal)),
                None => Row::new(pod, State::WouldMove, None),
            },
        };
        let mut pods: Vec<Row> = fleet.pods_on(&self.args.node).iter().map(row).collect();
        pods.sort_by(|a, b| a.name.cmp(&b.name));
        let ending = if self.args.dry_run { Ending::DryRun } else { Ending::Finished };
        Drain { node: self.args.node.clone(), ending, pods, warnings: Vec::new(), unwithdrawn: None }
    }

    async fn read_node(&self) -> Result<Fleet> {
        Ok(Fleet::from_iter(snapshot::live_node(&self.cluster.client, &self.args.node).await?))
    }

    /// Once the first job is created, this function never returns early, so the jobs are always withdrawn.
    async fn drain(&self, before: &Fleet, jobs: &Jobs, overview: &Overview) -> Result<Drain> {
        let deadline = Instant::now() + self.args.timeout;
        cordon(&self.cluster.client, find_node(before, &self.args.node)?).await?;
        let mut drain = self.plan(&self.read_node().await.context("the node is cordoned, but no pod was moved")?);
        let mut stop = Stop::listen(deadline)?;
        let (moving, limit) = (count(drain.open().count(), "pod"), span(self.args.timeout));
        self.report(Page::default().line(format!("Cordoned {}. Moving {moving}, for at most {limit}.", drain.node)));

        drain.ending = match self.create_jobs(&mut drain, jobs, &mut stop).await {
            Some(ending) => ending,
            None => tokio::select! {
                () = self.follow(&mut drain, jobs, overview) => Ending::Finished,
                ending = stop.requested() => ending,
            },
        };
        self.withdraw(&mut drain, jobs).await;
        match self.read_node().await {
            Ok(after) => drain.reconcile(self.plan(&after).pods),
            Err(error) => drain.warnings.push(format!("cannot check what is left on the node: {error:#}")),
        }
        Ok(drain)
    }

    /// A creation is never cut short, or its job could appear after its withdrawal.
    async fn create_jobs(&self, drain: &mut Drain, jobs: &Jobs, stop: &mut Stop) -> Option<Ending> {
        for row in drain.pods.iter_mut().filter(|row| row.follows_job() || row.stays()) {
            if let Some(ending) = stop.requested().now_or_never() {
                return Some(ending);
            }
            if row.stays() {
                if jobs.is_namespace_terminating(&row.pod).await {
                    row.await_deletion();
                }
                continue;
            }
            row.may_have_job = true;
            match jobs.create(&row.pod, &self.request(), stop.time_left() + TTL_MARGIN).await {
                Ok(()) => {}
                Err(failure) if is_namespace_terminating(&failure) => row.await_deletion(),
                Err(failure) => {
                    row.set(State::Failed, "JobNotCreated", format!("its PodMigrationJob cannot be created: {failure}"))
                }
            }
        }
        None
    }

    async fn follow(&self, drain: &mut Drain, jobs: &Jobs, first: &Overview) {
        let (began, mut overview_read_at) = (Instant::now(), Instant::now());
        let (mut held, mut last_warning) = (queue_hold(first), None);
        while drain.open().next().is_some() {
            let mut page = Page::default();
            let trouble = match self.poll(drain, jobs, began.elapsed(), &mut page).await {
                Ok(()) => held.clone(),
                Err(error) => Some(format!("{error:#}")),
            };
            if let Some(warning) = trouble.as_ref().filter(|_| trouble != last_warning) {
                page.warning(warning);
            }
            last_warning = trouble;
            self.report(&page);
            if overview_read_at.elapsed() >= OVERVIEW_EVERY {
                held = Overview::read(self.cluster).await.ok().as_ref().and_then(queue_hold);
                overview_read_at = Instant::now();
            }
            sleep(POLL_EVERY).await;
        }
    }

    async fn poll(&self, drain: &mut Drain, jobs: &Jobs, elapsed: Duration, progress: &mut Page) -> Result<()> {
        let statuses = jobs.statuses().await.context("cannot read the jobs, and will try again")?;
        // A namespace that is being deleted takes its jobs with it, often before its pods.
        for row in
            drain.pods.iter_mut().filter(|row| row.follows_job() && !statuses.contains_key(&row.pod.uid.to_string()))
        {
            if jobs.is_namespace_terminating(&row.pod).await {
                row.await_deletion();
            }
        }
        drain.update(&statuses, elapsed, progress);
        if drain.open().any(|row| !row.follows_job()) {
            let present = pods_on(&self.cluster.client, &drain.node).await;
            let present = present.context("cannot read the pods, and will try again")?;
            let now = jiff::Timestamp::now().into();
            drain.update_awaited(&present, |pod| leaving(pod, self.config.arbiter.stuck_after, now), elapsed, progress);
        }
        Ok(())
    }

    async fn withdraw(&self, drain: &mut Drain, jobs: &Jobs) {
        let unfinished = drain.pods.iter().filter(|row| row.may_have_job);
        let results = stream::iter(unfinished).map(|row| jobs.withdraw(&row.pod)).buffer_unordered(WRITES_AT_ONCE);
        let mut failures = std::pin::pin!(results.filter_map(async |result| result.err()));
        let mut last = None;
        while let Some(failure) = failures.next().await {
            // A refusal is about one job. During an outage of the API server, each further try would only keep the user waiting.
            if last.insert(failure).is_outage() {
                break;
            }
        }
        if let Some(failure) = last {
            drain.warnings.push(format!("jobs are left, and may evict until --timeout has passed: {failure}"));
            drain.unwithdrawn = Some(jobs.selector());
        }
    }

    /// A terminal that has gone away must not keep the jobs from being withdrawn.
    fn report(&self, page: &Page) {
        self.args.output.progress(page).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_of_zero_is_refused_and_not_taken_for_no_limit() {
        assert_eq!(parse_timeout("0s").unwrap_err().to_string(), "it must be from 1s to 7d");
    }

    #[test]
    fn a_grace_period_is_never_cut_to_zero() {
        assert_eq!(parse_grace("2m").unwrap(), 120);
        assert_eq!(parse_grace("500ms").unwrap_err().to_string(), "it must be whole seconds");
    }
}
