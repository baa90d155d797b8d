//! A real gateway on a real database, with a clock that the test moves and a fake upstream.

mod api;
pub mod binary;
mod browser;
mod disk;
mod issuer;
mod mail;
mod mcp;
mod provider;
mod reach;
mod slack;
mod telegram;
mod upstream;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use sayso::http::Server;
use sayso_core::config::{Bundle, Config};
use sayso_core::time::{Period, Timestamp};
use sayso_gateway::{Backend, Gateway, Settings, Span, TABLES, system_clock};
use serde_json::{Value, json};

pub use api::{Seen, Service};
pub use browser::Browser;
pub use disk::{Disk, Fault};
pub use issuer::{AUDIENCE, Issuer};
pub use mcp::{Events, STDIO_SERVER};
pub use provider::{Provider, calling, saying};
pub use reach::{LAURENT, PHONE, Reach, SLACK_ID, is_signed};
pub use telegram::{BOT_TOKEN, Telegram, buttons};
pub use upstream::{Behaviour, Upstream};

pub type Edits<'a> = &'a [(&'a str, &'a str)];

/// Its configuration and its upstream, with no gateway running yet.
#[derive(Clone)]
pub struct Site {
    pub upstream: Arc<Upstream>,
    pub folder: Arc<tempfile::TempDir>,
    pub text: String,
    now: Arc<AtomicI64>,
}

/// One node. It does no work by itself: tests call `sweep`.
pub struct World {
    pub site: Arc<Site>,
    pub gateway: Gateway,
    pub disk: Disk,
    pub url: String,
    pub server: Option<Server>,
    http: reqwest::Client,
}

#[derive(Clone)]
pub struct Task {
    pub id: String,
    pub token: String,
}

impl Site {
    /// The standard configuration, with each `(from, to)` replaced.
    pub async fn new(edits: Edits<'_>) -> Arc<Self> {
        Self::on(&database().await, edits).await
    }

    /// One person, `me`, whose agent may use all that `tables` configure.
    pub async fn personal(tables: &str) -> Arc<Self> {
        let start = "[server]\n{database}\n[agents.resolver]\ntools = ['*']\nhold = '0s'";
        Self::of(&format!("{start}\n{tables}\n# more\n"), &database().await).await
    }

    pub async fn on(database: &str, edits: Edits<'_>) -> Arc<Self> {
        Self::of(&edit(include_str!("sayso.toml"), edits), database).await
    }

    async fn of(template: &str, database: &str) -> Arc<Self> {
        let upstream = Upstream::start().await;
        let text = template.replace("{upstream}", &upstream.url).replace("{database}", database);
        let (folder, now) = (tempfile::tempdir().unwrap(), Arc::new(system_clock()().micros().into()));
        std::fs::write(folder.path().join("sayso.toml"), &text).unwrap();
        Arc::new(Self { upstream: upstream.into(), folder: folder.into(), text, now })
    }

    /// The same folder, upstream and clock under a changed configuration.
    pub fn edited(&self, edits: Edits<'_>) -> Arc<Self> {
        Arc::new(Self { text: edit(&self.text, edits), ..self.clone() })
    }

    pub fn config(&self, edits: Edits<'_>) -> Config {
        Config::parse(&edit(&self.text, edits)).unwrap()
    }

    pub fn set_time(&self, time: &str) {
        self.now.store(time.parse::<Timestamp>().unwrap().micros(), Ordering::SeqCst);
    }

    pub fn now(&self) -> Timestamp {
        Timestamp::from_micros(self.now.load(Ordering::SeqCst))
    }

    pub fn settings(&self) -> Settings {
        let now = self.now.clone();
        let clock = Arc::new(move || Timestamp::from_micros(now.load(Ordering::SeqCst)));
        Settings {
            monotonic_clock: clock.clone(),
            clock,
            uses_database_clock: false,
            ..Settings::new(&self.config(&[]), self.folder.path()).unwrap()
        }
    }

    pub async fn start(self: &Arc<Self>) -> World {
        self.start_with(self.settings()).await
    }

    pub async fn start_with(self: &Arc<Self>, mut settings: Settings) -> World {
        let disk = Disk::default();
        settings.connect = disk.around(settings.connect);
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let gateway = Gateway::open(settings).await.unwrap();
        let server = Server::listen(gateway.clone(), listener, &url);
        gateway.apply_at_start(self.config(&[]).bundle).await.unwrap();
        server.open();
        let http = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(Duration::from_secs(60))
            .build()
            .unwrap();
        World { site: self.clone(), gateway, disk, url, server: Some(server), http }
    }

    /// Works on the database behind every gateway's back.
    pub async fn directly<T: Send + 'static>(&self, job: impl FnOnce(&mut dyn Backend) -> T + Send + 'static) -> T {
        let connect = self.settings().connect;
        tokio::task::spawn_blocking(move || job(&mut *caught_up(&connect))).await.unwrap()
    }

    pub fn data_directory(&self) -> std::path::PathBuf {
        self.folder.path().join("data")
    }

    /// The PostgreSQL schema of the store. `None` on SQLite.
    pub fn get_schema(&self) -> Option<&str> {
        self.text.split_once("%3D")?.1.split('"').next()
    }

    /// Runs `statements` on either database, with `$table` standing for the store's table of that name.
    pub async fn execute_sql(&self, statements: &str) {
        if let Some(schema) = self.get_schema() {
            let statements = format!("{statements}; UPDATE $head SET generation = generation + 1");
            return sql(&statements.replace('$', &format!("{schema}.sayso_"))).await;
        }
        self.directly(|_| ()).await;
        let connection = rusqlite::Connection::open(self.data_directory().join("sayso.db")).unwrap();
        connection.execute_batch(&format!("BEGIN IMMEDIATE; {}; COMMIT", statements.replace('$', ""))).unwrap();
    }

    pub async fn lines(&self) -> Vec<String> {
        self.directly(lines).await
    }

    /// Every record and row, and every byte of every file in the data folder.
    pub async fn everything_stored(&self) -> String {
        let rows = self.directly(|store| {
            TABLES.iter().flat_map(|table| store.scan(table, &[Span::all()], usize::MAX).unwrap()).collect::<Vec<_>>()
        });
        let files = std::fs::read_dir(self.folder.path().join("data")).unwrap();
        let files: String =
            files.map(|file| String::from_utf8_lossy_owned(std::fs::read(file.unwrap().path()).unwrap())).collect();
        format!("{}{:?}{files}", self.lines().await.concat(), rows.await)
    }
}

impl World {
    pub async fn new() -> Self {
        Self::with(&[]).await
    }

    pub async fn with(edits: Edits<'_>) -> Self {
        Site::new(edits).await.start().await
    }

    /// Two nodes on one store that work by themselves, as served ones do.
    pub async fn pair() -> (Self, Self) {
        let site = Site::new(&[]).await;
        let nodes = (site.start().await, site.start().await);
        nodes.0.gateway.start();
        nodes.1.gateway.start();
        nodes
    }

    /// The node dies with no chance to write anything, and another starts on the same store.
    pub async fn crash(&self) -> Self {
        self.disk.fail(true);
        self.gateway.begin_stopping();
        self.site.start().await
    }

    pub fn upstream(&self) -> &Upstream {
        &self.site.upstream
    }

    pub fn bundle(&self, edits: Edits<'_>) -> Bundle {
        self.site.config(edits).bundle
    }

    pub async fn apply(&self, edits: Edits<'_>) {
        self.gateway.apply(self.bundle(edits)).await.unwrap();
    }

    pub fn advance(&self, period: &str) {
        self.site.now.fetch_add(period.parse::<Period>().unwrap().micros(), Ordering::SeqCst);
    }

    pub async fn sweep(&self) {
        self.gateway.sweep().await.unwrap();
    }

    pub async fn token(&self, person: &str) -> String {
        self.gateway.issue_token(person.into(), None, Period::days(30), Bundle::default()).await.unwrap()
    }

    pub async fn connection(&self, person: &str) -> Task {
        let token =
            self.gateway.issue_token(person.into(), Some("resolver".into()), Period::days(30), Bundle::default());
        Task { id: String::new(), token: token.await.unwrap() }
    }

    pub fn request(&self, method: &str, path: &str, token: &str) -> reqwest::RequestBuilder {
        self.http.request(method.parse().unwrap(), format!("{}{path}", self.url)).bearer_auth(token)
    }

    pub async fn get(&self, path: &str, token: &str) -> (u16, Value) {
        answer(self.request("GET", path, token)).await
    }

    pub async fn post(&self, path: &str, token: &str, body: Value) -> (u16, Value) {
        answer(self.request("POST", path, token).json(&body)).await
    }

    pub async fn get_as(&self, person: &str, path: &str) -> (u16, Value) {
        self.get(path, &self.token(person).await).await
    }

    pub async fn post_as(&self, person: &str, path: &str, body: Value) -> (u16, Value) {
        self.post(path, &self.token(person).await, body).await
    }

    pub async fn open(&self) -> Task {
        self.open_for("priya", "Resolve the case").await
    }

    pub async fn open_for(&self, person: &str, prompt: &str) -> Task {
        let task = ok(self.post_as(person, "/v1/tasks", json!({"agent": "resolver", "prompt": prompt})).await);
        Task { id: text(&task["id"]).into(), token: text(&task["token"]).into() }
    }

    pub async fn try_act(&self, task: &Task, tool: &str, arguments: Value) -> (u16, Value) {
        self.post("/v1/actions", &task.token, json!({"tool": tool, "arguments": arguments})).await
    }

    pub async fn act(&self, task: &Task, tool: &str, arguments: Value) -> Value {
        ok(self.try_act(task, tool, arguments).await)
    }

    pub async fn read(&self, task: &Task) -> Value {
        self.act(task, "get_case", json!({"case": 1})).await
    }

    pub async fn refund(&self, task: &Task, amount: u64) -> Value {
        self.act(task, "refund", refund(amount, None)).await
    }

    pub async fn action(&self, task: &Task, action: &Value) -> Value {
        ok(self.get(&format!("/v1/actions/{}", text(&action["id"])), &task.token).await)
    }

    pub async fn card(&self, action: &Value) -> Value {
        ok(self.get_as("laurent", &format!("/v1/requests/{}", text(&action["request"]))).await)["card"].clone()
    }

    /// Reads the card and decides, as the guardian. Nothing runs before the next sweep.
    pub async fn decide(&self, action: &Value, decision: &str) -> Value {
        let body = json!({"decision": decision, "card_digest": self.card(action).await["digest"]});
        ok(self.post_as("laurent", &format!("/v1/requests/{}/decision", text(&action["request"])), body).await)
    }

    /// Approves, sweeps, and gives the action as it then is.
    pub async fn approve(&self, task: &Task, action: &Value) -> Value {
        assert_eq!(self.decide(action, "approve").await["applied"], true);
        self.sweep().await;
        self.action(task, action).await
    }

    pub async fn why(&self, reference: &str) -> Value {
        ok(self.get_as("okonkwo", &format!("/v1/why?ref={reference}")).await)
    }

    pub async fn notices(&self, person: &str) -> String {
        ok(self.get_as(person, "/v1/notices").await)["notices"].to_string()
    }
}

async fn database() -> String {
    new_postgres_schema().await.map_or_default(|url| format!("database = {url:?}"))
}

/// A new, empty schema on the test server, if there is one.
pub async fn new_postgres_schema() -> Option<String> {
    let (server, schema) = (std::env::var("SAYSO_POSTGRES").ok()?, format!("test_{:x}", rand::random::<u64>()));
    sql(&format!("CREATE SCHEMA {schema}")).await;
    Some(format!("{server}?options=-csearch_path%3D{schema}"))
}

pub async fn sql(statement: &str) {
    let (client, connection) =
        tokio_postgres::connect(&std::env::var("SAYSO_POSTGRES").unwrap(), tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    client.batch_execute(statement).await.unwrap();
}

/// A connection that sees all that is on disk, whether it is committed yet or only in the journal.
pub fn caught_up(connect: &sayso_gateway::Connect) -> Box<dyn Backend> {
    let mut store = connect().unwrap();
    if store.is_behind().unwrap() {
        store.begin().and_then(|_| store.rollback()).unwrap();
    }
    store
}

pub fn lines(store: &mut dyn Backend) -> Vec<String> {
    let (mut lines, last) = (Vec::new(), store.last_record().unwrap());
    let mut keep = |_, line: &str| {
        lines.push(line.to_owned());
        true
    };
    store.records(1, last, &mut keep).unwrap();
    lines
}

pub async fn answer(request: reqwest::RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap_or_default())
}

#[track_caller]
pub fn ok((status, body): (u16, Value)) -> Value {
    assert!((200..300).contains(&status), "{status} {body}");
    body
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

pub fn refund(amount: u64, key: Option<&str>) -> Value {
    let mut arguments = json!({"policy": "PL-99312", "amount": amount, "currency": "USD"});
    key.into_iter().for_each(|key| arguments["key"] = key.into());
    arguments
}

/// `allow`, or the decision and its rule, as in `deny budget`.
pub fn ruling(action: &Value) -> String {
    format!("{} {}", text(&action["decision"]), action["rule"].as_str().unwrap_or_default()).trim().to_owned()
}

/// The records of one kind in the whole log.
pub async fn recorded(site: &Site, kind: &str) -> Vec<Value> {
    let records = site.lines().await.into_iter().map(|line| serde_json::from_str::<Value>(&line).unwrap());
    records.filter(|record| record["kind"] == kind).collect()
}

pub fn kinds(story: &Value) -> Vec<&str> {
    story["records"].as_array().unwrap().iter().map(|record| text(&record["kind"])).collect()
}

/// For what another task or process brings about.
pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), waiting).await.expect("it did not happen");
}

fn edit(text: &str, edits: Edits<'_>) -> String {
    edits.iter().fold(text.to_owned(), |text, (from, to)| {
        assert!(text.contains(from), "the configuration has no `{from}`");
        text.replacen(from, to, 1)
    })
}
