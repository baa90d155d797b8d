//! The operator's Cedar rules. Only `forbid` is accepted, so a rule can never allow anything.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};

use bigdecimal::{BigDecimal, ToPrimitive};
use cedar_policy::{
    ActionConstraint, Authorizer, Context, Effect, Entities, EntityId, EntityTypeName, EntityUid, Policy, PolicyId,
    PolicySet, Request, ResourceConstraint, RestrictedExpression as Expression, Schema, ValidationMode,
    ValidationWarning, Validator,
};
use serde_json::{Value, json};

use super::Shape;
use crate::authority::Party;
use crate::call::Call;
use crate::config::{Bundle, Problem, Rule, RuleEffect};
use crate::ids::Scope;
use crate::json::decimal;

const DECIMALS: &str = "compare a number like amount.greaterThan(decimal(\"50.0\"))";
const MAX_NESTING: usize = 64;
const CONTEXT: [&str; 10] =
    ["arguments", "person", "tenant", "trust", "class", "scopes", "steps", "value", "amount", "currency"];

/// What a rule may ask that only the deciding transaction knows.
const STANDING: [&str; 3] = ["trust", "scopes", "steps"];

/// The rules that match, each with its effect and reason, or why one could not be evaluated.
pub type Matching = Result<Vec<(RuleEffect, String)>, String>;

/// The rules that can apply to one tool.
#[derive(Default)]
pub struct Rules(Option<Box<Applicable>>);

/// What a rule may ask about.
pub struct Question<'a> {
    pub party: &'a Party,
    pub call: &'a Call,
    pub shape: &'a Shape,
    pub standing: Option<Standing<'a>>,
}

#[derive(Clone, Copy)]
pub struct Standing<'a> {
    pub trust: &'a str,
    pub scopes: &'a BTreeSet<Scope>,
    pub steps: u64,
}

struct Applicable {
    policies: PolicySet,
    rules: Vec<Arc<Parsed>>,
    /// Only the fields that some rule names are converted, so the rest can neither slow nor fail a call.
    fields: BTreeSet<String>,
    action: EntityUid,
    resource: EntityUid,
}

pub(crate) struct Parsed {
    name: String,
    policy: Policy,
    then: RuleEffect,
    reason: Option<String>,
    fields: BTreeSet<String>,
}

/// Checks each rule against the schema of each tool that it can apply to.
pub(crate) struct Compiler {
    trials: Vec<Trial>,
    parse_errors: Vec<Problem>,
}

struct Trial {
    rule: Arc<Parsed>,
    /// Every field name in the tools tried so far; none before the first.
    seen: Option<BTreeSet<String>>,
    can_match: bool,
}

impl Rules {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn needs_standing(&self) -> bool {
        self.0.as_ref().is_some_and(|applicable| STANDING.iter().any(|name| applicable.fields.contains(*name)))
    }

    /// Cedar skips a policy that fails; here that is an error.
    pub fn matching(&self, question: &Question<'_>) -> Matching {
        let Some(applicable) = &self.0 else { return Ok(Vec::new()) };
        let (action, resource) = (applicable.action.clone(), applicable.resource.clone());
        let context = applicable.context(question)?;
        let request =
            Request::new(entity(&AGENT, &question.party.agent)?, action, resource, context, None).map_err(said)?;
        let response = Authorizer::new().is_authorized(&request, &applicable.policies, &Entities::empty());
        if let Some(error) = response.diagnostics().errors().next() {
            return Err(error.to_string());
        }
        let matched = |rule: &&Arc<Parsed>| response.diagnostics().reason().any(|id| id == rule.policy.id());
        let described = applicable.rules.iter().filter(matched).map(|rule| match &rule.reason {
            Some(reason) => (rule.then, format!("the rule {} applies: {reason}", rule.name)),
            None => (rule.then, format!("the rule {} applies", rule.name)),
        });
        Ok(described.collect())
    }
}

impl Applicable {
    fn context(&self, question: &Question<'_>) -> Result<Context, String> {
        let text = |text: &str| Expression::new_string(text.to_owned());
        let (Question { party, call, shape, .. }, mut pairs) = (question, Vec::new());
        let standing = || question.standing.ok_or("the task's standing is not known");
        for name in CONTEXT.into_iter().filter(|name| self.fields.contains(*name)) {
            let value = match (name, &call.value) {
                ("arguments", _) => self.convert(&call.proposal.parsed, shape)?,
                ("person", _) => text(&party.person),
                ("tenant", _) => text(&party.tenant),
                ("trust", _) => text(standing()?.trust),
                ("class", _) => Expression::new_long(call.class as i64),
                ("scopes", _) => Expression::new_set(standing()?.scopes.iter().map(|scope| text(scope))),
                ("steps", _) => Expression::new_long(standing()?.steps.try_into().map_err(said)?),
                ("value", Some(money)) => {
                    let amount = ("amount".to_owned(), cedar_decimal(&money.amount));
                    let currency = ("currency".to_owned(), text(&money.currency.to_string()));
                    Expression::new_record([amount, currency]).map_err(said)?
                }
                _ => continue,
            };
            pairs.push((name.to_owned(), value));
        }
        Context::from_pairs(pairs).map_err(said)
    }

    fn convert(&self, value: &Value, shape: &Shape) -> Result<Expression, String> {
        let number = || value.as_number().and_then(decimal).ok_or("an argument is not the number that its schema says");
        Ok(match (shape, value) {
            (Shape::Text, Value::String(text)) => Expression::new_string(text.clone()),
            (Shape::Boolean, Value::Bool(flag)) => Expression::new_bool(*flag),
            (Shape::Integer, _) => {
                Expression::new_long(number()?.to_i64().ok_or("an integer is too large for a rule")?)
            }
            (Shape::Number, _) => cedar_decimal(&number()?),
            (Shape::List(shape), Value::Array(items)) => {
                Expression::new_set(items.iter().map(|item| self.convert(item, shape)).collect::<Result<Vec<_>, _>>()?)
            }
            (Shape::Object { fields, .. }, Value::Object(members)) => {
                let mut record = Vec::new();
                for (name, field) in fields.iter().filter(|(name, _)| self.fields.contains(*name)) {
                    if let Some(member) = members.get(name).filter(|member| !member.is_null()) {
                        record.push((name.clone(), self.convert(member, &field.shape)?));
                    }
                }
                Expression::new_record(record).map_err(said)?
            }
            _ => return Err("an argument has no one type that a rule can read".to_owned()),
        })
    }
}

impl Parsed {
    pub fn new(name: &str, rule: &Rule, bundle: &Bundle) -> Result<Self, Problem> {
        let path = ["rules", name, "cedar"];
        let example = &format!(
            "write one policy: forbid (principal, action == Action::\"pay\", resource) when {{ ... }}; {DECIMALS}"
        );
        let policy = Policy::parse_with_depth_limit(Some(PolicyId::new(name)), &rule.cedar, MAX_NESTING);
        let policy = policy.map_err(|error| Problem::new(&path, error.to_string(), example))?;
        if policy.effect() != Effect::Forbid {
            return Err(Problem::new(&path, "a rule can only tighten, so `permit` is not accepted", example));
        }
        for literal in policy.entity_literals() {
            let (kind, id) = (literal.type_name().basename(), literal.id().unescaped());
            let known: Vec<&str> = match kind {
                "Agent" => bundle.agents.keys().map(|id| &**id).collect(),
                "Upstream" => bundle.upstreams.keys().map(|name| &**name).chain(["host", "sayso"]).collect(),
                "Action" => continue,
                _ => return Err(Problem::dangling(&path, "entity type", kind, ["Agent", "Action", "Upstream"])),
            };
            if !known.contains(&id) {
                return Err(Problem::dangling(&path, &kind.to_lowercase(), id, known));
            }
        }
        let mut fields = BTreeSet::new();
        named_fields(&policy.to_json().map_err(|error| Problem::new(&path, error.to_string(), example))?, &mut fields);
        Ok(Self { name: name.to_owned(), policy, then: rule.then, reason: rule.reason.clone(), fields })
    }

    pub fn named_tools(&self) -> BTreeSet<String> {
        let actions = self.policy.entity_literals().into_iter().filter(|uid| uid.type_name().basename() == "Action");
        actions.map(|action| action.id().unescaped().to_owned()).collect()
    }

    pub fn config_path(&self) -> [&str; 3] {
        ["rules", &self.name, "cedar"]
    }

    pub fn applies_to_every_tool(&self) -> bool {
        self.policy.action_constraint() == ActionConstraint::Any
    }

    pub fn can_apply_at(&self, upstream: &str) -> bool {
        match self.policy.resource_constraint() {
            ResourceConstraint::Eq(resource) | ResourceConstraint::In(resource) => {
                resource.id().unescaped() == upstream
            }
            _ => true,
        }
    }

    pub fn can_apply_to(&self, tool: &str) -> bool {
        match self.policy.action_constraint() {
            ActionConstraint::Any => true,
            ActionConstraint::Eq(action) => action.id().unescaped() == tool,
            ActionConstraint::In(actions) => actions.iter().any(|action| action.id().unescaped() == tool),
        }
    }

    /// Whether the rule can ever match this tool, or why it does not fit the tool's schema.
    fn validate(&self, tool: &str, shape: &Shape) -> Result<bool, String> {
        let value = json!({"amount": cedar_type(&Shape::Number), "currency": {"type": "String"}});
        let context = json!({"type": "Record", "attributes": {
            "arguments": cedar_type(shape).unwrap_or(json!({"type": "Record", "attributes": {}})),
            "person": {"type": "String"}, "tenant": {"type": "String"}, "trust": {"type": "String"},
            "class": {"type": "Long"}, "steps": {"type": "Long"},
            "scopes": {"type": "Set", "element": {"type": "String"}},
            "value": {"type": "Record", "required": false, "attributes": value},
        }});
        let mut actions: serde_json::Map<_, _> = self.named_tools().into_iter().map(|name| (name, json!({}))).collect();
        let applies = json!({"principalTypes": ["Agent"], "resourceTypes": ["Upstream"], "context": context});
        actions.insert(tool.to_owned(), json!({"appliesTo": applies}));
        let schema = json!({"": {"entityTypes": {"Agent": {}, "Upstream": {}}, "actions": actions}});
        let policies = PolicySet::from_policies([self.policy.clone()]).map_err(said)?;
        let validator = Validator::new(Schema::from_json_value(schema).map_err(said)?);
        let result = validator.validate(&policies, ValidationMode::Strict);
        if let Some(error) = result.validation_errors().next() {
            return Err(error.to_string());
        }
        Ok(!result.validation_warnings().any(|warning| matches!(warning, ValidationWarning::ImpossiblePolicy(_))))
    }
}

impl Compiler {
    pub fn new(bundle: &Bundle) -> Self {
        let mut compiler = Self { trials: Vec::new(), parse_errors: Vec::new() };
        for (name, rule) in &bundle.rules {
            match Parsed::new(name, rule, bundle) {
                Ok(rule) => compiler.trials.push(Trial { rule: Arc::new(rule), seen: None, can_match: false }),
                Err(problem) => compiler.parse_errors.push(problem),
            }
        }
        compiler
    }

    pub fn parse_errors(&self) -> &[Problem] {
        &self.parse_errors
    }

    pub fn for_tool(&mut self, tool: &str, upstream: &str, shape: &Shape, problems: &mut Vec<Problem>) -> Rules {
        let mut rules = Vec::new();
        for trial in self.trials.iter_mut().filter(|trial| trial.rule.can_apply_to(tool)) {
            let mut own = BTreeSet::new();
            field_names(shape, &mut own);
            match trial.rule.validate(tool, shape) {
                Ok(can_match) => trial.can_match |= can_match,
                Err(error) => {
                    let hint = format!(
                        "{tool} takes: {}; test an optional one with `has`, and {DECIMALS}",
                        crate::text::list(&own)
                    );
                    problems.push(Problem::new(&trial.rule.config_path(), error, hint));
                    trial.can_match = true;
                }
            }
            trial.seen.get_or_insert_default().extend(own);
            rules.push(trial.rule.clone());
        }
        if rules.is_empty() {
            return Rules(None);
        }
        let assembled = PolicySet::from_policies(rules.iter().map(|rule| rule.policy.clone())).map_err(said);
        let assembled = assembled.and_then(|policies| {
            let fields = rules.iter().flat_map(|rule| rule.fields.iter().cloned()).collect();
            let (action, resource) = (entity(&ACTION, tool)?, entity(&UPSTREAM, upstream)?);
            Ok(Box::new(Applicable { policies, rules, fields, action, resource }))
        });
        Rules(assembled.map_err(|error| problems.push(Problem::new(&["rules"], error, "simplify the rules"))).ok())
    }

    /// Each rule, with its mismatch against the schemas of all tools compiled so far, if it has one.
    ///
    /// A misspelled field behind `has` is valid Cedar that never matches, which would disable a rule unnoticed.
    pub fn check_fields(&self) -> impl Iterator<Item = (&Parsed, Option<Problem>)> {
        self.trials.iter().map(|trial| (&*trial.rule, trial.check_fields()))
    }
}

impl Trial {
    fn check_fields(&self) -> Option<Problem> {
        let schema_fields = self.seen.as_ref()?;
        let known_fields = || schema_fields.iter().map(String::as_str).chain(CONTEXT);
        let path = self.rule.config_path();
        if let Some(field) = self.rule.fields.iter().find(|field| !known_fields().any(|name| name == *field)) {
            return Some(Problem::dangling(&path, "field", field, known_fields()));
        }
        (!self.can_match).then(|| Problem::new(&path, "this rule can never match", "check its fields and their types"))
    }
}

type EntityType = LazyLock<Result<EntityTypeName, String>>;
static AGENT: EntityType = LazyLock::new(|| EntityTypeName::from_str("Agent").map_err(said));
static ACTION: EntityType = LazyLock::new(|| EntityTypeName::from_str("Action").map_err(said));
static UPSTREAM: EntityType = LazyLock::new(|| EntityTypeName::from_str("Upstream").map_err(said));

fn entity(kind: &EntityType, id: &str) -> Result<EntityUid, String> {
    Ok(EntityUid::from_type_name_and_id((**kind).clone()?, EntityId::new(id)))
}

fn said(error: impl ToString) -> String {
    error.to_string()
}

/// Cedar refuses more than four decimal places, which denies the call; nothing is rounded.
fn cedar_decimal(number: &BigDecimal) -> Expression {
    let number = number.normalized();
    Expression::new_decimal(number.with_scale(number.fractional_digit_count().max(1)).to_plain_string())
}

fn cedar_type(shape: &Shape) -> Option<Value> {
    Some(match shape {
        Shape::Text => json!({"type": "String"}),
        Shape::Integer => json!({"type": "Long"}),
        Shape::Number => json!({"type": "Extension", "name": "decimal"}),
        Shape::Boolean => json!({"type": "Boolean"}),
        Shape::List(shape) => json!({"type": "Set", "element": cedar_type(shape)?}),
        Shape::Object { fields, .. } => {
            let attributes = fields.iter().filter_map(|(name, field)| {
                let mut attribute = cedar_type(&field.shape)?;
                attribute.as_object_mut()?.insert("required".into(), field.required.into());
                Some((name.clone(), attribute))
            });
            json!({"type": "Record", "attributes": attributes.collect::<serde_json::Map<_, _>>()})
        }
        Shape::Other => return None,
    })
}

fn field_names(shape: &Shape, names: &mut BTreeSet<String>) {
    match shape {
        Shape::List(shape) => field_names(shape, names),
        Shape::Object { fields, .. } => {
            for (name, field) in fields.iter().filter(|(_, field)| !matches!(field.shape, Shape::Other)) {
                names.insert(name.clone());
                field_names(&field.shape, names);
            }
        }
        _ => {}
    }
}

/// Collects, from a policy in Cedar's JSON form, the names after `.` and `has`, and those in record literals.
fn named_fields(node: &Value, names: &mut BTreeSet<String>) {
    match node {
        Value::Array(items) => items.iter().for_each(|item| named_fields(item, names)),
        Value::Object(members) => {
            if let Some(attribute) = members.get("attr") {
                crate::json::each_scalar(attribute, &mut |name| _ = names.insert(name.to_owned()));
            }
            names.extend(members.get("Record").and_then(Value::as_object).into_iter().flat_map(|r| r.keys().cloned()));
            members.values().for_each(|member| named_fields(member, names));
        }
        _ => {}
    }
}
