use proptest::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use super::*;

fn document() -> Value {
    let text = json!({"type": "string"});
    json!({"openapi": "3.0.3", "paths": {
        "/accounts/{id}/refunds": {
            "parameters": [{"name": "id", "in": "path", "schema": text}],
            "get": {"operationId": "refunds/list", "parameters": [
                {"name": "tag", "in": "query", "schema": {"type": "array"}},
                {"name": "ids", "in": "query", "explode": false},
                {"name": "created", "in": "query", "style": "deepObject"},
                {"name": "filter", "in": "query"},
                {"name": "account", "in": "query"},
                {"name": "X-Trace", "in": "header"},
                {"name": "Host", "in": "header"},
                {"name": "X-Api-Key", "in": "header"},
            ]},
            "post": {"requestBody": {"content": {"application/x-www-form-urlencoded": {
                "schema": {"allOf": [{"$ref": "#/components/schemas/Refund"}]},
                "encoding": {"metadata": {"style": "deepObject"}},
            }}}},
            "put": {"operationId": "replace", "requestBody": {"required": true, "content": {"application/json": {
                "schema": {"type": "object", "properties": {"id": text, "next": {"$ref": "#/components/schemas/Node"}}},
            }}}},
            "patch": {"requestBody": {"content": {"multipart/form-data": {}}}},
            "delete": {"parameters": [{"$ref": "other.yaml#/id"}]},
        },
    }, "components": {"schemas": {
        "Refund": {"type": "object", "required": ["amount", "serial"], "properties": {
            "amount": {"type": "number", "minimum": 0, "exclusiveMinimum": true},
            "serial": {"type": "string", "readOnly": true},
            "note": {"type": "string", "nullable": true, "example": "x"},
            "metadata": {"type": "object"},
        }},
        "Node": {"type": "object", "properties": {"next": {"$ref": "#/components/schemas/Node"}}},
        "Unused": text,
    }}})
}

fn tool(name: &str) -> Value {
    operations(&document(), &["x-api-key"], "account=mine").unwrap().tools[name].parse().unwrap()
}

/// The path and query, then the body.
fn sent(name: &str, arguments: &str) -> Result<String, String> {
    let binding = Binding::deserialize(&tool(name)[BINDING]).unwrap();
    let HttpRequest { path, query, body, .. } = binding.request(&arguments.parse().unwrap(), &|_| false)?;
    Ok(format!("{path}?{query} {}", body.unwrap_or_default().1).trim().to_owned())
}

#[test]
fn operations_become_tools_or_say_why_not() {
    let found = operations(&document(), &[], "").unwrap();
    assert_eq!(found.tools.keys().collect::<Vec<_>>(), ["post_accounts_id_refunds", "refunds_list", "replace"]);
    assert!(found.left_out[0].contains("neither JSON") && found.left_out[1].contains("outside the document"));
    assert!(operations(&json!({"swagger": "2.0"}), &[], "").err().unwrap().contains("Swagger"));

    let form = &tool("post_accounts_id_refunds")["inputSchema"];
    assert!(jsonschema::is_valid(form, &json!({"id": "1"})), "the body may be left out");
    assert!(!jsonschema::is_valid(form, &json!({"id": "1", "note": "but not its amount"})));
    assert_eq!(form["properties"]["amount"], json!({"type": "number", "exclusiveMinimum": 0}));
    assert_eq!(form["properties"]["note"], json!({"type": ["string", "null"]}));
    let nested = &tool("replace")["inputSchema"];
    assert_eq!(nested["$defs"].as_object().unwrap().keys().collect::<Vec<_>>(), ["Node"]);
    assert!(!jsonschema::is_valid(nested, &json!({"id": "1", "body": {"next": {"next": 5}}})));
    let listed = tool("refunds_list");
    let names: Vec<_> = listed["inputSchema"]["properties"].as_object().unwrap().keys().collect();
    assert_eq!(names, ["id", "tag", "ids", "created", "filter", "X-Trace"]);
}

#[test]
fn arguments_are_written_in_their_declared_styles_with_their_digits() {
    assert_eq!(
        sent("refunds_list", r#"{"id": "a/b c", "tag": ["x&y", 2], "ids": [1, 2], "created": {"gt": 5}}"#).unwrap(),
        "/accounts/a%2Fb%20c/refunds?tag=x%26y&tag=2&ids=1,2&created%5Bgt%5D=5"
    );
    assert_eq!(
        sent("post_accounts_id_refunds", r#"{"id": 9007199254740993, "amount": 10.10, "metadata": {"a": ["b"]}}"#)
            .unwrap(),
        "/accounts/9007199254740993/refunds? amount=10.10&metadata%5Ba%5D%5B0%5D=b"
    );
    assert_eq!(
        sent("replace", r#"{"id": "1", "body": {"id": "2", "n": 10.10}}"#).unwrap(),
        r#"/accounts/1/refunds? {"id":"2","n":10.10}"#
    );
}

#[test]
fn an_argument_cannot_reach_another_place() {
    for id in ["", ".", "..", "../admin", "a/../../b", "..;", "%2e%2E", "%252e%252e/x", "a\\..\\b", "//evil.example"] {
        assert!(sent("refunds_list", &json!({ "id": id }).to_string()).unwrap_err().contains("/id"), "{id}");
    }
    for more in [
        r#""filter": {"IDS": 1}"#,
        r#""filter": {"account": "theirs"}"#,
        r#""ids": ["1,2"]"#,
        r#""X-Trace": "a\r\nHost: b""#,
        r#""created": {"a][b": 1}"#,
    ] {
        assert!(sent("refunds_list", &format!(r#"{{"id": "1", {more}}}"#)).is_err(), "{more}");
    }
}

#[test]
fn a_path_with_a_query_a_member_in_two_parts_and_another_server() {
    let part = |schema| json!({"properties": {"n": schema}});
    let schema = json!({"allOf": [part(json!({"maximum": 10})), part(json!({"type": "integer"}))]});
    let document = json!({"openapi": "3.1.0", "paths": {"/rpc?do=add&id={id}": {
        "parameters": [{"name": "id", "in": "path"}, {"name": "more", "in": "query"}],
        "post": {"operationId": "add", "requestBody": {"content": {"application/json": {"schema": schema}}}},
        "get": {"servers": [{"url": "https://other.example"}]},
    }}});
    let found = operations(&document, &[], "").unwrap();
    assert!(found.left_out[0].contains("served from https://other.example"));
    let tool = found.tools["add"].parse().unwrap();
    assert!(!jsonschema::is_valid(&tool["inputSchema"], &json!({"id": 1, "n": 999})));
    let binding = Binding::deserialize(&tool[BINDING]).unwrap();
    assert_eq!(binding.request(&json!({"id": "a&b"}), &|_| false).unwrap().query, "do=add&id=a%26b");
    assert!(binding.request(&json!({"id": 1, "more": {"do": "delete"}}), &|_| false).is_err());
}

proptest! {
    #![proptest_config(crate::fixture::seeded())]

    #[test]
    fn any_accepted_path_argument_stays_one_segment(id in "[./\\\\%2eEfF?#@:;a{} \n]{0,8}") {
        if let Ok(target) = sent("refunds_list", &json!({ "id": id }).to_string()) {
            let url: url::Url = format!("https://api.example/v1{target}").parse().unwrap();
            let segments: Vec<_> = url.path_segments().unwrap().collect();
            prop_assert_eq!((url.host_str(), url.query(), segments.len()), (Some("api.example"), Some(""), 4));
            prop_assert_eq!(percent_encoding::percent_decode_str(segments[2]).decode_utf8_lossy(), id);
        }
    }
}

/// Returns the path, query, header value and body of a request to `operation`, concatenated.
fn serialize_request(operation: Value, arguments: Value) -> Result<String, String> {
    let is_in_path = operation.pointer("/parameters/0/in").is_some_and(|location| location == "path");
    let path = if is_in_path { "/{color}" } else { "/" };
    let document = json!({"openapi": "3.1.0", "paths": {path: {"post": operation}}});
    let mut found = operations(&document, &[], "").unwrap();
    let (_, tool) = found.tools.pop_first().ok_or_else(|| found.left_out.concat())?;
    let binding = Binding::deserialize(&tool.parse().unwrap()[BINDING]).unwrap();
    let request = binding.request(&arguments, &|_| false)?;
    let headers: String = request.headers.into_iter().map(|(_, value)| value).collect();
    Ok(format!("{}{}{headers}{}", &request.path[1..], request.query, request.body.unwrap_or_default().1))
}

fn serialize_parameter(mut parameter: Value, value: Value) -> Result<String, String> {
    parameter["name"] = "color".into();
    serialize_request(json!({"parameters": [parameter]}), json!({"color": value}))
}

fn serialize_form(encoding: Value, fields: Value) -> Result<String, String> {
    let content = json!({"application/x-www-form-urlencoded": {"encoding": encoding}});
    serialize_request(json!({"requestBody": {"content": content}}), json!({"body": fields}))
}

#[test]
fn every_style_serializes_scalars_arrays_and_objects() {
    for (location, style, explode, expected) in [
        ("path", "simple", false, "a%20b a,b x,1,y,2"),
        ("path", "simple", true, "a%20b a,b x=1,y=2"),
        ("path", "label", false, ".a%20b .a,b .x,1,y,2"),
        ("path", "label", true, ".a%20b .a.b .x=1.y=2"),
        ("path", "matrix", false, ";color=a%20b ;color=a,b ;color=x,1,y,2"),
        ("path", "matrix", true, ";color=a%20b ;color=a;color=b ;x=1;y=2"),
        ("header", "simple", false, "a b a,b x,1,y,2"),
        ("header", "simple", true, "a b a,b x=1,y=2"),
        ("query", "form", false, "color=a%20b color=a,b color=x,1,y,2"),
        ("query", "form", true, "color=a%20b color=a&color=b x=1&y=2"),
        ("query", "spaceDelimited", false, "color=a%20b color=a%20b color=x%201%20y%202"),
        ("query", "pipeDelimited", false, "color=a%20b color=a%7Cb color=x%7C1%7Cy%7C2"),
        ("query", "deepObject", true, "color=a%20b color%5B0%5D=a&color%5B1%5D=b color%5Bx%5D=1&color%5By%5D=2"),
    ] {
        let parameter = json!({"in": location, "style": style, "explode": explode});
        let values = [json!("a b"), json!(["a", "b"]), json!({"x": 1, "y": 2})];
        let actual = values.map(|value| serialize_parameter(parameter.clone(), value).unwrap());
        assert_eq!(actual.join(" "), expected, "{parameter}");
    }
}

#[test]
fn parameter_content_and_allow_reserved_are_honored() {
    for (parameter, expected) in [
        (json!({"in": "query", "content": {"text/plain": {"schema": {}}}}), "color=a%2Fb%26c"),
        (json!({"in": "query", "content": {"application/json": {}}}), "color=%22a%2Fb%26c%22"),
        (json!({"in": "query", "allowReserved": true}), "color=a/b%26c"),
    ] {
        assert_eq!(serialize_parameter(parameter, json!("a/b&c")).unwrap(), expected);
    }
}

#[test]
fn form_fields_follow_their_encoding_object() {
    let object = json!({"city": "Paris"});
    for (encoding, value, expected) in [
        (json!({}), object.clone(), r#"address={"city":"Paris"}"#),
        (json!({}), json!([object, "x"]), r#"address={"city":"Paris"}&address=x"#),
        (json!({"address": {}}), object.clone(), r#"address={"city":"Paris"}"#),
        (json!({"address": {"explode": true}}), object.clone(), "city=Paris"),
        (json!({"address": {"explode": false, "contentType": "application/json"}}), object, "address=city,Paris"),
        (json!({"address": {"contentType": "application/ld+json; charset=utf-8"}}), json!("x"), r#"address="x""#),
        (json!({"address": {"contentType": "application/json"}}), Value::Null, "address=null"),
    ] {
        let body = serialize_form(encoding, json!({"address": value})).unwrap();
        assert_eq!(percent_encoding::percent_decode_str(&body).decode_utf8_lossy(), expected);
    }
}

#[test]
fn values_that_cannot_round_trip_are_refused() {
    for (parameter, value) in [
        (json!({"in": "query"}), json!({"a": {"b": 1}})),
        (json!({"in": "query"}), json!([["a"]])),
        (json!({"in": "query"}), json!(["a", null])),
        (json!({"in": "query", "style": "deepObject"}), json!({"a": null})),
        (json!({"in": "query", "style": "deepObject"}), json!({"a": []})),
        (json!({"in": "query", "style": "matrix"}), json!("a")),
        (json!({"in": "query", "content": {"application/xml": {}}}), json!({"a": 1})),
        (json!({"in": "path", "explode": true}), json!({"a=b": 1})),
        (json!({"in": "path", "style": "form"}), json!(["a"])),
        (json!({"in": "path", "style": "label"}), json!(".")),
        (json!({"in": "path", "style": "label", "explode": true}), json!([1.5])),
        (json!({"in": "header"}), json!(" a")),
        (json!({"in": "header"}), json!("é")),
    ] {
        assert!(serialize_parameter(parameter.clone(), value.clone()).is_err(), "{parameter} with {value}");
    }
    let exploded = json!({"billing": {"explode": true}, "shipping": {"explode": true}});
    assert!(serialize_form(exploded, json!({"billing": {"city": "Paris"}, "shipping": {"city": "Rome"}})).is_err());
    assert!(serialize_form(json!({"a": {"contentType": "application/xml"}}), json!({"a": {"b": 1}})).is_err());
    let latin_body = json!({"requestBody": {"content": {"text/plain; charset=iso-8859-1": {}}}});
    assert!(serialize_request(latin_body, json!({"body": "é"})).unwrap_err().contains("ASCII"));
}
