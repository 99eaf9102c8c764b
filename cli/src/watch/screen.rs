//! For a terminal: one screen, drawn over the last. Each frame leaves the terminal's modes as they were, so
//! nothing has to be put back however we end.

use jiff::Timestamp;
use ncclscope_model::Health;
use ncclscope_operator::fault::{Fault, State};
use ncclscope_operator::profile::Phase;
use ncclscope_report::words::{count, plain, time};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::hardware;
use super::overview::{FindingEntry, JobEntry, Overview};

const MAX_CLEARED: usize = 10;
const INDENT: &str = "    ";

pub(super) struct Screen {
    pub columns: usize,
    pub rows: usize,
    pub has_colour: bool,
}

/// By their codes for the terminal.
#[derive(Clone, Copy, PartialEq)]
enum Style {
    Plain = 0,
    Heading = 1,
    Past = 2,
    Fault = 31,
    Doubt = 33,
}

type ScreenLine = (Style, String);

impl Screen {
    pub(super) fn of_terminal() -> Self {
        let size =
            rustix::termios::tcgetwinsize(std::io::stdout()).ok().filter(|it| it.ws_col > 0 && it.ws_row > 0);
        let (columns, rows) = size.map_or((80, 24), |size| (size.ws_col.into(), size.ws_row.into()));
        Self { columns, rows, has_colour: std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty()) }
    }

    /// All of it, to be scrolled through.
    pub(super) fn page(&self, overview: &Overview, now: Timestamp) -> String {
        self.sections(overview, now).concat().iter().map(|line| self.draw(line) + "\n").collect()
    }

    /// As much as fits, in place of what the window shows.
    pub(super) fn frame(&self, overview: &Overview, now: Timestamp, is_first: bool) -> String {
        let lines = share_out(self.sections(overview, now), self.rows.saturating_sub(1));
        // What was there scrolls away, and so is not lost.
        let start = if is_first { "\n".repeat(self.rows) } else { String::new() };
        let lines: String = lines.iter().map(|line| format!("\x1b[K{}\n", self.draw(line))).collect();
        format!("{start}\x1b[H{lines}\x1b[J")
    }

    fn draw(&self, (style, text): &ScreenLine) -> String {
        let text = cut(&plain(text), self.columns);
        if self.has_colour && *style != Style::Plain {
            format!("\x1b[{}m{text}\x1b[0m", *style as u8)
        } else {
            text
        }
    }

    fn sections(&self, overview: &Overview, now: Timestamp) -> Vec<Vec<ScreenLine>> {
        let (jobs, findings) = (overview.jobs(), overview.findings());
        let (open, past) = findings.split_at(findings.partition_point(|entry| entry.is_open));
        let running = jobs.iter().filter(|entry| entry.job.phase == Phase::Running).count();
        let ago = |then: Timestamp| time(now.duration_since(then).as_secs().max(0) as f64);

        let gist = format!("{}, {}", count(running, "running job"), count(open.len(), "open finding"));
        let mut top = vec![(Style::Heading, format!("ncclscope, {}: {gist}", overview.scope()))];
        if let Some((since, why)) = &overview.trouble {
            top.extend(self.wrap(Style::Doubt, "", &format!("Out of date for {}: {why}", ago(*since))));
        }
        let open = open.iter().flat_map(|FindingEntry { job, finding, .. }| {
            let title = format!("{}  {}  {job}  for {}", finding.kind, finding.location, ago(finding.since));
            [vec![(Style::Fault, title)], self.wrap(Style::Plain, INDENT, &finding.text())].concat()
        });
        let remarks = overview.remarks().into_iter();
        let remarks = remarks
            .flat_map(|(profile, remark)| self.wrap(Style::Doubt, "", &format!("{profile}: {remark}")));
        let past = past.iter().take(MAX_CLEARED).map(|FindingEntry { job, finding, .. }| {
            let end = finding.until.map_or("until the job ended".into(), |it| {
                format!("{} {} ago", if finding.is_end_unseen { "last seen" } else { "cleared" }, ago(it))
            });
            (Style::Past, format!("{}  {}  {job}  {end}", finding.kind, finding.location))
        });
        let faults = overview.faults();
        let heading = (!faults.is_empty()).then(|| (Style::Heading, "HARDWARE".into()));
        let faults = heading.into_iter().chain(faults.into_iter().flat_map(|it| self.fault(it, ago)));
        let sections =
            [open.collect(), faults.collect(), self.table(&jobs), remarks.collect(), past.collect()];
        let sections = sections.into_iter().filter(|lines: &Vec<_>| !lines.is_empty());
        [top]
            .into_iter()
            .chain(sections.map(|lines| [vec![(Style::Plain, String::new())], lines].concat()))
            .collect()
    }

    fn fault(&self, fault: &Fault, ago: impl Fn(Timestamp) -> String) -> Vec<ScreenLine> {
        let Fault { spec, status, .. } = fault;
        let (style, seen) = match status.state {
            State::Active => (Style::Fault, None),
            State::Suspect => (Style::Doubt, status.last_seen_at),
            State::Ended => (Style::Past, status.last_seen_at),
        };
        let seen = seen.map(|at| format!(", last seen {} ago", ago(at))).unwrap_or_default();
        let title = format!("{spec}  {:?}  {}", status.state, hardware::gist(fault));
        let details = hardware::details(status).into_iter().filter(|_| status.state != State::Ended);
        let lines = [hardware::cost(status) + &seen].into_iter().chain(details);
        let rest = if style == Style::Past { style } else { Style::Plain };
        [(style, title)].into_iter().chain(lines.flat_map(|line| self.wrap(rest, INDENT, &line))).collect()
    }

    fn table(&self, jobs: &[JobEntry<'_>]) -> Vec<ScreenLine> {
        const OTHER_COLUMNS: usize = 60;
        let longest = jobs.iter().map(|entry| plain(&entry.name).width()).max().unwrap_or(0);
        let width = longest.min(self.columns.saturating_sub(OTHER_COLUMNS).max(16));
        let row = |name: &str, [phase, health, ranks, nodes, timed, verdict]: [&str; 6]| {
            let name = cut_middle(&plain(name), width);
            let padding = " ".repeat(width.saturating_sub(name.width()));
            format!("{name}{padding}  {phase:8}  {health:7}  {ranks:>5}  {nodes:>5}  {timed:>11}  {verdict}")
        };
        let rows = jobs.iter().map(|&JobEntry { ref name, job, findings, open }| {
            let health = job.health.unwrap_or(Health::Unknown);
            let style = match health {
                Health::Faulty => Style::Fault,
                Health::Unknown => Style::Doubt,
                Health::Healthy => Style::Plain,
            };
            let verdict = match (open, findings, job.ranks) {
                (0, 0, 0) => "no data".into(),
                (0, 0, _) => "none".into(),
                (0, _, _) => format!("{findings} past"),
                _ => format!("{open} open"),
            };
            let timed = format!(
                "{}/{}",
                job.coverage.links.saturating_sub(job.coverage.unmeasured_links),
                job.coverage.links
            );
            let cells = [
                &*format!("{:?}", job.phase),
                &health.to_string(),
                &job.ranks.to_string(),
                &job.nodes.to_string(),
                &timed,
                &verdict,
            ];
            (if job.phase == Phase::Finished { Style::Past } else { style }, row(name, cells))
        });
        let heading =
            (Style::Heading, row("JOB", ["PHASE", "HEALTH", "RANKS", "NODES", "LINKS TIMED", "FINDINGS"]));
        (!jobs.is_empty()).then_some(heading).into_iter().chain(rows).collect()
    }

    fn wrap(&self, style: Style, indent: &str, text: &str) -> Vec<ScreenLine> {
        let mut lines = Vec::<ScreenLine>::new();
        for word in plain(text).split_whitespace() {
            match lines.last_mut() {
                Some((_, line)) if line.width() + 1 + word.width() <= self.columns => {
                    *line += &format!(" {word}")
                }
                _ => lines.push((style, format!("{indent}{word}"))),
            }
        }
        lines
    }
}

/// Shortens the longest sections until all fit, so that many findings do not hide the jobs, nor many jobs the findings.
fn share_out(sections: Vec<Vec<ScreenLine>>, rows: usize) -> Vec<ScreenLine> {
    let fits = |most: &usize| sections.iter().map(|lines| lines.len().min(*most)).sum::<usize>() <= rows;
    let most = (3..=rows).rev().find(fits).unwrap_or(3);
    let shortened = sections.into_iter().flat_map(|mut lines| {
        if lines.len() > most {
            let hidden = lines.split_off(most - 1).len();
            lines.push((Style::Past, format!("… and {hidden} more lines, which --once shows")));
        }
        lines
    });
    shortened.take(rows).collect()
}

fn cut(text: &str, columns: usize) -> String {
    if text.width() <= columns {
        return text.into();
    }
    let mut start: String = within(text.chars(), columns).collect();
    // An emoji can be wider than the sum of its characters.
    while start.width() >= columns && start.pop().is_some() {}
    start + "…"
}

/// Jobs' names tend to differ at their ends.
fn cut_middle(text: &str, columns: usize) -> String {
    if text.width() <= columns {
        return text.into();
    }
    let end: Vec<_> = within(text.chars().rev(), columns * 2 / 3).collect();
    within(text.chars(), (columns - columns * 2 / 3).saturating_sub(1))
        .chain(['…'])
        .chain(end.into_iter().rev())
        .collect()
}

fn within(characters: impl Iterator<Item = char>, columns: usize) -> impl Iterator<Item = char> {
    let mut used = 0;
    characters.take_while(move |character| {
        used += character.width().unwrap_or(0);
        used <= columns
    })
}
