//! The README's chart.

use crate::report::{Figures, number, spread};

const LABELS: f64 = 130.0;
const BARS: f64 = 420.0;
const ROW: usize = 32;

/// One bar for each figure whose name ends in `unit`: the median, with a line for the range.
pub fn bars(title: &str, unit: &str, rounds: &[Figures]) -> String {
    let named = rounds[0].names().filter_map(|name| Some((name.strip_suffix(unit)?, spread(rounds, name))));
    let bars: Vec<_> = named.collect();
    let top = bars.iter().map(|(_, [.., most])| *most).fold(0.0, f64::max);
    let (title, height) = (title.replace('`', ""), (bars.len() + 1) * ROW + 12);
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 620 {height}" width="620" font-family="sans-serif" font-size="14" fill="#1f2328">
<rect width="100%" height="100%" rx="6" fill="#fff"/>
<text x="12" y="24" font-weight="bold">{title}{unit}</text>
"##
    );
    for (row, (name, rates)) in bars.into_iter().enumerate() {
        let ([least, median, most], y) = (rates.map(|rate| (rate / top * BARS).round()), (row + 1) * ROW + 8);
        let colour = if name == "Muster" { "#2f81f7" } else { "#afb8c1" };
        let (name, rate, middle, base) = (name.replace('`', ""), number(rates[1]), y + 11, y + 16);
        let (from, to, label) = (LABELS + least, LABELS + most, LABELS + most + 8.0);
        svg += &format!(
            r##"<text x="12" y="{base}">{name}</text>
<rect x="{LABELS}" y="{y}" width="{median}" height="22" fill="{colour}"/>
<path d="M{from} {middle}H{to}" stroke="#1f2328"/>
<text x="{label}" y="{base}">{rate}</text>
"##
        );
    }
    svg + "</svg>\n"
}
