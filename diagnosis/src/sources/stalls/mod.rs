//! The one explanation of a job that has stopped. In order, it is a link that delivers nothing (`transfers`), a rank
//! that has crashed (`crashes`), a rank that the others wait for (`hangs`), or ranks that all stay outside NCCL
//! (`standstill`). The last two may be only `pauses`. Without kernel events, waits are inferred from `calls`, or for
//! CUDA graphs from inspections (`replays`). Only what agents say now counts, so a silent one is never blamed.

mod absence;
mod activity;
mod calls;
mod crashes;
mod first_to_end;
mod hangs;
mod pauses;
mod replays;
mod replies;
mod standstill;
mod transfers;
mod whereabouts;

use jiff::Timestamp;
use ncclscope_model::evidence::{Call, Evidence, Fault};
use ncclscope_model::{Component, CoverageGap, Details, FindingKind, Snapshot, words};
use ncclscope_protocol::observation::{Member, Progress, Wait};
use ncclscope_protocol::{BlindSpot, Function, MAX_WAKE_UP_BYTES, Reply, Request};
use rustc_hash::{FxHashMap, FxHashSet};

use self::calls::CallCounts;
use self::replies::{FirstSeen, Replies};
use crate::agents::{AgentId, Agents};
use crate::input::Notice;
use crate::inspections::{ANSWERED_WITHIN, MAX_INSPECTED, sample};
use crate::job::JobContext;
use crate::lifecycle::Lifecycle;
use crate::roster::{RankId, Roster};
use crate::settings::nanos;
use crate::source::{Registration, ReplyOrigin, Source};
use crate::{Nanos, SECOND};

const KINDS: [FindingKind; 3] = [FindingKind::Hang, FindingKind::StalledLink, FindingKind::Crash];

/// Once a rank has waited this long, all are asked where they stand.
const WORTH_ASKING_AFTER: Nanos = 2 * SECOND;
/// A stop of this length is looked into, though it is no hang yet: it may be a pause, or a watchdog may end it.
const WORTH_EXPLAINING_AFTER: Nanos = 10 * SECOND;
/// So that stacks are there when a hang is due.
const INSPECT_AHEAD: Nanos = ANSWERED_WITHIN + SECOND;
const MIN_BETWEEN_INSPECTIONS: Nanos = 30 * SECOND;
/// Rounds that are further apart mean that we were suspended, and perhaps the job with us.
const MAX_BETWEEN_ROUNDS: Nanos = 5 * SECOND;

/// Where and when each rank was last seen in a long wait, unless it has run on since.
type Victims = FxHashMap<RankId, (Member, Nanos)>;
/// With how long each has lasted.
type Waits<'a> = Vec<(RankId, &'a Wait, Nanos)>;

#[derive(Default)]
struct StallSource {
    replies: Replies,
    /// When each wait was first seen.
    first_seen: FirstSeen,
    victims: Victims,
    transfers: transfers::Transfers,
    wants_progress: bool,
    /// Since when every agent has been heard, and no rank has waited long.
    moving_since: Option<Nanos>,
    /// The latest round with a hang or a stall, unless an operation has finished since. Ranks that are killed
    /// no longer wait, and have not recovered.
    stuck_at: Option<Nanos>,
    /// Likewise for a stop that is too short to be a hang.
    still: Option<(Nanos, CoverageGap)>,
    crashes: crashes::Crashes,
    pauses: pauses::Pauses,
    replays: replays::Replays,
    activity: activity::Activity,
    /// What that concluded in the latest round.
    idle_since: Option<Timestamp>,
    /// The latest round in which the job was not seen to stand still outside NCCL, for any reason but its progress.
    unsettled_at: Nanos,
    concluded_at: Nanos,
    inspected_at: Option<Nanos>,
    /// As of the latest round in which the job stood still.
    whereabouts: whereabouts::Whereabouts,
}

/// A job that stands still, and why.
struct Stop {
    /// At least one.
    faults: Vec<Fault>,
    /// The ranks that hold it up, if they could simply be busy.
    idle: Vec<RankId>,
    /// What the others wait in, with its bytes.
    call: Option<(Function, u64)>,
    lasted: Nanos,
}

/// Where the job stands, by the agents that are heard.
struct JobProgress<'a> {
    job: &'a JobContext,
    roster: &'a Roster,
    agents: &'a Agents,
    now: Nanos,
    stall_after: Nanos,
    waits: Waits<'a>,
    progress: FxHashMap<RankId, &'a Progress>,
    calls: &'a CallCounts,
    /// Whether a rank could be in an operation with no sign of it.
    has_untimed_calls: bool,
    /// Whether some ranks that share a node have no kernel events.
    lacks_kernels: bool,
    victims: &'a Victims,
}

inventory::submit!(Registration::of::<StallSource>());

impl Source for StallSource {
    fn request(&self, _: &JobContext, _: AgentId, request: &mut Request) {
        request.wants_progress = self.wants_progress;
    }

    fn absorb(&mut self, JobContext { roster, .. }: &JobContext, origin: &ReplyOrigin, reply: &mut Reply) {
        self.replies.absorb(roster, origin, reply);
    }

    fn absorb_notice(&mut self, job: &JobContext, notice: &Notice) {
        if let Notice::Ended(identity, ending) = notice
            && let Some(agent) = job.agents.id_of(identity)
        {
            self.crashes.note(agent, ending.clone(), job.now);
        }
    }

    fn retire(&mut self, agent: AgentId) {
        self.crashes.retire(agent, self.concluded_at);
        self.replies.retire(agent);
    }

    fn conclude(&mut self, job: &mut JobContext, _: &Lifecycle) -> Vec<Evidence> {
        let mut evidence = Vec::new();
        if job.settings.stalls {
            let to_inspect;
            (evidence, to_inspect) = self.weigh(job);
            job.inspections.ask(job.now, to_inspect);
            self.idle_since = self.activity.idle_since(&job.inspections).map(|at| job.time(at));
        } else {
            *self = Self::default();
        }
        let is_moving = self
            .moving_since
            .is_some_and(|since| job.now - since >= 2 * WORTH_ASKING_AFTER && job.advanced_at >= since);
        let mut exits = job.roster.ranks().map(|rank| rank.exit.and_then(|exit| exit.status)).peekable();
        let has_succeeded = exits.peek().is_some() && exits.all(|status| status == Some(0));
        if has_succeeded {
            self.still = None;
        }
        evidence.extend(self.still.iter().map(|(_, gap)| Evidence::Gap(gap.clone())));
        if !job.settings.stalls || is_moving || has_succeeded {
            evidence.extend(KINDS.map(|kind| Evidence::Cleared(kind, Component::Job, job.time(job.now))));
        }
        evidence
    }

    fn details(&self, job: &JobContext, details: &mut Details) {
        details.notes.extend(self.pauses.notes(job.roster.is_running()));
    }

    fn snapshot(&self, snapshot: &mut Snapshot) {
        if snapshot.open_findings().any(|finding| finding.kind.stops_job()) {
            snapshot.whereabouts.clone_from(&self.whereabouts.brief);
            snapshot.full_whereabouts = self.whereabouts.full.clone();
            snapshot.idle_since = self.idle_since;
        }
    }
}

impl StallSource {
    /// Also returns the ranks to inspect.
    fn weigh(
        &mut self,
        job @ &JobContext { ref roster, ref agents, now, .. }: &JobContext,
    ) -> (Vec<Evidence>, Vec<RankId>) {
        let (stall_after, mut replies) = (nanos(job.settings.stall_after), std::mem::take(&mut self.replies));
        let mut victims = std::mem::take(&mut self.victims);
        let calls = &replies.count_calls(job);
        let has_untimed_calls = replies.heard(job).flat_map(|it| &it.calls).any(|it| it.untimed.is_some());
        let (waits, progress) = replies.waits(job, calls, &mut self.first_seen, &mut victims);
        let lacks_kernels = replies.is_blind_by(BlindSpot::is_of_kernels);
        let mut scene = JobProgress {
            job,
            roster,
            agents,
            now,
            stall_after,
            waits,
            progress,
            calls,
            has_untimed_calls,
            lacks_kernels,
            victims: &victims,
        };
        let may_replay = replies.is_blind_by(BlindSpot::may_hide_replays);
        let is_silent = now - job.advanced_at >= stall_after / 4;

        let is_stopped =
            |rank: &RankId| scene.progress.get(rank).is_some_and(|it| it.stopped_since.is_some());
        let stopped = scene.progress.keys().filter(|rank| is_stopped(rank)).count();
        let is_suspended = scene.waits.is_empty() && victims.keys().any(is_stopped);
        let any_is_silent = agents.silent(now) > 0;
        let is_unsettled = any_is_silent
            || !scene.waits.is_empty()
            || (may_replay && stopped == 0)
            || replies.is_blind_by(|reason| !reason.is_of_kernels())
            || stopped * 2 > roster.size().0
            || now - self.concluded_at > MAX_BETWEEN_ROUNDS;
        self.concluded_at = now;
        if is_unsettled {
            self.unsettled_at = now;
        }
        let still_since = self.unsettled_at.max(job.advanced_at).max(roster.joined_at);
        let longest_wait = scene.waits.iter().map(|&(_, _, age)| age).max().unwrap_or(0);
        let seems_stuck = replies.heard(job).any(|it| it.has_stuck_send)
            || stopped > 0
            || longest_wait >= WORTH_ASKING_AFTER.min(stall_after / 2)
            || now - still_since >= stall_after / 4;
        self.wants_progress = seems_stuck || (is_silent && lacks_kernels);
        let mut to_inspect = Vec::new();
        if may_replay && is_silent && scene.waits.is_empty() {
            to_inspect = self.replays.look(&scene);
        } else {
            self.replays = replays::Replays::default();
        }

        let (mut evidence, has_stalled_link) = self.transfers.evidence(&scene, any_is_silent);
        self.activity.begin_round();
        if !evidence.is_empty() && !scene.waits.is_empty() {
            self.activity.note_stop(&scene, longest_wait, &[]);
        }
        // A stalled link leaves ranks waiting and others idle, and is the cause of both.
        let ended = self.crashes.faults(&scene, has_stalled_link || self.stuck_at.is_some()).to_vec();
        let has_crash = ended.iter().any(|it| it.symptom.kind() == FindingKind::Crash);
        let mut gap = None;
        // Workers that were started again have forgotten the ranks that crashed, and can hang anew.
        let is_in_crash = has_crash && roster.ranks().any(|rank| rank.exit.is_some());
        if !has_stalled_link && !is_in_crash {
            let faults;
            (faults, gap) = self.hangs(&mut scene, still_since, any_is_silent);
            evidence.extend(faults.into_iter().map(Evidence::from));
        }
        let is_stuck = !evidence.is_empty() || (!ended.is_empty() && !has_crash);
        evidence.extend(ended.into_iter().map(Evidence::from));
        let has_just_stopped = is_stuck && self.stuck_at.is_none();
        if has_just_stopped || (!evidence.is_empty() && !scene.waits.is_empty()) {
            self.whereabouts = whereabouts::of(&scene);
        } else if evidence.is_empty() && self.stuck_at.is_none() {
            self.whereabouts = whereabouts::Whereabouts::default();
        }
        let is_moving = roster.is_running() && !any_is_silent && !seems_stuck;
        self.moving_since = is_moving.then(|| self.moving_since.unwrap_or(now));
        // Graphs finish unseen, so there an inspection that shows no wait has to do.
        let advanced_at = job.advanced_at.max(self.replays.worked_at);
        self.stuck_at = is_stuck.then_some(now).or(self.stuck_at.filter(|&at| advanced_at <= at));
        let is_unseen = any_is_silent && (seems_stuck || scene.progress.is_empty());
        let is_unknown = is_unseen || is_suspended || (self.stuck_at.is_some() && !is_stuck);
        evidence.extend(KINDS.map(Evidence::Unknown).into_iter().filter(|_| is_unknown));

        let earlier = self.still.take().filter(|&(at, _)| advanced_at <= at);
        let is_unexplained = self.stuck_at.is_none() && !has_crash && !self.pauses.is_paused();
        self.still = gap.map(|gap| (now, gap)).or(earlier).filter(|_| is_unexplained);

        let lasted = longest_wait.max(now - still_since);
        if !has_stalled_link && !has_crash {
            to_inspect.extend(self.pick_for_inspection(&scene, lasted));
        }
        drop(scene);
        (self.replies, self.victims) = (replies, victims);
        (evidence, to_inspect)
    }

    /// The hangs that are due, or else why the job is not known to be healthy.
    fn hangs(
        &mut self,
        scene: &mut JobProgress,
        still_since: Nanos,
        any_is_silent: bool,
    ) -> (Vec<Fault>, Option<CoverageGap>) {
        let (job, stall_after) = (scene.job, scene.stall_after);
        let find = |scene: &JobProgress| match scene.waits.is_empty() {
            true if job.now - still_since >= scene.stall_after => standstill::find(scene, still_since),
            true => self.replays.find(scene),
            false => hangs::find(scene, any_is_silent),
        };
        scene.stall_after = WORTH_EXPLAINING_AFTER.min(stall_after / 2);
        let early = find(scene);
        scene.stall_after = stall_after;
        let due = find(scene);
        self.crashes.note_hang(job, early.as_ref().map(|it| &it.faults[..]));
        due.iter().for_each(|stop| self.activity.note_stop(scene, stop.lasted, &stop.idle));
        let is_pause = self.pauses.update(scene, due.as_ref().or(early.as_ref()));
        let longest = scene.waits.iter().max_by_key(|&&(_, _, age)| age);
        let gap = match (due, longest) {
            (Some(stop), _) if may_await_requests(job, &stop) => Some(IDLE.into()),
            (Some(stop), _) if !is_pause => return (stop.faults, None),
            (None, None) if self.replays.has_long_wait(stall_after) => Some(GRAPHS_MAY_HANG.into()),
            (None, None)
                if job.agents.any_is_training()
                    && job.is_server()
                    && job.now - still_since >= stall_after =>
            {
                Some(TRAINS_AND_SERVES.into())
            }
            (_, Some(&(_, wait, age))) if age.min(job.now - job.advanced_at) >= job.longest_usual_gap() => {
                Some(not_yet_a_hang(&format!("they were waiting in {}", wait.function), stall_after))
            }
            _ if early.is_some_and(|it| it.lasted >= (stall_after / 2).max(job.longest_usual_gap())) => {
                Some(not_yet_a_hang("they were all outside NCCL", stall_after))
            }
            _ if (job.operations == 0 || (job.settings.runs_to_completion && !job.is_past_start_up()))
                && job.now - still_since >= stall_after
                && job.roster.working().next().is_some() =>
            {
                Some(STILL_STARTING.into())
            }
            _ => None,
        };
        (Vec::new(), gap.map(|message| CoverageGap::new(CoverageGap::STANDING_STILL, message)))
    }

    /// Once in a stop, and again and again if it has shown work. Ranks that do not wait come first.
    fn pick_for_inspection(&mut self, scene: &JobProgress, lasted: Nanos) -> Vec<RankId> {
        let (now, after) = (scene.now, scene.stall_after);
        let may_be_at_work = self.pauses.is_paused() || self.activity.has_shown_work();
        let is_renewed = |at: Nanos| may_be_at_work && now - at >= between_inspections(after);
        let is_due = lasted >= (after - INSPECT_AHEAD).max(after / 2)
            && !(scene.job.is_server() && scene.waits.is_empty())
            && self.inspected_at.is_none_or(|at| at < now - lasted || is_renewed(at));
        if !is_due {
            return Vec::new();
        }
        self.inspected_at = Some(now);
        let waiting = FxHashSet::from_iter(scene.waits.iter().map(|it| it.0));
        let running =
            scene.roster.ranks_by_id().filter(|(_, it)| it.is_listed && it.exit.is_none()).map(|it| it.0);
        let (waiting, others): (Vec<_>, Vec<_>) = running.partition(|id| waiting.contains(id));
        sample(others, MAX_INSPECTED).chain(sample(waiting, MAX_INSPECTED / 4)).collect()
    }
}

const IDLE: &str = "Ranks wait for a message from one that is outside NCCL. A server's workers do that between requests, \
                    so it is not called a hang.";
const TRAINS_AND_SERVES: &str = "No operation finishes. The job has trained, but its stacks also show a server, which \
                                 may be idle. So it is not called a hang.";
const GRAPHS_MAY_HANG: &str = "GPUs are busy while their memory is idle and their threads do not move, as when CUDA graphs \
                               wait for each other. No rank stands out, so it is not called a hang.";
const STILL_STARTING: &str = "Communicators were made, but no operation finishes. If the job should be at work, it \
                              is stuck in its start-up.";

/// During a pause.
fn between_inspections(stall_after: Nanos) -> Nanos {
    stall_after.max(MIN_BETWEEN_INSPECTIONS)
}

/// Whether the ranks could be a server's workers, which wait for their leader's next message.
fn may_await_requests(job: &JobContext, stop: &Stop) -> bool {
    let could_be_idle =
        job.operations > 0 && !job.settings.runs_to_completion && !job.agents.any_is_training();
    !stop.idle.is_empty()
        && match stop.call {
            Some((Function::Broadcast, bytes)) => {
                job.is_server() || (could_be_idle && bytes <= MAX_WAKE_UP_BYTES)
            }
            Some((Function::Recv, _)) => job.is_server(),
            _ => false,
        }
}

fn not_yet_a_hang(doing: &str, stall_after: Nanos) -> String {
    format!(
        "When the ranks were last seen, {doing}, and no operation had finished for some time. That is not called a \
         hang until it has lasted {}. If the job was ended for it, set a shorter time.",
        words::time(stall_after as f64 / 1e9)
    )
}

fn call(wait: &Wait) -> Call {
    let sequence = (!wait.function.is_point_to_point()).then_some(wait.sequence);
    Call { function: wait.function.to_string(), sequence, bytes: wait.bytes }
}
