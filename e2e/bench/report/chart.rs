//! The main figures as bars, one panel each.

use super::{Figure, Results};
use crate::Contender;

const PANELS: [Figure; 6] = [
    Figure::Latency,
    Figure::Burst,
    Figure::CreateRequests,
    Figure::BurstCpu,
    Figure::StockMemory,
    Figure::AfterSigterm,
];
/// Upstream at its defaults is left out: beside its burst, no other bar would show.
const BARS: [(Contender, &str); 4] = [
    (Contender::Floor, "#afb8c1"),
    (Contender::Direct, "#0969da"),
    (Contender::Pair, "#80bfff"),
    (Contender::UpstreamTuned, "#d4760a"),
];
const COLUMNS: usize = 2;
const PANEL_WIDTH: usize = 420;
const PANEL_HEIGHT: usize = 136;
const ROW_HEIGHT: usize = 22;
const LABEL_WIDTH: f64 = 124.0;
const LONGEST_BAR: f64 = 216.0;

pub fn svg(results: &Results) -> String {
    let (width, height) = (COLUMNS * PANEL_WIDTH, PANELS.len().div_ceil(COLUMNS) * PANEL_HEIGHT + 8);
    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">"#
        ),
        "<title>Medians of the benchmark. Shorter is better.</title>".into(),
        r#"<rect width="100%" height="100%" fill="white"/>"#.into(),
    ];
    for (index, figure) in PANELS.into_iter().enumerate() {
        let (x, y) = (index % COLUMNS * PANEL_WIDTH, index / COLUMNS * PANEL_HEIGHT);
        lines.push(format!(r#"<g transform="translate({x} {y})" font-family="sans-serif" font-size="13">"#));
        lines.extend(panel(results, figure));
        lines.push("</g>".into());
    }
    lines.join("\n") + "\n</svg>\n"
}

fn panel(results: &Results, figure: Figure) -> Vec<String> {
    let bars =
        Vec::from_iter(BARS.iter().filter_map(|(who, colour)| Some((who, colour, results.median(figure, *who)?))));
    let longest = bars.iter().map(|(.., value)| *value).fold(f64::MIN_POSITIVE, f64::max);
    let mut lines = vec![format!(r#"<text x="16" y="28" font-weight="bold">{}</text>"#, figure.title())];
    for (row, (who, colour, value)) in bars.into_iter().enumerate() {
        let (top, length) = (40 + row * ROW_HEIGHT, (LONGEST_BAR * value / longest).max(1.0));
        let text = |x: f64, text: &str| format!(r#"<text x="{x:.0}" y="{}">{text}</text>"#, top + 13);
        lines.extend([
            text(16.0, who.title()),
            format!(r#"<rect x="{LABEL_WIDTH}" y="{top}" width="{length:.1}" height="16" fill="{colour}"/>"#),
            text(LABEL_WIDTH + length + 6.0, &figure.show(value)),
        ]);
    }
    lines
}
