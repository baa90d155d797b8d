//! Erasure, retention, and secrets that never enter the store.

use sayso_gateway::Subject;
use serde_json::{Value, json};

use crate::evidence::verify_offline;
use crate::support::binary::{sayso, succeeds};
use crate::support::*;

#[tokio::test]
async fn erasing_an_identifier_reaches_every_copy_and_keeps_the_log_and_the_keys() {
    let world = World::new().await;
    let (task, other) = (world.open_for("priya", "Refund PL-4471, PRIVATE-PROMPT").await, world.open().await);
    world
        .upstream()
        .next(Behaviour::Result(json!({"holder": "PRIVATE-NAME", "history": "PRIVATE-LONG ".repeat(4000)})));
    world.act(&task, "get_case", json!({"case": r#"{"policy": "pl\u002d4471"}"#})).await;
    let arguments = json!({"policy": "PL-4471", "amount": 600, "currency": "USD", "key": "PRIVATE-KEY", "sayso_rationale": "PRIVATE-WHY"});
    let paid = world.act(&task, "refund", arguments.clone()).await;
    world.upstream().next(Behaviour::Result(json!({"txn": "PRIVATE-TXN"})));
    world.approve(&task, &paid).await;
    let quoting = world.refund(&task, 700).await;
    for number in 0..40 {
        world
            .act(
                &other,
                "refund",
                json!({"policy": "PL-44710", "amount": 1, "currency": "USD", "note": format!("KEPT-{number}")}),
            )
            .await;
    }
    world.why("PRIVATE-TXN").await;

    assert!(world.gateway.erase(Subject::Identifier(" pl-4471 ".into()), true).await.unwrap().records > 0);
    assert!(world.site.everything_stored().await.contains("PRIVATE-NAME"), "a rehearsal erases nothing");
    let erased = world.gateway.erase(Subject::Identifier(" pl-4471 ".into()), false).await.unwrap().records;
    let stored = world.site.everything_stored().await;
    assert!(!stored.contains("PRIVATE") && !stored.contains("PL-4471\"") && stored.contains("KEPT-39"));
    assert_eq!(verify_offline(&world.export("export").await, &world.keys().await, None).unwrap().erased, erased as u64);
    for gone in ["PL-4471", "PRIVATE-TXN"] {
        assert_eq!(world.get_as("okonkwo", &format!("/v1/why?ref={gone}")).await.0, 404);
    }
    assert!(text(&world.why(text(&paid["id"])).await["text"]).contains("laurent approved it"));
    assert_eq!(world.action(&task, &quoting).await["state"], "withdrawn", "its card is gone");

    let (calls, retry) = (world.upstream().count(), world.act(&task, "refund", arguments).await);
    assert_eq!((&retry["id"], &retry["result"], world.upstream().count()), (&paid["id"], &json!(null), calls));
    assert!(!world.site.everything_stored().await.contains("PRIVATE"));
}

#[tokio::test]
async fn erasing_a_person_takes_their_tasks_and_also_a_call_that_is_out() {
    let world = World::new().await;
    let (theirs, others) =
        (world.open_for("noor", "PRIVATE-PROMPT").await, world.open_for("priya", "KEPT-PROMPT").await);
    world.act(&theirs, "PRIVATE-TOOL", json!({"case": "PRIVATE-CASE"})).await;
    world.act(&others, "get_case", json!({"case": "KEPT-CASE"})).await;
    assert!(world.gateway.erase(Subject::Person("nur".into()), false).await.is_err());
    let held = world.upstream().hold();
    let erasing = async {
        eventually(async || world.upstream().count() == 2).await;
        world.gateway.erase(Subject::Person("noor".into()), false).await.unwrap();
        drop(held);
    };
    assert_eq!(tokio::join!(world.refund(&theirs, 5), erasing).0["state"], "succeeded");
    let stored = world.site.everything_stored().await;
    assert!(["PRIVATE", "PL-99312", "TXN-2"].iter().all(|gone| !stored.contains(gone)));
    assert!(stored.contains("KEPT-PROMPT") && stored.contains("KEPT-CASE"));
    world.gateway.verify(None).await.unwrap();
}

#[tokio::test]
async fn retention_erases_reads_first_then_the_rest() {
    let world = World::with(&[("# more", "[evidence]\nretention = '365d'\nread_retention = '7d'")]).await;
    let task = world.open().await;
    world.read(&task).await;
    world.refund(&task, 5).await;
    for (wait, reads, refunds) in [("6d", true, true), ("2d", false, true), ("358d", false, false)] {
        world.advance(wait);
        world.gateway.apply_retention().await.unwrap();
        let stored = world.site.everything_stored().await;
        assert_eq!((stored.contains("premium taken twice"), stored.contains("PL-99312")), (reads, refunds), "{wait}");
    }
    assert_eq!(world.gateway.verify(None).await.unwrap().erased, 5);
    let world = world.crash().await;
    assert_eq!(ruling(&world.read(&world.open().await).await), "allow", "the policy is kept");
}

#[tokio::test]
async fn declared_secrets_reach_the_upstream_and_the_agent_but_no_record_or_card() {
    let world = World::with(&[("# more", "secret = ['/auth/password']\nsecret_result = ['/headers']")]).await;
    let task = world.open().await;
    let mut arguments = refund(600, None);
    (arguments["auth"], arguments["sayso_rationale"]) = (json!({"password": "hunter2"}), "I used hunter2".into());
    let action = world.act(&task, "refund", arguments.clone()).await;
    assert!(text(&world.card(&action).await["text"]).contains(r#"{"password":"[secret]"}"#));
    let world = world.crash().await;
    world.upstream().next(Behaviour::Echo);
    let done = world.approve(&task, &action).await;
    assert_eq!(done["result"]["structuredContent"]["sent"]["auth"]["password"], "hunter2");
    assert!(text(&done["result"]["structuredContent"]["headers"]).contains("mcp-protocol-version"));

    arguments["amount"] = 5.into();
    world.upstream().next(Behaviour::RpcError(-32000, "hunter2 is wrong".into()));
    assert_eq!(world.act(&task, "refund", arguments).await["state"], "failed");
    let stored = world.site.everything_stored().await;
    assert!(!stored.contains("hunter2") && !stored.contains("mcp-protocol-version"));

    assert!(world.gateway.erase(Subject::Identifier("hunter2".into()), false).await.unwrap().records > 0);
    assert_eq!(world.action(&task, &action).await["result"], json!(null), "erasure looks in the vault too");
}

fn build_refund(policy: &str, amount: u64) -> Value {
    json!({"policy": policy, "amount": amount, "currency": "USD", "note": format!("holder of {policy}")})
}

#[tokio::test]
async fn preview_lists_exactly_what_is_erased_and_longer_identifiers_remain() {
    let world = World::new().await;
    let task = world.open().await;
    let paid = world.act(&task, "refund", build_refund("PL-99312", 600)).await;
    world.approve(&task, &paid).await;
    let pending = world.act(&task, "refund", build_refund("PL-99312", 700)).await;
    let other = world.act(&world.open().await, "refund", build_refund("PL-99312-B", 10)).await;
    let root = world.site.folder.path();

    let (has_succeeded, prompt) = sayso(root, "evidence erase --identifier PL-99312", "no\n").await;
    assert!(!has_succeeded && prompt.contains(text(&paid["id"])) && !prompt.contains(text(&other["id"])), "{prompt}");
    let run_erase = async |option: &str| -> Value {
        succeeds(root, &format!("evidence erase --identifier PL-99312 --json {option}")).await.parse().unwrap()
    };
    let preview = run_erase("--dry-run").await;
    assert!(recorded(&world.site, "erased").await.is_empty());
    assert_eq!(run_erase("--yes").await, preview);

    let listed_ids: Vec<_> = preview["record_list"].as_array().unwrap().iter().map(|record| &record["id"]).collect();
    assert_eq!(recorded(&world.site, "erased").await[0]["records"], json!(listed_ids));
    assert!(prompt.contains(&format!("of {} records", listed_ids.len())), "{prompt}");
    assert_eq!(preview["withdrawn_actions"], json!([pending["id"]]));
    assert_eq!(preview["longer_identifiers"], json!(["pl-99312-b"]));
    assert!(world.why(text(&other["id"])).await.to_string().contains("holder of PL-99312-B"));
}

#[tokio::test]
async fn erasure_names_the_tasks_that_keep_data_and_task_erasure_removes_it() {
    let world = World::new().await;
    let task = world.open_for("priya", "PRIVATE-PROMPT").await;
    world.upstream().next(Behaviour::Result(json!({"holder": "PRIVATE-NAME"})));
    world.read(&task).await;
    world.refund(&task, 5).await;
    let messages_path = "/v1/conversations/room/messages";
    ok(world.post(messages_path, &task.token, json!({"role": "user", "text": "my name"})).await);
    let other_task = world.open_for("priya", "KEPT-PROMPT").await;
    let root = world.site.folder.path();

    let command = format!("evidence erase --task {}", task.id);
    for option in ["--dry-run", "--yes"] {
        let output = succeeds(root, &format!("evidence erase --identifier PL-99312 {option}")).await;
        assert!(output.contains(&command) && !output.contains(&other_task.id), "{output}");
    }
    assert!(world.site.everything_stored().await.contains("PRIVATE-NAME"));
    assert!(!sayso(root, &format!("{command} --task tsk_misspelt --yes"), "").await.0);
    succeeds(root, &format!("{command} --yes")).await;
    let stored = world.site.everything_stored().await;
    assert!(!stored.contains("PRIVATE") && stored.contains("KEPT-PROMPT"));
    assert_eq!(ok(world.get(messages_path, &other_task.token).await)["messages"], json!([]));
    world.gateway.verify(None).await.unwrap();
}

#[tokio::test]
async fn conversation_whose_id_matches_is_erased() {
    let world = World::new().await;
    let task = world.open().await;
    let build_path = |id: &str| format!("/v1/conversations/{id}/messages");
    let add_message = async |id: &str| {
        ok(world.post(&build_path(id), &task.token, json!({"role": "user", "text": "I moved house"})).await);
    };
    add_message("PL-99312").await;
    // As a message from before conversation ids were stored.
    world.site.execute_sql("UPDATE $messages SET value = replace(value, 'encrypted_conversation_id', 'unused')").await;
    add_message("policy:Pl-99312").await;
    add_message("PL-99312-B").await;

    assert_eq!(world.gateway.erase(Subject::Identifier("pl-99312".into()), false).await.unwrap().messages, 2);
    for (id, expected_count) in [("PL-99312", 0), ("policy:Pl-99312", 0), ("PL-99312-B", 1)] {
        let messages = ok(world.get(&build_path(id), &task.token).await);
        assert_eq!(messages["messages"].as_array().unwrap().len(), expected_count, "{id}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test starts"]
async fn erasure_deletes_the_migrated_database() {
    let site = Site::on("# database", &[]).await;
    let world = site.start().await;
    world.refund(&world.open().await, 5).await;
    let database = format!("database = {:?}", new_postgres_schema().await.unwrap());
    let site = site.edited(&[("# database", &database)]);
    sayso_gateway::migrate(&site.settings()).await.unwrap();
    let gateway = site.start().await.gateway;
    let migrated_file = site.data_directory().join("sayso.db.migrated");
    for is_preview in [true, false] {
        let erasure = gateway.erase(Subject::Identifier("PL-99312".into()), is_preview).await.unwrap();
        assert_eq!(erasure.files, std::slice::from_ref(&migrated_file));
        assert_eq!(migrated_file.exists(), is_preview);
    }
    assert!(!site.everything_stored().await.contains("PL-99312"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which scripts/test starts"]
async fn erased_records_do_not_remain_in_pg_stats() {
    let world = World::new().await;
    world.refund(&world.open().await, 5).await;
    let schema = world.site.get_schema().unwrap();
    let assert_has_samples = async |expected: bool| {
        let samples = format!("SELECT FROM pg_stats s WHERE schemaname = '{schema}' AND s::text LIKE '%PL-99312%'");
        sql(&format!("DO 'BEGIN ASSERT EXISTS ({}) = {expected}; END'", samples.replace('\'', "''"))).await;
    };
    world.site.execute_sql("ANALYZE $records").await;
    assert_has_samples(false).await;

    // The setting that earlier builds left on the column.
    let collect_samples = "ALTER TABLE $records ALTER line SET STATISTICS -1; ANALYZE $records";
    world.site.execute_sql(collect_samples).await;
    assert_has_samples(true).await;
    world.site.start().await;
    assert_has_samples(false).await;

    world.site.execute_sql(collect_samples).await;
    world.gateway.erase(Subject::Identifier("PL-99312".into()), false).await.unwrap();
    assert_has_samples(false).await;
}
