//! The tables that both databases have. From these come the statements that write whole rows, and that copy a cluster.

use std::sync::OnceLock;

use super::Kind;

type Column = (&'static str, Kind);

pub struct Table {
    pub name: &'static str,
    key: &'static [Column],
    rest: &'static [Column],
    statements: [OnceLock<String>; 4],
}

macro_rules! tables {
    ($($constant:ident = $name:ident [$($key:ident $key_kind:ident),*] [$($rest:ident $rest_kind:ident),+];)+) => {
        $(pub static $constant: Table = Table {
            name: stringify!($name),
            key: &[$((stringify!($key), Kind::$key_kind)),*],
            rest: &[$((stringify!($rest), Kind::$rest_kind)),+],
            statements: [const { OnceLock::new() }; 4],
        };)+
        pub static ALL: &[&Table] = &[$(&$constant),+];
    };
}

// The key's columns, and then the others.
tables! {
    COUNTERS = counters [] [job Int, node Int, assignment Int, machine Int];
    JOBS = jobs [id Int] [name Text, owner Text, submitted Int, request_key Bytes, table_file Text, upload_file Text,
        spec Text];
    PROGRESS = progress [job Int] [state Int, round Int, record Text];
    DELETED_JOBS = deleted_jobs [id Int] [table_file Text, upload_file Text];
    TASKS = tasks [job Int, idx Int] [attempts Int, history Text, state Int, sequence Int, result Int,
        checkpoint Text];
    SPENT_CHECKPOINTS = spent_checkpoints [job Int, idx Int] [record Text];
    ATTEMPTS = attempts [job Int, idx Int, number Int] [assignment Int, node Int, outcome Int, charged Bool,
        exit_code Int, signal Int, reason Text, started Int, elapsed_us Int, cpu_us Int, peak_memory Int,
        stdout_bytes Int, stderr_bytes Int, outputs_bytes Int, stdout Bytes, stderr Bytes];
    USAGE = usage [job Int, measure Int, bucket Int] [count Int, least Int, most Int];
    ASSIGNMENTS = assignments [id Int] [job Int, idx Int, running Bool, record Text];
    CHUNKS = chunks [job Int, assignment Int, stream Int, start Int] [length Int, position Int, segment Int];
    METRICS = metrics [job Int, assignment Int] [reach Int, latest Text];
    SCORES = scores [job Int, idx Int, rung Int] [score Int];
    NODES = nodes [id Int] [name Text, record Text];
    POOLS = pools [name Text] [record Text];
    MACHINES = machines [name Text] [record Text];
    POOL_FILES = pool_files [file Text, pool Text] [former Bool];
    NODE_LOGS = node_logs [node Text, reach Int] [lines Text];
    EVENTS = events [id Int] [time Int, kind Text, message Text, job Int, node Text, pool Text, author Text];
    NOTIFICATIONS = notifications [number Int] [id Text, tries Int, open_to Text, record Text];
    TOKENS = tokens [name Text] [role Int, hash Bytes, created Int, in_data_folder Bool, share Int];
    SESSIONS = sessions [hash Bytes] [token Bytes, expires Int];
    HISTORY = history [step Int, second Int] [samples Int, watched_ms Int, succeeded Int, failed Int, pending Int,
        running Int, nodes_ready Int, nodes_troubled Int, nodes_other Int];
    SECRETS = secrets [name Text] [sealed Bytes, author Text, updated Int];
    SETTINGS = settings [name Text] [value Text];
    JOB_SIZES = job_sizes [job Int] [round Int, noticed Int, bytes Int];
}

fn listed<'a>(columns: impl IntoIterator<Item = &'a Column>, word: impl Fn(&str) -> String) -> String {
    columns.into_iter().map(|(name, _)| word(name)).collect::<Vec<_>>().join(", ")
}

impl Table {
    pub fn columns(&self) -> impl Iterator<Item = &'static Column> + use<> {
        self.key.iter().chain(self.rest)
    }

    pub fn kinds(&self) -> impl Iterator<Item = Kind> + use<> {
        self.columns().map(|(_, kind)| *kind)
    }

    /// Attempts keep the order in which they were stored.
    pub fn select_all(&self) -> String {
        let order = match self.key {
            [] => "1".to_owned(),
            _ if self.name == ATTEMPTS.name => "rowid".to_owned(),
            key => listed(key, str::to_owned),
        };
        format!("SELECT {} FROM {} ORDER BY {order}", listed(self.columns(), str::to_owned), self.name)
    }

    pub(super) fn put_one(&self) -> &str {
        self.statements[0].get_or_init(|| self.put(|marks| format!("VALUES ({marks})")))
    }

    /// Takes an array for each column.
    pub(super) fn put_many(&self) -> &str {
        self.statements[1].get_or_init(|| self.put(|marks| format!("SELECT * FROM unnest({marks})")))
    }

    pub(super) fn remove_one(&self) -> &str {
        self.statements[2].get_or_init(|| format!("DELETE FROM {} WHERE {} = ?", self.name, self.key[0].0))
    }

    pub(super) fn remove_many(&self) -> &str {
        self.statements[3].get_or_init(|| format!("DELETE FROM {} WHERE {} = ANY(?)", self.name, self.key[0].0))
    }

    fn put(&self, rows: impl Fn(String) -> String) -> String {
        let (names, rows) = (listed(self.columns(), str::to_owned), rows(listed(self.columns(), |_| "?".to_owned())));
        let insert = format!("INSERT INTO {} ({names}) {rows}", self.name);
        if self.key.is_empty() {
            return insert;
        }
        let changes = listed(self.rest, |name| format!("{name} = excluded.{name}"));
        format!("{insert} ON CONFLICT ({}) DO UPDATE SET {changes}", listed(self.key, str::to_owned))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Store;

    /// A column that is missing here would be lost in a move between the databases.
    #[test]
    fn every_column_of_the_database_is_listed() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&folder.path().join("muster.db")).unwrap();
        let sql = "SELECT t.name || '.' || c.name FROM sqlite_schema t, pragma_table_info(t.name) c
                   WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite%' ORDER BY 1";
        let stored: Vec<String> = store.read(|view| view.0.all(sql, (), |row| row.get(0))).unwrap();
        let names =
            |table: &&'static Table| table.columns().map(|(name, _)| format!("{}.{name}", table.name)).collect();
        let mut listed = ALL.iter().map(names).collect::<Vec<Vec<_>>>().concat();
        listed.sort();
        assert_eq!(listed, stored);
    }
}
