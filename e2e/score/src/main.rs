//! Scores recordings on a virtual clock.

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use ncclscope_replay::Recording;
use ncclscope_score::DecodedRecording;
use ncclscope_sim::seconds;

/// Plays recordings under every trouble, and exits with 1 if any verdict is wrong.
#[derive(Parser)]
#[command(name = "score")]
struct Arguments {
    /// Folders of recordings
    #[arg(required = true)]
    recordings: Vec<String>,
    /// How often to play each trouble, with other round trips and victims
    #[arg(long, default_value_t = 3)]
    seeds: u64,
    /// Play only the first so many troubles, of which the very first is none
    #[arg(long, default_value_t = 6)]
    troubles: usize,
}

fn main() -> Result<ExitCode> {
    let Arguments { recordings: folders, seeds, troubles } = Arguments::parse();
    let mut wrong = 0;
    for folder in folders {
        let tape = DecodedRecording::load(Recording::open(&folder)?)
            .with_context(|| format!("cannot read {folder}"))?;
        let (mut playings, mut right, mut delays) = (0, 0, Vec::new());
        let untroubled = tape.play(Default::default(), 0)?;
        let said = untroubled.findings.first().and_then(|finding| finding.lost_seconds);
        let cost = tape
            .true_cost()
            .map(|real| format!("; cost {real:.1} s, said to be {:.1} s", said.unwrap_or(f64::NAN)));
        for ((trouble, troubles), seed) in
            tape.troubles().into_iter().take(troubles).flat_map(|it| (0..seeds).map(move |seed| (it, seed)))
        {
            let score = tape.play(troubles, seed)?;
            playings += 1;
            right += usize::from(score.is_right());
            delays.extend(score.verdicts.iter().filter_map(|verdict| verdict.detected_after));
            for verdict in score.verdicts.iter().filter(|_| !score.is_right()) {
                println!("  {trouble}, seed {seed}: {:?}: {}", verdict.outcome, verdict.account);
            }
        }
        delays.sort_unstable();
        let [median, most] =
            [delays.get(delays.len() / 2), delays.last()].map(|delay| delay.copied().map(seconds));
        let found = median
            .zip(most)
            .map(|(median, most)| format!("; found after {median:.1} s, at worst {most:.1} s"));
        println!(
            "{folder}: {right} of {playings} right, {}{}{}",
            untroubled.health,
            found.unwrap_or_default(),
            cost.unwrap_or_default()
        );
        wrong += playings - right;
    }
    Ok(if wrong == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
