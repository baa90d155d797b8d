//! A signed-in session of the console, without a browser. Chromium itself is in the interop tests.

use super::World;

#[derive(Clone, Default)]
pub struct Browser {
    pub cookie: String,
    pub proof: String,
}

impl World {
    pub async fn browser(&self, person: &str) -> Browser {
        let link = self.gateway.login_link(person.into()).await.unwrap();
        Browser::after(&self.request("GET", &format!("/login?link={link}"), "").send().await.unwrap())
    }

    pub async fn page(&self, browser: &Browser, path: &str) -> (u16, String) {
        let request = self.request("GET", path, "").header("cookie", &browser.cookie);
        let response = request.header("sayso-proof", &browser.proof).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    pub fn form(&self, browser: &Browser, path: &str, fields: &str) -> reqwest::RequestBuilder {
        self.request("POST", path, "")
            .header("cookie", &browser.cookie)
            .body(format!("{fields}&proof={}", browser.proof))
    }

    pub async fn submit(&self, browser: &Browser, path: &str, fields: &str) -> u16 {
        self.form(browser, path, fields).send().await.unwrap().status().as_u16()
    }
}

impl Browser {
    pub fn after(response: &reqwest::Response) -> Self {
        let header = |name| response.headers().get(name).map_or("", |value| value.to_str().unwrap());
        let proof = header("location").split_once("#proof=").unwrap_or_default().1.to_owned();
        Self { cookie: header("set-cookie").split(';').next().unwrap().to_owned(), proof }
    }
}
