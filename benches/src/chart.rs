//! Draws the main hit benchmarks as an SVG bar chart, with one panel for each benchmark.

use std::fmt::Write;

use anyhow::{Result, ensure};

use crate::table::{STAMPEDE_CACHED, Table, format_value};

const PANELS: [&str; 3] = ["hit/hot/1-thread", "hit/hot/2-threads", "hit/zipf-10k/1-thread"];

const LABEL_WIDTH: f64 = 150.0;
const PANEL_WIDTH: f64 = 240.0;
const MAX_BAR_WIDTH: f64 = 185.0;
const HEADER_HEIGHT: f64 = 72.0;
const ROW_HEIGHT: f64 = 26.0;

pub(crate) fn draw_chart(tables: &[(&str, Table)]) -> Result<String> {
    let panels: Vec<_> = (tables.iter())
        .filter_map(|(name, table)| PANELS.contains(name).then_some(table))
        .collect();
    ensure!(!panels.is_empty(), "`--svg` requires one of the benchmarks {PANELS:?}");
    let get_value = |table: &Table, name: &str| {
        let row = table.rows.iter().find(|row| row.name == name);
        row.map(|row| row.values[0])
    };
    let mut rows: Vec<_> = panels[0].rows.iter().collect();
    rows.retain(|row| panels.iter().all(|table| get_value(table, &row.name).is_some()));
    rows.sort_by(|a, b| a.values[0].total_cmp(&b.values[0]));

    let width = LABEL_WIDTH + PANEL_WIDTH * panels.len() as f64;
    let height = HEADER_HEIGHT + ROW_HEIGHT * rows.len() as f64 + 10.0;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%" height="100%" rx="6" fill="#fff"/>
<text x="16" y="27" font-size="15"><tspan font-weight="bold">Nanoseconds for a cache hit</tspan> (shorter is better; each panel has its own scale)</text>
"##
    );
    for (column, table) in panels.iter().enumerate() {
        let x = LABEL_WIDTH + PANEL_WIDTH * column as f64;
        let (y, title) = (HEADER_HEIGHT - 12.0, &table.title);
        writeln!(svg, r#"<text x="{x}" y="{y}">{title}</text>"#)?;
        let times: Vec<_> = (rows.iter().filter_map(|row| get_value(table, &row.name))).collect();
        let max_time = times.iter().copied().fold(0.0, f64::max);
        for (row_index, (row, time)) in rows.iter().zip(times).enumerate() {
            let (y, length) =
                (HEADER_HEIGHT + ROW_HEIGHT * row_index as f64, MAX_BAR_WIDTH * time / max_time);
            let (colour, weight) = match row.name.as_str() {
                STAMPEDE_CACHED => ("#0969da", "bold"),
                _ => ("#afb8c1", "normal"),
            };
            let format_label = |x: f64, anchor, text: &str| {
                let y = y + 14.0;
                format!(
                    r#"<text x="{x:.1}" y="{y}" text-anchor="{anchor}" font-weight="{weight}">{text}</text>"#
                )
            };
            if column == 0 {
                svg += &format_label(x - 10.0, "end", &row.name);
            }
            svg += &format_label(x + length + 6.0, "start", &format_value(time));
            writeln!(
                svg,
                r#"<rect x="{x}" y="{y}" width="{length:.1}" height="18" fill="{colour}"/>"#
            )?;
        }
    }
    Ok(svg + "</svg>\n")
}
