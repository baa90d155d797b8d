//! Email over SMTP, in plain text. It only sends: a sender's address proves nothing.

use async_trait::async_trait;
use lettre::message::header::ContentType;
use lettre::message::{Mailbox, MessageBuilder};
use lettre::transport::smtp::Error as SmtpError;
use lettre::{AsyncSmtpTransport, AsyncTransport, Tokio1Executor};
use sayso_core::{card, config};

use super::{Adapter, Controls, Message, Sent, TIMEOUT, Trouble, secret};
use crate::Settings;

/// Gmail clips a message at about 100 KB, which would hide the link.
const ROOM: usize = 20_000;

pub struct Email {
    smtp: AsyncSmtpTransport<Tokio1Executor>,
    from: Mailbox,
}

impl Email {
    pub fn new(config: &config::Email, settings: &Settings) -> Result<Self, String> {
        let unfit = "`smtp` is an address like smtps://user:password@host or smtp://user:password@host:587";
        let mut url = secret(&config.smtp, settings)?.parse::<url::Url>().map_err(|_| unfit)?;
        // The link in a message can decide, so it never crosses a network in the clear.
        if url.scheme() == "smtp" && !matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            url.set_query(Some("tls=required"));
        }
        let smtp = AsyncSmtpTransport::<Tokio1Executor>::from_url(url.as_str()).map_err(|_| unfit)?;
        let from = config.from.trim().parse().map_err(|error| format!("`from` is not an address: {error}"))?;
        Ok(Self { smtp: smtp.timeout(Some(TIMEOUT)).build(), from })
    }

    async fn post(&self, start: MessageBuilder, message: &Message<'_>) -> Result<Sent, Trouble> {
        let refused = |error: &dyn std::fmt::Display| Trouble::Refused(error.to_string());
        let id = format!("<{}@{}>", message.id, self.from.email.domain());
        // A subject shows on a locked screen, and a verification code must not.
        let subject = if message.rich { card::heading(message.text) } else { "A message from Sayso" };
        let email = start
            .from(self.from.clone())
            .to(message.to.parse().map_err(|error| refused(&error))?)
            .subject(subject)
            .message_id(Some(id.clone()))
            .header(ContentType::TEXT_PLAIN)
            .body(message.text.to_owned())
            .map_err(|error| refused(&error))?;
        // A refusal's words often name the recipient, and this goes to the log.
        let code =
            |error: &SmtpError| error.status().map_or_else(|| error.to_string(), |it| format!("it answered {it}"));
        in_time(self.smtp.send(email), code).await.map(|_| Sent { message: id, at: None })
    }
}

#[async_trait]
impl Adapter for Email {
    fn controls(&self) -> Controls {
        Controls::Link
    }

    fn room(&self, _rich: bool) -> usize {
        ROOM
    }

    async fn send(&self, message: &Message<'_>) -> Result<Sent, Trouble> {
        self.post(lettre::Message::builder(), message).await
    }

    async fn revise(&self, earlier: &str, message: &Message<'_>) -> Result<(), Trouble> {
        let start = lettre::Message::builder().in_reply_to(earlier.to_owned()).references(earlier.to_owned());
        self.post(start, &Message { rich: true, ..*message }).await.map(drop)
    }

    async fn examine(&self) -> Result<String, Trouble> {
        in_time(self.smtp.test_connection(), SmtpError::to_string).await.map(|_| self.from.email.to_string())
    }
}

/// The library's own time-out covers only connecting.
async fn in_time<T>(
    exchange: impl Future<Output = Result<T, SmtpError>>,
    describe: fn(&SmtpError) -> String,
) -> Result<T, Trouble> {
    match tokio::time::timeout(TIMEOUT * 2, exchange).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(error)) if error.is_permanent() => Err(Trouble::Refused(describe(&error))),
        Ok(Err(error)) => Err(Trouble::Down(describe(&error))),
        Err(_) => Err(Trouble::Down("it did not answer in time".into())),
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};

    use super::*;

    #[tokio::test]
    async fn a_refusal_is_told_without_its_recipient() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("smtp://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            let (stream, _) = listener.accept()?;
            (&stream).write_all(b"220 ready\r\n")?;
            BufReader::new(&stream).lines().try_for_each(|line| {
                let reply = if line?.starts_with("RCPT") { "550 no ana@example.com here\r\n" } else { "250 ok\r\n" };
                (&stream).write_all(reply.as_bytes())
            })
        });
        let smtp = AsyncSmtpTransport::<Tokio1Executor>::from_url(&url).unwrap().build();
        let email = Email { smtp, from: "sayso@example.com".parse().unwrap() };
        let message =
            Message { id: "m", to: "ana@example.com", text: "hi", rich: false, buttons: &[], now: Default::default() };
        assert_eq!(email.send(&message).await.err().unwrap().to_string(), "it answered 550");
    }
}
