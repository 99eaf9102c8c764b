//! Campaigns of simulated jobs. Each exits with 1 if diagnosis falls short of its goal.

mod saturated;
mod scale;
mod smallest;
mod tally;

use std::process::ExitCode;

use clap::{Parser, Subcommand, ValueEnum};
use cpu_time::ProcessTime;
use ncclscope_diagnosis::Settings;
use ncclscope_sim::judge::Outcome;
use ncclscope_sim::{Case, Played, impatient, seconds};

use crate::tally::Tally;

/// Holds ncclscope's diagnosis against simulated jobs whose faults are known.
#[derive(Parser)]
#[command(name = "sim")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// The profile's settings [default: short for faults, usual for flapping links and healthy jobs]
    #[arg(long, global = true)]
    patience: Option<Patience>,
    /// Which jobs and faults are drawn
    #[arg(long, global = true, default_value = "usual")]
    set: Set,
}

#[derive(Subcommand)]
enum Command {
    /// Plays jobs with faults. At least 99% must be named, and at most 0.1% blamed on the wrong place
    Faults {
        /// How many faults, of those that the job feels
        #[arg(long, default_value_t = 1000)]
        cases: usize,
        /// The first job's seed; the others count up from it
        #[arg(long, default_value_t = 0)]
        seed: u64,
    },
    /// Plays healthy jobs, which must raise no alarm
    Healthy {
        /// How many job-hours
        #[arg(long, default_value_t = 100.0)]
        hours: f64,
        /// The first job's seed; the others count up from it
        #[arg(long, default_value_t = 0)]
        seed: u64,
    },
    /// Plays one job again, and shows all about it
    Case {
        /// As a campaign printed it
        seed: u64,
        /// The job is from the healthy campaign
        #[arg(long)]
        healthy: bool,
    },
    /// Plays the same jobs with ever smaller faults, and shows how many are still found
    Smallest {
        /// How many jobs for each kind of fault
        #[arg(long, default_value_t = 20)]
        jobs: usize,
    },
    /// Measures the CPU, memory and traffic of the collector and of an agent
    Scale {
        /// Only this benchmark
        part: Option<scale::Part>,
        /// The largest job
        #[arg(long, default_value_t = 131_072)]
        ranks: usize,
        /// How long the longest job runs
        #[arg(long, default_value_t = 7.0)]
        days: f64,
    },
    /// Reads eight ranks at 800 Gbit/s in real time: no record may be lost, within the agent's default CPU limit
    Saturated,
    /// The ranks of one node, for `saturated`
    #[command(hide = true)]
    Saturate { folder: std::path::PathBuf, node: u32, began: i64 },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Set {
    /// Mostly small jobs, with faults of all the common kinds
    Usual,
    /// Links that flap, and threads that lose their CPU as often
    Flapping,
    /// Jobs of 64 to 512 ranks under labelled switches, of which one may be slow
    Large,
}

#[derive(Clone, Copy, ValueEnum)]
enum Patience {
    /// Slow for 2 s, stalled after 5 s
    Short,
    /// The product's defaults
    Usual,
}

fn main() -> ExitCode {
    let Arguments { command, patience, set } = Arguments::parse();
    let is_healthy = matches!(command, Command::Healthy { .. } | Command::Case { healthy: true, .. });
    let settings = match patience.unwrap_or(if is_healthy || set == Set::Flapping {
        Patience::Usual
    } else {
        Patience::Short
    }) {
        Patience::Usual => Settings::default(),
        Patience::Short => impatient(),
    };
    let draw = |seed| match (is_healthy, set) {
        (true, _) => Case::healthy(seed, &settings),
        (_, Set::Flapping) => Case::flapping(seed, &settings),
        (_, Set::Large) => Case::large(seed, &settings),
        (_, Set::Usual) => Case::faulty(seed, &settings),
    };
    let has_passed = match command {
        Command::Faults { cases, seed } => {
            let tally = campaign(seed, draw, |tally| tally.faults() >= cases);
            let (named, wrong) = (tally.count(Outcome::Named), tally.count(Outcome::WrongPlace));
            let (faults, false_alarms) = (tally.faults(), tally.count(Outcome::FalseAlarm));
            println!("of {faults} faults, {named} named exactly and {wrong} blamed on the wrong place");
            100 * named >= 99 * faults && 1000 * (wrong + false_alarms) <= faults
        }
        Command::Healthy { hours, seed } => {
            campaign(seed, draw, |tally| tally.hours() >= hours).count(Outcome::FalseAlarm) == 0
        }
        Command::Case { seed, .. } => show(&draw(seed)),
        Command::Smallest { jobs } => {
            smallest::print(jobs, &settings);
            true
        }
        Command::Saturated => saturated::run(),
        Command::Saturate { folder, node, began } => saturated::write(&folder, node, began),
        Command::Scale { part, ranks, days } => scale::measure(part, ranks, days),
    };
    if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn campaign(first_seed: u64, draw: impl Fn(u64) -> Case, is_enough: impl Fn(&Tally) -> bool) -> Tally {
    let (mut tally, began) = (Tally::default(), ProcessTime::now());
    for seed in first_seed.. {
        if is_enough(&tally) {
            break;
        }
        let case = draw(seed);
        let Played { collector, verdicts } = case.play();
        let failures: Vec<_> = verdicts.iter().filter(|verdict| verdict.outcome.is_failure()).collect();
        for verdict in failures.iter().take(2) {
            println!("seed {seed} {:?}: {case}: {}", verdict.outcome, verdict.account);
        }
        if failures.len() > 2 {
            println!("seed {seed}: and {} more", failures.len() - 2);
        }
        tally.add(&case, collector.now(), &verdicts);
    }
    println!("{tally}\n{:.0} s of CPU", began.elapsed().as_secs_f64());
    tally
}

fn show(case: &Case) -> bool {
    let Case { scenario, settings, troubles, declares_rate, .. } = case;
    println!("{case}\n{:?}\n{:?}\n{:?}", scenario.cluster, scenario.training, scenario.noise);
    println!("{:?}\n{settings:?}, rate declared: {declares_rate}\n{troubles:?}", scenario.faults);
    let Played { collector, verdicts } = case.play();
    let step = collector.job.usual_step(1, collector.now()).map_or(f64::NAN, seconds);
    println!("\nwatched for {:.1} s; a training step took {step:.3} s", seconds(collector.now()));
    let mut links = collector.diagnosis.snapshot().details.links.listed.clone();
    links.sort_by_key(|link| link.bits_per_second.unwrap_or(u64::MAX));
    for link in links.iter().take(32) {
        let [from, to] = [&link.from, &link.to].map(|end| format!("{}/{}", end.node, end.rank.unwrap_or(0)));
        let rate = link
            .bits_per_second
            .map_or("unmeasured".into(), |rate| format!("{:.2} Gbit/s", rate as f64 / 1e9));
        println!("link {from}>{to}: {} MB, {rate}", link.bytes / 1_000_000);
    }
    collector.findings().iter().for_each(|finding| println!("{}: {}", finding.kind, finding.text()));
    collector.diagnosis.snapshot().details.notes.iter().for_each(|note| println!("note: {note}"));
    verdicts.iter().for_each(|verdict| println!("{:?}: {}", verdict.outcome, verdict.account));
    !verdicts.iter().any(|verdict| verdict.outcome.is_failure())
}
