use ncclscope_model::{
    Details, Finding, FindingKind, Link, Links, Location, Measure, Pipeline, Place, Stage,
};

use super::*;

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap()
}

fn rank(rank: u32, per_node: u32) -> Place {
    Place { rank: Some(rank), node: format!("gpu-{}", rank / per_node), ..Place::default() }
}

fn slow_link(message: &str, since: i64) -> Finding {
    let from = Place { nics: vec!["mlx5_0".into(), "mlx5_1".into()], ..rank(3, 1) };
    Finding {
        measure: Measure::Rate { measured: Some(800), expected: Some(1600) },
        message: message.into(),
        remedy: "Mend it.".into(),
        ..Finding::new("f1", FindingKind::SlowLink, Location::Link { from, to: rank(0, 1) }, at(since))
    }
}

fn text(findings: &[Finding], links: Vec<Link>, pipeline: Option<Pipeline>) -> String {
    let details = Details { links: Links::new(links), pipeline, ..Details::default() }.into();
    let snapshot = Snapshot { findings: findings.into(), details, ..Snapshot::default() };
    let mut page = MetricSet::default();
    write_job(&mut page, &Labels::default(), &snapshot, &Messages::default());
    page.to_string()
}

fn values(text: &str, start: &str) -> Vec<f64> {
    let lines = text.lines().filter(|line| line.starts_with(start));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
}

#[test]
fn a_finding_can_be_rebuilt_from_its_series_and_names_nodes_only_while_open() {
    let open = slow_link("It is slow.", 100);
    let page = text(std::slice::from_ref(&open), vec![], None);
    let own = r#"{kind="SlowLink",place="gpu-3→gpu-0",finding="f1""#;
    for line in [
        r#"ncclscope_finding_open{kind="SlowLink",place="gpu-3→gpu-0"} 1"#.into(),
        format!(r#"ncclscope_finding_node{own},node="gpu-0"}} 1"#),
        format!(r#"ncclscope_finding_node{own},node="gpu-3"}} 1"#),
        format!("ncclscope_finding_start_time_seconds{own}}} 100"),
        format!("ncclscope_finding_rate_bytes_per_second{own}}} 100"),
        format!("ncclscope_finding_expected_rate_bytes_per_second{own}}} 200"),
        format!(
            r#"ncclscope_finding_info{own},message="It is slow.",remedy="Mend it.",from_node="gpu-3",from_rank="3",from_nics="mlx5_0,mlx5_1",to_node="gpu-0",to_rank="0"}} 1"#
        ),
    ] {
        assert!(page.lines().any(|it| it == line), "no {line} in\n{page}");
    }

    let page = text(&[Finding { until: Some(at(130)), ..open }], vec![], None);
    assert_eq!(values(&page, "ncclscope_finding_end_time_seconds"), [130.0]);
    assert_eq!(values(&page, "ncclscope_finding_info"), [0.0]);
    assert!(!page.contains("ncclscope_finding_open") && !page.contains("ncclscope_finding_node"));
}

#[test]
fn a_message_is_renewed_seldom_or_when_the_finding_ends() {
    let mut messages = Messages::default();
    let mut shown = |seconds, message: &str, until| {
        let finding = Finding { until, ..slow_link(message, 0) };
        messages.update(at(seconds), std::slice::from_ref(&finding));
        messages.of(&finding).to_owned()
    };
    let messages =
        [shown(10, "a", None), shown(300, "b", None), shown(310, "c", None), shown(311, "d", Some(at(311)))];
    assert_eq!(messages, ["a", "a", "c", "d"]);
}

#[test]
fn all_to_all_among_many_ranks_is_folded_and_loses_no_byte_and_no_slow_link() {
    let pairs = (0..256).flat_map(|from| (0..256).map(move |to| (from, to))).filter(|(a, b)| a / 2 != b / 2);
    let link = |(from, to)| Link {
        from: rank(from, 2),
        to: rank(to, 2),
        bytes: 1,
        bits_per_second: (from != 0).then_some(if (from, to) == (19, 255) { 8 } else { 800 }),
        ..Link::default()
    };
    let page = text(&[], pairs.map(link).collect(), None);
    assert_eq!(values(&page, "ncclscope_job_links"), [255.0 * 254.0, 254.0]);
    let rates = values(&page, "ncclscope_link_rate_bytes_per_second");
    assert_eq!((rates.len(), rates[0]), (256, 1.0));
    let cells = values(&page, "ncclscope_map_sent_bytes_total");
    assert_eq!((cells.len(), cells.iter().sum()), (32 * 32, 256.0 * 254.0));
    let slow = r#"ncclscope_map_rate_bytes_per_second{from="gpu-8…gpu-11",to="gpu-124…gpu-127"}"#;
    assert_eq!(values(&page, slow), [1.0]);
}

#[test]
fn stages_list_their_ranks_in_runs() {
    let stage = Stage { index: 1, ranks: vec![0, 1, 2, 3, 8], bubble_share: 0.25, ..Stage::default() };
    let pipeline = Pipeline { stages: vec![stage], ..Pipeline::default() };
    let page = text(&[], vec![], Some(pipeline));
    assert_eq!(values(&page, r#"ncclscope_pipeline_stage_ranks{stage="1",ranks="0-3,8"}"#), [5.0]);
    assert_eq!(values(&page, r#"ncclscope_pipeline_stage_bubble_ratio{stage="1"}"#), [0.25]);
    let long = pipeline::list(&Vec::from_iter((0..90_000).step_by(2)));
    assert!(long.len() < 1040 && long.ends_with(",…"), "{long}");
}
