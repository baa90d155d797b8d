//! Searching documents.

use sayso_gateway::Subject;
use serde_json::{Value, json};

use crate::support::binary::{sayso, succeeds};
use crate::support::*;

const SEARCHES: (&str, &str) = ("tools = [", "tools = ['search_knowledge', ");

async fn put(world: &World, by: &str, id: &str, tenant: &str, chunks: &[(&str, &str)]) -> u16 {
    let chunks: Vec<_> = chunks
        .iter()
        .map(|(text, scopes)| json!({"text": text, "scopes": scopes.split_whitespace().collect::<Vec<_>>()}))
        .collect();
    let request = world.request("PUT", &format!("/v1/knowledge/{id}"), &world.token(by).await);
    answer(request.json(&json!({"tenant": tenant, "title": "Terms", "chunks": chunks}))).await.0
}

async fn search(world: &World, task: &Task, query: &str) -> Vec<Value> {
    let found = world.act(task, "search_knowledge", json!({"query": query})).await;
    found["result"]["structuredContent"]["results"].as_array().unwrap_or_else(|| panic!("{found}")).clone()
}

async fn texts(world: &World, task: &Task, query: &str) -> Vec<String> {
    search(world, task, query).await.iter().map(|hit| text(&hit["text"]).to_owned()).collect()
}

#[tokio::test]
async fn what_a_task_may_not_read_changes_nothing_that_it_finds() {
    let world = World::with(&[SEARCHES]).await;
    let visible = [
        ("A premium taken twice is refunded", "claims.read"),
        ("Refunds take a week", ""),
        ("The premium is monthly", ""),
    ];
    assert_eq!(put(&world, "okonkwo", "terms", "eu", &visible).await, 200);
    let task = world.open().await;
    let before = search(&world, &task, "Premiums refund").await;
    assert_eq!((before.len(), text(&before[0]["text"]), text(&before[0]["source"])), (3, visible[0].0, "terms"));
    // priya holds claims.close, but the agent's grant does not.
    put(
        &world,
        "okonkwo",
        "legal",
        "eu",
        &[[("premium premium SECRET", "claims.read legal"), ("premium SECRET", "claims.close")]; 30].concat(),
    )
    .await;
    assert_eq!(put(&world, "stranger", "terms", "us", &[("refund refund SECRET", ""); 40]).await, 200);
    assert_eq!(search(&world, &task, "Premiums refund").await, before);
    for query in ["secret", "audience:1", "*", "\"", "words:secret OR (", "", "sec*"] {
        assert!(texts(&world, &task, query).await.is_empty(), "{query}");
    }
    assert_eq!(texts(&world, &task, "-monthly AND NOT^2").await, [visible[2].0]);
    assert_eq!([put(&world, "stranger", "x", "eu", &[]).await, put(&world, "laurent", "x", "eu", &[]).await], [403; 2]);
    let card = world.card(&world.refund(&task, 900).await).await;
    assert!(text(&card["text"]).contains("A premium taken twice") && !card.to_string().contains("SECRET"));
}

#[tokio::test]
async fn a_change_holds_on_the_next_search_on_every_node_and_after_a_restart() {
    let site = Site::new(&[SEARCHES]).await;
    let (one, other) = (site.start().await, site.start().await);
    let task = one.open().await;
    for (scopes, found) in [("claims.read", 1), ("legal", 0), ("claims.refund", 1)] {
        put(&one, "okonkwo", "a%2Fb.md", "eu", &[("Café 保険料 rules", scopes)]).await;
        assert_eq!([texts(&other, &task, "cafe").await.len(), texts(&one, &task, "保険").await.len()], [found; 2]);
    }
    put(&one, "okonkwo", "kept", "eu", &[("cafe hours", ""), ("cafe owner ana@example.com", "")]).await;
    let earlier = one.act(&task, "search_knowledge", json!({"query": "rules"})).await;
    one.apply(&[(r#"grant = ["claims.read", "claims.refund"]"#, r#"grant = ["claims.read"]"#)]).await;
    assert_eq!(texts(&other, &task, "cafe").await.len(), 2);
    assert!(earlier.to_string().contains("Café") && !other.action(&task, &earlier).await.to_string().contains("Café"));
    eventually(async || recorded(&site, "outcome").await.len() == 8).await;
    one.gateway.erase(Subject::Identifier("Ana@example.com".into()), false).await.unwrap();
    assert_eq!(texts(&other, &task, "cafe").await, ["cafe hours"]);
    assert!(!site.everything_stored().await.contains("ana@example.com"));
    assert_eq!(texts(&site.start().await, &task, "cafe").await, ["cafe hours"]);
    assert_eq!(answer(one.request("DELETE", "/v1/knowledge/kept", &one.token("okonkwo").await)).await.0, 204);
    assert!(texts(&other, &task, "cafe").await.is_empty());
}

/// The smallest PDF that has a line of text.
fn pdf(line: &str) -> String {
    let drawing = format!("BT /F1 12 Tf 72 700 Td ({line}) Tj ET");
    let objects = [
        "<< /Type /Catalog /Pages 2 0 R >>",
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents 4 0 R /Resources << /Font << /F1 5 0 R >> >> >>",
        &format!("<< /Length {} >>\nstream\n{drawing}\nendstream", drawing.len()),
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
    ];
    let (mut file, mut places) = ("%PDF-1.4\n".to_owned(), "xref\n0 6\n0000000000 65535 f \n".to_owned());
    for (number, object) in (1..).zip(objects) {
        places += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    format!("{file}{places}trailer\n<< /Size 6 /Root 1 0 R >>\nstartxref\n{}\n%%EOF\n", file.len())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_is_loaded_and_a_bad_file_stops_no_other() {
    let world = World::with(&[SEARCHES]).await;
    let folder = world.site.folder.path();
    std::fs::create_dir_all(folder.join("docs/.git")).unwrap();
    for (name, content) in [
        ("a.MD", "\u{feff}# Handbook\r\n\r\nwalrus in markdown\r\n".to_owned()),
        ("b.html", "<script>walrus()</script><style>p{}</style><p>walrus &amp; <b>html</b></p>".into()),
        ("c.pdf", pdf("walrus in a PDF")),
        ("d.txt", format!("{}\n\nwalrus at the end", "Filler sentence here. ".repeat(500))),
        ("broken.pdf", "%PDF-1.4 nonsense".into()),
        (".git/e.txt", "walrus hidden".into()),
    ] {
        std::fs::write(folder.join("docs").join(name), content).unwrap();
    }
    assert!(sayso(folder, "knowledge add docs", "").await.1.contains("--scope"));
    let (all_loaded, said) = sayso(folder, "knowledge add docs --scope claims.read", "").await;
    assert!(!all_loaded && said.contains("[3/5] docs/broken.pdf: FAILED") && said.contains("1 could not"), "{said}");
    let task = world.open().await;
    let mut found: Vec<_> = search(&world, &task, "walrus")
        .await
        .iter()
        .map(|it| format!("{} {}", text(&it["source"]), text(&it["title"])))
        .collect();
    found.sort();
    assert_eq!(found, ["docs/a.MD Handbook", "docs/b.html b", "docs/c.pdf c", "docs/d.txt d"]);
    assert_eq!(texts(&world, &task, "html").await, ["walrus & html"]);
    assert!(!sayso(folder, "knowledge remove ./", "").await.0);
    assert_eq!(succeeds(folder, "knowledge remove docs/").await, "Removed 4.");
    assert!(texts(&world, &task, "walrus").await.is_empty());
}
