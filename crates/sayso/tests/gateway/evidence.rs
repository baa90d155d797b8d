//! Stories, exports, case files, search, keys, backups, and the frozen sample.

mod backups;
mod high_water_mark;

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use sayso_core::checks::Decision;
use sayso_evidence::checkpoint::{Note, VerifierKey};
use sayso_evidence::verify::{Verified, Verifier};
use sayso_evidence::{Fault, line};
use sayso_gateway::{Changes, Filter, Gateway, Human, Settings};
use serde_json::{Value, json};

use crate::support::*;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples/format-1");

pub fn verify_offline(folder: &Path, keys: &str, since: Option<&Path>) -> Result<Verified, Fault> {
    let note = |folder: &Path| std::fs::read_to_string(folder.join("checkpoint")).unwrap().parse::<Note>().unwrap();
    let verifier = Verifier::new(note(folder), VerifierKey::list(keys).unwrap(), since.map(note));
    verifier.read(std::fs::read(folder.join("records.jsonl")).unwrap().as_slice())
}

impl World {
    pub async fn export(&self, name: &str) -> std::path::PathBuf {
        let folder = self.site.folder.path().join(name);
        self.gateway.export(folder.clone()).await.unwrap();
        folder
    }

    pub async fn keys(&self) -> String {
        self.gateway.verifier_keys().await.unwrap().join("\n")
    }

    async fn overwrite(&self, id: u64, line: String) {
        let changes = Changes { replaced: [(id, line)].into(), ..Changes::default() };
        self.site.directly(move |store| store.begin().and_then(|_| store.write(&changes, true)).unwrap()).await;
    }
}

#[tokio::test]
async fn why_finds_an_action_by_any_of_its_references() {
    let world = World::new().await;
    let task = world.open().await;
    world.read(&task).await;
    let mut arguments = refund(1250, Some("refund-v1"));
    arguments["note"] = "As agreed with ada@example.com (ticket T-5521).".into();
    let action = world.act(&task, "refund", arguments).await;
    world.approve(&task, &action).await;
    let story = world.why(text(&action["id"])).await;
    for reference in [text(&action["request"]), "refund-v1", "TXN-2", "%20pl-99312%20", "T-5521", "ada@example.com"] {
        assert_eq!(world.why(reference).await, story, "{reference}");
    }
    let told = text(&story["text"]);
    assert!(told.starts_with(
        "In short: for priya, the agent resolver asked for refund of 1250.00 USD. laurent approved it. It succeeded."
    ));
    assert!(told.contains("premium taken twice") && told.contains("test-1"), "{told}");
    assert_eq!(world.why(&task.id).await["records"].as_array().unwrap().len(), kinds(&story).len() + 4);
    for reference in ["TXN", "%00", "%27%20OR%201=1"] {
        assert_eq!(world.get_as("okonkwo", &format!("/v1/why?ref={reference}")).await.0, 404);
    }
}

#[tokio::test]
async fn why_waits_for_sealing_only_when_the_index_lacks_something() {
    let world = World::new().await;
    let task = world.open().await;
    let is_sealed =
        async || world.gateway.metrics(&Human::operator(None)).await.unwrap().contains("\nsayso_records_unsealed 0\n");
    world.refund(&task, 5).await;
    let story = world.why("TXN-1").await;
    assert!(is_sealed().await);

    world.read(&task).await;
    assert_eq!((world.why("TXN-1").await, is_sealed().await), (story, false));

    world.refund(&task, 6).await;
    world.read(&task).await;
    assert_eq!(kinds(&world.why("PL-99312").await).iter().filter(|kind| **kind == "outcome").count(), 2);
}

#[tokio::test]
async fn identifiers_are_found_and_erased_in_a_log_long_enough_to_be_summarised() {
    let world = World::new().await;
    let task = world.open().await;
    world.refund(&task, 5).await;
    let padding = |store: &mut dyn sayso_gateway::Backend| {
        let (first, entry) = (store.begin().unwrap().last_record + 1, json!({"kind": "restored"}));
        let appended =
            (first..first + (1 << 17)).map(|id| (id, line::encode(id, &entry, None::<([u8; 16], &())>).unwrap()));
        let changes = Changes { appended: appended.collect(), ..Changes::default() };
        store.rollback().and_then(|()| store.begin()).and_then(|_| store.write(&changes, true)).unwrap();
    };
    world.site.directly(padding).await;
    world.refund(&task, 6).await;
    let tags = async || {
        let rows =
            world.site.directly(|store| store.scan("summaries", &[sayso_gateway::Span::all()], 99).unwrap()).await;
        rows.iter().map(|(_, tags)| tags.trim_matches('"').len() / 3).sum::<usize>()
    };
    world.why("TXN-2").await;
    world.gateway.start();
    eventually(async || tags().await == 3).await;

    for (reference, actions) in [("TXN-1", 1), ("TXN-2", 1), ("PL-99312", 2)] {
        assert_eq!(kinds(&world.why(reference).await).iter().filter(|kind| **kind == "outcome").count(), actions);
    }
    world.gateway.erase(sayso_gateway::Subject::Identifier("TXN-1".into()), false).await.unwrap();
    assert_eq!((tags().await, kinds(&world.why("PL-99312").await).len()), (0, 5));
}

#[tokio::test]
async fn editing_or_removing_any_field_of_any_record_names_that_record() {
    let world = World::new().await;
    let task = world.open().await;
    world.approve(&task, &world.refund(&task, 1250).await).await;
    let (folder, keys) = (world.export("export").await, world.keys().await);
    let lines = world.site.lines().await;
    assert_eq!(verify_offline(&folder, &keys, None).unwrap().checkpoint.size, lines.len() as u64);
    for (place, line) in lines.iter().enumerate() {
        let record: Value = serde_json::from_str(line).unwrap();
        for (field, removed) in record.as_object().unwrap().keys().flat_map(|field| [(field, false), (field, true)]) {
            let (mut edited, mut record) = (lines.clone(), record.as_object().unwrap().clone());
            let _ = if removed { record.shift_remove(field) } else { record.insert(field.clone(), "edited".into()) };
            edited[place] = Value::Object(record).to_string();
            std::fs::write(folder.join("records.jsonl"), edited.join("\n")).unwrap();
            let fault = verify_offline(&folder, &keys, None).unwrap_err();
            assert!(matches!(fault, Fault::Record { id, .. } if id == place as u64 + 1), "{field} of {line}: {fault}");
        }
    }
}

#[tokio::test]
async fn tampering_with_the_live_store_is_found_and_never_signed() {
    let world = World::new().await;
    world.refund(&world.open().await, 100).await;
    world.why("TXN-1").await;
    let lines = world.site.lines().await;
    let id = lines.iter().position(|line| line.contains("\"allow\"")).unwrap() as u64 + 1;
    world.overwrite(id, lines[id as usize - 1].replace("allow", "deny")).await;
    assert_eq!(world.gateway.verify(None).await.unwrap_err().to_string(), format!("record {id} was edited"));

    world.overwrite(id, line::encode(id, &json!({"kind": "decided"}), None::<([u8; 16], &())>).unwrap()).await;
    world.refund(&world.open().await, 200).await;
    world.why("TXN-2").await;
    assert!(world.gateway.verify(None).await.unwrap_err().to_string().contains("signed root"));
    assert!(verify_offline(&world.export("export").await, &world.keys().await, None).is_err());
}

#[tokio::test]
async fn a_case_file_proves_its_records_and_holds_nobody_elses() {
    let world = World::new().await;
    let (others, task) = (world.open_for("noor", "OTHER-PROMPT").await, world.open().await);
    for number in 0..70 {
        world.act(&others, "get_case", json!({"case": format!("OTHER-{number}")})).await;
    }
    world.act(&task, "get_case", json!({"case": "OTHER-CUSTOMER"})).await;
    let mut arguments = refund(1250, None);
    arguments["note"] = "<script>alert(1)</script>".into();
    let action = world.act(&task, "refund", arguments).await;
    world.approve(&task, &action).await;
    world.act(&task, "refund", json!({"policy": "OTHER-POLICY", "amount": 5, "currency": "USD"})).await;
    let keys = VerifierKey::list(&world.keys().await).unwrap();
    world.gateway.rotate_keys().await.unwrap();

    let mut case = world.gateway.case_file(&Human::operator(None), "TXN-72", false).await.unwrap();
    assert!(
        world.gateway.case_file(&Human::operator(None), "TXN-72", true).await.unwrap().html.contains("OTHER-CUSTOMER")
    );
    assert!(case.file.verify(keys.clone()).unwrap().size > 256);
    let everything = format!("{}{}", case.html, serde_json::to_string(&case.file).unwrap());
    assert!(!everything.contains("OTHER") && !everything.contains("noor"));
    assert!(
        case.html.contains("laurent approved it")
            && case.html.contains("&lt;script&gt;")
            && !case.html.contains("<script")
    );
    let forged = &mut case.file.records[2].line;
    *forged =
        line::encode(line::Line::split(forged).unwrap().id, &json!({"kind": "proposed"}), None::<([u8; 16], &())>)
            .unwrap();
    assert!(matches!(case.file.verify(keys), Err(Fault::Record { .. })));
}

#[tokio::test]
async fn search_filters_by_person_agent_tool_decision_and_time() {
    let world = World::new().await;
    let (priya, noor) = (world.connection("priya").await, world.connection("noor").await);
    let early = [world.read(&priya).await, world.refund(&noor, 600).await];
    world.advance("2h");
    let (noon, late) =
        (world.gateway.now(), [world.refund(&priya, 5).await, world.act(&priya, "wire", json!({})).await]);
    let ids = [&early[0], &early[1], &late[0], &late[1]].map(|action| text(&action["id"]).to_owned());
    let any = Filter::default;
    for (who, filter, expected) in [
        ("okonkwo", Filter { agent: Some("resolver".into()), ..any() }, vec![0, 1, 2, 3]),
        ("okonkwo", Filter { agent: Some("resolve".into()), ..any() }, vec![]),
        ("okonkwo", Filter { person: Some("noor".into()), ..any() }, vec![1]),
        ("okonkwo", Filter { tool: Some("refund".into()), ..any() }, vec![1, 2]),
        ("okonkwo", Filter { tool: Some("wire".into()), ..any() }, vec![3]),
        ("okonkwo", Filter { decision: Some(Decision::Allow), since: Some(noon), ..any() }, vec![2]),
        ("okonkwo", Filter { until: Some(noon), ..any() }, vec![0, 1]),
        ("stranger", any(), vec![]),
    ] {
        let (sender, found) = std::sync::mpsc::channel();
        let keep = move |row: sayso_gateway::Found| sender.send(row.action.to_string()).is_ok();
        world.gateway.search(&Human::operator(Some(who.into())), filter.clone(), keep).await.unwrap();
        assert_eq!(
            found.try_iter().collect::<Vec<_>>(),
            expected.iter().map(|place| ids[*place].clone()).collect::<Vec<_>>(),
            "{filter:?}"
        );
    }
}

#[tokio::test]
async fn rotation_keeps_old_evidence_verifiable_and_reaches_every_node() {
    let world = World::new().await;
    let (task, other) = (world.open().await, world.site.start().await);
    world.read(&task).await;
    let (old_export, old_key) = (world.export("old").await, world.keys().await);
    let new_key = other.gateway.rotate_keys().await.unwrap();
    world.read(&task).await;
    let new_export = world.export("new").await;
    for keys in [&old_key, &new_key] {
        verify_offline(&new_export, keys, Some(&old_export)).unwrap();
    }
    verify_offline(&old_export, &world.keys().await, None).unwrap();
    assert!(verify_offline(&old_export, &new_key, None).is_err());

    let published = async || ok(world.get("/.well-known/jwks.json", "").await)["keys"].as_array().unwrap().clone();
    let signer = |call: usize| {
        jsonwebtoken::decode_header(&world.upstream().calls()[call].header("authorization")[7..]).unwrap().kid
    };
    assert_eq!(
        published().await.iter().map(|key| key["kid"].as_str().map(String::from)).collect::<Vec<_>>(),
        [signer(1), signer(0)]
    );
    world.advance("6m");
    assert_eq!(published().await.len(), 1);
}

#[tokio::test]
async fn checkpoints_are_signed_and_pushed_without_being_asked() {
    let (posted, listener) =
        (Arc::new(Mutex::new(String::new())), tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    let settings = format!(
        "[evidence]\ncheckpoint_folder = 'witness'\ncheckpoint_webhook = 'http://{}/'\npush_every = '1ms'",
        listener.local_addr().unwrap()
    );
    let inbox = posted.clone();
    let receive = axum::routing::post(async move |body: String| *inbox.lock() = body);
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/", receive)).into_future());
    let world = World::with(&[("# more", &settings)]).await;
    world.gateway.start();
    world.refund(&world.open().await, 5).await;
    let expected = std::fs::read_to_string(world.export("export").await.join("checkpoint")).unwrap();
    eventually(async || {
        let files = std::fs::read_dir(world.site.folder.path().join("witness")).into_iter().flatten().flatten();
        *posted.lock() == expected
            && files.filter_map(|file| std::fs::read_to_string(file.path()).ok()).any(|text| text == expected)
    })
    .await;
}

#[tokio::test]
async fn a_backup_made_under_load_restores_and_the_rollback_is_evident() {
    let world = World::new().await;
    let (task, folder) = (world.open().await, world.site.folder.path().join("backup"));
    let (paid, pending) = (world.act(&task, "refund", refund(400, Some("k"))).await, world.refund(&task, 600).await);
    let load = futures_util::future::join_all((0..30).map(|_| world.read(&task)));
    tokio::join!(world.gateway.back_up(&folder), load).0.unwrap();
    world.approve(&task, &pending).await;
    let later = world.export("later").await;
    assert!(sayso_gateway::restore(&folder, &world.site.settings()).await.is_err(), "never over a store in use");

    let site = Site::new(&[]).await;
    let contents = || std::fs::read_dir(&folder).unwrap().map(|file| std::fs::read(file.unwrap().path()).unwrap());
    let before: Vec<_> = contents().collect();
    sayso_gateway::restore(&folder, &site.settings()).await.unwrap();
    assert!(contents().eq(before), "the backup is left as it is");
    let restored = site.start().await;
    assert_eq!(restored.action(&task, &paid).await, paid);
    assert_eq!(
        restored.action(&task, &pending).await["state"],
        "withdrawn",
        "it ran after the backup, and must not again"
    );
    let (export, keys) = (restored.export("export").await, world.keys().await);
    verify_offline(&export, &keys, None).unwrap();
    assert!(verify_offline(&export, &keys, Some(&later)).unwrap_err().to_string().contains("rolled back"));
}

#[tokio::test]
async fn a_store_of_a_newer_format_is_refused() {
    let world = World::new().await;
    match world.site.get_schema() {
        Some(schema) => sql(&format!("UPDATE {schema}.sayso_head SET format = 2")).await,
        None => rusqlite::Connection::open(world.site.folder.path().join("data/sayso.db"))
            .unwrap()
            .pragma_update(None, "user_version", 2)
            .unwrap(),
    }
    let error = Gateway::open(world.site.settings()).await.err().unwrap();
    assert!(error.to_string().contains("format 2") && error.to_string().contains("newer sayso"), "{error}");
}

#[tokio::test]
async fn the_frozen_sample_of_format_1_opens_whole() {
    let (sample, site) = (Path::new(SAMPLE), Site::new(&[]).await);
    let facts: Value = serde_json::from_slice(&std::fs::read(sample.join("facts.json")).unwrap()).unwrap();
    let frozen = verify_offline(&sample.join("export"), text(&facts["keys"]), None).unwrap();
    assert!(frozen.erased > 0);

    let backup = site.folder.path().join("backup");
    std::fs::create_dir(&backup).unwrap();
    for name in ["sayso.db", "keys.json"] {
        std::fs::copy(sample.join("data").join(name), backup.join(name)).unwrap();
    }
    let opened = Gateway::open(Settings { clock: Arc::new(Default::default), ..site.settings().in_folder(&backup) })
        .await
        .unwrap();
    assert_eq!(opened.requests(&Human::operator(None)).await.unwrap().len(), 1);
    assert_eq!(opened.notices(&Human::operator(None)).await.unwrap().len(), 3);

    sayso_gateway::restore(&backup, &site.settings()).await.unwrap();
    site.set_time(text(&facts["at"]));
    let world = site.start().await;
    world.apply(&[("# more", "secret = ['/pin']")]).await;
    verify_offline(&world.export("export").await, text(&facts["keys"]), Some(&sample.join("export"))).unwrap();
    let kinds: std::collections::BTreeSet<_> = (site.lines().await.iter())
        .map(|line| {
            sayso_core::record::Record::parse(line).map(|_| line::Line::split(line).unwrap().kind.to_owned()).unwrap()
        })
        .collect();
    assert!(kinds.len() >= 20, "{kinds:?}");
    let task = Task { id: String::new(), token: text(&facts["task_token"]).into() };
    assert_eq!(world.act(&task, "refund", facts["arguments"].clone()).await["result"], facts["result"]);
    assert_eq!(ruling(&world.refund(&task, 400).await), "escalate value_envelope");
    assert_eq!(ruling(&world.refund(&world.open().await, 77).await), "escalate duplicate");
    assert!(text(&world.why("PL-99312").await["text"]).contains("laurent approved it"));
}
