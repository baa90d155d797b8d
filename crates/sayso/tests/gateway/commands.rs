//! The `sayso` binary, as people run it.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::binary::{self, Running, sayso};
use crate::support::*;

async fn succeeds(site: &Site, words: &str) -> String {
    binary::succeeds(site.folder.path(), words).await
}

#[tokio::test]
async fn the_demo_plays_both_halves_in_an_empty_folder() {
    let folder = tempfile::tempdir().unwrap();
    for (words, typed, books) in [
        ("demo --approve", "", "TXN-77410 (1250.00"),
        ("demo", " YES\r\nno\n", "TXN-77410 (1250.00"),
        ("demo", "yes but 500\n\n", "none"),
    ] {
        let (succeeded, printed) = sayso(folder.path(), words, typed).await;
        assert!(
            succeeded && printed.contains(&format!("own books: {books}")) && !printed.contains("TXN-77411"),
            "{printed}"
        );
        assert!(
            ["tool_allowlisted", "tenant_boundary", "answers 401", "answers 403"]
                .iter()
                .all(|shown| printed.contains(shown))
        );
    }
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn check_serve_and_apply_refuse_a_rule_on_a_misspelt_field_with_its_line() {
    let rule = "[rules.typo]\ncedar = 'forbid (principal, action == Action::\"refund\", resource) when { context.arguments.polcy == \"x\" };'";
    let site = Site::new(&[("# more", rule)]).await;
    let place = format!("sayso.toml:{}:", site.text.lines().count());
    for command in ["check", "serve", "apply"] {
        let (succeeded, printed) = sayso(site.folder.path(), command, "").await;
        assert!(
            !succeeded && printed.contains(&place) && printed.contains("polcy") && printed.contains("hint:"),
            "{printed}"
        );
        assert_eq!(site.folder.path().join("data").exists(), command != "check");
    }
}

#[tokio::test]
async fn the_guardian_decides_in_the_terminal_while_the_server_runs() {
    let site = Site::new(&[]).await;
    let token = succeeds(&site, "token issue --person priya --agent resolver").await;
    let mut serve = Command::new(env!("CARGO_BIN_EXE_sayso"));
    let mut server =
        Running(serve.current_dir(site.folder.path()).arg("serve").stderr(Stdio::piped()).spawn().unwrap());
    let log = BufReader::new(server.0.stderr.take().unwrap());
    let address = |line: String| Some(line.split_once("serving ")?.1.split(' ').next()?.to_owned());
    let url = tokio::task::spawn_blocking(move || log.lines().map_while(Result::ok).find_map(address))
        .await
        .unwrap()
        .unwrap();
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let propose = async |amount| {
        answer(
            http.post(format!("{url}/v1/actions"))
                .bearer_auth(&token)
                .json(&json!({"tool": "refund", "arguments": refund(amount, None)})),
        )
        .await
    };
    let ending = async |action: &Value| {
        ok(answer(http.get(format!("{url}/v1/actions/{}?wait=30", text(&action["id"]))).bearer_auth(&token)).await)
    };

    let first = ok(propose(1250).await);
    let listed: Value = serde_json::from_str(&succeeds(&site, "requests --json").await).unwrap();
    let approve = format!("approve {}", text(&listed["requests"][0]["code"]).to_lowercase());
    assert!(
        !sayso(site.folder.path(), &approve, "").await.0
            && !sayso(site.folder.path(), &format!("{approve} --yes --as priya"), "").await.0
    );
    assert!(sayso(site.folder.path(), &approve, "y\n").await.1.contains("1250.00 USD is over"));
    assert_eq!(ending(&first).await["state"], "succeeded");
    assert!(sayso(site.folder.path(), &approve, "y\n").await.1.contains("already approved"));
    assert!(succeeds(&site, "why TXN-1").await.contains("laurent approved it in the terminal"));

    let second = ok(propose(900).await);
    succeeds(&site, &format!("reject {} --reason no", text(&second["request"]))).await;
    assert_eq!(ending(&second).await["state"], "rejected");
    succeeds(&site, &format!("compensate {}", text(&first["id"]))).await;

    std::fs::write(site.folder.path().join("sayso.toml"), site.text.split("[tiers").next().unwrap()).unwrap();
    assert!(sayso(site.folder.path(), "apply --yes", "").await.1.contains("would wipe the policy"));
    std::fs::write(site.folder.path().join("sayso.toml"), site.text.replace("500.00", "5.00")).unwrap();
    succeeds(&site, "apply").await;
    assert_eq!(ruling(&ok(propose(6).await)), "escalate value_envelope");
    let tokens: Value = serde_json::from_str(&succeeds(&site, "token list --json").await).unwrap();
    succeeds(&site, &format!("token revoke {}", text(&tokens["tokens"][0]["id"]))).await;
    assert_eq!(propose(1).await.0, 401);

    let data = site.folder.path().join("data");
    for path in std::fs::read_dir(&data).unwrap().map(|file| file.unwrap().path()).chain([data]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
    assert!(Command::new("sh").args(["-c", &format!("kill {}", server.0.id())]).status().unwrap().success());
    assert!(server.0.wait().unwrap().success());
}

#[tokio::test]
async fn an_auditor_verifies_offline_and_opens_a_safe_spreadsheet() {
    let world = World::new().await;
    let (site, task) = (&world.site, world.open().await);
    let body = json!({"tool": "refund", "arguments": refund(5, Some("@key")), "rationale": "=HYPERLINK(\"x\"),\nZoë"});
    ok(world.post("/v1/actions", &task.token, body).await);
    let sheet = succeeds(site, "evidence search --decision ALLOW --format csv").await;
    assert!(sheet.contains("\"'@key\",\"'=HYPERLINK(\"\"x\"\"),\nZoë\""), "{sheet}");

    let (elsewhere, key) = (tempfile::tempdir().unwrap(), succeeds(site, "evidence key").await);
    for (command, file) in [("export", "records.jsonl"), ("case TXN-1", "case.json")] {
        let folder = elsewhere.path().join(file);
        succeeds(site, &format!("evidence {command} --out {}", folder.display())).await;
        let verify = format!("evidence verify {file} --key {key}");
        assert!(sayso(elsewhere.path(), &verify, "").await.0);
        let why = format!("why TXN-1 --export records.jsonl --key {key}");
        match sayso(elsewhere.path(), &why, "").await {
            (told, story) if command == "export" => assert!(told && story.contains("priya opened"), "{story}"),
            (told, error) => {
                assert!(!told && error.contains("does not verify"), "the export is edited by now: {error}")
            }
        }
        std::fs::write(folder.join(file), std::fs::read_to_string(folder.join(file)).unwrap().replace("Zoë", "Eve"))
            .unwrap();
        let (verified, said) = sayso(elsewhere.path(), &verify, "").await;
        assert!(!verified && said.contains("was edited"), "{said}");
    }
    assert!(!sayso(site.folder.path(), "evidence erase --person priya", "").await.0, "erasing asks first");
    succeeds(site, "evidence erase --person priya --yes").await;
    assert!(succeeds(site, "evidence verify").await.contains("erased"));
}

#[tokio::test]
async fn an_operator_settles_resumes_suspends_backs_up_and_restores() {
    let world = World::with(&[("steps = 100", "steps = 1")]).await;
    let (site, task) = (&world.site, world.open().await);
    world.upstream().next(Behaviour::Drop);
    let unknown = world.refund(&task, 5).await;
    world.read(&task).await;
    let notices = succeeds(site, "notices").await;
    assert!(notices.contains(text(&unknown["id"])) && notices.contains("was halted"), "{notices}");
    succeeds(site, &format!(r#"settle {} --happened --result '{{"txn":"T-9"}}' --note seen"#, text(&unknown["id"])))
        .await;
    assert!(succeeds(site, &format!("task resume {} --as okonkwo", task.id)).await.contains("is open"));
    succeeds(site, "agent suspend resolver").await;
    assert_eq!(ruling(&world.read(&task).await), "deny scope_delegated");
    assert!(succeeds(site, "tools list").await.contains("ready"));

    let (backup, fresh) = (site.folder.path().join("backup"), Site::new(&[]).await);
    succeeds(site, "backup --out backup").await;
    succeeds(&fresh, &format!("restore {}", backup.display())).await;
    assert!(succeeds(&fresh, "why T-9").await.contains("confirmed that it took effect"));
}
