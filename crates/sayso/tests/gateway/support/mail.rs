//! Just enough of an SMTP server to collect links. The email itself is tested against mailpit.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

pub struct Mail {
    pub url: String,
    /// With the soft line breaks of quoted-printable taken out.
    pub received: Arc<Mutex<Vec<String>>>,
}

impl Mail {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mail = Self { url: format!("smtp://{}", listener.local_addr().unwrap()), received: Arc::default() };
        let received = mail.received.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(converse(stream, received.clone()));
            }
        });
        mail
    }

    /// The path of the latest link.
    pub fn link(&self) -> String {
        let received = self.received.lock();
        let (_, link) = received.iter().rev().find_map(|email| email.rsplit_once("/cards/")).unwrap();
        format!("/cards/{}", link.split_whitespace().next().unwrap())
    }
}

async fn converse(stream: TcpStream, received: Arc<Mutex<Vec<String>>>) -> std::io::Result<()> {
    let (reader, mut writer) = stream.into_split();
    let (mut lines, mut email) = (BufReader::new(reader).lines(), None::<String>);
    writer.write_all(b"220 ready\r\n").await?;
    while let Some(line) = lines.next_line().await? {
        match (&mut email, line.as_str()) {
            (Some(_), ".") => received.lock().extend(email.take()),
            (Some(email), line) => {
                email.push_str(&line.strip_suffix('=').map_or_else(|| format!("{line}\n"), str::to_owned));
                continue;
            }
            (None, "DATA") => email = Some(String::new()),
            (None, _) => {}
        }
        writer.write_all(if email.is_some() { b"354 go\r\n" } else { b"250 ok\r\n" }).await?;
    }
    Ok(())
}
