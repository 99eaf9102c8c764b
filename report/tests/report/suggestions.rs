//! What the statistics suggest, and when they suggest nothing.

use ncclscope_report::{Reading, Report, Resource};

use crate::{built, second};

const GIB: f64 = 1_073_741_824.0;

fn gpu(number: u32, percent: f64) -> Reading {
    Reading::new(Resource::Gpu, format!("gpu_{number}"), percent).out_of(100.0)
}

fn gpu_memory(gib: f64) -> Reading {
    Reading::new(Resource::GpuMemory, "gpu_0_memory", gib * GIB).out_of(80.0 * GIB)
}

/// Of a job that idles through a minute of start-up, and then trains with these readings.
fn suggested(seconds: i64, readings: &[Reading]) -> Vec<String> {
    let report = built(Report::default(), 60 + seconds, |timeline, i| {
        timeline.note_operations(&second(i), f64::from(i >= 60));
        for reading in readings {
            let idle = Reading { mean: 0.0, max: 0.0, ..reading.clone() };
            timeline.note(&second(i), if i >= 60 { reading.clone() } else { idle });
        }
    });
    report.suggestions()
}

#[test]
fn each_suggestion_has_its_figures() {
    let cases = [
        (vec![gpu(0, 95.0), gpu(1, 2.0)], "gpu_1 idled 98% of the time, and the busiest GPU 5%."),
        (vec![gpu(0, 0.0), gpu(1, 30.0), gpu(2, 90.0)], "gpu_0, gpu_1 idled at least 70% of the time,"),
        (vec![gpu(0, 10.0), gpu(1, 30.0)], "The GPUs idled 80% of the time."),
        (vec![gpu_memory(78.4)], "GPU memory was nearly full: gpu_0_memory reached 98% of 80 GiB."),
        (
            vec![Reading::new(Resource::Memory, "memory", 60.0 * GIB).out_of(64.0 * GIB)],
            "Memory was nearly full: the job reached 94% of 64 GiB.",
        ),
        (vec![Reading::new(Resource::Cpu, "cpu", 7.6).out_of(8.0)], "The job kept its CPUs 95% busy."),
        (
            vec![Reading::new(Resource::Network, "network_sent", 24e9).out_of(25e9)],
            "network_sent averaged 96% of the interfaces' 25 Gbit/s,",
        ),
    ];
    for (readings, expected) in cases {
        let said = suggested(20, &readings);
        assert!(said.len() == 1 && said[0].starts_with(expected), "{said:?}");
    }
}

#[test]
fn a_long_start_up_reserved_memory_an_unknown_capacity_and_a_few_samples_suggest_nothing() {
    let cpus = Reading::new(Resource::Cpu, "cpu", 500.0);
    assert_eq!(suggested(20, &[gpu(0, 95.0), gpu(1, 70.0), gpu_memory(73.0), cpus]), [""; 0]);
    assert_eq!(suggested(3, &[gpu(0, 95.0), gpu(1, 0.0)]), [""; 0]);
}
