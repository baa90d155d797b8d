//! JSON over HTTP to a gateway or an upstream on this machine.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use axum::http::{Request, Response};
use http_body_util::BodyExt;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use serde_json::Value;

const TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub struct Client(hyper_util::client::legacy::Client<HttpConnector, Body>);

impl Client {
    pub fn new() -> Self {
        Self(hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build_http())
    }

    /// With no body, a GET. Any status but success is an error.
    pub async fn send(&self, port: u16, path: &str, token: &str, body: Option<&Value>) -> Result<Value> {
        self.send_as(if body.is_some() { "POST" } else { "GET" }, port, path, token, body).await
    }

    /// The response, as soon as its head has come.
    pub async fn open(&self, method: &str, port: u16, path: &str, token: &str, body: String) -> Result<Response<Body>> {
        let request = Request::builder().method(method).uri(format!("http://127.0.0.1:{port}{path}"));
        let request = request.header("authorization", format!("Bearer {token}")).body(body.into())?;
        Ok(tokio::time::timeout(TIMEOUT, self.0.request(request)).await??.map(Body::new))
    }

    pub async fn page(&self, port: u16, path: &str, cookie: &str, proof: &str) -> Result<Response<Body>> {
        let request = Request::get(format!("http://127.0.0.1:{port}{path}"))
            .header("cookie", cookie)
            .header("sayso-proof", proof)
            .body(Body::empty())?;
        Ok(tokio::time::timeout(TIMEOUT, self.0.request(request)).await??.map(Body::new))
    }

    pub async fn send_as(
        &self,
        method: &str,
        port: u16,
        path: &str,
        token: &str,
        body: Option<&Value>,
    ) -> Result<Value> {
        let response = self.open(method, port, path, token, body.map_or_default(Value::to_string)).await?;
        let (status, bytes) = (response.status(), response.into_body().collect().await?.to_bytes());
        ensure!(status.is_success(), "{path}: {status} {}", String::from_utf8_lossy(&bytes));
        Ok(serde_json::from_slice(&bytes).unwrap_or_default())
    }
}

pub fn text(value: &Value, pointer: &str) -> Result<String> {
    Ok(value.pointer(pointer).and_then(Value::as_str).with_context(|| format!("no {pointer} in {value}"))?.to_owned())
}
