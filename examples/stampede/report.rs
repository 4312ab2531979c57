//! The results of a scenario, and their text form.

use std::fmt;
use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};
use humantime::format_duration;

use crate::flags::{Clock, Settings};
use crate::span_log::SpanLog;
use crate::traffic::Run;

const TIMELINE_WIDTH: usize = 64;

#[derive(Debug)]
pub(crate) struct Report {
    pub(crate) title: String,
    pub(crate) settings: Settings,
    pub(crate) runs: Vec<Run>,
    /// The heading of each column, and its cell for each run.
    columns: Vec<(&'static str, Vec<String>)>,
}

impl Report {
    pub(crate) fn new(title: impl Into<String>, settings: Settings, runs: Vec<Run>) -> Self {
        let report = Self { title: title.into(), settings, runs, columns: Vec::new() };
        report
            .with_column("origin\ncalls", |run| run.queries.len())
            .with_column("peak\nconcurrency", |run| run.queries.get_peak_concurrency())
            .with_column("callers\nwaited", |run| run.waits.len())
            .with_column("errors", |run| run.error_count)
            .with_column("p50", |run| format_short_duration(run.get_latency_quantile(0.5)))
            .with_column("p99", |run| format_short_duration(run.get_latency_quantile(0.99)))
            .with_column("max", |run| format_short_duration(run.get_latency_quantile(1.0)))
    }

    pub(crate) fn with_column<T: ToString>(
        mut self,
        heading: &'static str,
        mut format_cell: impl FnMut(&Run) -> T,
    ) -> Self {
        let cells = self.runs.iter().map(|run| format_cell(run).to_string());
        self.columns.push((heading, cells.collect()));
        self
    }

    pub(crate) fn format_subtitle(&self) -> String {
        let settings = self.settings;
        format!(
            "{} calls per second for {}, ttl {}, load time {}, {} clock",
            settings.rate,
            format_duration(settings.duration),
            format_duration(settings.ttl),
            format_duration(settings.load_time),
            match settings.clock {
                Clock::Real => "real",
                Clock::Simulated => "simulated",
            },
        )
    }

    /// Returns the duration that the timelines cover.
    pub(crate) fn get_timeline_duration(&self) -> Duration {
        let ends = self.runs.iter().map(Run::get_end_time);
        ends.fold(self.settings.duration, Duration::max)
    }

    /// Returns the y-axis maximum that the timelines of all runs share.
    pub(crate) fn get_timeline_scale(&self, get_log: fn(&Run) -> &SpanLog) -> usize {
        let peaks = self.runs.iter().map(|run| get_log(run).get_peak_concurrency());
        peaks.fold(1, usize::max)
    }

    fn build_table(&self) -> Table {
        let mut table = Table::new();
        table.load_style(presets::UTF8_BORDERS_ONLY);
        let headings = self.columns.iter().map(|(heading, _)| *heading);
        table.set_header([""].into_iter().chain(headings));
        for (row, run) in self.runs.iter().enumerate() {
            let cells = self.columns.iter().map(|(_, cells)| cells[row].as_str());
            table.add_row([run.name].into_iter().chain(cells));
        }
        for column in table.column_iter_mut().skip(1) {
            column.set_cell_alignment(CellAlignment::Right);
            column.set_padding((0, 1));
        }
        table
    }

    fn build_timeline_table(&self, scale: usize) -> Table {
        const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        for run in &self.runs {
            let timeline = run.queries.build_timeline(self.get_timeline_duration(), TIMELINE_WIDTH);
            // Rounding up keeps one query visible on a scale of thousands.
            let bar = |running: &usize| BARS[(running * 8).div_ceil(scale)];
            let bars: String = timeline.iter().map(bar).collect();
            table.add_row([run.name, &format!("|{bars}|")]);
        }
        table
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}\n{}", self.title, self.format_subtitle(), self.build_table())?;

        let scale = self.get_timeline_scale(|run| &run.queries);
        let length = format_short_duration(self.get_timeline_duration());
        writeln!(f, "\nQueries running over {length}; a full bar is {scale}")?;
        writeln!(f, "{}", self.build_timeline_table(scale).trim_fmt())?;

        if self.settings.clock == Clock::Real {
            let max_start_delay = self.runs.iter().map(|run| run.max_start_delay).max();
            let max_start_delay = format_short_duration(max_start_delay.unwrap_or_default());
            writeln!(f, "\nNo call started more than {max_start_delay} behind its schedule.")?;
        }
        Ok(())
    }
}

pub(crate) fn format_short_duration(duration: Duration) -> String {
    match duration.as_nanos() {
        0 => "0".into(),
        1..1_000 | 100_000_000..1_000_000_000 => format!("{duration:.0?}"),
        _ => format!("{duration:.1?}"),
    }
}
