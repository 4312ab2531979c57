//! Formats statistics as text tables.

use std::fmt;

use super::{OriginStats, Report, Stats};

/// A column's heading, and the function that formats its cell.
type Column<S> = (&'static str, fn(&S) -> String);

const CACHE_COLUMNS: &[Column<Stats>] = &[
    ("cache", |stats| stats.name.escape_debug().to_string()),
    ("hit ratio", |stats| format!("{:.1}%", stats.hit_ratio() * 100.0)),
    ("fresh", |stats| stats.fresh_hits.to_string()),
    ("stale", |stats| stats.stale_hits.to_string()),
    ("negative", |stats| stats.negative_hits.to_string()),
    ("misses", |stats| stats.misses.to_string()),
    ("coalesced", |stats| stats.coalesced.to_string()),
    ("loads", |stats| stats.loads.total().to_string()),
    ("failed", |stats| stats.outcomes.failures().to_string()),
    ("running", |stats| stats.loads_running.to_string()),
    ("p50", |stats| format!("{:.0?}", stats.load_time.p50())),
    ("p99", |stats| format!("{:.0?}", stats.load_time.p99())),
    ("refusals", |stats| stats.refusals.to_string()),
    ("entries", |stats| stats.entries.to_string()),
    ("weight", |stats| stats.weight.to_string()),
    ("evictions", |stats| stats.evictions.to_string()),
    ("mode", |stats| if stats.inline { "inline" } else { "spawned" }.to_owned()),
];

const ORIGIN_COLUMNS: &[Column<OriginStats>] = &[
    ("origin", |stats| stats.name.escape_debug().to_string()),
    ("in use", |stats| stats.permits_in_use.to_string()),
    ("limit", |stats| stats.limit.map_or("-".to_owned(), |limit| limit.to_string())),
    ("queued", |stats| stats.queued.to_string()),
    ("breaker", |stats| stats.breaker.to_string()),
];

fn write_table<S>(f: &mut fmt::Formatter<'_>, columns: &[Column<S>], rows: &[S]) -> fmt::Result {
    let mut lines = vec![String::new(); rows.len() + 1];
    for (index, (heading, format_cell)) in columns.iter().enumerate() {
        let cells: Vec<_> =
            [heading.to_string()].into_iter().chain(rows.iter().map(format_cell)).collect();
        let width = cells.iter().map(|cell| cell.chars().count()).max().unwrap_or(0);
        for (line, cell) in lines.iter_mut().zip(cells) {
            *line +=
                &if index == 0 { format!("{cell:width$}") } else { format!("  {cell:>width$}") };
        }
    }
    f.write_str(&lines.join("\n"))
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_table(f, CACHE_COLUMNS, std::slice::from_ref(self))
    }
}

impl fmt::Display for OriginStats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_table(f, ORIGIN_COLUMNS, std::slice::from_ref(self))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_table(f, CACHE_COLUMNS, &self.caches)?;
        if !self.origins.is_empty() {
            f.write_str("\n\n")?;
            write_table(f, ORIGIN_COLUMNS, &self.origins)?;
        }
        Ok(())
    }
}
