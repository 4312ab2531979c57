//! Draws a report as SVG: one row per run, with origin queries on the left and waiters on the
//! right.

use plotters::coord::Shift;
use plotters::prelude::*;

use crate::report::{Report, format_short_duration};
use crate::span_log::SpanLog;
use crate::traffic::Run;

const WIDTH: u32 = 960;
const HEADER_HEIGHT: u32 = 96;
const ROW_HEIGHT: u32 = 136;
const BUCKET_COUNT: usize = 400;
const TEXT_COLOUR: RGBColor = RGBColor(31, 35, 40);
const SECONDARY_TEXT_COLOUR: RGBColor = RGBColor(89, 99, 110);
const AXIS_COLOUR: RGBColor = RGBColor(209, 217, 224);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

struct Column {
    heading: &'static str,
    colour: RGBColor,
    get_log: fn(&Run) -> &SpanLog,
    format_summary: fn(&Run) -> String,
}

const COLUMNS: [Column; 2] = [
    Column {
        heading: "Queries running at the origin",
        colour: RGBColor(207, 34, 46),
        get_log: |run| &run.queries,
        format_summary: |run| {
            format!("{} queries, peak {}", run.queries.len(), run.queries.get_peak_concurrency())
        },
    },
    Column {
        heading: "Callers waiting",
        colour: RGBColor(9, 105, 218),
        get_log: |run| &run.waits,
        format_summary: |run| {
            let (waiter_count, p99) =
                (run.waits.len(), format_short_duration(run.get_latency_quantile(0.99)));
            format!("{waiter_count} waited, {} errors, p99 {p99}", run.error_count)
        },
    },
];

pub(crate) fn draw_chart(report: &Report) -> anyhow::Result<String> {
    let mut svg = String::new();
    let height = HEADER_HEIGHT + ROW_HEIGHT * report.runs.len() as u32;
    draw_page(SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area(), report)?;
    Ok(svg)
}

fn draw_page(page: Area<'_>, report: &Report) -> anyhow::Result<()> {
    page.fill(&WHITE)?;
    page.draw_text(&report.title, &create_bold_style(24, &TEXT_COLOUR), (16, 16))?;
    page.draw_text(&report.format_subtitle(), &create_plain_style(17), (16, 42))?;

    for (column, area) in COLUMNS.iter().zip(page.split_evenly((1, COLUMNS.len()))) {
        let (header, body) = area.split_vertically(HEADER_HEIGHT);
        header.draw_text(column.heading, &create_bold_style(19, &column.colour), (16, 74))?;
        let panels = body.split_evenly((report.runs.len(), 1));
        for (run, panel) in report.runs.iter().zip(panels) {
            panel.draw_text(run.name, &create_bold_style(16, &TEXT_COLOUR), (16, 8))?;
            panel.draw_text(&(column.format_summary)(run), &create_plain_style(16), (196, 8))?;
            draw_timeline(&panel, report, column, run)?;
        }
    }
    Ok(page.present()?)
}

fn draw_timeline(
    panel: &Area<'_>,
    report: &Report,
    column: &Column,
    run: &Run,
) -> anyhow::Result<()> {
    let seconds = report.get_timeline_duration().as_secs_f64();
    let scale = report.get_timeline_scale(column.get_log);
    let mut chart = ChartBuilder::on(panel)
        .margin_top(30)
        .margin_right(24)
        .x_label_area_size(26)
        .y_label_area_size(56)
        .build_cartesian_2d(0.0..seconds, 0..scale)?;
    chart
        .configure_mesh()
        .disable_mesh()
        .axis_style(AXIS_COLOUR)
        .label_style(create_plain_style(14))
        .x_labels(7)
        .x_label_formatter(&|seconds| format!("{}s", *seconds as f32))
        .y_labels(4)
        .draw()?;

    // The minimum bar height keeps one query visible on a scale of thousands.
    let min_height = scale / 30;
    let time = |bucket_index: usize| seconds * bucket_index as f64 / BUCKET_COUNT as f64;
    let timeline =
        (column.get_log)(run).build_timeline(report.get_timeline_duration(), BUCKET_COUNT);
    let mut outline = vec![(0.0, 0)];
    let mut bucket_index = 0;
    for level in timeline.chunk_by(PartialEq::eq) {
        let height = if level[0] > 0 { level[0].max(min_height) } else { 0 };
        outline.extend([(time(bucket_index), height), (time(bucket_index + level.len()), height)]);
        bucket_index += level.len();
    }
    outline.push((seconds, 0));
    chart.draw_series([Polygon::new(outline, column.colour)])?;
    Ok(())
}

fn create_plain_style(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&SECONDARY_TEXT_COLOUR)
}

fn create_bold_style(size: u32, colour: &RGBColor) -> TextStyle<'static> {
    let font = ("sans-serif", size).into_font();
    font.style(FontStyle::Bold).color(colour)
}
