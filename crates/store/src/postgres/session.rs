//! One connection, for code that blocks. Statements whose answers nobody needs wait, and share one round trip.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    time::Duration,
};

use futures_util::{TryStreamExt, stream::FuturesOrdered};
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::{
    Client, Row, Statement,
    types::{ToSql, Type},
};

use super::{Address, dialect, term::Term};
use crate::{
    Error, Result,
    sql::{Kind, Value},
};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);

/// The planner has no statistics of a table that has just filled, and would keep a plan that reads all of it.
const SETTINGS: &str = "SET search_path = muster; SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;
    SET plan_cache_mode = force_generic_plan; SET default_transaction_isolation = 'read committed';
    SET statement_timeout = 0; SET lock_timeout = 0; SET idle_session_timeout = 0;
    SET idle_in_transaction_session_timeout = '10min';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

type Argument = Box<dyn ToSql + Send + Sync>;

pub struct Session {
    client: Client,
    statements: RefCell<HashMap<String, Statement>>,
    deferred: RefCell<Vec<(Statement, Vec<Argument>)>>,
    waiter: Waiter,
}

/// Runs the connection, but only while somebody waits for it.
struct Waiter {
    runtime: Option<Runtime>,
    deadline: Cell<Duration>,
    term: Term,
}

impl Waiter {
    fn wait<T>(&self, answer: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        let deadline = self.deadline.get();
        self.runtime.as_ref().expect("it lasts until the drop").block_on(async {
            tokio::select! {
                biased;
                cause = self.term.ended() => Err(Error::Away(cause)),
                answer = tokio::time::timeout(deadline, answer) => match answer {
                    Ok(answer) => Ok(answer?),
                    Err(_) => Err(Error::Away(format!("PostgreSQL has not answered in {}s", deadline.as_secs()))),
                },
            }
        })
    }
}

/// A plain drop would wait for a name lookup that hangs, and is not allowed in async code.
impl Drop for Waiter {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Session {
    /// Every wait ends with the `term`, or after the `deadline`.
    pub(super) fn connect(address: &Address, name: &str, term: Term, deadline: Duration) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let hosts = address.config.get_hosts().len().max(1) as u32;
        let waiter = Waiter { runtime: Some(runtime), deadline: Cell::new(CONNECT_DEADLINE * hosts), term };
        let (client, connection) =
            waiter.wait(address.config.clone().application_name(name).connect(address.tls.clone()))?;
        handle.spawn(connection);
        waiter.deadline.set(deadline);
        let session = Self { client, statements: RefCell::default(), deferred: RefCell::default(), waiter };
        let version = session.waiter.wait(session.client.query_one("SHOW server_version_num", &[]))?;
        if version.try_get::<_, &str>(0)?.parse().is_ok_and(|version: u32| version < 14_0000) {
            return Err(Error::Postgres("Muster needs PostgreSQL 14 or newer".to_owned()));
        }
        session.script(SETTINGS)?;
        Ok(session)
    }

    pub(super) fn set_deadline(&self, deadline: Duration) {
        self.waiter.deadline.set(deadline);
    }

    /// Any number of statements, in PostgreSQL's own words.
    pub(crate) fn script(&self, sql: &str) -> Result<()> {
        self.flush()?;
        self.waiter.wait(self.client.batch_execute(sql))
    }

    pub(super) fn roll_back(&self) -> Result<()> {
        self.deferred.take();
        self.script("ROLLBACK")
    }

    fn prepared(&self, sql: &str, types: impl Iterator<Item = Type>) -> Result<Statement> {
        if let Some(statement) = self.statements.borrow().get(sql) {
            return Ok(statement.clone());
        }
        let types: Vec<_> = types.collect();
        let statement = self.waiter.wait(self.client.prepare_typed(&dialect::statement(sql), &types))?;
        self.statements.borrow_mut().insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    pub(crate) fn defer(&self, sql: &str, values: Vec<Value<'_>>) -> Result<()> {
        let statement = self.prepared(sql, values.iter().map(|value| dialect::single(value.kind())))?;
        let arguments = values.into_iter().map(|value| Box::new(value.into_owned()) as Argument);
        self.deferred.borrow_mut().push((statement, arguments.collect()));
        Ok(())
    }

    /// For a statement that takes all its rows at once, as an array for each column.
    pub(crate) fn defer_columns<'a>(
        &self,
        sql: &str,
        kinds: impl IntoIterator<Item = Kind>,
        rows: impl Iterator<Item = Vec<Value<'a>>>,
    ) -> Result<()> {
        let types: Vec<_> = kinds.into_iter().map(dialect::array).collect();
        let mut columns = vec![Vec::new(); types.len()];
        for row in rows {
            columns.iter_mut().zip(row).for_each(|(column, value)| column.push(value.into_owned()));
        }
        if !columns[0].is_empty() {
            let arguments = columns.into_iter().map(|column| Box::new(column) as Argument).collect();
            let statement = self.prepared(sql, types.into_iter())?;
            self.deferred.borrow_mut().push((statement, arguments));
        }
        Ok(())
    }

    /// Sends the deferred statements together, and gives the first error.
    pub(crate) fn flush(&self) -> Result<()> {
        let deferred = self.deferred.take();
        if deferred.is_empty() {
            return Ok(());
        }
        // Each is sent when it is first polled, and that happens in the order of the list.
        let sent = deferred.iter().map(|(statement, arguments)| {
            self.client.execute_raw(statement, arguments.iter().map(|argument| &**argument as &dyn ToSql))
        });
        self.waiter.wait(sent.collect::<FuturesOrdered<_>>().try_for_each(async |_| Ok(())))
    }

    pub(crate) fn each(
        &self,
        sql: &str,
        values: Vec<Value<'_>>,
        mut see: impl FnMut(&Row) -> Result<()>,
    ) -> Result<()> {
        self.flush()?;
        let statement = self.prepared(sql, values.iter().map(|value| dialect::single(value.kind())))?;
        let mut rows = Box::pin(self.waiter.wait(self.client.query_raw(&statement, &values))?);
        while let Some(row) = self.waiter.wait(rows.try_next())? {
            see(&row)?;
        }
        Ok(())
    }
}
