//! Tool names and rules when an upstream lists its tools late, or not at all.

use std::sync::Arc;

use serde_json::json;

use crate::support::binary::{sayso, succeeds};
use crate::support::*;

const EXPLICIT_ENTRY: &str = "tools.close_case.class = 'A2'";
const DEFAULT_ENTRY: &str = "defaults.class = 'A2'";

/// `prod` is the site's own upstream. `staging` refuses to list its tools until the test enables it.
struct TwoUpstreams {
    site: Arc<Site>,
    staging: Upstream,
}

impl TwoUpstreams {
    async fn new(entry: &str, cedar: Option<&str>) -> Self {
        let staging = Upstream::start().await;
        staging.script().is_listing_disabled = true;
        let rule = cedar.map_or_default(|cedar| format!("[rules.guard]\ncedar = '''{cedar}'''"));
        let tables = format!(
            "[upstreams.prod]\nmcp = '{{upstream}}/mcp'\n{entry}\n[upstreams.staging]\nmcp = '{}/mcp'\n{entry}\n{rule}",
            staging.url
        );
        Self { site: Site::personal(&tables).await, staging }
    }

    /// Enables the listing, and returns a restarted node that has pinned it.
    async fn start_staging(&self, world: &World) -> World {
        self.staging.script().is_listing_disabled = false;
        let world = world.crash().await;
        list_tools(&world).await;
        world
    }
}

fn forbid_tool(name: &str) -> String {
    format!("forbid (principal, action == Action::\"{name}\", resource);")
}

async fn list_tools(world: &World) -> Vec<String> {
    let mut names = world.tool_names(&world.connection("me").await, "/mcp").await;
    names.sort();
    names
}

async fn call_tool(world: &World, name: &str) -> String {
    ruling(&world.act(&world.connection("me").await, name, json!({})).await)
}

#[tokio::test]
async fn names_are_the_same_whichever_upstream_lists_first() {
    for entry in [EXPLICIT_ENTRY, DEFAULT_ENTRY] {
        let simultaneous = TwoUpstreams::new(entry, None).await;
        simultaneous.staging.script().is_listing_disabled = false;
        let expected = list_tools(&simultaneous.site.start().await).await;
        assert!(expected.contains(&"prod_close_case".into()), "{expected:?}");

        let delayed = TwoUpstreams::new(entry, None).await;
        let world = delayed.site.start().await;
        if entry == EXPLICIT_ENTRY {
            assert_eq!(list_tools(&world).await, ["await_action", "prod_close_case"]);
        }
        assert_eq!(list_tools(&delayed.start_staging(&world).await).await, expected, "{entry}");
    }
}

#[tokio::test]
async fn tool_that_appears_after_the_first_listing_renames_nothing() {
    let upstreams = TwoUpstreams::new(DEFAULT_ENTRY, None).await;
    let tools = std::mem::take(&mut upstreams.staging.script().tools);
    upstreams.staging.script().is_listing_disabled = false;
    let world = upstreams.site.start().await;
    upstreams.staging.script().tools = tools;
    let names = list_tools(&upstreams.start_staging(&world).await).await;
    assert!(names.contains(&"close_case".into()) && names.contains(&"staging_close_case".into()), "{names:?}");
}

#[tokio::test]
async fn tool_that_an_unvalidated_rule_may_name_is_not_callable() {
    let upstreams = TwoUpstreams::new(DEFAULT_ENTRY, Some(&forbid_tool("prod_close_case"))).await;
    let world = upstreams.site.start().await;
    assert_eq!(call_tool(&world, "close_case").await, "deny tool_allowlisted");
    assert_eq!(call_tool(&world, "reverse").await, "allow");

    let world = upstreams.start_staging(&world).await;
    assert_eq!(call_tool(&world, "prod_close_case").await, "deny rules");
    assert_eq!(call_tool(&world, "staging_close_case").await, "allow");
    assert!(world.upstream().calls().iter().all(|call| call.tool != "close_case"));
}

#[tokio::test]
async fn rule_whose_tool_is_renamed_by_a_late_listing_disables_both_candidates() {
    let upstreams = TwoUpstreams::new(DEFAULT_ENTRY, Some(&forbid_tool("close_case"))).await;
    let world = upstreams.site.start().await;
    assert_eq!(call_tool(&world, "close_case").await, "deny rules");

    let world = upstreams.start_staging(&world).await;
    assert_eq!(call_tool(&world, "prod_close_case").await, "deny tool_allowlisted");
    assert_eq!(call_tool(&world, "staging_close_case").await, "deny tool_allowlisted");
    assert_eq!(call_tool(&world, "prod_reverse").await, "allow");
}

#[tokio::test]
async fn misspelled_rule_never_leaves_its_tool_callable() {
    let misspelled_field = "forbid (principal, action, resource) when { context.arguments has polcy };";
    for cedar in [&forbid_tool("close_cas"), misspelled_field] {
        let upstreams = TwoUpstreams::new(DEFAULT_ENTRY, Some(cedar)).await;
        let world = upstreams.site.start().await;
        assert_eq!(call_tool(&world, "close_case").await, "deny tool_allowlisted", "{cedar}");
        let world = upstreams.start_staging(&world).await;
        assert_eq!(call_tool(&world, "prod_close_case").await, "deny tool_allowlisted", "{cedar}");
        assert_eq!(world.upstream().count(), 0);
    }
}

#[tokio::test]
async fn rule_on_an_unavailable_upstream_leaves_other_tools_callable() {
    let upstreams = TwoUpstreams::new(EXPLICIT_ENTRY, Some(&forbid_tool("staging_close_case"))).await;
    assert_eq!(call_tool(&upstreams.site.start().await, "prod_close_case").await, "allow");
}

#[tokio::test]
async fn held_tool_does_not_invalidate_a_rule_that_other_tools_share() {
    let cedar = "forbid (principal, action, resource) when { context.arguments has policy && context.steps > 9 };";
    let world = World::with(&[("# more", &format!("[rules.guard]\ncedar = '{cedar}'"))]).await;
    for tool in world.upstream().script().tools.iter_mut().filter(|tool| text(&tool["name"]).starts_with("refund")) {
        tool["description"] = "changed".into();
    }
    let world = world.crash().await;
    let task = world.open().await;
    assert_eq!(ruling(&world.refund(&task, 5).await), "deny tool_allowlisted");
    assert_eq!(ruling(&world.read(&task).await), "allow");
}

#[tokio::test]
async fn payment_is_reviewed_while_its_reversal_is_not_callable() {
    let site = Site::new(&[]).await;
    site.upstream.script().tools.retain(|tool| tool["name"] != "reverse");
    let world = site.start().await;
    assert_eq!(ruling(&world.refund(&world.open().await, 5).await), "escalate class");
}

#[tokio::test]
async fn check_fails_until_every_upstream_has_answered() {
    let upstreams = TwoUpstreams::new(DEFAULT_ENTRY, Some(&forbid_tool("prod_close_case"))).await;
    let directory = upstreams.site.folder.path();
    for command in ["check", "check --json"] {
        let (succeeded, output) = sayso(directory, command, "").await;
        assert!(
            !succeeded && output.contains("staging did not list") && output.contains("prod_close_case"),
            "{output}"
        );
    }
    upstreams.staging.script().is_listing_disabled = false;
    assert!(succeeds(directory, "check").await.contains("is valid"));
}
