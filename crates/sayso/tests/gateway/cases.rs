//! Regression cases, from a run and by hand.

use sayso_gateway::Human;
use serde_json::json;

use crate::support::binary::{Home, sayso, succeeds};
use crate::support::*;

#[tokio::test]
async fn an_accepted_run_holds_no_personal_data_and_fails_once_the_policy_changes() {
    let edits = [
        ("[tools.get_case]", "[tools.get_case]\ntrusted = { '/policy' = 'policy' }"),
        ("# more", "grounded = { '/policy' = 'policy' }"),
    ];
    let world = World::with(&edits).await;
    let task = world.open_for("priya", "Help Ingrid Halvorsen (ingrid@fjord.example), born 1961-04-17").await;
    let found = json!({"policy": "PL-99312", "holder": "Ingrid", "phone": 4791234567_u64, "by": {"Halvorsen": "she rang from Bergen", "jane_doe": 1}});
    world.upstream().next(Behaviour::Result(found));
    world.act(&task, "get_case", json!({"phone": "06 12 34 56 78", "born": "1961-04-17"})).await;
    world.refund(&task, 450).await;
    let action = world.refund(&task, 125).await;
    world.decide(&action, "reject").await;
    world.gateway.score().await.unwrap();

    let (folder, id) = (world.site.folder.path(), text(&action["id"]));
    assert!(succeeds(folder, "cases list").await.contains(id));
    succeeds(folder, &format!("cases accept {id}")).await;
    assert!(!succeeds(folder, "cases list").await.contains(id));
    let case = std::fs::read_to_string(folder.join(format!("cases/refund-{id}.toml"))).unwrap();
    for personal in ["ingrid", "halvorsen", "fjord", "1961", "99312", "4791234567", "bergen", "jane", "06 12", "04-17"]
    {
        assert!(!case.to_lowercase().contains(personal), "{personal} in {case}");
    }

    // Elsewhere, with no store and no upstream.
    let home = Home::new();
    world.upstream().shut_down().await;
    home.write("cases/one.toml", &case);
    home.write("cases/tools.json", &std::fs::read_to_string(folder.join("cases/tools.json")).unwrap());
    home.write("sayso.toml", &world.site.text);
    assert!(succeeds(&home, "test").await.contains("1 of 1 cases pass"));
    for (from, to, failure) in [
        ("500.00 USD", "600 USD", "step 3, refund: expected escalate"),
        ("trusted = ", "# ", "step 2, refund: expected allow"),
    ] {
        home.write("sayso.toml", &world.site.text.replace(from, to));
        assert!(!sayso(&home, "test --junit out/report.xml", "").await.0);
        assert!(
            home.read("out/report.xml").contains(&format!("<failure message=\"{failure}")),
            "{}",
            home.read("out/report.xml")
        );
    }
    assert!(!home.join("data").exists());
}

#[tokio::test]
async fn a_case_by_hand_needs_no_definitions_and_a_broken_one_fails() {
    let rule = "[rules.staff]\ncedar = 'forbid (principal, action == Action::\"refund\", resource) when { context.arguments.policy like \"STAFF-*\" };'";
    let (site, home) = (Site::new(&[("# more", rule)]).await, Home::new());
    home.write("sayso.toml", &site.text);
    assert!(sayso(&home, "test", "").await.1.contains("cases"));
    let step = |policy: &str, amount: u32, more: &str| {
        format!(
            "[[steps]]\r\ntool = 'refund'\r\narguments = {{ policy = '{policy}', amount = {amount}, currency = 'USD' }}\r\n{more}\r\n"
        )
    };
    let steps = [
        step("STAFF-1", 5, "expect = 'deny'\nrule = 'rules'"),
        step("PL-1", 6000, "expect = 'escalate'\napproved = true"),
        step("PL-2", 6000, "expect = 'deny'\nrule = 'mandate'"),
    ];
    home.write("cases/by hand.TOML", &format!("\u{feff}person = 'priya'\r\n{}", steps.concat()));
    assert!(succeeds(&home, "test").await.contains("1 of 1 cases pass"));
    home.write("cases/<broken>.toml", &format!("person = 'priya'\n{}", step("PL-1", 5, "expct = 'allow'")));
    assert!(!sayso(&home, "test --junit report.xml", "").await.0);
    assert!(
        ["tests=\"2\" failures=\"1\"", "&lt;broken&gt;", "line 5", "expect"]
            .iter()
            .all(|part| home.read("report.xml").contains(part)),
        "{}",
        home.read("report.xml")
    );
}

/// What `sayso test` says of one step, under the configuration `text`.
async fn played(text: &str, step: &str) -> String {
    let home = Home::new();
    home.write("sayso.toml", text);
    home.write("cases/one.toml", &format!("person = 'priya'\n[[steps]]\n{step}"));
    let (_, said) = sayso(&home, "test --junit report.xml", "").await;
    said + &home.read("report.xml")
}

#[tokio::test]
async fn a_step_does_not_pass_by_a_misspelt_tool_or_with_pins_that_could_not_be_read() {
    let site = Site::new(&[("# more", "pins = { tool = 'close_case' }"), ("class = \"A2\"", "class = 'A1'")]).await;
    let misspelt = "tool = 'refnud'\nexpect = 'deny'";
    assert!(played(&site.text, misspelt).await.contains("there is no such tool"));
    assert!(played(&site.text, &format!("{misspelt}\nrule = 'tool_allowlisted'")).await.contains("1 of 1 cases pass"));
    let large = "tool = 'refund'\narguments = { policy = 'PL-1', amount = 900, currency = 'USD' }\nexpect = 'escalate'";
    assert!(played(&site.text, large).await.contains("got deny by parameters_valid"));
}

#[tokio::test]
async fn a_tool_that_a_pattern_configures_needs_no_definition_either() {
    let edits =
        [("# more", "[tools.'list_*']\nclass = 'A1'\nscope = 'claims.read'"), ("tools = [", "tools = ['list_*', ")];
    let said = played(&Site::new(&edits).await.text, "tool = 'list_cases'\nexpect = 'allow'").await;
    assert!(said.contains("1 of 1 cases pass"), "{said}");
}

#[tokio::test]
async fn a_case_names_nobody_whom_the_configuration_does_not() {
    let issuer = Issuer::start().await;
    let world = issuer.world(&[]).await;
    let open = async |group| {
        let token = issuer.token(&world.site, "ada.lovelace", group, json!({}));
        world.post("/v1/tasks", &token, json!({"agent": "resolver"})).await
    };
    let task = Task { id: String::new(), token: text(&ok(open("handlers").await)["token"]).into() };
    let action = world.refund(&task, 5).await;
    world.gateway.score().await.unwrap();
    world.advance("1m");
    assert_eq!(open("choir").await.0, 403);
    let case = world.gateway.write_case(&Human::operator(None), text(&action["id"]).into()).await.unwrap();
    assert!(!case.text.contains("lovelace"), "{}", case.text);
}
