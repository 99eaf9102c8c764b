use kube::api::ObjectMeta;
use ncclscope_model::{CoverageGap, Details, EvidenceItem, FindingKind, Location, Place, Snapshot};
use serde_json::{Value, json};

use super::*;
use crate::fixtures::{RawPod, at, gpu_pod, profile, shared, slow_link};
use crate::names::ALLOW_OVERRIDES_ANNOTATION;
use crate::profile::{Enforced, in_force};

fn run(kind: &str) -> Run {
    Run { kind: kind.into(), name: "llama".into(), uid: None, attempt: 0 }
}

fn pods() -> [RawPod; 4] {
    ["a", "b", "c", "d"].map(|name| gpu_pod(name).running())
}

fn deleted(pod: RawPod) -> RawPod {
    pod.with("/metadata/deletionTimestamp", json!(at(400)))
}

/// It began at 100 s.
fn hang(pod: Option<&str>, groups: &[&[&str]]) -> Snapshot {
    let place = |pod: &str| Location::At(Place { pod: Some(pod.into()), ..Place::default() });
    let pod_groups = groups.iter().map(|group| group.iter().map(|&pod| pod.into()).collect()).collect();
    Snapshot {
        findings: vec![Finding::new("hang", FindingKind::Hang, pod.map_or(Location::Job, place), at(100))],
        idle_since: Some(at(100)),
        details: Details { pod_groups, ..Details::default() }.into(),
        ..Snapshot::default()
    }
}

/// The pods to evict, if it is due. node3 is fenced.
fn due(kind: &str, pods: &[RawPod], snapshot: &Snapshot, now: i64) -> Option<String> {
    let spec = serde_json::from_value(json!({"hungFor": "5m", "lostPercent": 20})).unwrap();
    let pods: Vec<_> = pods.iter().map(RawPod::view).collect();
    let pods: Vec<_> = pods.iter().map(|pod| &**pod).collect();
    let cause = cause::find((&run(kind), &pods), snapshot, &spec, |node| node == "node3", at(now))?;
    Some(cause.pods.iter().map(|pod| pod.name()).collect())
}

#[test]
fn a_hang_is_due_after_the_stated_time_without_work_and_only_while_it_is_seen() {
    let due = |idle_since: Option<i64>, now| {
        due("Job", &pods(), &Snapshot { idle_since: idle_since.map(at), ..hang(Some("b"), &[]) }, now)
            .is_some()
    };
    assert_eq!([due(Some(100), 399), due(Some(100), 400)], [false, true]);
    assert_eq!([due(Some(900), 1199), due(Some(900), 1200), due(None, 9000)], [false, true, false]);
}

#[test]
fn pods_that_are_leaving_or_have_replaced_others_are_not_restarted_for_the_same_hang() {
    let ([a, b, c, _], hang) = (pods(), hang(Some("b"), &[]));
    let new = b.clone().with("/metadata/creationTimestamp", json!(at(410)));
    for pods in [[deleted(a.clone()), b], [a.clone(), new], [a, c]] {
        assert_eq!(due("Job", &pods, &hang, 420), None);
    }
}

#[test]
fn of_independent_groups_only_the_one_at_fault_is_evicted() {
    let (one, two): (&[&[&str]], &[&[&str]]) = (&[&["a", "b", "c"]], &[&["a", "b"], &["c", "d"]]);
    for (kind, named, groups, evicted) in [
        ("Job", Some("b"), one, "abcd"),
        ("Job", Some("b"), two, "ab"),
        ("JobSet", Some("b"), two, "abcd"),
        ("LeaderWorkerSet", Some("c"), two, "cd"),
        ("Deployment", None, one, "abc"),
        ("Deployment", None, two, ""),
    ] {
        assert_eq!(
            due(kind, &pods(), &hang(named, groups), 400).as_deref(),
            Some(evicted),
            "{kind} {groups:?}"
        );
    }
}

#[test]
fn a_loss_is_due_only_if_it_is_large_lasting_seen_and_at_a_fenced_node() {
    let losing = |from, lost| Finding { lost_seconds: lost, ..slow_link(from, 0, 500) };
    let with = |finding| Snapshot { began_at: at(0), findings: vec![finding], ..Snapshot::default() };
    let (is_due, large) =
        (|it: Snapshot, now| due("Job", &pods(), &it, now).is_some(), losing(3, Some(21.0)));
    assert!(is_due(with(large.clone()), 110));
    assert!(!is_due(with(large.clone()), 69));
    for innocent in [
        with(losing(3, Some(20.0))),
        with(losing(3, None)),
        with(losing(2, Some(90.0))),
        with(shared("the whole fabric", large.clone())),
        with(Finding { suspect_end: Some(ncclscope_model::SuspectEnd::To), ..large.clone() }),
        with(Finding { until: Some(at(100)), ..large.clone() }),
        Snapshot { began_at: at(100), ..with(large.clone()) },
        Snapshot { gaps: vec![CoverageGap::new("agents_silent", "")], ..with(large.clone()) },
    ] {
        assert!(!is_due(innocent.clone(), 110), "{innocent:?}");
    }
}

/// Of the pods a and b.
fn decided(count: u32, is_dry_run: bool, stored: Option<&Restart>, now: i64) -> Restart {
    let (snapshot, [a, b, ..]) = (hang(None, &[]), pods().map(|pod| pod.view()));
    let cause = Cause { finding: &snapshot.findings[0], reason: "it hangs".into(), pods: vec![&a, &b] };
    let proposal = Proposal { run: &run("Job"), cause: &cause, count };
    proposal.decide(
        proposal.obstacle(3, &Enforced::default()).map_or(Ok(()), Err),
        is_dry_run,
        stored,
        at(now),
    )
}

#[test]
fn a_dry_run_and_a_spent_limit_evict_nothing_and_are_said_once() {
    for (count, is_dry_run, phase) in [(0, true, RestartPhase::DryRun), (3, false, RestartPhase::Refused)] {
        let first = decided(count, is_dry_run, None, 400);
        assert_eq!((first.phase, first.count, first.pod_uids.len()), (phase, count, 0));
        assert_eq!(decided(count, is_dry_run, Some(&first), 500), first);
    }
    assert_eq!(decided(2, false, None, 400).pod_uids, ["uid-a", "uid-b"]);
}

#[test]
fn any_leader_finishes_a_stored_restart_with_the_same_pods_and_counts_it_once() {
    use Justification::{Cleared, Forbidden, Holds, Unknown};
    let (stored, [a, b, c, _]) = (decided(1, false, None, 400), pods());
    let replacement = a.clone().with("/metadata/uid", json!("another"));
    for (pods, justification, now, expected) in [
        (vec![a.clone(), b.clone(), c], Holds, 401, "ab"),
        (vec![a.clone(), b.clone()], Unknown, 420, "wait"),
        (vec![a.clone(), b.clone()], Cleared, 420, "Cancelled 1"),
        (vec![deleted(a.clone()), b.clone()], Cleared, 420, "b"),
        (vec![a.clone(), b.clone()], Holds, 701, "Cancelled 1"),
        (vec![replacement.clone(), b.clone()], Unknown, 420, "b"),
        (vec![deleted(a), b.clone()], Forbidden, 420, "Evicted 2"),
        (vec![replacement, deleted(b)], Holds, 420, "Evicted 2"),
    ] {
        let pods: Vec<_> = pods.iter().map(RawPod::view).collect();
        let step = match decision::next_step(&stored, pods.iter().map(|pod| &**pod), justification, at(now)) {
            Step::Wait => "wait".into(),
            Step::Evict(pods) => pods.iter().map(|pod| pod.name()).collect(),
            Step::End(ended) => format!("{:?} {}", ended.phase, ended.count),
        };
        assert_eq!(step, expected, "{justification:?} at {now}");
    }
}

#[test]
fn a_jobs_count_outlasts_its_attempts_and_its_pods() {
    let (first, mut list) = (decided(3, false, None, 400), Vec::new());
    history::enter(&mut list, first.clone());
    history::enter(&mut list, Restart { job: Run { attempt: 1, ..first.job.clone() }, ..first });
    for (has_pods, now, left) in [(false, 86_000, 1), (true, 900_000, 1), (false, 900_000, 0)] {
        history::prune(&mut list, |_| has_pods, at(now));
        assert_eq!(list.len(), left);
    }
}

#[test]
fn a_finding_counts_as_stored_only_with_its_stack() {
    let bare = hang(None, &[]).findings.remove(0);
    let whole =
        Finding { evidence: vec![EvidenceItem::new("Stack", "Rank 1", &["load".into()])], ..bare.clone() };
    let listed =
        |finding| [JobFinding { job: run("Job"), job_has_finished: false, finding, whereabouts: Vec::new() }];
    assert_eq!([bare, whole.clone()].map(|it| lists(&listed(it), &run("Job"), &whole)), [false, true]);
}

#[test]
fn a_profile_acts_only_if_the_installer_allows_it_and_its_author_was_checked() {
    let binding = |created| -> ObjectMeta {
        serde_json::from_value(json!({"uid": "binding", "creationTimestamp": at(created)})).unwrap()
    };
    let permission = |spec: Value, mode, created| {
        let mut profile = (*profile("all", spec)).clone();
        profile.metadata.generation = Some(1);
        Permission::of(Policy::of(&profile).unwrap(), mode, Some(&binding(created)))
    };
    let restart = json!({"hungFor": "5m"});
    for (spec, mode, created, expected) in [
        (json!({}), RestartMode::On, -9, None),
        (json!({"restart": restart}), RestartMode::On, -9, Some(Permission::Enabled)),
        (json!({"restart": restart}), RestartMode::On, 0, Some(Permission::AuthorNotChecked)),
        (json!({"restart": restart}), RestartMode::Off, -9, Some(Permission::NotAllowed)),
        (json!({"restart": restart}), RestartMode::DryRun, -9, Some(Permission::DryRun)),
        (json!({"restart": restart, "mode": "DryRun"}), RestartMode::On, -9, Some(Permission::DryRun)),
        (json!({"restart": restart, "mode": "Off"}), RestartMode::On, -9, Some(Permission::Off)),
        (
            json!({"restart": {"hungFor": "5m", "dryRun": true}}),
            RestartMode::On,
            -9,
            Some(Permission::DryRun),
        ),
    ] {
        assert_eq!(permission(spec.clone(), mode, created), expected, "{spec} {mode:?}");
    }
}

/// A tenant's profile, under a policy that is enforced.
fn under(policy: Value, allowed: &str, own: Value) -> Arc<Profile> {
    let mut default = Arc::unwrap_or_clone(profile("default", policy));
    default.metadata.annotations = Some([(ALLOW_OVERRIDES_ANNOTATION.into(), allowed.into())].into());
    in_force(&[default.into(), profile("own", own)]).remove(1)
}

#[test]
fn an_inherited_restart_evicts_only_pods_that_the_policy_selects() {
    let policy = json!({"podSelector": {"matchLabels": {"restart": "yes"}}, "restart": {"hungFor": "5m"}});
    let evicts = |allowed, own: Value, labels: [&str; 2]| {
        let [a, b] = labels.map(|it| gpu_pod("p").label("restart", it).view());
        let snapshot = hang(None, &[]);
        let cause = Cause { finding: &snapshot.findings[0], reason: "it hangs".into(), pods: vec![&a, &b] };
        let own = under(policy.clone(), allowed, own);
        assert!(own.spec.as_ref().unwrap().restart.is_some());
        Proposal { run: &run("Job"), cause: &cause, count: 0 }.obstacle(3, &own.enforced).is_none()
    };
    assert!(evicts("", json!({}), ["yes", "yes"]));
    assert!(!evicts("", json!({}), ["yes", "no"]));
    assert!(!evicts("", json!({"restart": {"hungFor": "5m", "dryRun": true}}), ["no", "no"]));
    // Whoever writes this may evict those pods anyway.
    assert!(evicts("restart", json!({"restart": {"hungFor": "9m"}}), ["no", "no"]));
}

#[test]
fn a_profile_that_says_nothing_of_restarts_overrides_no_part_of_them() {
    let restart = |policy, own| {
        under(policy, "restart.dryRun,restart.hungFor", own)
            .spec
            .clone()
            .unwrap()
            .restart
            .map(|it| it.dry_run)
    };
    let dry_run = json!({"restart": {"hungFor": "5m", "lostPercent": 20, "dryRun": true}});
    assert_eq!(restart(dry_run.clone(), json!({})), Some(true));
    assert_eq!(restart(dry_run, json!({"restart": {"hungFor": "9m"}})), Some(false));
    assert_eq!(restart(json!({}), json!({})), None);
}
