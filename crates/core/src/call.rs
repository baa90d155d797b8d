//! A proposed call, and what its arguments say under one policy.
//!
//! All the work that grows with the arguments happens here, before the call queues for the writer.

use std::collections::HashMap;
use std::sync::Arc;

use bigdecimal::{BigDecimal, Signed};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::authority::Party;
use crate::class::Class;
use crate::config::{CurrencySource, ToolSettings, ValueSource};
use crate::host::{Concern, Judgement};
use crate::identity::Identity;
use crate::ids::{Digest, ToolName};
use crate::json::{Json, Pointer, canonical, decimal};
use crate::money::{Currency, Money, plain_decimal};
use crate::openapi::HttpRequest;
use crate::policy::rules::{Matching, Question};
use crate::policy::{Compiled, Policy, RATIONALE, Shape, Tool, ToolKind};
use crate::provenance::Sensitive;
use crate::secrets::Secrets;
use crate::text::excerpt;

const MAX_NAME_BYTES: usize = 256;
const MAX_AMOUNT_DIGITS: u64 = 64;
const MAX_KEY_BYTES: usize = 255;
const MAX_RATIONALE_BYTES: usize = 64 * 1024;

pub struct Proposal {
    pub tool: ToolName,
    /// The bytes that are checked, shown, stored and sent.
    pub arguments: Json,
    pub parsed: Value,
    pub rationale: Option<String>,
    /// The secrets of the action that these arguments were taken from, if any.
    pub inherited: Option<Secrets>,
    pub traceparent: Option<crate::traceparent::TraceParent>,
    /// From a header.
    pub key: Option<String>,
    /// A hash of the MCP session id of the client that proposed it.
    pub client_session: Option<Digest>,
}

pub struct Call {
    pub proposal: Arc<Proposal>,
    pub tool: Option<Arc<Tool>>,
    pub class: Class,
    pub value: Option<Money>,
    pub key: Option<String>,
    pub secrets: Secrets,
    pub has_secrets: bool,
    /// The arguments as records and cards hold them: the same, unless some are secret.
    pub shown: Json,
    /// Why the arguments are not valid, if they are not.
    pub flaw: Option<String>,
    /// For a tool on this machine: what the guardian must be asked about, and what no one may allow.
    pub concerns: Vec<Concern>,
    pub refusal: Option<String>,
    pub sensitive: Sensitive,
    /// What the rules say of it for this party, if that was asked ahead of its decision.
    pub(crate) matched: Option<(Party, Matching)>,
}

impl Proposal {
    /// Fails on input that cannot be recorded faithfully. Arguments that are merely wrong get a recorded denial.
    pub fn new(tool: &str, arguments: Json, rationale: Option<String>, key: Option<String>) -> Result<Self, String> {
        let mut parsed = arguments.parse().map_err(|error| format!("the arguments are refused: {error}"))?;
        let (arguments, rationale) = match parsed.as_object_mut().and_then(|members| members.shift_remove(RATIONALE)) {
            None => (arguments, rationale),
            Some(Value::Null) => (retain(&arguments, &parsed)?, rationale),
            Some(Value::String(text)) => (retain(&arguments, &parsed)?, rationale.or(Some(text))),
            Some(_) => return Err(format!("`{RATIONALE}` must be a string")),
        };
        if tool.len() > MAX_NAME_BYTES {
            return Err(format!("the tool's name is longer than {MAX_NAME_BYTES} bytes"));
        }
        if rationale.as_ref().is_some_and(|text| text.len() > MAX_RATIONALE_BYTES) {
            return Err(format!("the rationale is longer than {MAX_RATIONALE_BYTES} bytes"));
        }
        Ok(Self {
            tool: tool.into(),
            arguments,
            parsed,
            rationale,
            inherited: None,
            traceparent: None,
            key,
            client_session: None,
        })
    }
}

impl Call {
    pub fn read(policy: &Policy, proposal: Arc<Proposal>) -> Self {
        let tool = policy.tool(&proposal.tool).cloned();
        let mut call = Self {
            shown: proposal.arguments.clone(),
            class: Class::default(),
            value: None,
            key: None,
            secrets: Secrets::default(),
            has_secrets: false,
            flaw: None,
            concerns: Vec::new(),
            refusal: None,
            sensitive: Sensitive::default(),
            matched: None,
            tool: tool.clone(),
            proposal,
        };
        if let Some(tool) = tool {
            let arguments = &call.proposal.parsed;
            call.class = class(&tool.settings, arguments);
            call.secrets = call.proposal.inherited.clone().unwrap_or_default().and(&tool.settings.secret, arguments);
            let hidden = call.secrets.hide_in_arguments(&tool.settings.secret, arguments);
            if let Ok(compiled) = &tool.compiled {
                call.flaw = call.validate(&tool.settings, compiled).and_then(|()| call.judge(policy, &tool)).err();
            }
            if tool.kind == ToolKind::Listed {
                call.sensitive = Sensitive::of(&policy.bundle, &tool.settings, call.class, &call.proposal.parsed);
            }
            if let Some((hidden, echoed)) = hidden {
                (call.shown, call.has_secrets) = (Json::of(&hidden), true);
                // Otherwise an agent could keep any argument off the card by also naming it as a secret.
                if echoed && call.proposal.inherited.is_none() {
                    call.flaw = Some("a secret argument is too long, or also appears in one that is not secret".into());
                }
            }
        }
        call
    }

    /// Asks the rules now, unless their answer can still change, so that the decision need not wait for them.
    pub fn ask_rules(&mut self, party: Party) {
        let compiled = self.tool.as_ref().and_then(|tool| tool.compiled.as_ref().ok());
        if let Some(Compiled { rules, shape, .. }) = compiled.filter(|_| self.flaw.is_none())
            && !rules.is_empty()
            && !rules.needs_standing()
        {
            let matching = rules.matching(&Question { party: &party, call: self, shape, standing: None });
            self.matched = Some((party, matching));
        }
    }

    /// The same for calls that ask for the same thing, whatever their key, key order or notation.
    pub fn meaning(&self) -> String {
        let pointer = self.tool.as_ref().and_then(|tool| tool.settings.idempotency_key.as_ref());
        match pointer.filter(|pointer| pointer.find(&self.proposal.parsed).is_some()) {
            Some(pointer) => canonical(&pointer.without(&self.proposal.parsed)),
            None => canonical(&self.proposal.parsed),
        }
    }

    /// What it does, to follow its name in a sentence.
    pub fn nature(&self) -> &'static str {
        match self.tool.as_ref().filter(|tool| tool.on_defaults && self.class == Class::A5) {
            Some(_) => "has no class of its own, so it counts as destructive",
            None => self.class.meaning(),
        }
    }

    pub fn kind(&self) -> Option<ToolKind> {
        self.tool.as_ref().map(|tool| tool.kind)
    }

    pub fn text(&self, argument: &str) -> &str {
        self.proposal.parsed.get(argument).and_then(Value::as_str).unwrap_or_default()
    }

    /// Whom `verify_identity` is about.
    pub fn identity(&self) -> Result<Identity, String> {
        Identity::new(self.text("channel").parse()?, self.text("identity"))
    }

    pub fn is_on_host(&self) -> bool {
        matches!(self.kind(), Some(ToolKind::Host(_)))
    }

    /// Whether its task counts as tainted from the moment that it is sent.
    pub fn is_untrusted_read(&self) -> bool {
        let is_read = !self.class.is_side_effect() || self.is_on_host();
        let is_external = |tool: &Tool| !tool.kind.is_own() || tool.kind == ToolKind::SearchKnowledge;
        is_read && self.tool.as_deref().is_some_and(|tool| !tool.settings.trusted_result && is_external(tool))
    }

    /// The request that an operation of an HTTP API is sent as.
    pub fn http_request<'a>(&self, compiled: &'a Compiled) -> Option<Result<HttpRequest<'a>, String>> {
        let declared = |name: &str| matches!(&compiled.shape, Shape::Object { fields, .. } if fields.keys().any(|it| it.eq_ignore_ascii_case(name)));
        Some(compiled.binding.as_ref()?.request(&self.proposal.parsed, &declared))
    }

    fn judge(&mut self, policy: &Policy, tool: &Tool) -> Result<(), String> {
        let kind = tool.kind;
        if policy.get_local_server(tool).is_some() {
            self.concerns.extend(Concern::in_paths_of(&self.proposal.parsed, policy.bundle.host.as_ref()));
        }
        if let (ToolKind::Host(tool), Some(host)) = (kind, &policy.bundle.host) {
            let Judgement { class, concerns, refusal } = host.judge(tool, &self.proposal.parsed)?;
            (self.class, self.concerns, self.refusal) = (class, concerns, refusal);
        }
        // What a search may show changes, so it is never answered from an earlier one.
        self.key.take_if(|_| matches!(kind, ToolKind::SearchKnowledge | ToolKind::Recall));
        if kind == ToolKind::VerifyIdentity {
            self.identity()?;
        }
        Ok(())
    }

    fn validate(&mut self, settings: &ToolSettings, compiled: &Compiled) -> Result<(), String> {
        let arguments = &self.proposal.parsed;
        if !arguments.is_object() {
            return Err("the arguments must be a JSON object".to_owned());
        }
        if let Err(error) = compiled.schema.validate(arguments) {
            // Masked, because the offending value may be secret.
            let place = error.instance_path().to_string();
            let subject = if place.is_empty() { "the arguments" } else { &place };
            return Err(excerpt(&error.masked_with(subject).to_string(), 400));
        }
        let beside_checked = || settings.checked_arguments().find_map(|(_, pointer)| lookalike(pointer, arguments));
        let beside_grounded = || settings.grounded().find_map(|(pointer, _)| lookalike(pointer, arguments));
        if let Some(key) = compiled.shape.lookalike(arguments).or_else(beside_checked).or_else(beside_grounded) {
            return Err(format!("`{}` differs from a known argument only in letter case", excerpt(key, 80)));
        }
        for (pointer, range) in &settings.ranges {
            if pointer.find(arguments).is_some_and(|value| !value.is_null()) {
                let number = number(pointer, arguments, &compiled.shape)?;
                if let Some(min) = range.min.as_ref().filter(|min| number < min.0) {
                    return Err(format!("{pointer} is below its minimum of {}", min.0.to_plain_string()));
                }
                if let Some(max) = range.max.as_ref().filter(|max| number > max.0) {
                    return Err(format!("{pointer} is above its maximum of {}", max.0.to_plain_string()));
                }
            }
        }
        self.http_request(compiled).transpose()?;
        self.value = settings.value.as_ref().map(|source| value(source, arguments, &compiled.shape)).transpose()?;
        self.key = key(settings, &self.proposal)?;
        Ok(())
    }
}

fn class(settings: &ToolSettings, arguments: &Value) -> Class {
    settings.class_by.as_ref().and_then(|by| by.select_class(arguments)).unwrap_or(settings.class)
}

/// Digits in a string count only where the schema says that the argument is a string.
fn number(pointer: &Pointer, arguments: &Value, shape: &Shape) -> Result<BigDecimal, String> {
    let number = match pointer.find(arguments) {
        Some(Value::Number(number)) => decimal(number),
        Some(Value::String(text)) if matches!(shape.at(pointer), Some(Shape::Text)) => plain_decimal(text),
        Some(_) => None,
        None => return Err(format!("{pointer} is missing")),
    };
    number.ok_or_else(|| format!("{pointer} must be a number"))
}

fn value(source: &ValueSource, arguments: &Value, shape: &Shape) -> Result<Money, String> {
    let currency: Currency = match &source.currency {
        CurrencySource::Fixed(currency) => currency.clone(),
        CurrencySource::Argument(pointer) => {
            let code = pointer.find(arguments).and_then(Value::as_str).unwrap_or_default();
            code.parse().map_err(|error| format!("{pointer}: {error}"))?
        }
    };
    let mut amount = number(&source.amount, arguments, shape)?;
    if !amount.is_positive() {
        return Err(format!("{} must be more than zero", source.amount));
    }
    // Sums of amounts are stored, so their length must stay bounded.
    if amount.digits() > MAX_AMOUNT_DIGITS || amount.fractional_digit_count().unsigned_abs() > MAX_AMOUNT_DIGITS {
        return Err(format!("{} has more than {MAX_AMOUNT_DIGITS} digits", source.amount));
    }
    if source.minor_units {
        let places = currency.minor_places().ok_or_else(|| format!("{currency} has no minor unit"))?;
        if !amount.is_integer() {
            return Err(format!("{} counts minor units, so it must be whole", source.amount));
        }
        amount *= BigDecimal::new(1.into(), places.into());
    }
    Ok(Money { amount, currency })
}

fn key(settings: &ToolSettings, proposal: &Proposal) -> Result<Option<String>, String> {
    let argument = match settings.idempotency_key.as_ref().and_then(|pointer| pointer.find(&proposal.parsed)) {
        None | Some(Value::Null) => None,
        Some(Value::String(text)) => Some(text.trim()),
        Some(Value::Number(number)) => Some(number.as_str()),
        Some(_) => return Err("the idempotency key must be a string".to_owned()),
    };
    let mut given = [proposal.key.as_deref(), argument].into_iter().flatten().filter(|key| !key.is_empty());
    match (given.next(), given.next()) {
        (Some(header), Some(argument)) if header != argument => {
            Err("the idempotency keys in the header and in the arguments differ".to_owned())
        }
        (Some(key), _) if key.len() > MAX_KEY_BYTES => {
            Err(format!("the idempotency key is longer than {MAX_KEY_BYTES} bytes"))
        }
        (key, _) => Ok(key.map(str::to_owned)),
    }
}

fn lookalike<'a>(pointer: &Pointer, arguments: &'a Value) -> Option<&'a str> {
    let mut here = arguments;
    for step in pointer.steps() {
        if let Some(key) = here.as_object()?.keys().find(|key| Shape::alike(key, &step)) {
            return Some(key);
        }
        here = here.get(&step)?;
    }
    None
}

/// The members of `written` that `kept` still has, each exactly as written.
fn retain(written: &Json, kept: &Value) -> Result<Json, String> {
    let members: HashMap<String, &RawValue> = serde_json::from_str(written.text()).map_err(|e| e.to_string())?;
    let keys = kept.as_object().into_iter().flat_map(|members| members.keys());
    let members = keys.filter_map(|key| Some(format!("{}:{}", Value::from(key.as_str()), members.get(key)?)));
    format!("{{{}}}", members.collect::<Vec<_>>().join(",")).parse().map_err(|error| format!("{error}"))
}
