//! What SQLite's journal must keep true. Dropping a connection that holds changes stands for a crash.

use std::sync::atomic::{AtomicBool, Ordering};

use serde::Deserialize;
use tempfile::TempDir;

use super::*;

const TABLES: &[&str] = &["counts"];

#[derive(Serialize, Deserialize)]
struct Count(u64);

impl Row for Count {
    const TABLE: &'static str = "counts";
}

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn connect(&self) -> Connect {
        Database::Sqlite(self.database()).connector(TABLES)
    }

    fn database(&self) -> PathBuf {
        self.0.path().join("sayso.db")
    }

    fn journal(&self) -> PathBuf {
        self.0.path().join("sayso.journal")
    }

    /// A connection that has committed the first line, and holds the others.
    fn holding(&self, lines: &[&str]) -> Box<dyn Backend> {
        let mut backend = self.connect()().unwrap();
        for (id, line) in (1..).zip(lines) {
            if id <= 2 {
                backend.begin().unwrap();
            }
            assert_eq!(backend.hold(change(id, line)).unwrap(), id > 1);
        }
        backend
    }

    fn reopened(&self) -> (Vec<String>, Option<String>) {
        let mut backend = self.connect()().unwrap();
        backend.begin().unwrap();
        (lines(&mut *backend), backend.rows(&[Count::key("last")]).unwrap().remove(0))
    }
}

fn change(id: u64, line: &str) -> Changes {
    let rows = vec![(Count::key("last"), Some(id.to_string()))];
    Changes { appended: vec![(id, line.into())], rows, ..Changes::default() }
}

fn lines(backend: &mut dyn Backend) -> Vec<String> {
    let mut lines = Vec::new();
    let mut keep = |_, line: &str| {
        lines.push(line.to_owned());
        true
    };
    backend.records(1, 100, &mut keep).unwrap();
    lines
}

async fn count(store: &Store) -> u64 {
    let counting = store.transact(Urgency::Now, Vec::new(), |transaction| {
        let next = transaction.get::<Count>("all")?.map_or(1, |count| count.0 + 1);
        transaction.append(next.to_string());
        Ok::<_, Error>(transaction.put("all", Count(next)).0)
    });
    counting.await.unwrap()
}

#[test]
fn held_changes_outlast_their_connection() {
    let (folder, long) = (Folder::new(), "x".repeat(10_000));
    drop(folder.holding(&["one", &long, "three"]));
    let mut reader = folder.connect()().unwrap();
    assert!(reader.is_behind().unwrap());
    assert_eq!(folder.reopened(), (vec!["one".into(), long, "three".into()], Some("3".into())));
    assert!(!reader.is_behind().unwrap());
}

#[test]
fn an_entry_that_was_not_written_whole_is_dropped_and_those_before_it_stay() {
    for (last, kept) in [(4096, 1), (8192, 2)] {
        for (place, is_cut) in (last..last + 30).flat_map(|place| [(place, true), (place, false)]) {
            let folder = Folder::new();
            drop(folder.holding(&["one", "two", "three"][..=kept]));
            let mut bytes = std::fs::read(folder.journal()).unwrap();
            bytes[place] ^= 1;
            std::fs::write(folder.journal(), if is_cut { &bytes[..place] } else { &bytes }).unwrap();
            let (lines, row) = folder.reopened();
            assert_eq!((lines.len(), row), (kept, Some(kept.to_string())), "byte {place}");
        }
    }
}

#[test]
fn damage_before_the_last_entry_is_reported() {
    let folder = Folder::new();
    drop(folder.holding(&["one", "two", "three"]));
    let mut bytes = std::fs::read(folder.journal()).unwrap();
    bytes[4096 + 20] ^= 1;
    std::fs::write(folder.journal(), bytes).unwrap();
    assert!(matches!(folder.connect()().unwrap().begin(), Err(Error::JournalDamaged)));
}

#[test]
fn damaged_first_header_is_reported_when_entries_follow() {
    let directory = Folder::new();
    drop(directory.holding(&["one", "two", "three"]));
    let mut bytes = std::fs::read(directory.journal()).unwrap();
    bytes[4096] ^= 1;
    std::fs::write(directory.journal(), bytes).unwrap();
    assert!(matches!(directory.connect()().unwrap().begin(), Err(Error::JournalDamaged)));
}

/// Collects the last record id of each batch.
#[derive(Default)]
struct BatchRecorder(parking_lot::Mutex<Vec<u64>>);

impl LogGuard for BatchRecorder {
    fn check_log(&self, _: &mut Transaction<'_>) -> Result<(), Error> {
        Ok(())
    }

    fn hash_line(&self, _: &str) -> [u8; 32] {
        [0; 32]
    }

    fn advance_mark(&self, last_record: u64, _: [u8; 32]) -> Result<(), Error> {
        self.0.lock().push(last_record);
        Ok(())
    }
}

#[tokio::test]
async fn batches_are_bounded_by_bytes_and_priority_jobs_run_first() {
    let directory = Folder::new();
    let store = Store::open(directory.connect(), TABLES).unwrap();
    let recorder = Arc::new(BatchRecorder::default());
    store.set_guard(recorder.clone());
    let barrier = Arc::new(std::sync::Barrier::new(2));
    let writer_barrier = barrier.clone();
    let blocking_job = store.transact(Urgency::Now, Vec::new(), move |_| {
        writer_barrier.wait();
        writer_barrier.wait();
        Ok::<_, Error>(())
    });
    let append = |urgency, byte_count| {
        store.transact(urgency, Vec::new(), move |transaction| {
            transaction.append("x".repeat(byte_count));
            Ok::<_, Error>(transaction.next_record() - 1)
        })
    };
    barrier.wait();
    let mut jobs: Vec<_> = (0..3).map(|_| append(Urgency::Now, 3 << 20)).collect();
    jobs.push(append(Urgency::First, 1));
    barrier.wait();
    blocking_job.await.unwrap();
    assert_eq!(futures_util::future::try_join_all(jobs).await.unwrap(), [2, 3, 4, 1]);
    assert_eq!(*recorder.0.lock(), [2, 3, 4]);
}

#[test]
fn a_link_and_a_copy_have_what_was_held() {
    let [folder, linked, copied] = [(); 3].map(|()| Folder::new());
    drop(folder.holding(&["one", "two"]));
    std::os::unix::fs::symlink(folder.database(), linked.database()).unwrap();
    copy_sqlite(&linked.database(), &copied.database()).unwrap();
    assert_eq!(copied.reopened().0, ["one", "two"]);
    assert_eq!(linked.reopened().0, ["one", "two"]);
}

#[test]
fn one_who_never_gives_up_its_turn_stops_nobody() {
    let folder = Folder::new();
    drop(folder.holding(&["one"]));
    let suspended = std::fs::File::open(folder.journal()).unwrap();
    suspended.lock().unwrap();
    assert_eq!(folder.reopened().0, ["one"]);
}

#[test]
fn nothing_is_held_after_another_connection_may_have_half_committed() {
    let folder = Folder::new();
    let mut first = folder.holding(&["one"]);
    folder.connect()().unwrap().begin().unwrap();
    for (id, is_held) in [(2, false), (3, true)] {
        first.begin().unwrap();
        assert_eq!(first.hold(change(id, "more")).unwrap(), is_held);
    }
}

#[test]
fn committed_entries_are_not_applied_again() {
    let folder = Folder::new();
    let mut backend = folder.holding(&["one", "two", "three"]);
    backend.write(&Changes::default(), true).unwrap();
    backend.begin().unwrap();
    assert!(backend.hold(change(4, "four")).unwrap());
    drop(backend);
    let (lines, row) = folder.reopened();
    assert_eq!((lines.join(" ").as_str(), row.as_deref()), ("one two three four", Some("4")));
}

#[test]
fn nothing_is_held_on_top_of_the_commit_of_another_connection() {
    let folder = Folder::new();
    let (mut first, mut second) = (folder.holding(&["one"]), folder.connect()().unwrap());
    second.begin().and_then(|_| second.write(&change(2, "two"), true)).unwrap();
    assert!(first.begin().unwrap().changed);
    assert!(!first.hold(change(3, "three")).unwrap());
}

#[test]
fn a_connection_reads_what_it_holds() {
    type Sees = fn(&mut dyn Backend) -> bool;
    let ways: [Sees; 4] = [
        |backend| backend.rows(&[Count::key("last")]).unwrap() == [Some("2".into())],
        |backend| backend.scan("counts", &[Span::all()], 9).unwrap() == [("last".into(), "2".into())],
        |backend| backend.last_record().unwrap() == 2,
        |backend| lines(backend) == ["one", "two"],
    ];
    for (way, sees) in ways.into_iter().enumerate() {
        assert!(sees(&mut *Folder::new().holding(&["one", "two"])), "way {way}");
    }
}

#[test]
fn a_purge_leaves_no_copy_in_the_journal() {
    let folder = Folder::new();
    drop(folder.holding(&["one", "two", "personal"]));
    let has_copy = || String::from_utf8_lossy(&std::fs::read(folder.journal()).unwrap()).contains("personal");
    assert!(has_copy());
    folder.connect()().unwrap().purge().unwrap();
    assert!(!has_copy());
    assert_eq!(folder.reopened().0.len(), 3);
}

#[tokio::test]
async fn beside_a_busy_writer_another_gets_its_turn_and_reads_all_that_was_answered() {
    let (folder, done) = (Folder::new(), AtomicBool::new(false));
    let [busy, other] = [(); 2].map(|()| Store::open(folder.connect(), TABLES).unwrap());
    let working = async {
        let mut counted = 0;
        while !done.load(Ordering::Relaxed) {
            count(&busy).await;
            counted += 1;
        }
        counted
    };
    let visiting = async {
        for (writer, reader) in [(&busy, &other), (&other, &busy), (&busy, &busy)].repeat(5) {
            let answered = count(writer).await;
            assert!(reader.read(|reader| reader.last_record()).await.unwrap() >= answered);
        }
        done.store(true, Ordering::Relaxed);
    };
    let counted = tokio::join!(working, visiting).0;
    assert_eq!(count(&other).await, counted + 15 + 1);
}

#[tokio::test]
async fn a_read_through_a_record_forces_a_commit_only_if_that_is_held() {
    let folder = Folder::new();
    let store = Store::open(folder.connect(), TABLES).unwrap();
    drop(folder.holding(&["one", "two", "three"]));
    for (through, seen) in [(0, 1), (1, 1), (2, 3)] {
        assert_eq!(store.read_through(through, |reader| reader.last_record()).await.unwrap(), seen);
    }
}
