//! `muster job results`.

use std::{borrow::Cow, collections::BTreeSet};

use clap::Args;
use muster_model::{JobId, early_stopping::brief, metrics::Metric};
use muster_protocol::api::{PAGE, ResultRow, Results};

use crate::{
    cli::{Form, JobArg},
    cluster::Cluster,
    failure::{Exit, Failure, Result},
    terminal::{self, JsonArray, Table, cell, optional, state, text},
};

/// Sorting them, and finding their columns, takes all rows in memory.
const MOST_ROWS: u32 = 1_000_000;
const MOST_METRICS: usize = 1000;

#[derive(Args)]
pub struct Flags {
    #[command(flatten)]
    job: JobArg,
    /// Sort by this column, least first; -COLUMN puts the greatest first [default: the best first by the metric of
    /// `early_stopping`, or else by index]
    #[arg(long, value_name = "COLUMN", allow_hyphen_values = true)]
    sort: Option<String>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    form: Form,
}

enum Column {
    Index,
    State,
    Param(String),
    Metric(String),
}

pub async fn execute(cluster: &Cluster, Flags { job: JobArg { id }, sort, csv, form }: Flags) -> Result {
    let job = cluster.ask(async |client| client.job(id, Default::default()).await).await?;
    let rule = job.spec.as_ref().map(|spec| &spec["early_stopping"]);
    let rule = |key: &str| rule.and_then(|rule| rule[key].as_str());
    let mut array = JsonArray::default();
    if form.json && sort.as_deref().map_or(rule("metric").is_none(), |sort| sort == "index") {
        each_page(cluster, id, |page| array.extend(&page.rows)).await?;
        return array.finish().and(Ok(Exit::Success));
    }
    if job.tasks.total() > MOST_ROWS {
        let most = text::number(MOST_ROWS);
        return Err(Failure::usage(format!("job {id} has over {most} tasks; read them with --json --sort index")));
    }
    let (mut rows, mut parameters) = (Vec::new(), Vec::new());
    each_page(cluster, id, |page| {
        parameters = page.parameters;
        rows.extend(page.rows);
        Ok(())
    })
    .await?;

    let metrics: BTreeSet<_> = rows.iter().flat_map(|row| row.metrics.keys()).cloned().collect();
    if metrics.len() > MOST_METRICS && !form.json {
        return Err(Failure::usage(format!(
            "job {id} has over {MOST_METRICS} different metrics; read them with --json"
        )));
    }
    let is_missing = |name: &&str| job.tasks.succeeded > 0 && !metrics.contains(*name);
    for name in ["metric", "step"].into_iter().filter_map(rule).filter(is_missing) {
        terminal::note(format!("warning: no task has reported {name:?}, without which `early_stopping` stops none"));
    }
    let columns = columns(parameters, metrics);
    if let Some(sort) = &sort {
        let (column, is_falling) = find(&columns, sort)?;
        rows = sorted(rows, column, is_falling);
    } else if let Some(metric) = rule("metric") {
        rows = sorted(rows, &Column::Metric(metric.to_owned()), rule("goal") == Some("max"));
    }

    let titles = columns.iter().map(|(title, _)| title.clone());
    let mut table = Table::titled(titles.clone().map(|title| text::clean(&title)).collect());
    if csv {
        terminal::print(csv_line(titles))?;
    }
    for page in rows.chunks(PAGE) {
        if form.json {
            array.extend(page)?;
        } else if csv {
            let line = |row| csv_line(columns.iter().map(|(_, column)| column.text(row).unwrap_or_default()));
            terminal::print(page.iter().map(line).collect::<String>())?;
        } else {
            let cells = |row| columns.iter().map(|(_, column)| column.cell(row)).collect();
            terminal::print(table.page(page.iter().map(cells)))?;
        }
    }
    if form.json {
        array.finish()?;
    }
    Ok(Exit::Success)
}

async fn each_page(cluster: &Cluster, job: JobId, mut take: impl FnMut(Results) -> Result<()>) -> Result<()> {
    let mut after = None;
    loop {
        let page = cluster.ask(async |client| client.results(job, after).await).await?;
        after = page.rows.last().filter(|_| page.more).map(|row| row.index);
        take(page)?;
        if after.is_none() {
            return Ok(());
        }
    }
}

/// Each with a title of its own: a name that is taken gets its kind in front.
fn columns(parameters: Vec<String>, metrics: BTreeSet<String>) -> Vec<(String, Column)> {
    let mut columns = vec![("index".to_owned(), Column::Index), ("state".to_owned(), Column::State)];
    let mut titles: BTreeSet<_> = columns.iter().map(|(title, _)| title.clone()).collect();
    let parameters = parameters.into_iter().map(|name| ("params", name.clone(), Column::Param(name)));
    let metrics = metrics.into_iter().map(|name| ("metrics", name.clone(), Column::Metric(name)));
    for (kind, mut title, column) in parameters.chain(metrics) {
        while !titles.insert(title.clone()) {
            title = format!("{kind}.{title}");
        }
        columns.push((title, column));
    }
    columns
}

/// With whether the greatest is to come first.
fn find<'a>(columns: &'a [(String, Column)], sort: &str) -> Result<(&'a Column, bool)> {
    let titled = |wanted: &str| columns.iter().find(|(title, _)| title == wanted).map(|(_, column)| column);
    let falling = || Some((titled(sort.strip_prefix('-')?)?, true));
    titled(sort).map(|column| (column, false)).or_else(falling).ok_or_else(|| {
        let titles: Vec<_> = columns.iter().take(50).map(|(title, _)| title.as_str()).collect();
        Failure::usage(format!("--sort: there is no column {sort:?}; there are {}", titles.join(", ")))
    })
}

/// Either way, numbers come before text, and what is missing or not finite comes last. Ties stay in order.
fn sorted(rows: Vec<ResultRow>, column: &Column, is_falling: bool) -> Vec<ResultRow> {
    let key = |row: &ResultRow| match column.text(row).map(|text| (text.trim().parse::<f64>(), text)) {
        Some((Ok(number), _)) if number.is_finite() => (0, number, String::new()),
        Some((Err(_), text)) => (1, 0.0, text),
        _ => (2, 0.0, String::new()),
    };
    let mut keyed: Vec<_> = rows.into_iter().map(|row| (key(&row), row)).collect();
    keyed.sort_by(|(one, _), (other, _)| {
        let order = one.1.total_cmp(&other.1).then_with(|| one.2.cmp(&other.2));
        one.0.cmp(&other.0).then(if is_falling { order.reverse() } else { order })
    });
    keyed.into_iter().map(|(_, row)| row).collect()
}

impl Column {
    fn text(&self, row: &ResultRow) -> Option<String> {
        match self {
            Self::Index => Some(row.index.to_string()),
            Self::State if row.stopped_early.is_some() => Some("stopped_early".to_owned()),
            Self::State => Some(row.state.to_string()),
            Self::Param(name) => row.params.get(name).cloned(),
            Self::Metric(name) => row.metrics.get(name).map(Metric::text),
        }
    }

    fn cell(&self, row: &ResultRow) -> comfy_table::Cell {
        let text = self.text(row);
        match (self, text.as_ref().and_then(|text| text.parse::<f64>().ok())) {
            (Self::State, _) => state(&text.unwrap_or_default()),
            (Self::Metric(_), Some(number)) if number.is_finite() && number.fract() != 0.0 => cell(brief(number)),
            _ => optional(text),
        }
    }
}

fn csv_line(cells: impl Iterator<Item = String>) -> String {
    cells.map(|text| csv_cell(&text).into_owned()).collect::<Vec<_>>().join(",") + "\n"
}

/// A spreadsheet would run text that starts like a formula, so that gets a `'` in front.
fn csv_cell(text: &str) -> Cow<'_, str> {
    let is_number = text.parse::<f64>().is_ok_and(f64::is_finite);
    let is_formula = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    let text = if *terminal::STDOUT_IS_TERMINAL { Cow::Owned(text::clean(text)) } else { Cow::Borrowed(text) };
    let text = if is_formula && !is_number { Cow::Owned(format!("'{text}")) } else { text };
    if text.contains([',', ';', '"', '\n', '\r', '\t']) {
        format!("\"{}\"", text.replace('"', "\"\"")).into()
    } else {
        text
    }
}
