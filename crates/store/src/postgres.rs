//! The primitives on PostgreSQL. Statements are pipelined, so a whole batch is locked, read and written in a few round trips.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{TryStreamExt, try_join};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use smol_str::SmolStr;
use tokio::runtime::Runtime;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Config, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::backend::{Backend, Changes, Opened, Span};
use crate::{Error, FORMAT, Key};

const TIMEOUT: Duration = Duration::from_secs(10);
/// The slowest link that a large batch is given time for.
const MIN_BYTES_PER_SECOND: usize = 1 << 20;
/// Matches the timeout in `BEGIN`.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
const RECORDS_PER_QUERY: u64 = 4096;
/// Each set of tables that a batch changes has its own statement, which the server keeps.
const MAX_PREPARED: usize = 256;

/// A commit must be on disk whatever the server's default.
const SESSION: &str = "
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off;
    SET jit = off;";

/// A node that freezes while it holds the lock is cut off, so that the others can go on.
const BEGIN: &str = "
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '5s';
    SELECT pg_advisory_xact_lock('sayso_head'::regclass::oid::bigint);";

const SELECT_HEAD: &str = "
    SELECT format, generation, (SELECT coalesce(max(id), 0) FROM sayso_records),
        (extract(epoch FROM clock_timestamp()) * 1000000)::bigint
    FROM sayso_head";

/// The content columns that `ANALYZE` samples, or has sampled, into `pg_stats`.
const SELECT_SAMPLED_COLUMNS: &str = "
    SELECT attrelid::regclass::text, a.attname::text
    FROM pg_attribute a JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace
    WHERE attrelid IN (SELECT to_regclass('sayso_' || name) FROM unnest($1::text[]) name)
        AND a.attname IN ('line', 'value')
        AND (attstattarget IS DISTINCT FROM 0 OR EXISTS (
            SELECT FROM pg_stats s WHERE (s.schemaname, s.tablename, s.attname) = (nspname, relname, a.attname)))";

pub struct Postgres {
    tables: &'static [&'static str],
    client: Client,
    statements: HashMap<String, Statement>,
    generation: Option<i64>,
    /// A call timed out or failed, so what the server is doing is unknown.
    broken: bool,
    runtime: Background,
}

/// Drives the connection while a call blocks on it. It may be dropped on any thread.
struct Background(Option<Runtime>);

type Parameter<'a> = Box<dyn ToSql + Sync + 'a>;
type Parameters<'a> = Vec<Parameter<'a>>;

impl Postgres {
    pub fn open(url: &str, ca: Option<&Path>, tables: &'static [&'static str]) -> Result<Self, Error> {
        // Here `require` verifies everything, so libpq's stricter modes mean the same.
        let url = url
            .trim()
            .replace("sslmode=verify-full", "sslmode=require")
            .replace("sslmode=verify-ca", "sslmode=require");
        let mut config: Config = url.parse().map_err(Error::unavailable)?;
        if config.get_ssl_mode() == SslMode::Prefer {
            // "Prefer" falls back to clear text silently. Beyond this machine only `sslmode=disable` may ask for that.
            let local =
                config.get_hosts().iter().all(is_local) && config.get_hostaddrs().iter().all(|ip| ip.is_loopback());
            config.ssl_mode(if local { SslMode::Disable } else { SslMode::Require });
        }
        let tls = tls(ca, config.get_ssl_mode())?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::unavailable)?;
        let runtime = Background(Some(runtime));
        let client = runtime.wait(TIMEOUT, async {
            let (client, connection) = config.application_name("sayso").connect(tls).await?;
            tokio::spawn(connection);
            client.batch_execute(SESSION).await.map(|()| client)
        })?;
        let mut postgres =
            Self { tables, client, statements: HashMap::new(), generation: None, broken: false, runtime };
        postgres.create_tables(tables)?;
        Ok(postgres)
    }

    fn create_tables(&mut self, tables: &[&str]) -> Result<(), Error> {
        let names: Vec<_> = tables.iter().chain(&["head"]).map(|table| format!("sayso_{table}")).collect();
        let missing = "SELECT name FROM unnest($1::text[]) name WHERE to_regclass(name) IS NULL";
        if !self.call(async |client| client.query(missing, &[&names]).await)?.is_empty() {
            let keyed = |table| {
                format!(
                    "CREATE TABLE IF NOT EXISTS sayso_{table} (key text COLLATE \"C\" PRIMARY KEY, value text NOT NULL);
                     ALTER TABLE sayso_{table} ALTER value SET STATISTICS 0;"
                )
            };
            let create = format!(
                "BEGIN;
                 SELECT pg_advisory_xact_lock(hashtext('sayso tables'));
                 CREATE TABLE IF NOT EXISTS sayso_head (format integer NOT NULL, generation bigint NOT NULL);
                 INSERT INTO sayso_head SELECT {FORMAT}, 0 WHERE NOT EXISTS (SELECT FROM sayso_head);
                 CREATE TABLE IF NOT EXISTS sayso_records (id bigint PRIMARY KEY, line text NOT NULL);
                 ALTER TABLE sayso_records ALTER line SET STATISTICS 0;
                 {}
                 COMMIT;",
                tables.iter().map(keyed).collect::<String>()
            );
            self.call(async |client| client.batch_execute(&create).await)?;
        }
        let head = self.call(async |client| client.query_one("SELECT format FROM sayso_head", &[]).await)?;
        supported(head.try_get(0).map_err(Error::unavailable)?)
    }

    fn call<T>(&mut self, call: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>) -> Result<T, Error> {
        self.runtime.wait(TIMEOUT, call(&self.client)).inspect_err(|_| self.broken = true)
    }

    /// Stops `ANALYZE` from copying records and rows into `pg_stats`, and drops the copies that it has made.
    fn remove_statistics(&mut self) -> Result<(), Error> {
        let tables = [self.tables, &["records"]].concat();
        for row in self.call(async |client| client.query(SELECT_SAMPLED_COLUMNS, &[&tables]).await)? {
            let table: &str = row.try_get(0).map_err(Error::unavailable)?;
            let column: &str = row.try_get(1).map_err(Error::unavailable)?;
            // Setting a column to its own type drops its statistics. It needs no superuser and rewrites no row.
            let statements = format!(
                "SET LOCAL lock_timeout = '1s';
                 ALTER TABLE {table} ALTER {column} TYPE text, ALTER {column} SET STATISTICS 0"
            );
            self.runtime.wait(TIMEOUT, self.client.batch_execute(&statements)).map_err(|error| {
                Error::Unavailable(format!("cannot remove the samples of {table} from pg_stats: {error}"))
            })?;
        }
        Ok(())
    }

    fn prepared(&mut self, sql: &str) -> Result<Statement, Error> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.call(async |client| client.prepare(sql).await)?;
        if self.statements.len() == MAX_PREPARED {
            self.statements.clear();
        }
        self.statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    /// One statement, since each costs the server more than a batch's few rows do.
    fn statements_for<'a>(&mut self, changes: &'a Changes) -> Result<Vec<(Statement, Parameters<'a>)>, Error> {
        let (mut steps, mut given): (_, Parameters<'a>) = (Vec::new(), Vec::new());
        let mut place = |parameter| {
            given.push(parameter);
            given.len()
        };
        let (ids, lines) = columns(changes.appended.iter().map(|(id, line)| (id.cast_signed(), line)));
        let (ids, lines) = (place(ids), place(lines));
        steps.push(format!("INSERT INTO sayso_records SELECT * FROM unnest(${ids}::bigint[], ${lines}::text[])"));
        for rows in changes.rows.chunk_by(|a, b| a.0.0 == b.0.0) {
            let Some(((table, _), _)) = rows.first() else { continue };
            let deleted: Vec<_> = rows.iter().filter(|row| row.1.is_none()).map(|((_, key), _)| key.as_str()).collect();
            if deleted.len() < rows.len() {
                let (keys, values) =
                    columns(rows.iter().filter_map(|((_, key), row)| Some((key.as_str(), row.as_ref()?))));
                let (keys, values) = (place(keys), place(values));
                steps.push(format!(
                    "INSERT INTO sayso_{table} SELECT * FROM unnest(${keys}::text[], ${values}::text[])
                     ON CONFLICT (key) DO UPDATE SET value = excluded.value"
                ));
            }
            if !deleted.is_empty() {
                steps.push(format!("DELETE FROM sayso_{table} WHERE key = ANY(${})", place(Box::new(deleted))));
            }
        }
        let steps: Vec<_> = steps.iter().enumerate().map(|(at, step)| format!("step{at} AS ({step})")).collect();
        let all = format!("WITH {} UPDATE sayso_head SET generation = generation + 1", steps.join(", "));
        let mut statements = vec![(self.prepared(&all)?, given)];
        // By itself, since one step does not see a record that another appends.
        if !changes.replaced.is_empty() {
            let (ids, lines) = columns(changes.replaced.iter().map(|(id, line)| (id.cast_signed(), line)));
            let replace = "UPDATE sayso_records r SET line = n.line
                FROM unnest($1::bigint[], $2::text[]) n (id, line) WHERE r.id = n.id";
            statements.push((self.prepared(replace)?, vec![ids, lines]));
        }
        Ok(statements)
    }
}

impl Backend for Postgres {
    fn is_alive(&mut self) -> bool {
        // Lets the connection read anything that the server said meanwhile, such as its farewell.
        let _ = self.call(async |_| {
            tokio::task::yield_now().await;
            tokio::task::yield_now().await;
            Ok(())
        });
        !self.broken && !self.client.is_closed()
    }

    fn begin(&mut self) -> Result<Opened, Error> {
        // A long read can block this. `purge` repeats it, and fails if it cannot finish.
        if self.generation.is_none()
            && let Err(error) = self.remove_statistics()
        {
            tracing::warn!("{error}");
        }
        let head = self.prepared(SELECT_HEAD)?;
        let (format, generation, last, server_time): (i32, i64, i64, i64) = self.call(async |client| {
            let ((), head) = try_join!(client.batch_execute(BEGIN), client.query_one(&head, &[]))?;
            Ok((head.try_get(0)?, head.try_get(1)?, head.try_get(2)?, head.try_get(3)?))
        })?;
        supported(format)?;
        let changed = self.generation.replace(generation) != Some(generation);
        Ok(Opened { last_record: last.cast_unsigned(), changed, server_time: Some(server_time) })
    }

    fn snapshot(&mut self) -> Result<(), Error> {
        self.call(async |client| client.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await)
    }

    fn write(&mut self, changes: &Changes, commit: bool) -> Result<(), Error> {
        let transfer_time = Duration::from_secs((changes.bytes() / MIN_BYTES_PER_SECOND) as u64);
        if !transfer_time.is_zero() {
            // The server counts the time in which a statement is still arriving as idle.
            let seconds = (IDLE_TIMEOUT + transfer_time).as_secs();
            let extend_timeout = format!("SET LOCAL idle_in_transaction_session_timeout = '{seconds}s'");
            self.call(async |client| client.batch_execute(&extend_timeout).await)?;
        }
        let mut statements = self.statements_for(changes)?;
        if commit {
            statements.push((self.prepared("COMMIT")?, Vec::new()));
        }
        self.generation = self.generation.map(|generation| generation + 1);
        // Requests go out in the order of their first poll, which is this order. If one fails, COMMIT rolls back.
        let running = (statements.iter())
            .map(|(sql, given)| self.client.execute_raw(sql, given.iter().map(|p| &**p as &dyn ToSql)));
        let outcome = self.runtime.wait(TIMEOUT + transfer_time, try_join_all(running)).map(drop);
        self.broken |= outcome.is_err();
        outcome
    }

    fn rollback(&mut self) -> Result<(), Error> {
        self.call(async |client| client.batch_execute("ROLLBACK").await)
    }

    fn rows(&mut self, keys: &[Key]) -> Result<Vec<Option<String>>, Error> {
        let mut queries = Vec::new();
        for keys in keys.chunk_by(|a, b| a.0 == b.0) {
            let Some((table, _)) = keys.first() else { continue };
            let sql = format!(
                "SELECT (SELECT value FROM sayso_{table} WHERE key = wanted)
                 FROM unnest($1::text[]) WITH ORDINALITY w (wanted, place) ORDER BY place"
            );
            queries.push((self.prepared(&sql)?, keys.iter().map(|(_, key)| key.as_str()).collect::<Vec<_>>()));
        }
        self.call(async |client| {
            let tables = try_join_all(queries.iter().map(async |(sql, keys)| client.query(sql, &[keys]).await)).await?;
            tables.iter().flatten().map(|row| row.try_get(0)).collect()
        })
    }

    fn scan(&mut self, table: &'static str, spans: &[Span], limit: usize) -> Result<Vec<(SmolStr, String)>, Error> {
        let select = self.prepared(&format!(
            "SELECT key, value FROM unnest($1::text[], $2::text[]) s (low, high),
             LATERAL (SELECT * FROM sayso_{table} WHERE key >= low AND key < high ORDER BY key LIMIT $3) found
             ORDER BY key"
        ))?;
        let (starts, ends): (Vec<_>, Vec<_>) = spans.iter().map(|span| (&span.start, &span.end)).unzip();
        self.call(async |client| {
            let rows = client.query(&select, &[&starts, &ends, &i64::try_from(limit).unwrap_or(i64::MAX)]).await?;
            rows.iter().map(|row| Ok((row.try_get::<_, &str>(0)?.into(), row.try_get(1)?))).collect()
        })
    }

    fn last_record(&mut self) -> Result<u64, Error> {
        let select = self.prepared("SELECT coalesce(max(id), 0) FROM sayso_records")?;
        self.call(async |client| client.query_one(&select, &[]).await?.try_get(0).map(i64::cast_unsigned))
    }

    fn records(&mut self, first: u64, last: u64, each: &mut dyn FnMut(u64, &str) -> bool) -> Result<(), Error> {
        let select = self.prepared("SELECT id, line FROM sayso_records WHERE id BETWEEN $1 AND $2 ORDER BY id")?;
        for start in (first..=last).step_by(RECORDS_PER_QUERY as usize) {
            let bounds = [start, last.min(start + RECORDS_PER_QUERY - 1)].map(u64::cast_signed);
            let mut rows = Box::pin(self.call(async |client| client.query_raw(&select, bounds).await)?);
            // `each` runs outside the runtime, so that it may block on a connection of its own.
            while let Some(row) = self.call(async |_| rows.try_next().await)? {
                let id = row.try_get::<_, i64>(0).map_err(Error::unavailable)?;
                if !each(id.cast_unsigned(), row.try_get(1).map_err(Error::unavailable)?) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn purge(&mut self) -> Result<(), Error> {
        self.remove_statistics()?;
        self.runtime.wait(Duration::from_secs(3600), self.client.batch_execute("VACUUM sayso_records"))
    }
}

impl Background {
    fn wait<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, Error> {
        let runtime = self.0.as_ref().ok_or_else(|| Error::Unavailable("the connection is closed".into()))?;
        let answer = runtime.block_on(async { tokio::time::timeout(limit, call).await });
        answer.map_err(|_| Error::Unavailable("PostgreSQL did not answer in time".into()))?.map_err(|error| {
            // The server's details can quote rows, so only its message goes on.
            error
                .as_db_error()
                .map_or_else(|| Error::unavailable(&error), |said| Error::Unavailable(said.message().to_owned()))
        })
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

fn columns<'a, K: ToSql + Sync + 'a>(pairs: impl Iterator<Item = (K, &'a String)>) -> (Parameter<'a>, Parameter<'a>) {
    let (keys, texts): (Vec<_>, Vec<_>) = pairs.unzip();
    (Box::new(keys), Box::new(texts))
}

fn supported(format: i32) -> Result<(), Error> {
    if format.unsigned_abs() > FORMAT { Err(Error::Newer(format.unsigned_abs())) } else { Ok(()) }
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => name == "localhost" || name.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback()),
        #[cfg(unix)]
        Host::Unix(_) => true,
    }
}

/// The certificate and the host's name are always verified.
fn tls(ca: Option<&Path>, mode: SslMode) -> Result<MakeRustlsConnect, Error> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(match ca {
        _ if mode == SslMode::Disable => Vec::new(),
        Some(file) => {
            let certificates = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
            certificates.map_err(|error| Error::Unavailable(format!("{}: {error}", file.display())))?
        }
        None => rustls_native_certs::load_native_certs().certs,
    });
    let config = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().map_err(Error::unavailable)?;
    Ok(MakeRustlsConnect::new(config.with_root_certificates(roots).with_no_client_auth()))
}
