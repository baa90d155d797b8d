//! Signing in and out, and reading who asks for a page or posts a form.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use axum::Extension;
use axum::extract::{FromRequest, FromRequestParts, Request, State};
use axum::http::header::{ACCEPT, COOKIE, SET_COOKIE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use cookie::{Cookie, SameSite};
use maud::html;
use sayso_core::ids::Digest;
use sayso_core::text::{excerpt, visible};
use sayso_core::time::Period;
use sayso_gateway::{Error, Human, Session, Viewer};
use serde::Deserialize;

use super::Page;
use super::layout::{Trouble, bare, render_loader};
use super::parts::link;
use crate::http::extract::{MAX_BODY_BYTES, Query, read_up_to};
use crate::http::listen::Peer;
use crate::http::{App, Problem};

const SESSION: &str = "session";
const LOGIN: &str = "login";
/// The script sends the proof in this header, and in a field of each form.
const PROOF_HEADER: &str = "sayso-proof";

pub struct Visitor {
    pub who: Human,
    pub viewer: Viewer,
}

/// A form that the console itself posted, in the browser that signed in.
pub struct Posted {
    pub who: Human,
    fields: HashMap<String, String>,
}

#[derive(Deserialize)]
pub struct Arrival {
    link: Option<String>,
    next: Option<String>,
}

#[derive(Deserialize)]
pub struct Return {
    #[serde(default)]
    state: String,
    code: Option<String>,
    error: Option<String>,
}

pub async fn login(
    State(app): State<App>,
    Extension(peer): Extension<Peer>,
    method: Method,
    headers: HeaderMap,
    Query(arrival): Query<Arrival>,
) -> Page {
    app.wait_until_ready().await?;
    let (next, from) = (local_path(arrival.next), client(&app, peer, &headers));
    match arrival.link {
        // Link checkers ask for the head alone, and must not use the link up.
        _ if method == Method::HEAD => Ok(().into_response()),
        Some(link) => Ok(signed_in(&app, app.gateway.sign_in_by_link(&link, next, from).await?)),
        None if app.gateway.has_identity_provider() => {
            let login = app.gateway.begin_login(next, from).await?;
            Ok(([(SET_COOKIE, cookie(&app, LOGIN, login.cookie, login.life))], Redirect::to(login.url.as_str()))
                .into_response())
        }
        None => Ok(Redirect::to("/").into_response()),
    }
}

pub async fn callback(
    State(app): State<App>,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
    Query(back): Query<Return>,
) -> Page {
    app.wait_until_ready().await?;
    let said = visible(&excerpt(
        &back.error.unwrap_or_default().replace(|c: char| !c.is_ascii_lowercase() && c != '_', ""),
        40,
    ));
    let code =
        back.code.ok_or_else(|| Error::NotVouchedFor(format!("the identity provider did not sign you in ({said})")))?;
    let begun = brought(&app, &headers, LOGIN).unwrap_or_default();
    Ok(signed_in(&app, app.gateway.finish_login(&begun, &back.state, &code, client(&app, peer, &headers)).await?))
}

pub async fn logout(State(app): State<App>, posted: Posted) -> Page {
    app.gateway.sign_out(&posted.who).await?;
    Ok(([(SET_COOKIE, cookie(&app, SESSION, String::new(), Period::ZERO))], Redirect::to("/")).into_response())
}

/// The proof goes in the fragment, which no server sees. The script keeps it for this origin alone.
fn signed_in(app: &App, Session { cookie: secret, proof, life, next }: Session) -> Response {
    let cookies = [cookie(app, SESSION, secret, life), cookie(app, LOGIN, String::new(), Period::ZERO)];
    (AppendHeaders(cookies.map(|it| (SET_COOKIE, it))), Redirect::to(&format!("{next}#proof={proof}"))).into_response()
}

fn sign_in_page(app: &App, parts: &Parts) -> Response {
    let here = parts.uri.path_and_query().map_or("/", |it| it.as_str());
    let is_start_page = parts.uri.path() == "/" && !parts.headers.contains_key(PROOF_HEADER);
    let status = if is_start_page { StatusCode::OK } else { StatusCode::UNAUTHORIZED };
    let content = html! {
        h1 { "Sign in" }
        @if app.gateway.has_identity_provider() {
            p { "Use your company account." }
            a.button.primary href={ (app.gateway.settings().issuer) (link("/login", "next", here)) } { "Continue to sign-in" }
        } @else {
            p { "Run this where the gateway's configuration is, and open the link that it prints." }
            pre { "sayso login" }
        }
    };
    (status, bare("Sign in", content)).into_response()
}

impl FromRequestParts<App> for Visitor {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Response> {
        let cookie = brought(app, &parts.headers, SESSION).unwrap_or_default();
        let get_header = |name: &str| parts.headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let proof = get_header(PROOF_HEADER);
        // A browser cannot add the proof to a navigation, so it gets a page whose script repeats the request.
        let is_navigation = get_header(ACCEPT.as_str()).is_some_and(|types| types.contains("text/html"));
        if proof.is_none() && is_navigation && !cookie.is_empty() && parts.uri.path() != "/live" {
            return Err(render_loader().into_response());
        }
        let visitor = async {
            app.wait_until_ready().await?;
            let who = app.gateway.session(&cookie, proof.unwrap_or_default()).await?;
            Ok::<_, Problem>(Self { viewer: app.gateway.viewer(&who).await?, who })
        };
        visitor.await.map_err(|problem| match problem.status {
            401 | 403 => sign_in_page(app, parts),
            _ => Trouble::from(problem).into_response(),
        })
    }
}

impl FromRequest<App> for Posted {
    type Rejection = Trouble;

    async fn from_request(request: Request, app: &App) -> Result<Self, Trouble> {
        app.wait_until_ready().await?;
        let (head, body) = request.into_parts();
        let cookie = brought(app, &head.headers, SESSION).unwrap_or_default();
        app.gateway.check_session_cookie(&cookie).await?;
        if head.headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin") {
            return Err(Error::Forbidden("this form was posted from another site".into()).into());
        }
        let body = read_up_to(body, MAX_BODY_BYTES).await?;
        let fields: HashMap<_, _> =
            url::form_urlencoded::parse(&body).map(|(name, it)| (name.into(), it.replace("\r\n", "\n"))).collect();
        let proof = fields.get("proof").map_or("", |proof: &String| proof);
        Ok(Self { who: app.gateway.session(&cookie, proof).await?, fields })
    }
}

impl Posted {
    pub fn text(&self, name: &str) -> &str {
        self.fields.get(name).map_or("", |text| text.trim())
    }

    pub fn given(&self, name: &str) -> Option<String> {
        Some(self.text(name).to_owned()).filter(|text| !text.is_empty())
    }

    pub fn unknown_button() -> Trouble {
        Problem::bad_request("that is not one of this page's buttons").into()
    }
}

/// Cookies ignore ports, so two gateways on one machine need two names. `__Host-` keeps out a sibling domain's.
fn cookie_name(app: &App, purpose: &str) -> String {
    match app.origin.starts_with("https:") {
        true => format!("__Host-sayso-{purpose}"),
        false => format!("sayso-{purpose}-{:.8}", Digest::of(app.origin.as_bytes())),
    }
}

fn cookie(app: &App, purpose: &str, value: String, life: Period) -> String {
    let cookie = Cookie::build((cookie_name(app, purpose), value)).path("/").http_only(true).same_site(SameSite::Lax);
    cookie
        .secure(app.origin.starts_with("https:"))
        .max_age(cookie::time::Duration::microseconds(life.micros()))
        .to_string()
}

fn brought(app: &App, headers: &HeaderMap, purpose: &str) -> Option<String> {
    let (all, name) =
        (headers.get_all(COOKIE).iter().map(|it| String::from_utf8_lossy(it.as_bytes())), cookie_name(app, purpose));
    all.flat_map(Cookie::split_parse)
        .flatten()
        .find(|cookie| cookie.name() == name)
        .map(|cookie| cookie.value().to_owned())
}

/// Only the last hop is the proxy's own word.
fn client(app: &App, Peer(peer): Peer, headers: &HeaderMap) -> IpAddr {
    let hops = headers.get_all("x-forwarded-for").iter().next_back().filter(|_| app.gateway.settings().behind_proxy);
    let last = hops.and_then(|hops| hops.to_str().ok()?.rsplit(',').next()).unwrap_or_default().trim();
    // Some proxies add the port.
    last.parse().or_else(|_| last.parse().map(|it: SocketAddr| it.ip())).unwrap_or(peer)
}

/// Never another site: browsers read `//` and `/\` as the start of a host.
fn local_path(next: Option<String>) -> String {
    let is_plain = |path: &String| path.bytes().all(|byte| byte.is_ascii_graphic() && !b"\\#".contains(&byte));
    next.filter(|path| path.starts_with('/') && !path.starts_with("//") && path.len() < 1000 && is_plain(path))
        .unwrap_or("/".into())
}
