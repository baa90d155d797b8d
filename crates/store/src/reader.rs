//! Reading what is stored, on connections of its own, so that long reads never hold up the writer.

use std::sync::Arc;

use parking_lot::Mutex;
use smol_str::SmolStr;
use tokio::sync::Semaphore;

use crate::backend::{self, Backend, Changes, Span};
use crate::queue::Queue;
use crate::{Connect, Error, Row, decode};

const CONNECTIONS: usize = 8;
const PAGE_ROWS: usize = 5000;
const PAGE_BYTES: usize = 4 << 20;

pub struct Reader<'a> {
    backend: &'a mut dyn Backend,
}

pub(crate) struct Pool {
    connect: Connect,
    writer: Arc<Queue>,
    idle: Mutex<Vec<Box<dyn Backend>>>,
    slots: Arc<Semaphore>,
}

impl Reader<'_> {
    pub fn get<R: Row>(&mut self, key: &str) -> Result<Option<R>, Error> {
        Ok(self.get_many([key])?.pop().flatten())
    }

    pub fn get_many<'k, R: Row>(&mut self, keys: impl IntoIterator<Item = &'k str>) -> Result<Vec<Option<R>>, Error> {
        let keys: Vec<_> = keys.into_iter().map(R::key).collect();
        let rows = self.backend.rows(&keys)?.into_iter().zip(&keys);
        rows.map(|(text, (_, key))| text.map(|text| decode(key, &text)).transpose()).collect()
    }

    /// Up to `limit` rows of each span.
    pub fn scan<R: Row>(&mut self, spans: &[Span], limit: usize) -> Result<Vec<(SmolStr, R)>, Error> {
        let rows = self.backend.scan(R::TABLE, spans, limit)?.into_iter();
        rows.map(|(key, text)| decode(&key, &text).map(|row| (key, row))).collect()
    }

    /// How many rows `span` has, up to `limit`.
    pub fn count<R: Row>(&mut self, span: Span, limit: usize) -> Result<usize, Error> {
        Ok(self.backend.scan(R::TABLE, &[span], limit)?.len())
    }

    pub fn last_record(&mut self) -> Result<u64, Error> {
        self.backend.last_record()
    }

    pub fn record(&mut self, id: u64) -> Result<String, Error> {
        backend::record(self.backend, id)
    }

    /// Streams the records from `first` to `last`, for as long as `each` gives `true`.
    pub fn records<E: From<Error>>(
        &mut self,
        first: u64,
        last: u64,
        mut each: impl FnMut(u64, &str) -> Result<bool, E>,
    ) -> Result<(), E> {
        let mut outcome = Ok(true);
        self.backend.records(first, last, &mut |id, line| {
            outcome = each(id, line);
            matches!(outcome, Ok(true))
        })?;
        outcome.map(drop)
    }

    /// Every read in `job` sees the same state.
    pub fn snapshot<T, E: From<Error>>(&mut self, job: impl FnOnce(&mut Self) -> Result<T, E>) -> Result<T, E> {
        self.backend.snapshot()?;
        let result = job(self)?;
        self.backend.rollback()?;
        Ok(result)
    }

    /// Drops the copies that the database keeps of replaced records.
    pub fn purge(&mut self) -> Result<(), Error> {
        self.backend.purge()
    }

    /// One transaction at the destination, so an interrupted copy leaves it empty.
    pub(crate) fn copy_to(&mut self, destination: &mut dyn Backend, tables: &[&'static str]) -> Result<u64, Error> {
        if destination.begin()?.last_record > 0 {
            return Err(Error::NotEmpty);
        }
        let (last, mut page, mut bytes) = (self.last_record()?, Changes::default(), 0);
        self.records(1, last, |id, line| {
            page.appended.push((id, line.to_owned()));
            bytes += line.len();
            if bytes >= PAGE_BYTES || id == last {
                destination.write(&std::mem::take(&mut page), false)?;
                bytes = 0;
            }
            Ok::<_, Error>(true)
        })?;
        for table in tables {
            let mut rows = self.backend.scan(table, &[Span::all()], PAGE_ROWS)?;
            while let Some(rest) = rows.last().map(|(key, _)| Span::all().after(key)) {
                page.rows = rows.into_iter().map(|(key, text)| ((*table, key), Some(text))).collect();
                destination.write(&page, false)?;
                rows = self.backend.scan(table, &[rest], PAGE_ROWS)?;
            }
        }
        destination.write(&Changes::default(), true).map(|()| last)
    }
}

impl Pool {
    pub fn new(connect: Connect, writer: Arc<Queue>) -> Arc<Self> {
        Arc::new(Self { connect, writer, idle: Mutex::default(), slots: Arc::new(Semaphore::new(CONNECTIONS)) })
    }

    pub async fn read<T, E>(
        self: Arc<Self>,
        through: u64,
        job: impl FnOnce(&mut Reader<'_>) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<Error> + Send + 'static,
    {
        let writer = self.writer.clone();
        self.run(move |backend| {
            if backend.is_behind()? && backend.last_record()? < through {
                writer.publish()?;
            }
            job(&mut Reader { backend })
        })
        .await
    }

    pub async fn run<T, E>(
        self: Arc<Self>,
        job: impl FnOnce(&mut dyn Backend) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<Error> + Send + 'static,
    {
        let slot = self.slots.clone().acquire_owned().await.map_err(Error::unavailable)?;
        let reading = tokio::task::spawn_blocking(move || {
            let _slot = slot;
            let idle = self.idle.lock().pop().and_then(|mut backend| backend.is_alive().then_some(backend));
            let mut backend = idle.map_or_else(|| (self.connect)(), Ok)?;
            let result = job(&mut *backend);
            if result.is_ok() || backend.rollback().is_ok() {
                self.idle.lock().push(backend);
            }
            result
        });
        reading.await.map_err(Error::unavailable)?
    }
}
