//! Measurements, and the tables made of them.

/// What one round of one work has measured.
#[derive(Clone, Default)]
pub struct Figures(Vec<(String, f64)>);

impl Figures {
    pub fn with(mut self, name: &str, value: f64) -> Self {
        self.0.push((name.to_owned(), value));
        self
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }
}

/// The value that this share of the values does not pass.
pub fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() as f64 * share).ceil() as usize).clamp(1, values.len()) - 1]
}

/// The least, the median and the most.
pub fn spread(rounds: &[Figures], name: &str) -> [f64; 3] {
    let named = rounds.iter().flat_map(|round| &round.0).filter(|(other, _)| other == name);
    let values: Vec<_> = named.map(|(_, value)| *value).collect();
    [0.0, 0.5, 1.0].map(|share| quantile(values.clone(), share))
}

/// With about three digits, and all that stand before the point.
pub fn number(value: f64) -> String {
    match value {
        0.0 => "0".to_owned(),
        ..0.1 => format!("{value:.3}"),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => muster_model::number(value.round() as u64),
    }
}

/// Each column holds the rounds at one divisor.
pub fn table(title: &str, divisors: &[u32], columns: &[Vec<Figures>]) -> String {
    let heading = |divisor: &u32| if *divisor == 1 { "Full size".to_owned() } else { format!("At 1/{divisor}") };
    let row = |first: &str, cells: Vec<String>| format!("| {first} | {} |", cells.join(" | "));
    let mut rows =
        vec![row(title, divisors.iter().map(heading).collect()), row("---", vec!["---".into(); columns.len()])];
    for name in columns[0][0].names() {
        let cell = |rounds: &Vec<Figures>| match spread(rounds, name).map(number) {
            [least, median, most] if least == most => median,
            [least, median, most] => format!("{median} ({least} to {most})"),
        };
        rows.push(row(name, columns.iter().map(cell).collect()));
    }
    rows.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_is_the_median_and_the_range() {
        let rounds = |values: [f64; 3]| values.map(|value| Figures::default().with("Rate", value)).to_vec();
        let table = table("Work", &[10, 1], &[rounds([0.5; 3]), rounds([20_040.0, 99.0, 999.6])]);
        let expected = "| Work | At 1/10 | Full size |\n| --- | --- | --- |\n| Rate | 0.50 | 1,000 (99.0 to 20,040) |";
        assert_eq!(table, expected);
    }

    #[test]
    fn one_slow_answer_in_a_hundred_is_beyond_the_99th_percentile() {
        assert_eq!(quantile((1..=100).map(f64::from).collect(), 0.99), 99.0);
    }
}
