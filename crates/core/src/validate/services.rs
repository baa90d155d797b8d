//! Mistakes in the tables for channels, models, provenance, sign-in and scoring.

use super::{CLEAR_TEXT, Review};
use crate::config::{Bundle, Problem, Provider, is_clear_text};
use crate::request::Via;

impl Review<'_> {
    pub(super) fn oidc(&mut self) {
        let Bundle { oidc: Some(oidc), agents, .. } = self.bundle else { return };
        let is_safe = matches!(oidc.issuer.scheme(), "http" | "https") && !is_clear_text(&oidc.issuer);
        self.require(is_safe, &["oidc", "issuer"], "tokens would cross the network in the clear", "use https");
        let has_tenants = oidc.claims.tenant.is_some() || oidc.groups.values().any(|group| group.tenant.is_some());
        let is_placed = has_tenants || oidc.groups.is_empty() || agents.values().all(|it| &*it.tenant == "default");
        let hint = "add `tenant` to the groups, or name a claim in `claims.tenant`";
        self.require(is_placed, &["oidc"], "the provider's people would be in none of the agents' tenants", hint);
        let mut taken: std::collections::HashSet<_> = oidc.audience.iter().chain([&oidc.client_id]).collect();
        for (id, sign_in) in &oidc.agents {
            if !agents.contains_key(id) {
                self.found.push(Problem::dangling(&["oidc", "agents", id], "agent", id, agents.keys().map(|it| &**it)));
            }
            let is_own = sign_in.audience.as_ref().is_none_or(|audience| taken.insert(audience));
            let path = ["oidc", "agents", id, "audience"];
            self.require(is_own, &path, "this audience is also a person's or another agent's", "give it its own");
        }
    }

    pub(super) fn scoring(&mut self) {
        let scoring = &self.bundle.scoring;
        let Some(judge) = scoring.judge.as_deref() else { return };
        let priced = self.bundle.model_of("", Some(judge)).and_then(|(name, provider, model)| {
            provider.priced(model).ok_or_else(|| format!("[models.{name}] has no price for {model}"))
        });
        match priced {
            Err(why) => self.found.push(Problem::new(&["scoring", "judge"], why, "write judge = \"PROVIDER/MODEL\"")),
            Ok((_, prices)) => self.require(
                scoring.judge_budget.as_ref().is_none_or(|budget| budget.currency == prices.input.currency),
                &["scoring", "judge_budget"],
                "the judge's prices are in another currency",
                "use that one",
            ),
        }
    }

    pub(super) fn provenance(&mut self) {
        let Bundle { tools, upstreams, kinds, screening, .. } = self.bundle;
        let named = tools.iter().map(|(name, settings)| (vec!["tools", name], settings));
        let own = upstreams
            .iter()
            .flat_map(|(of, it)| it.tools.iter().map(move |(name, it)| (vec!["upstreams", of, "tools", name], it)));
        for (path, settings) in named.chain(own) {
            let is_grounded = |pointer| settings.grounded().any(|(grounded, _)| grounded == pointer);
            let path = [&path[..], &["recipients"]].concat();
            self.require(
                settings.recipients.iter().all(is_grounded),
                &path,
                "a recipient is not in `grounded`",
                "add it there",
            );
        }
        for (name, kind) in kinds {
            let is_narrow = kind.known.iter().all(|known| known.contains(|c: char| c.is_alphanumeric()));
            self.require(
                is_narrow,
                &["kinds", name, "known"],
                "this would ground any value",
                "leave the argument out of `grounded`",
            );
        }
        if let Some(Err(why)) = screening.model.as_deref().map(|model| self.bundle.model_of("", Some(model))) {
            self.found.push(Problem::new(&["screening", "model"], why, "write model = \"PROVIDER/MODEL\""));
        }
    }

    pub(super) fn models(&mut self) {
        let Bundle { models, agents, channels, .. } = self.bundle;
        for (name, Provider { url, prices, max_output, key, clear_text, .. }) in models {
            let is_safe = key.is_none() || *clear_text || !is_clear_text(url);
            self.require(is_safe, &["models", name, "url"], "its key would cross the network in the clear", CLEAR_TEXT);
            let is_plain =
                matches!(url.scheme(), "http" | "https") && url.password().is_none() && url.query().is_none();
            self.require(is_plain, &["models", name, "url"], "this is not a plain HTTP address", "a key goes in `key`");
            self.require(*max_output != Some(0), &["models", name, "max_output"], "no answer fits in this", "raise it");
            for (model, it) in prices {
                let all = [&it.output].into_iter().chain(&it.cache_read).chain(&it.cache_write);
                let agree = all.into_iter().all(|price| price.currency == it.input.currency);
                self.require(agree, &["models", name, "prices", model], "these are in several currencies", "use one");
            }
        }
        for (id, agent) in agents {
            for name in agent.models.iter().flatten().filter(|name| !models.contains_key(*name)) {
                self.found.push(Problem::dangling(
                    &["agents", id, "models"],
                    "provider",
                    name,
                    models.keys().map(|it| &**it),
                ));
            }
            let answers = Via::CHANNELS.into_iter().any(|via| channels.agent(via) == Some(id));
            if let (Err(why), true) =
                (self.bundle.model_of(id, None), answers || agent.explains || agent.model.is_some())
            {
                self.found.push(Problem::new(&["agents", id, "model"], why, "write model = \"PROVIDER/MODEL\""));
            }
        }
        for (via, agent) in Via::CHANNELS.into_iter().filter_map(|via| Some((via.to_string(), channels.agent(via)?))) {
            if !agents.contains_key(agent) {
                self.found.push(Problem::dangling(
                    &["channels", &via, "agent"],
                    "agent",
                    agent,
                    agents.keys().map(|id| &**id),
                ));
            }
        }
    }

    pub(super) fn channels(&mut self) {
        let Bundle { people, channels, webhooks, agents, .. } = self.bundle;
        let mut taken = std::collections::HashSet::new();
        for (id, (key, identity)) in people.iter().flat_map(|(id, person)| person.identities().map(move |it| (id, it)))
        {
            match identity {
                Ok(identity) => self.require(
                    taken.insert(identity),
                    &["people", id, key],
                    "two people have this identity",
                    "a reply must be one person's",
                ),
                Err(why) => {
                    self.found.push(Problem::new(&["people", id, key], why, "it must be private to this person"))
                }
            }
        }
        let names = Via::CHANNELS.map(|channel| (channel.to_string(), channels.access(channel)));
        let asked = names.iter().filter_map(|(name, agent)| Some((["channels", name, "access"], (*agent)?)));
        let heard = webhooks
            .iter()
            .flat_map(|(name, it)| it.agents.iter().flatten().map(|agent| (["webhooks", name, "agents"], agent)));
        for (path, agent) in asked.chain(heard).filter(|(_, agent)| !agents.contains_key(*agent)) {
            self.found.push(Problem::dangling(&path, "agent", agent, agents.keys().map(|id| &**id)));
        }
        let telegram = channels.telegram.as_ref().and_then(|it| it.api.as_ref());
        for (name, api) in [("telegram", telegram), ("slack", channels.slack.as_ref().and_then(|it| it.api.as_ref()))] {
            let message = "its token would cross the network in the clear";
            self.require(!api.is_some_and(is_clear_text), &["channels", name, "api"], message, "use https");
        }
        let hears =
            channels.slack.as_ref().is_none_or(|slack| slack.app_token.is_some() || slack.signing_secret.is_some());
        self.require(
            hears,
            &["channels", "slack"],
            "no click could reach the gateway",
            "add `app_token` for Socket Mode, or `signing_secret`",
        );
        let roomy = channels.bridge.as_ref().and_then(|bridge| bridge.max_length).is_none_or(|length| length >= 500);
        self.require(roomy, &["channels", "bridge", "max_length"], "no card fits in this", "the least is 500");
    }
}
