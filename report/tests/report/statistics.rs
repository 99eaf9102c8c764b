//! The timeline and the table.

use ncclscope_report::{Figure, Reading, Report, Resource, Statistics};

use crate::{at, built, first_release, second};

/// Mean, 10th, 50th and 90th percentile and maximum, and then spikes.
fn row(report: &Report, segment: &str) -> ([f64; 5], Option<usize>) {
    let segment = report.segments.iter().find(|it| it.name == segment).expect(segment);
    let Statistics { mean, p10, p50, p90, max, spikes, .. } = segment.statistics[0];
    ([mean, p10, p50, p90, max].map(|figure| figure.0), spikes)
}

/// The expected figures are Python's: with `v = [i * i % 97 for i in range(120) if not 70 <= i < 75]`,
/// `statistics.fmean(v)` and `statistics.quantiles(v, n=10, method="inclusive")`.
#[test]
fn the_table_equals_an_independent_calculation_for_the_job_and_for_each_segment() {
    let mut finding = first_release().findings.remove(0);
    (finding.since, finding.until) = (at(60), Some(at(90)));
    let report =
        built(Report { findings: vec![finding], ..Report::default() }, 120, |timeline_builder, i| {
            timeline_builder.note_operations(&second(i), f64::from(i >= 20 && !(40..50).contains(&i)));
            if !(70..75).contains(&i) {
                timeline_builder.note(
                    &second(i),
                    Reading::new(Resource::Gpu, "gpu_0", (i * i % 97) as f64).out_of(100.0),
                );
            }
        });
    assert_eq!(row(&report, "Whole job"), ([45.38, 4.0, 47.0, 88.6, 96.0], Some(10)));
    assert_eq!(row(&report, "Start-up"), ([36.2, 1.9, 32.0, 72.9, 95.0], Some(1)));
    assert_eq!(row(&report, "Steady training 1"), ([54.75, 11.9, 53.5, 91.3, 96.0], Some(3)));
    assert_eq!(row(&report, "Pause"), ([58.2, 16.8, 73.0, 85.8, 93.0], Some(1)));
    assert_eq!(row(&report, "Steady training 2"), ([43.35, 3.4, 36.0, 87.2, 96.0], Some(5)));
    assert_eq!(row(&report, "Slow links: switch=leaf-7"), ([48.2, 9.2, 53.0, 88.6, 96.0], Some(2)));
}

#[test]
fn a_spike_is_found_by_a_samples_maximum_and_counted_once_however_long_it_lasts() {
    let report = built(Report::default(), 8, |timeline_builder, i| {
        let max = [50.0, 95.0, 95.0, 90.0, 91.0, 10.0, 10.0, 100.0][i as usize];
        timeline_builder
            .note(&second(i), Reading { max, ..Reading::new(Resource::Gpu, "gpu_0", 10.0).out_of(100.0) });
    });
    assert_eq!(row(&report, "Whole job"), ([10.0, 10.0, 10.0, 10.0, 100.0], Some(3)));
}

#[test]
fn a_long_job_keeps_its_gap_its_one_high_reading_and_its_short_pause() {
    let report = built(Report::default(), 86_400, |timeline_builder, i| {
        timeline_builder.note_operations(&second(i), f64::from(!(50_000..50_030).contains(&i)));
        if !(20_000..30_000).contains(&i) {
            timeline_builder
                .note(&second(i), Reading::new(Resource::Cpu, "cpu", if i == 60_000 { 64.0 } else { 2.0 }));
        }
    });
    let timeline = report.timeline.as_ref().unwrap();
    let (series, index) = (&timeline.series[0], |second: f64| (second / timeline.step_seconds) as usize);
    assert!((512..=1024).contains(&series.mean.len()));
    assert!(series.mean[index(20_000.0) + 1..index(30_000.0)].iter().all(Option::is_none));
    assert_eq!(series.max.iter().position(|&max| max == Some(Figure(64.0))), Some(index(60_000.0)));
    let pause = report.segments.iter().find(|it| it.name == "Pause").unwrap();
    assert_eq!((pause.since, pause.until), (at(50_000), at(50_030)));
}

#[test]
fn an_operation_that_outlasts_many_samples_is_spread_over_them() {
    let report = built(Report::default(), 20, |timeline_builder, i| {
        timeline_builder.note_operations(&second(i), 1.0);
        let (all, waiting) = match i {
            0..10 => (0.5, 0.0),
            19 => (8.0, 7.0),
            _ => (0.0, 0.0),
        };
        timeline_builder.note_time_in_nccl(&second(i), all, waiting);
    });
    let waiting = &report.timeline.as_ref().unwrap().series[1];
    assert_eq!(waiting.mean[9..=10], [Some(Figure(0.0)), Some(Figure(70.0))]);
    let job = report.job.unwrap();
    assert_eq!((job.communicating_share, job.waiting_share), (Some(0.3), Some(0.35)));
}

#[test]
fn gpus_are_in_the_order_of_their_numbers() {
    let report = built(Report::default(), 1, |timeline_builder, i| {
        ["gpu_10", "gpu_2"]
            .into_iter()
            .for_each(|name| timeline_builder.note(&second(i), Reading::new(Resource::Gpu, name, 1.0)));
    });
    assert_eq!(
        Vec::from_iter(report.timeline.unwrap().series.into_iter().map(|it| it.name)),
        ["gpu_2", "gpu_10"]
    );
}

#[test]
fn a_steps_length_that_the_operations_belie_is_a_gap_and_a_slow_step_that_they_bear_out_is_kept() {
    let report = built(Report::default(), 30, |timeline_builder, i| {
        timeline_builder.note_operations(&second(i), if (19..=20).contains(&i) { 4.0 } else { 16.0 });
        let estimate = [(0, 0.01), (10, 3.0), (20, 0.8)].into_iter().find(|&(when, _)| when == i);
        timeline_builder.note(&second(i), Reading::step(estimate.map_or(0.2, |(_, seconds)| seconds)));
    });
    let steps = &report.timeline.unwrap().series[0].mean;
    assert_eq!(
        [0, 9, 10, 20].map(|index| steps[index].map(|step| step.0)),
        [None, Some(0.2), None, Some(0.8)]
    );
}
