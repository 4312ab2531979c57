//! The results of one benchmark, and their comparison with its targets.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The row name of this library in every table.
pub(crate) const STAMPEDE_CACHED: &str = "stampede-cached";

#[derive(Serialize, Deserialize)]
pub(crate) struct Table {
    pub(crate) title: String,
    columns: Vec<String>,
    pub(crate) rows: Vec<Row>,
    notes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Row {
    pub(crate) name: String,
    pub(crate) values: Vec<f64>,
}

impl Table {
    pub(crate) fn new(title: impl Into<String>, columns: &[&str]) -> Self {
        Self {
            title: title.into(),
            columns: columns.iter().map(ToString::to_string).collect(),
            rows: Vec::new(),
            notes: Vec::new(),
        }
    }

    pub(crate) fn add_row(&mut self, name: impl Into<String>, values: impl Into<Vec<f64>>) {
        self.rows.push(Row { name: name.into(), values: values.into() });
    }

    pub(crate) fn with_note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }

    pub(crate) fn with_notes_from(mut self, other: Table) -> Self {
        self.notes.extend(other.notes);
        self
    }

    /// Adds a note with the speedup over the fastest peer, in the first column.
    pub(crate) fn compare_with_best_peer(self, target: impl Into<Option<f64>>) -> Self {
        let peers = self.rows.iter().filter(|row| row.name != STAMPEDE_CACHED);
        let best = peers.min_by(|a, b| a.values[0].total_cmp(&b.values[0]));
        let name = best.expect("the table has a peer row").name.clone();
        self.compare_with_peer(&name, target)
    }

    /// Adds a note with the speedup over `peer`, in the first column.
    pub(crate) fn compare_with_peer(self, peer: &str, target: impl Into<Option<f64>>) -> Self {
        let ratio = self.get_value(peer, 0) / self.get_value(STAMPEDE_CACHED, 0);
        let target = target.into().map_or_else(String::new, |target| {
            format!(" (target at least {target}: {})", format_target_status(ratio >= target))
        });
        self.with_note(format!("{peer} / {STAMPEDE_CACHED} = {ratio:.2}{target}"))
    }

    /// Adds a note that compares the ratio of row `name` to row `base` in `column` with `limit`.
    pub(crate) fn check_ratio(self, column: usize, name: &str, base: &str, limit: f64) -> Self {
        let ratio = self.get_value(name, column) / self.get_value(base, column);
        let description = format!("{}: {name} / {base}", self.columns[column]);
        self.check_limit(&description, ratio, limit)
    }

    /// Adds a note that compares `value`, which `description` names, with `limit`.
    pub(crate) fn check_limit(self, description: &str, value: f64, limit: f64) -> Self {
        let status = format_target_status(value <= limit);
        self.with_note(format!("{description} = {value:.2} (target at most {limit}: {status})"))
    }

    pub(crate) fn get_value(&self, name: &str, column: usize) -> f64 {
        let row = self.rows.iter().find(|row| row.name == name);
        row.expect("the table has a row with this name").values[column]
    }
}

pub(crate) fn format_target_status(is_met: bool) -> &'static str {
    if is_met { "met" } else { "MISSED" }
}

/// Formats `value` with one decimal place if it is fractional and below 100, and otherwise none.
pub(crate) fn format_value(value: f64) -> String {
    let precision = usize::from(value.abs() < 100.0 && value.fract() != 0.0);
    format!("{value:.precision$}")
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.rows.iter().map(|row| row.name.len()).max();
        let width = width.unwrap_or(1);
        write!(f, "{}\n\n| {:width$} |", self.title, "")?;
        for column in &self.columns {
            write!(f, " {column:>7} |")?;
        }
        write!(f, "\n|-{:-<width$}-|", "")?;
        for column in &self.columns {
            write!(f, "-{}:|", "-".repeat(column.len().max(7)))?;
        }
        for row in &self.rows {
            write!(f, "\n| {:width$} |", row.name)?;
            for (&value, column) in row.values.iter().zip(&self.columns) {
                write!(f, " {:>1$} |", format_value(value), column.len().max(7))?;
            }
        }
        writeln!(f, "\n")?;
        (self.notes.iter()).try_for_each(|note| writeln!(f, "- {note}"))
    }
}
